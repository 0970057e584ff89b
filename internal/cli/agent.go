package cli

import (
	"cmp"
	"errors"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"patchbay/internal/admin"
	"patchbay/internal/manifest"
	"patchbay/internal/skill"
)

func agentPath(name string) string { return "/agents" + segment(name) }

// onAgent returns a command about the agent that its argument names.
func onAgent(use, short string, run func(cmd *cobra.Command, path string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: takes(1, 1), ValidArgsFunction: completeArgs(agentNames),
		RunE: func(cmd *cobra.Command, args []string) error { return run(cmd, agentPath(args[0])) },
	}
}

func (a *app) agentCommand() *cobra.Command {
	list := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the agents", Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return show(cmd.Context(), a, request{method: http.MethodGet, path: "/agents"}, describeAgents)
		},
	}
	view := onAgent("show NAME", "Show the servers and tools that an agent has, and where each comes from", func(cmd *cobra.Command, path string) error {
		return show(cmd.Context(), a, request{method: http.MethodGet, path: path}, describeAgent)
	})
	remove := onAgent("remove NAME", "Remove an agent with its tokens, servers and grants", func(cmd *cobra.Command, path string) error {
		return show(cmd.Context(), a, request{method: http.MethodDelete, path: path}, func(agent admin.AgentInfo) {
			say("Removed agent %s. Its audit records stay.", agent.Name)
		})
	})
	remove.Aliases = []string{"rm"}
	export := onAgent("export NAME", "Print an agent's grants as a snapshot to share, with no server definition or secret", func(cmd *cobra.Command, path string) error {
		profile, err := fetch[manifest.Profile](cmd.Context(), request{method: http.MethodGet, path: path + "/profile"})
		if err != nil {
			return err
		}
		return a.printYAML(profile, "# A Patchbay agent. `patchbay agent import FILE` makes one like it.\n")
	})
	return group("agent", "Add, change, show and share agents",
		a.agentAddCommand(), a.agentEditCommand(), list, view, remove, a.agentSkillsCommand(), export, a.agentImportCommand(), a.agentTrustCommand())
}

// newAgent returns a command that makes the agent which read describes.
func (a *app) newAgent(cmd *cobra.Command, read func(args []string) (admin.AgentRequest, *document, error)) *cobra.Command {
	expires := moment{direction: 1}
	nameFlag(cmd, "template", "the template that it inherits").Flags().Var(&expires, "expires", "when its token ends: 30d, 12h or a date (default: never)")
	cmd.Args, cmd.RunE = takes(1, 1), func(cmd *cobra.Command, args []string) error {
		wanted, file, err := read(args)
		if err != nil {
			return err
		}
		wanted.Template, wanted.Expires = flagText(cmd, "template"), expires.Time
		return file.locate(show(cmd.Context(), a, request{method: http.MethodPost, path: "/agents", body: wanted}, func(agent admin.NewAgent) {
			say("Added agent %s. `patchbay agent show %s` lists what it has.", agent.Name, admin.ShellWord(agent.Name))
			sayAll(agent.Notes)
			sayToken(agent.Token)
		}))
	}
	return cmd
}

func (a *app) agentAddCommand() *cobra.Command {
	return a.newAgent(&cobra.Command{
		Use: "add NAME", Short: "Add an agent, and print its first token", ValidArgsFunction: cobra.NoFileCompletions,
		Example: "  patchbay agent add dev\n  patchbay agent add reviewer --template github-pr-reviewer --expires 30d",
	}, func(args []string) (admin.AgentRequest, *document, error) {
		return admin.AgentRequest{Name: args[0]}, nil, nil
	})
}

func (a *app) agentImportCommand() *cobra.Command {
	var rename name
	cmd := a.newAgent(&cobra.Command{
		Use: "import FILE", Short: "Add an agent from a shared snapshot, and print its first token",
		Long:    "The agent is granted the snapshot's tools on the servers here that have the same keys. What is missing or differs is reported.",
		Example: "  patchbay agent import reviewer.yaml --name my-reviewer",
	}, func(args []string) (admin.AgentRequest, *document, error) {
		profile := new(manifest.Profile)
		file, err := readDocument(args[0], profile)
		return admin.AgentRequest{Name: cmp.Or(string(rename), profile.Agent), Profile: profile}, file, err
	})
	cmd.Flags().Var(&rename, "name", "the agent's name (default: that in the file)")
	return cmd
}

func (a *app) agentEditCommand() *cobra.Command {
	var projectDirs []string
	cmd := onAgent("edit NAME", "Change an agent's template, instructions or project folders", func(cmd *cobra.Command, path string) (err error) {
		var patch admin.AgentPatch
		if patch.Instructions, err = instructionsOf(cmd); err != nil {
			return err
		}
		if cmd.Flags().Changed("template") || flagText(cmd, "no-template") == "true" {
			patch.Template = new(flagText(cmd, "template"))
		}
		if cmd.Flags().Changed("project-dir") {
			patch.ProjectDirs = new([]string{})
		}
		for _, dir := range slices.DeleteFunc(projectDirs, func(dir string) bool { return dir == "" }) {
			if dir, err = filepath.Abs(dir); err != nil {
				return err
			}
			*patch.ProjectDirs = append(*patch.ProjectDirs, dir)
		}
		if patch == (admin.AgentPatch{}) {
			return errors.New("name something to change; see `patchbay agent edit --help`")
		}
		return show(cmd.Context(), a, request{method: http.MethodPatch, path: path, body: patch}, describeAgent)
	})
	instructionsFlags(nameFlag(cmd, "template", "the template that it inherits from now on")).Flags().Bool("no-template", false, "inherit no template")
	cmd.Flags().StringArrayVar(&projectDirs, "project-dir", nil,
		"a `folder` inside which a run with its token may have its project; these replace the stored ones, and '' clears them")
	cmd.MarkFlagsMutuallyExclusive("template", "no-template")
	return cmd
}

func (a *app) agentSkillsCommand() *cobra.Command {
	var dir string
	cmd := onAgent("skills NAME", "Show or write a SKILL.md for each server that an agent may use", func(cmd *cobra.Command, path string) error {
		skills, err := fetch[[]skill.Skill](cmd.Context(), request{method: http.MethodGet, path: path + "/skills"})
		if err != nil {
			return err
		}
		if dir == "" {
			return output(a, skills, func(skills []skill.Skill) {
				say("%s", cmp.Or(strings.Join(contentsOf(skills), "\n"), "The agent has no grant, and so no skill."))
			})
		}
		done, err := skill.Write(dir, skills)
		if err != nil {
			return err
		}
		return output(a, done, func(done skill.Written) {
			say("In %s: %s written, %d unchanged, %d removed.", dir, count(len(done.Written), "skill"), len(done.Unchanged), len(done.Removed))
		})
	})
	cmd.Example = "  patchbay agent skills dev --dir .claude/skills"
	cmd.Flags().StringVar(&dir, "dir", "", "write them into this `folder`, and remove Patchbay's stale ones from it")
	return cmd
}

func contentsOf(skills []skill.Skill) (contents []string) {
	for _, s := range skills {
		contents = append(contents, s.Content)
	}
	return contents
}

func describeAgents(agents []admin.AgentInfo) {
	if len(agents) == 0 {
		say("There are no agents. Add one with `patchbay agent add NAME`.")
		return
	}
	t := newTable("NAME", "ID", "TEMPLATE", "STATE", "TOKENS", "CREATED")
	for _, agent := range agents {
		state := "active"
		if agent.Paused {
			state = "paused"
		}
		t.row(agent.Name, agent.ID, agent.Template, state, strconv.Itoa(agent.Tokens), localTime(agent.Created))
	}
	t.flush()
}

func describeAgent(agent admin.AgentDetail) {
	say("Agent %s (%s), with %s and the template: %s", agent.Name, agent.ID, count(agent.Tokens, "working token"), cmp.Or(agent.Template, "none"))
	if agent.Paused {
		say("It is paused: its calls are refused until `patchbay resume`.")
	}
	if len(agent.Origins) > 0 {
		say("Its scripts and flows may call: %s", describeOrigins(agent.Origins))
	}
	if len(agent.ProjectDirs) > 0 {
		say("A run with its token may have its project in: %s", strings.Join(agent.ProjectDirs, ", "))
	}
	for _, trust := range agent.Trusts {
		say("It trusts OIDC tokens (%s): %s", trust.ID, trust.Trust)
	}
	sayAll(agent.Notes)
	describeView(agent.Instructions, agent.Servers)
}

func describeView(instructions string, servers []admin.OfferInfo) {
	if instructions != "" {
		say("\nInstructions:\n  %s", strings.ReplaceAll(strings.TrimSpace(instructions), "\n", "\n  "))
	}
	if len(servers) == 0 {
		say("\nIt has no servers. Add one with `patchbay server add`.")
	}
	for _, server := range servers {
		switch {
		case server.Masked:
			say("\n%s: masked in the %s layer, which hides the %s one", server.Key, server.Layer, server.Overrides)
		case server.Overrides != "":
			say("\n%s: %s, from the %s layer, which overrides the %s one", server.Key, server.State, server.Layer, server.Overrides)
		default:
			say("\n%s: %s, from the %s layer", server.Key, server.State, server.Layer)
		}
		line := func(label, text string) {
			if text != "" {
				say("  %-11s %s", label, cell(text, many))
			}
		}
		line("cause", server.Cause)
		line("withheld", server.Withheld)
		if server.State != admin.StateDisabled {
			line("tools", cmp.Or(strings.Join(server.Tools, ", "), "none"))
		}
		line("if capable", strings.Join(server.Conditional, ", "))
		if len(server.Drifted) > 0 {
			line("drifted", strings.Join(server.Drifted, ", ")+"; withheld, see `patchbay server diff "+server.Key+"`")
		}
		for _, grant := range server.Grants {
			grant.Drifted = nil
			line("granted to", grantee(grant.Place)+": "+describeGrant(grant))
		}
	}
}
