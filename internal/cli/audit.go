package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"patchbay/internal/audit"
)

func (a *app) auditCommand() *cobra.Command {
	return group("audit", "Read and verify the record of calls and changes", a.auditListCommand(), a.verifyCommand(), a.checkpointCommand())
}

func (a *app) auditListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the latest events, oldest first", Args: takes(0, 0),
		Example: "  patchbay audit list --agent dev --outcome denied --since 1h\n  patchbay audit list --follow\n  patchbay audit list --limit 0 --json > audit.jsonl",
		RunE: func(cmd *cobra.Command, _ []string) error {
			query := url.Values{}
			for _, flag := range []string{"agent", "server", "tool", "event", "outcome", "since", "until", "limit", "follow"} {
				query.Set(flag, cmd.Flag(flag).Value.String())
			}
			err := a.listAudit(cmd.Context(), query)
			if query.Get("follow") == "true" && cmd.Context().Err() != nil {
				return nil //nolint:nilerr // an interrupt is how following ends
			} else if query.Get("follow") == "true" && err == nil {
				return errors.New("the gateway has stopped, or the admin token has ended")
			}
			return err
		},
	}
	flags := agentFlag(cmd, "only this agent's events").Flags()
	flags.Var(new(name), "server", "only those of the server with this key")
	flags.Var(new(name), "tool", "only those of this tool, as its server names it")
	flags.Var(new(name), "event", "only events of this kind, such as tool.call")
	flags.Var(new(name), "outcome", "only ok, error, denied or unknown")
	flags.Var(&moment{direction: -1}, "since", "only from then on: 1h, 7d, a date or a time")
	flags.Var(&moment{direction: -1}, "until", "only before then")
	flags.Int("limit", 50, "how many, counted from the latest; 0 lists all")
	flags.BoolP("follow", "f", false, "go on printing events as they end")
	completeFlag(cmd, "outcome", audit.OK, audit.Failed, audit.Denied, audit.Unknown)
	return cmd
}

// eachLine calls use with each line of a reply, and with whether no other is waiting behind it.
func eachLine(ctx context.Context, r request, use func(line []byte, last bool) error) error {
	body, err := r.open(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	for in := bufio.NewReaderSize(body, 64<<10); ; {
		line, err := in.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("the gateway's reply broke off, and its log may say why: %w", err)
		}
		if err := use(bytes.TrimLeft(line, " "), in.Buffered() == 0); err != nil {
			return err
		}
	}
}

func (a *app) listAudit(ctx context.Context, query url.Values) error {
	const rowsAtOnce = 1000 // aligned together, so that memory stays bounded
	out, rows := newTable(), 0
	defer out.flush()
	// An export that goes to a file shows how far it has come.
	showsProgress := query.Get("limit") == "0" && query.Get("follow") == "false" && !isTerminal(os.Stdout)
	defer showStatus("")
	end := sync.OnceValue(func() int64 {
		latest := maps.Clone(query)
		latest.Set("limit", "1")
		entry, _ := fetch[audit.Entry](ctx, request{method: http.MethodGet, path: "/audit", query: latest}) // or the bar is full at once
		return entry.Cursor
	})
	var first, last audit.Entry
	err := eachLine(ctx, request{method: http.MethodGet, path: "/audit", query: query}, func(line []byte, idle bool) (err error) {
		if rows++; !a.json || rows%rowsAtOnce == 1 {
			if last = (audit.Entry{}); json.Unmarshal(line, &last, lenient) != nil {
				return errors.New("the gateway's reply is not an audit event")
			}
		}
		if rows == 1 {
			first = last
		}
		if a.json {
			_, err = out.buffer.Write(line)
		} else {
			describeEntry(out, &last, rows == 1)
		}
		if idle && query.Get("follow") == "true" || rows%rowsAtOnce == 0 {
			out.flush()
		}
		if showsProgress && rows%(20*rowsAtOnce) == 1 && rows > 1 {
			showStatus(progressBar(last.Cursor-first.Cursor, end()-first.Cursor) + " " + count(rows-1, "event"))
		}
		return err
	})
	if err == nil && rows == 0 && !a.json {
		say("No event matches.")
	}
	return err
}

func describeEntry(t table, e *audit.Entry, first bool) {
	if first {
		t.row("TIME", "EVENT", "AGENT", "SERVER", "TOOL", "OUTCOME", "TOOK", "DETAIL")
	}
	detail := e.Detail
	if !strings.HasPrefix(e.Event, "server.") {
		detail = cmp.Or(detail, string(e.Arguments))
	}
	if e.Redacted {
		detail = "(a secret was redacted) " + detail
	}
	t.row(localTime(e.Time), e.Event, cell(e.Agent, 30), e.Server, cell(e.Tool, 40), e.Outcome, took(e.Micros), cell(detail, 60))
}

func progressBar(done, total int64) string {
	const width = 30
	share := min(max(float64(done)/float64(max(total, 1)), 0), 1)
	return fmt.Sprintf("[%-*s] %3.0f%%", width, strings.Repeat("=", int(share*width)), share*100)
}
