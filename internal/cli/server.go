package cli

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"patchbay/internal/admin"
	"patchbay/internal/api"
)

func serverRequest(cmd *cobra.Command, method, key, action string) request {
	return request{method: method, path: "/servers" + segment(key) + action, query: layerQuery(cmd)}
}

// onServer returns a command that makes one request about the server that its argument names.
func onServer[T any](a *app, use, short string, r request, describe func(T)) *cobra.Command {
	return layerFlags(&cobra.Command{
		Use: use + " KEY", Short: short, Args: takes(1, 1), ValidArgsFunction: completeArgs(serverKeys),
		RunE: func(cmd *cobra.Command, args []string) error {
			full := serverRequest(cmd, r.method, args[0], r.path)
			full.body, full.waiting = r.body, r.waiting
			return show(cmd.Context(), a, full, describe)
		},
	})
}

func (a *app) serverCommand() *cobra.Command {
	list := layerFlags(&cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the servers of a layer", Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return show(cmd.Context(), a, request{method: http.MethodGet, path: "/servers", query: layerQuery(cmd)}, describeServers)
		},
	})
	accept := layerFlags(&cobra.Command{
		Use: "accept KEY [TOOL]...", Short: "Pin drifted tools again, in every layer", Args: takes(1, many),
		Long: "A granted tool whose description, schemas or annotations have changed is withheld until it is accepted.\n" +
			"With no TOOL, all that have drifted are. `patchbay server diff KEY` shows what has changed.",
		ValidArgsFunction: completeArgs(serverKeys, toolNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			r := serverRequest(cmd, http.MethodPost, args[0], "/accept")
			r.body = admin.AcceptRequest{Tools: args[1:]}
			return show(cmd.Context(), a, r, func(result admin.Acceptance) {
				say("Accepted: %s.", cmp.Or(strings.Join(result.Accepted, ", "), "nothing, since no tool has changed"))
				sayAll(result.Notes)
			})
		},
	})
	switchTo := func(enabled bool) request {
		return request{method: http.MethodPatch, body: map[string]bool{"enabled": enabled}, waiting: waitingForServer}
	}
	remove := onServer(a, "remove", "Remove a server with its secrets and grants, or lift a mask", request{method: http.MethodDelete},
		func(server admin.ServerInfo) { say("Removed server %s from %s.", server.Key, server.Place) })
	remove.Aliases = []string{"rm"}
	return group("server", "Add, change and inspect MCP servers", a.serverAddCommand(), a.serverEditCommand(), list, accept, remove, a.loginCommand(),
		onServer(a, "logout", "Drop and revoke a server's OAuth tokens", request{method: http.MethodPost, path: "/logout"}, func(server admin.ServerDetail) {
			say("Signed out of %s.", server.Key)
			sayAll(server.Notes)
		}),
		onServer(a, "diff", "Show each drifted tool as it was granted and as it is now", request{method: http.MethodGet, path: "/diff"}, describeDrifts),
		onServer(a, "show", "Show a server, its tools and its grants", request{method: http.MethodGet}, describeServer),
		onServer(a, "sync", "List a server's tools again", request{method: http.MethodPost, path: "/sync", waiting: waitingForServer}, summarize("Synced")),
		onServer(a, "enable", "Turn a server on", switchTo(true), summarize("Enabled")),
		onServer(a, "disable", "Turn a server off, and keep its secrets and grants", switchTo(false), summarize("Disabled")),
		onServer(a, "mask", "Hide an inherited server from an agent or a template", request{method: http.MethodPost, path: "/mask"}, func(server admin.ServerDetail) {
			say("Masked %s in %s. `patchbay server remove %[1]s%[3]s` lifts the mask.", server.Key, server.Place, server.Option())
		}),
		onServer(a, "logs", "Show what a server has lately written to stderr", request{method: http.MethodGet, path: "/logs"}, func(logs api.Logs) {
			say("%s", cmp.Or(strings.TrimSpace(logs.Text), "The server has written nothing since the gateway started."))
		}))
}

// summarize returns what to print after a save.
func summarize(verb string) func(admin.ServerDetail) {
	return func(server admin.ServerDetail) {
		state := server.State
		if state == admin.StateReady {
			state += ", with " + count(server.ToolCount, "tool")
		}
		say("%s server %s in %s: %s.", verb, server.Key, server.Place, state)
		sayAll(server.Notes)
	}
}

// classify returns the names of a server's values: those that are secrets, and those that are settings.
func classify(server admin.Definition) (secrets, settings string) {
	names := slices.Concat(slices.Sorted(maps.Keys(server.Env)), slices.Sorted(maps.Keys(server.Headers)), slices.Sorted(maps.Keys(server.Secrets)))
	names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(server.Settings, name) })
	return strings.Join(names, ", "), strings.Join(server.Settings, ", ")
}

// target returns a server's URL, or its command as a shell would take it.
func target(server admin.Definition) string {
	if server.Command == "" {
		return server.URL
	}
	words := append([]string{server.Command}, server.Args...)
	for i, word := range words {
		words[i] = admin.ShellWord(word)
	}
	return strings.Join(words, " ")
}

func describeServers(servers []admin.ServerInfo) {
	if len(servers) == 0 {
		say("This layer has no servers. Add one with `patchbay server add`, or give --agent or --template for another layer.")
		return
	}
	t := newTable("KEY", "NAME", "STATE", "TOOLS", "COMMAND OR URL")
	for _, server := range servers {
		t.row(server.Key, cell(server.Name, 30), server.State, strconv.Itoa(server.ToolCount), cell(target(server.Definition), 70))
	}
	t.flush()
	for _, server := range servers {
		if server.Cause != "" {
			say("\n%s: %s", server.Key, server.Cause)
		}
	}
}

func describeServer(server admin.ServerDetail) {
	say("Server %s (%s), in %s\n", server.Key, server.ID, server.Place)
	secrets, settings := classify(server.Definition)
	t := newTable()
	for _, row := range [][]string{
		{"name", server.Name}, {"state", server.State}, {"cause", server.Cause}, {"runs", target(server.Definition)}, {"folder", server.Dir}, {"project", server.Project}, {"scope", server.Scope},
		{"OAuth", strings.Join(strings.Fields(server.OAuth.Grant+" "+server.OAuth.ClientID+" "+server.OAuth.Scopes), " ")},
		{"secrets", secrets}, {"settings", settings}, {"passed", strings.Join(server.PassEnv, ", ")},
		{"allowed", strings.Join(chosen(map[string]bool{"private addresses": server.AllowPrivate, "roots": server.AllowRoots, "its own CA": server.HasCA}), ", ")},
		{"confinement", confinementText(server.Confinement, " ")},
		{"MCP", strings.Trim(fmt.Sprint(server.Revisions), "[]")}, {"listed", localTime(server.Listed)},
		{"offers", count(server.ToolCount, "tool") + ", " + count(server.Prompts, "prompt") + ", " + count(server.Resources, "resource")},
	} {
		if row[1] != "" {
			t.row(row...)
		}
	}
	for _, grant := range server.Grants {
		t.row("granted", grantee(grant.Place)+": "+describeGrant(grant))
	}
	if t.flush(); len(server.Tools) == 0 {
		return
	}
	fmt.Println()
	t = newTable("TOOL", "MARKED", "DESCRIPTION")
	for _, tool := range server.Tools {
		drifted := slices.ContainsFunc(server.Grants, func(grant admin.GrantInfo) bool { return slices.Contains(grant.Drifted, tool.Name) })
		marks := chosen(map[string]bool{"read-only": tool.ReadOnly, "conditional": tool.Conditional, "withheld": tool.Withheld != "", "drifted": drifted})
		t.row(tool.Name, strings.Join(marks, ", "), cell(cmp.Or(tool.Withheld, tool.Description), 80))
	}
	t.flush()
}

// chosen returns the keys whose values are true, in order.
func chosen(options map[string]bool) []string {
	maps.DeleteFunc(options, func(_ string, on bool) bool { return !on })
	return slices.Sorted(maps.Keys(options))
}
