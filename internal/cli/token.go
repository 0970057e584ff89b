package cli

import (
	"net/http"

	"github.com/spf13/cobra"

	"patchbay/internal/admin"
	"patchbay/internal/home"
)

func (a *app) tokenCommand() *cobra.Command {
	var wanted admin.TokenRequest
	expires := moment{direction: 1}
	add := &cobra.Command{
		Use: "add AGENT", Short: "Give an agent another token, and print it", Args: takes(1, 1), ValidArgsFunction: completeArgs(agentNames),
		Example: "  patchbay token add dev --name laptop --expires 90d",
		RunE: func(cmd *cobra.Command, args []string) error {
			wanted.Expires = expires.Time
			return show(cmd.Context(), a, request{method: http.MethodPost, path: agentPath(args[0]) + "/tokens", body: wanted}, func(token admin.NewToken) {
				say("Added token %s, which expires: %s.", token.ID, localTime(token.Expires))
				sayToken(token.Token)
			})
		},
	}
	add.Flags().StringVar(&wanted.Name, "name", "", "what the token is for")
	add.Flags().Var(&expires, "expires", "when it ends: 30d, 12h or a date (default: never)")
	list := &cobra.Command{
		Use: "list AGENT", Aliases: []string{"ls"}, Short: "List an agent's tokens", Args: takes(1, 1), ValidArgsFunction: completeArgs(agentNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			return show(cmd.Context(), a, request{method: http.MethodGet, path: agentPath(args[0]) + "/tokens"}, func(tokens []admin.TokenInfo) {
				t := newTable("ID", "NAME", "STATE", "CREATED", "EXPIRES")
				for _, token := range tokens {
					t.row(token.ID, token.Name, token.State, localTime(token.Created), localTime(token.Expires))
				}
				t.flush()
			})
		},
	}
	revoke := &cobra.Command{
		Use: "revoke AGENT ID", Short: "End a token, from its next use on", Args: takes(2, 2), ValidArgsFunction: completeArgs(agentNames, tokenIDs),
		RunE: func(cmd *cobra.Command, args []string) error {
			return show(cmd.Context(), a, request{method: http.MethodDelete, path: agentPath(args[0]) + "/tokens" + segment(args[1])},
				func(token admin.TokenInfo) { say("Revoked token %s.", token.ID) })
		},
	}
	return group("token", "Add, list and revoke agents' tokens", add, list, revoke)
}

func sayToken(token string) {
	dir, _ := home.Find()
	say("\n  %s\n\nThe token is shown only this once. A client sends it as `Authorization: Bearer TOKEN` to %s/mcp,\n"+
		"or runs `patchbay stdio` with it in %s.", token, dir.PublicURL(), home.EnvToken)
}
