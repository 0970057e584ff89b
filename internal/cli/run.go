package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"patchbay/internal/launch"
)

func (a *app) runCommand() *cobra.Command {
	var approve bool
	cmd := &cobra.Command{
		Use: "run AGENT [--auto-approve] [--unconfined] -- COMMAND [ARG]...", Short: "Run claude, codex, gemini, opencode or any command with an agent's tools",
		Long: `Run a command as an agent, with the working folder as its project. claude, codex, gemini and opencode get the
agent's tools, skills and instructions for this run alone. Any command gets PATCHBAY_URL and PATCHBAY_TOKEN.
The token and the run's servers end with the command, whose exit status is passed on.

The local gateway is started if none is running. For another, set PATCHBAY_URL, and the agent's token in PATCHBAY_TOKEN.`,
		Example: "  patchbay run dev -- claude\n  patchbay run ci -- codex exec 'Triage the new issues'",
		Args:    takesCommand, ValidArgsFunction: completeArgs(agentNames), DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return exited(launch.Command(cmd.Context(), commandOptions(cmd, args[0]), args[1:], approve))
		},
	}
	cmd.Flags().BoolVar(&approve, "auto-approve", false, "allow the granted tools with no prompt, as in a headless run")
	return confinementFlag(cmd)
}

func (a *app) acpCommand() *cobra.Command {
	return confinementFlag(&cobra.Command{
		Use: "acp AGENT [--unconfined] -- COMMAND [ARG]...", Short: "Stand between an editor and an ACP agent, and add an agent's tools",
		Long: `Run an agent of the Agent Client Protocol for the editor that starts this command. Each new or loaded
conversation gets the agent's tools as the MCP server "patchbay". All else passes unchanged.`,
		Example: "  patchbay acp dev -- claude-agent-acp\n  patchbay acp dev -- gemini --acp",
		Args:    takesCommand, ValidArgsFunction: completeArgs(agentNames), DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return exited(launch.ACP(cmd.Context(), commandOptions(cmd, args[0]), args[1:]))
		},
	})
}

func confinementFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("unconfined", false, "do not keep the command from the data folder, as one that needs sudo cannot be")
	return cmd
}

func commandOptions(cmd *cobra.Command, agent string) launch.Options {
	options := launchOptions(agent)
	options.Unconfined, _ = cmd.Flags().GetBool("unconfined")
	return options
}

func takesCommand(cmd *cobra.Command, args []string) error {
	if cmd.ArgsLenAtDash() != 1 || len(args) < 2 || args[0] == "" {
		return fmt.Errorf("name an agent, and then a command after --\nUsage: %s", cmd.UseLine())
	}
	return nil
}

// launchOptions sends notes to standard error, since standard output is the command's or the protocol's.
func launchOptions(agent string) launch.Options {
	return launch.Options{Gateway: launch.FindGateway(), Agent: agent, Note: func(text string) { fmt.Fprintln(os.Stderr, "patchbay:", printable(text)) }}
}

// An exitError ends the process with a status of its own, and with a message if it has a cause.
type exitError struct {
	status int
	cause  error
}

// Error implements the error interface.
func (e exitError) Error() string { return fmt.Sprint("exit status ", e.status) }

func exited(status int, cause error) error {
	if status == 0 && cause == nil {
		return nil
	}
	return exitError{status, cause}
}
