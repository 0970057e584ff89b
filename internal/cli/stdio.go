package cli

import (
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"patchbay/internal/config"
	"patchbay/internal/home"
	"patchbay/internal/launch"
	"patchbay/internal/secret"
	"patchbay/internal/shim"
)

func (a *app) stdioCommand() *cobra.Command {
	var tokenFile string
	cmd := &cobra.Command{
		Use: "stdio [KEY]", Short: "Be the gateway as a stdio server, for clients that need one", Args: takes(0, 1),
		Long: `Relay MCP between standard input and output and the gateway, as the agent whose token is in PATCHBAY_TOKEN.
It is a run, with the working folder as its project. With KEY, serve only that server, with its names unchanged.
The local gateway is started if none is running; PATCHBAY_URL names another.`,
		Example: `  {"mcpServers": {"patchbay": {"command": "patchbay", "args": ["stdio"], "env": {"PATCHBAY_TOKEN": "pbt_…"}}}}`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			token := os.Getenv(home.EnvToken)
			if tokenFile != "" {
				token, err = readFile(tokenFile, config.MaxValueSize)
			}
			if url, runToken, inRun := launch.Enclosing(); inRun {
				if err != nil || token == "" {
					token = runToken.Reveal()
				}
				err = os.Setenv(home.EnvURL, url)
			}
			if err != nil {
				return fmt.Errorf("--token-file: %w; `patchbay connect` writes it", err)
			}
			if token = strings.TrimSpace(token); token == "" {
				return fmt.Errorf("set %s to an agent's token; `patchbay token add AGENT` makes one", home.EnvToken)
			}
			options := launchOptions("")
			options.Gateway.Token = secret.New(token)
			if info, err := os.Stat(tokenFile); err == nil && info.Mode().IsRegular() {
				options.Gateway.TokenFile = tokenFile
			}
			run, err := launch.Start(cmd.Context(), options)
			if err != nil {
				return err
			}
			defer run.End()
			path := "/mcp"
			if len(args) > 0 {
				path += segment(args[0])
			}
			runtime.GOMAXPROCS(1) // it only copies, and more threads would spin in search of work
			return shim.Run(cmd.Context(), shim.Options{
				URL: func() string { return options.Gateway.Home.URL() + path }, Token: run.Token,
				Start: options.Gateway.Ensure, Renew: run.Renew, In: os.Stdin, Out: os.Stdout,
			})
		},
	}
	cmd.Flags().StringVar(&tokenFile, "token-file", "", "read the agent's token from this `file`")
	return cmd
}
