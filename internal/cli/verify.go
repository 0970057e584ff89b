package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"patchbay/internal/api"
	"patchbay/internal/audit"
)

func (a *app) checkpointCommand() *cobra.Command {
	return &cobra.Command{
		Use: "checkpoint", Short: "Print the head of each audit chain, to keep where the gateway cannot write", Args: takes(0, 0),
		Example: "  patchbay audit checkpoint >> heads.jsonl\n  patchbay audit verify --checkpoint heads.jsonl",
		RunE: func(cmd *cobra.Command, _ []string) error {
			marks, err := fetch[[]audit.Mark](cmd.Context(), request{method: http.MethodGet, path: "/audit/checkpoint"})
			if err != nil {
				return err
			}
			line, err := json.Marshal(checkpoint{marks})
			fmt.Println(string(line))
			return err
		},
	}
}

// A checkpoint is one line of what `audit checkpoint` prints.
type checkpoint struct {
	Heads []audit.Mark `json:"heads"`
}

// readCheckpoints returns the distinct heads in a file of any number of checkpoints.
func readCheckpoints(path string) (marks []audit.Mark, _ error) {
	const limit = 256 << 20
	text, err := readFile(path, limit)
	if err != nil {
		return nil, err
	}
	seen := map[audit.Mark]bool{} // each line repeats the heads of the replicas that have gone
	for in := jsontext.NewDecoder(strings.NewReader(text)); ; {
		var c checkpoint
		err := json.UnmarshalDecode(in, &c, json.RejectUnknownMembers(true))
		if errors.Is(err, io.EOF) && len(marks) > 0 {
			return marks, nil
		} else if errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("%s holds no head, so it would prove nothing", path)
		}
		for _, mark := range c.Heads {
			if mark.Chain == "" || mark.Seq < 1 || len(mark.MAC) != len(audit.MAC{}) {
				err = cmp.Or(err, errors.New("a head needs a chain, a seq above 0, and a mac of 32 characters"))
			} else if mark.Time = (time.Time{}); !seen[mark] {
				seen[mark], marks = true, append(marks, mark)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("%s is not what `patchbay audit checkpoint` prints, near line %d: %w", path, 1+strings.Count(text[:in.InputOffset()], "\n"), err)
		}
	}
}

func (a *app) verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "verify", Short: "Check the audit chains, and name the first bad record", Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			var body api.VerifyRequest
			if flag := cmd.Flag("checkpoint"); flag.Changed {
				if body.Checkpoint, err = readCheckpoints(flag.Value.String()); err != nil {
					return err
				}
			}
			return a.verify(cmd.Context(), body)
		},
	}
	cmd.Flags().String("checkpoint", "", "also require the heads in this `file`, as audit checkpoint printed them")
	return cmd
}

func (a *app) verify(ctx context.Context, body api.VerifyRequest) error {
	var report audit.Report
	err := eachLine(ctx, request{method: http.MethodPost, path: "/audit/verify", body: body}, func(line []byte, _ bool) error {
		err := json.Unmarshal(line, &report)
		showStatus(progressBar(report.Bytes, report.Total) + " " + count(int(report.Records), "record"))
		return err
	})
	if showStatus(""); err != nil {
		return err
	}
	if err = output(a, report, describeReport); err == nil && !report.OK {
		return errShown
	}
	return err
}

func describeReport(report audit.Report) {
	subject := "The chain is"
	if !report.OK {
		say("%s broken: %s.", subject, report.Problem)
		return
	} else if report.Chains > 1 {
		subject = fmt.Sprintf("All %d chains are", report.Chains)
	}
	say("%s intact: %s, %s.", subject, count(int(report.Records), "record"), byteSize(report.Total))
	if report.Matched > 0 {
		say("Found %s of the checkpoint.", count(report.Matched, "head"))
	}
	if report.Outlived > 0 {
		say("Retention has removed the records of %s of the checkpoint.", count(report.Outlived, "head"))
	}
}
