package cli

import (
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"patchbay/internal/admin"
	"patchbay/internal/approval"
)

var listApprovals = request{method: http.MethodGet, path: "/approvals"}

func approvalIDs(cmd *cobra.Command, _ []string) []string {
	waiting, _ := fetch[[]approval.Request](cmd.Context(), listApprovals)
	return pluck(waiting, func(r approval.Request) string { return r.ID })
}

func (a *app) approvalCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "Show the calls that wait, with their whole arguments", Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return show(cmd.Context(), a, listApprovals, describeApprovals)
		},
	}
	allow := &cobra.Command{
		Use: "allow ID", Short: "Let a waiting call run, once", Args: takes(1, 1), ValidArgsFunction: completeArgs(approvalIDs),
		RunE: func(cmd *cobra.Command, args []string) error {
			return show(cmd.Context(), a, request{method: http.MethodPost, path: "/approvals" + segment(args[0]) + "/allow"}, func(r approval.Request) {
				say("Allowed agent %s to call %q of %s. It runs now, unless a grant or a rule has come to deny it.", r.Agent, r.Tool, r.Server)
			})
		},
	}
	var denial admin.DenyRequest
	deny := &cobra.Command{
		Use: "deny ID", Short: "Refuse a waiting call", Args: takes(1, 1), ValidArgsFunction: completeArgs(approvalIDs),
		RunE: func(cmd *cobra.Command, args []string) error {
			return show(cmd.Context(), a, request{method: http.MethodPost, path: "/approvals" + segment(args[0]) + "/deny", body: denial}, func(r approval.Request) {
				say("Denied agent %s its call of %q of %s.", r.Agent, r.Tool, r.Server)
			})
		},
	}
	deny.Flags().StringVar(&denial.Reason, "reason", "", "`text` for the agent and the record")
	return group("approval", "Decide on the calls that wait for a person", list, allow, deny)
}

func describeApprovals(waiting []approval.Request) {
	if len(waiting) == 0 {
		say("No call is waiting.")
		return
	}
	for _, r := range waiting {
		say("%s  agent %s calls %q of %s; it is denied at %s\n  %s\n", r.ID, r.Agent, r.Tool, r.Server, localTime(r.Expires), strings.ReplaceAll(r.Readable(), "\n", "\n  "))
	}
	say("Decide with `patchbay approval allow ID` or `patchbay approval deny ID`.")
}
