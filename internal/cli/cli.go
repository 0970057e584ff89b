// Package cli is the command line. Apart from serve, restore and those that launch, each command is a client of the admin API.
package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"patchbay/internal/buildinfo"
)

// An app is one run of the command line.
type app struct {
	json bool
}

// errShown fails a command whose output already says why.
var errShown = errors.New("the command failed")

// Main runs the command that os.Args names, and returns the exit status.
func Main() int {
	endings := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		endings = append(endings, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), endings...)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	a := new(app)
	status, err := 1, a.root().ExecuteContext(ctx)
	if exit, ok := errors.AsType[exitError](err); ok {
		status, err = exit.status, cmp.Or(exit.cause, errShown)
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errShown):
	case ctx.Err() != nil:
		return 130
	case a.json:
		_ = json.NewEncoder(os.Stderr).Encode(map[string]string{"error": err.Error()})
	default:
		fmt.Fprintln(os.Stderr, "patchbay:", printable(strings.TrimSpace(err.Error())))
	}
	return status
}

// Commands returns the tree of commands, to describe and not to run.
func Commands() *cobra.Command {
	root := new(app).root()
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpFlag()
	root.InitDefaultVersionFlag()
	return root
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "patchbay",
		Short: "Give each AI agent the MCP servers you choose, and only the tools you grant",
		Example: `  patchbay serve
  patchbay agent add dev
  patchbay server add files -- npx -y @modelcontextprotocol/server-filesystem ~/notes
  patchbay grant files --read-only --agent dev
  patchbay audit list`,
		Version: buildinfo.Describe(), SilenceUsage: true, SilenceErrors: true,
	}
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON")
	root.SetVersionTemplate(`{{if .Flags.GetBool "json"}}{"version":"` + buildinfo.Version() + `"}{{else}}patchbay {{.Version}}{{end}}` + "\n")
	root.AddCommand(a.runCommand(), a.acpCommand(), a.serviceCommand(), a.stopCommand())
	root.SetFlagErrorFunc(flagError)
	root.AddCommand(a.flowCommand(), a.httpCommand(), a.oauthCommand())
	root.AddCommand(a.ruleCommand(), a.explainCommand(), a.approvalCommand(), a.webhookCommand())
	root.AddCommand(a.serveCommand(), a.stdioCommand(), a.agentCommand(), a.tokenCommand(), a.serverCommand(),
		a.grantCommand(), a.revokeCommand(), a.callCommand(), a.auditCommand(), a.doctorCommand(),
		a.templateCommand(), a.presetCommand(), a.exportCommand(), a.applyCommand(), a.validateCommand(), a.pauseCommand(), a.resumeCommand())
	root.AddCommand(a.connectCommand(), a.disconnectCommand(), a.importCommand(), a.setupCommand())
	root.AddCommand(a.backupCommand(), a.restoreCommand(), a.keyCommand())
	root.AddCommand(a.consoleCommand(), a.adminTokenCommand())
	return root
}

// shorthandRest matches where pflag repeats a mistyped argument, which may hold a secret.
var shorthandRest = regexp.MustCompile(`(?s) in -.*|=.*`)

func flagError(cmd *cobra.Command, err error) error {
	text := shorthandRest.ReplaceAllString(err.Error(), "")
	if strings.HasPrefix(text, "unknown") && strings.Contains(cmd.Use, "-- COMMAND") {
		text += "; a command and its own flags go after --"
	}
	return fmt.Errorf("%s\nSee `%s --help`.", text, cmd.CommandPath()) //nolint:staticcheck // a sentence for a person
}

// group returns a command that only holds others, and fails on a name that is not among them.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, SuggestionsMinimumDistance: 2, RunE: func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return fmt.Errorf("there is no command %q; did you mean `%s %s`?", args[0], cmd.CommandPath(), near[0])
		}
		return fmt.Errorf("there is no command %q; see `%s --help`", args[0], cmd.CommandPath())
	}}
	cmd.AddCommand(commands...)
	return cmd
}

// many stands for no upper bound in takes.
const many = 1 << 30

// takes checks the number of arguments before any --. The error shows the usage, never the arguments.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		count := len(args)
		if dash := cmd.ArgsLenAtDash(); dash >= 0 && strings.Contains(cmd.Use, "-- COMMAND") {
			count = dash
		}
		if count >= least && count <= most {
			return nil
		}
		problem := "an argument is missing"
		if count > most {
			problem = "there are too many arguments"
		}
		return fmt.Errorf("%s\nUsage: %s", problem, cmd.UseLine())
	}
}
