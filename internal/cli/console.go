package cli

import (
	"io/fs"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"

	"patchbay/internal/admin"
	"patchbay/internal/home"
)

func (a *app) consoleCommand() *cobra.Command {
	var noBrowser bool
	cmd := &cobra.Command{
		Use: "console", Short: "Open the console in a browser, with a new sign-in link", Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := connect(); err != nil { // an agent is refused before anything is started
				return err
			}
			if err := ensureGateway(cmd.Context()); err != nil {
				return err
			}
			link, err := fetch[admin.SignInLink](cmd.Context(), request{method: http.MethodPost, path: "/console/links"})
			if err != nil {
				return err
			}
			dir, _ := home.Find() // PATCHBAY_URL needs none
			url := dir.PublicURL() + link.Path
			return output(a, map[string]string{"url": url, "expires": link.Expires.Format(time.RFC3339)}, func(map[string]string) {
				say("%s\n\nThe link works once, within %.0f minutes.", url, admin.SignInLife.Minutes())
				if !noBrowser && !openBrowser(url) {
					say("No browser could be opened, so paste it into one.")
				}
			})
		},
	}
	cmd.Flags().BoolVar(&noBrowser, "no-browser", false, "only print the link")
	return cmd
}

// isKept reports whether output goes to a log: a file, or the socket of a service manager's journal.
func isKept(out *os.File) bool {
	info, err := out.Stat()
	return err != nil || info.Mode()&(fs.ModeCharDevice|fs.ModeNamedPipe) == 0
}
