package cli

import (
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"patchbay/internal/admin"
	"patchbay/internal/config"
	"patchbay/internal/home"
)

const adminTokensPath = "/admin-tokens"

func (a *app) adminTokenCommand() *cobra.Command {
	var wanted admin.AdminTokenRequest
	expires := moment{direction: 1}
	add := &cobra.Command{
		Use: "add NAME", Short: "Add an admin token, and print it", Args: takes(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  patchbay admin-token add deploy --expires 90d\n  patchbay admin-token add prometheus --read-only",
		RunE: func(cmd *cobra.Command, args []string) error {
			wanted.Name, wanted.Expires = args[0], expires.Time
			return show(cmd.Context(), a, request{method: http.MethodPost, path: adminTokensPath, body: wanted}, func(token admin.AdminTokenInfo) {
				dir, _ := home.Find() // PATCHBAY_URL needs none
				say("Added the %s admin token %s, which expires: %s.\n\n  %s\n\nThe token is shown only this once. Its holder sets %s to it, and %s to %s.",
					power(token), token.Name, localTime(token.Expires), token.Token, home.EnvAdminToken, home.EnvURL, dir.PublicURL())
			})
		},
	}
	add.Flags().BoolVar(&wanted.ReadOnly, "read-only", false, "let it see everything, and change, call or approve nothing")
	add.Flags().Var(&expires, "expires", "when it ends: 30d, 12h or a date (default: never)")
	list := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the admin tokens", Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return show(cmd.Context(), a, request{method: http.MethodGet, path: adminTokensPath}, describeAdminTokens)
		},
	}
	revoke := &cobra.Command{
		Use: "revoke NAME", Short: "End an admin token, with its console sessions and runs", Args: takes(1, 1), ValidArgsFunction: completeArgs(adminTokenNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			return show(cmd.Context(), a, request{method: http.MethodDelete, path: adminTokensPath + segment(args[0])},
				func(token admin.AdminTokenInfo) { say("Revoked the admin token %s.", token.Name) })
		},
	}
	return group("admin-token", "Add, list and revoke admins' tokens", add, list, revoke)
}

func power(token admin.AdminTokenInfo) string {
	if token.ReadOnly {
		return "read-only"
	}
	return "full"
}

func describeAdminTokens(tokens []admin.AdminTokenInfo) {
	if len(tokens) == 0 {
		say("There are no admin tokens, so only this machine administers the gateway. Add one with `patchbay admin-token add NAME`.")
		return
	}
	t := newTable("NAME", "ID", "ACCESS", "STATE", "CREATED", "EXPIRES")
	for _, token := range tokens {
		created := localTime(token.Created)
		if token.Name == config.AdminFirst {
			created = "from " + home.EnvAdminToken
		}
		t.row(token.Name, token.ID, power(token), token.State, created, localTime(token.Expires))
	}
	t.flush()
}

func adminTokenNames(cmd *cobra.Command, _ []string) []string {
	tokens, _ := fetch[[]admin.AdminTokenInfo](cmd.Context(), request{method: http.MethodGet, path: adminTokensPath})
	tokens = slices.DeleteFunc(tokens, func(token admin.AdminTokenInfo) bool { return token.State != config.TokenActive })
	return pluck(tokens, func(token admin.AdminTokenInfo) string { return token.Name })
}
