package api

import (
	"bufio"
	"cmp"
	"context"
	"net/http"
	"reflect"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/internal/audit"
)

const linesType = "application/x-ndjson"

// quietInterval is how often a quiet response gets a space, since a proxy ends one that says nothing.
const quietInterval = 15 * time.Second

// beginLines also asks a proxy to pass each line on as it comes.
func beginLines(w http.ResponseWriter) {
	w.Header().Set("Content-Type", linesType)
	w.Header().Set("X-Accel-Buffering", "no")
}

// followInterval lets a busy journal's entries gather, since each look at it reads a whole block.
const followInterval = 50 * time.Millisecond

type auditQuery struct {
	Agent   string    `query:"agent" doc:"Its name or id."`
	Server  string    `query:"server" doc:"Its key."`
	Tool    string    `query:"tool"`
	Event   string    `query:"event"`
	Outcome string    `query:"outcome" enum:"ok,error,denied,unknown"`
	Since   time.Time `query:"since"`
	Until   time.Time `query:"until"`
	Limit   int       `query:"limit" minimum:"0" default:"50" doc:"Only so many, from the end. 0 is all."`
	After   int64     `query:"after" minimum:"0" doc:"Only entries past this cursor."`
	Before  int64     `query:"before" minimum:"0" doc:"Only entries before this cursor."`
	Follow  bool      `query:"follow" doc:"Stays open, and sends entries as they end."`
}

// A VerifyRequest says what else to hold the chains to.
type VerifyRequest struct {
	Checkpoint []audit.Mark `json:"checkpoint,omitempty" doc:"Heads that were kept from earlier."`
}

func (r router) auditRoutes() {
	stream(r, operation("listAudit", http.MethodGet, "/audit", "List events, oldest first"), r.listAudit)
	stream(r, operation("verifyAudit", http.MethodPost, "/audit/verify", "Verify the chains; the last line is the result"),
		func(ctx context.Context, in *struct{ Body *VerifyRequest }, out *lines[audit.Report]) error {
			report, err := r.admin.Journal.Verify(ctx, func(progress audit.Report) {
				_, _ = out.send(&progress), out.flush() // a reader that has gone ends ctx
			}, cmp.Or(in.Body, new(VerifyRequest)).Checkpoint...)
			if err != nil {
				return err
			}
			return out.send(&report)
		})
	route(r, operation("showCheckpoint", http.MethodGet, "/audit/checkpoint", "Show the head of each chain, to keep elsewhere"),
		func(ctx context.Context, _ *struct{}) ([]audit.Mark, error) { return r.admin.Journal.Marks(ctx) })
}

func (r router) listAudit(ctx context.Context, in *auditQuery, out *lines[audit.Entry]) error {
	journal := r.admin.Journal
	if agent, err := r.admin.Gateway.Snapshot().Agent(in.Agent); err == nil {
		in.Agent = agent.Name
	}
	end, err := journal.End(ctx)
	if err != nil {
		return err
	}
	q := audit.Query{After: in.After, Before: end + 1, Filter: audit.Filter{
		Kind: audit.Kind{Event: in.Event, Agent: in.Agent, Server: in.Server, Tool: in.Tool, Outcome: in.Outcome}, Since: in.Since, Until: in.Until,
	}}
	if in.Before > 0 {
		q.Before = min(q.Before, in.Before)
	}
	if in.Limit > 0 {
		if q.After, err = startOfLast(ctx, journal, q, in.Limit); err != nil {
			return err
		}
	}
	for {
		for entry, err := range journal.Entries(ctx, q) {
			if err == nil {
				err = out.send(entry)
			}
			if err != nil && in.Follow && ctx.Err() != nil {
				return nil // that is how following ends
			} else if err != nil {
				return err
			}
		}
		if !in.Follow || out.flush() != nil {
			return nil
		}
		select {
		case <-journal.Grown(q.Before - 1):
			time.Sleep(followInterval)
			if end, err = journal.End(ctx); err != nil {
				return err
			}
			q.After, q.Before = q.Before-1, end+1
		case <-time.After(quietInterval):
			q.After = q.Before - 1
			_ = out.buffer.WriteByte(' ') // the flush finds a failure
		case <-ctx.Done():
			return nil
		case <-r.closing.Done():
			return nil
		}
	}
}

// startOfLast returns the cursor after which the last count matches of a query begin.
func startOfLast(ctx context.Context, journal *audit.Journal, q audit.Query, count int) (int64, error) {
	q.Backward = true
	after := q.Before - 1
	for entry, err := range journal.Entries(ctx, q) {
		if err != nil {
			return 0, err
		}
		if after, count = entry.Cursor-1, count-1; count == 0 {
			break
		}
	}
	return after, nil
}

// lines is a reply of one JSON value on each line.
type lines[T any] struct {
	w       http.ResponseWriter
	buffer  *bufio.Writer
	encoder *jsontext.Encoder
}

func (l *lines[T]) send(value *T) error { return json.MarshalEncode(l.encoder, value) }

func (l *lines[T]) flush() error {
	if err := l.buffer.Flush(); err != nil {
		return err
	}
	return http.NewResponseController(l.w).Flush()
}

// stream registers an operation whose reply is lines.
func stream[In, Out any](r router, op huma.Operation, handle func(context.Context, *In, *lines[Out]) error) {
	op.Responses = r.linesOf(reflect.TypeFor[Out]())
	register(r, op, func(ctx context.Context, in *In) (*huma.StreamResponse, error) {
		return &huma.StreamResponse{Body: func(exchange huma.Context) {
			w := newLongReply(exchange)
			beginLines(w)
			out := &lines[Out]{w: w, buffer: bufio.NewWriterSize(w, 32<<10)}
			out.encoder = jsontext.NewEncoder(out.buffer, verbatim)
			if err := handle(ctx, in, out); err != nil {
				r.breakOff(ctx, w, "cannot read the audit record", err)
				return
			}
			_ = out.buffer.Flush() // the reader has gone
		}}, nil
	})
}

func (r router) linesOf(t reflect.Type) map[string]*huma.Response {
	schema := r.huma.OpenAPI().Components.Schemas.Schema(t, true, "")
	return map[string]*huma.Response{"200": {Description: "One on each line.", Content: map[string]*huma.MediaType{linesType: {Schema: schema}}}}
}
