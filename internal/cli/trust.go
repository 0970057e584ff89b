package cli

import (
	"net/http"

	"github.com/spf13/cobra"

	"patchbay/internal/admin"
	"patchbay/internal/config"
	"patchbay/internal/home"
)

func (a *app) agentTrustCommand() *cobra.Command {
	var wanted config.Trust
	cmd := onAgent("trust AGENT --issuer URL --audience AUD --subject PATTERN", "Let a CI job or a pod act as an agent with its own OIDC token",
		func(cmd *cobra.Command, path string) (err error) {
			if wanted.CA, err = readCA(flagText(cmd, "ca-file")); err != nil {
				return err
			}
			return show(cmd.Context(), a, request{method: http.MethodPost, path: path + "/trusts", body: wanted, waiting: "Fetching the issuer's keys"}, func(trust admin.TrustInfo) {
				say("Added trust %s: %s.\nA job sends its token as `Authorization: Bearer TOKEN`, or has it in %s.", trust.ID, trust.Trust, home.EnvToken)
				sayAll(trust.Notes)
			})
		})
	cmd.Example = `  patchbay agent trust ci --issuer https://token.actions.githubusercontent.com \
    --audience https://patchbay.example.com --subject 'repo:acme/site:ref:refs/heads/main'
  patchbay agent trust worker --issuer https://kubernetes.default.svc.cluster.local \
    --audience patchbay --subject 'system:serviceaccount:jobs:*' --allow-private --ca-file ca.crt`
	flags := cmd.Flags()
	flags.StringVar(&wanted.Issuer, "issuer", "", "the https `URL` in the tokens' iss, exactly")
	flags.StringVar(&wanted.Audience, "audience", "", "the `text` that their aud must hold; choose one that no other service has")
	flags.StringVar(&wanted.Subject, "subject", "", "the `pattern` of their sub, in which * stands for any text")
	flags.BoolVar(&wanted.AllowPrivate, "allow-private", false, "let the issuer be at a private or loopback address")
	flags.String("ca-file", "", "also trust the certificate authorities in this PEM `file`")

	list := onAgent("list AGENT", "List whose OIDC tokens may act as an agent", func(cmd *cobra.Command, path string) error {
		return show(cmd.Context(), a, request{method: http.MethodGet, path: path + "/trusts"}, func(trusts []admin.TrustInfo) {
			if len(trusts) == 0 {
				say("The agent trusts no OIDC token. See `patchbay agent trust --help`.")
				return
			}
			t := newTable("ID", "ISSUER", "AUDIENCE", "SUBJECT")
			for _, trust := range trusts {
				t.row(trust.ID, trust.Issuer, trust.Audience, trust.Subject)
			}
			t.flush()
		})
	})
	list.Aliases = []string{"ls"}
	cmd.AddCommand(list, &cobra.Command{
		Use: "remove AGENT ID", Aliases: []string{"rm"}, Short: "End a trust, with its streams and runs", Args: takes(2, 2), ValidArgsFunction: completeArgs(agentNames, trustIDs),
		RunE: func(cmd *cobra.Command, args []string) error {
			return show(cmd.Context(), a, request{method: http.MethodDelete, path: agentPath(args[0]) + "/trusts" + segment(args[1])},
				func(trust admin.TrustInfo) { say("Removed trust %s: %s.", trust.ID, trust.Trust) })
		},
	})
	return cmd
}

func trustIDs(cmd *cobra.Command, args []string) []string {
	trusts, _ := fetch[[]admin.TrustInfo](cmd.Context(), request{method: http.MethodGet, path: agentPath(args[0]) + "/trusts"})
	return pluck(trusts, func(trust admin.TrustInfo) string { return trust.ID })
}
