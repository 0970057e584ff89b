package admin

import (
	"cmp"
	"slices"
	"time"

	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/sandbox"
)

// States of a server.
const (
	StateReady    = "ready"
	StateDegraded = "degraded"
	StatePending  = "pending" // it has never been listed
	StateDisabled = "disabled"
)

// A Definition is what was saved of a server, with true in place of each value.
type Definition struct {
	ID           string          `json:"id"`
	Key          string          `json:"key"`
	Name         string          `json:"name"`
	Enabled      bool            `json:"enabled"`
	Command      string          `json:"command"`
	Args         []string        `json:"args"`
	URL          string          `json:"url"`
	Env          map[string]bool `json:"env"`
	Headers      map[string]bool `json:"headers"`
	Secrets      map[string]bool `json:"secrets"`
	Settings     []string        `json:"settings" doc:"The names whose values are no credentials, and so may appear in results."`
	Dir          string          `json:"dir,omitzero"`
	PassEnv      []string        `json:"passEnv,omitempty"`
	AllowPrivate bool            `json:"allowPrivate,omitzero"`
	AllowRoots   bool            `json:"allowRoots,omitzero"`
	HasCA        bool            `json:"hasCA,omitzero"`
	Protocol     string          `json:"protocol,omitzero"`
	Preset       string          `json:"preset,omitzero"`
	OAuth        config.OAuth    `json:"oauth,omitzero"`
	SignedIn     bool            `json:"signedIn,omitzero" doc:"It holds OAuth tokens."`
	Scope        string          `json:"scope,omitzero" enum:"agent,shared"`
	Project      string          `json:"project,omitzero" doc:"What {{project}} stands for outside a run."`
	config.Limits
	Version int64 `json:"version" doc:"Counts saves. Send it as If-Match to guard an edit."`
}

// project is the one way in which a server's definition leaves the gateway.
func project(s *config.Snapshot, server *config.Server) Definition {
	scrub := s.Secrets().Text
	d := Definition{
		ID: server.ID, Key: server.Key, Name: server.Name, Enabled: server.Enabled, Command: scrub(server.Command), URL: scrub(server.URL),
		Dir: server.Dir, PassEnv: server.PassEnv, AllowPrivate: server.AllowPrivate, AllowRoots: server.AllowRoots,
		HasCA: server.CA != "", Protocol: server.Protocol, Preset: server.Preset, Scope: server.Scope, Project: server.Project, Version: server.Version,
		OAuth: server.OAuth, SignedIn: server.Login != nil, Limits: server.Limits,
	}
	for _, arg := range server.Args {
		d.Args = append(d.Args, scrub(arg))
	}
	for kind, names := range []*map[string]bool{config.Env: &d.Env, config.Headers: &d.Headers, config.Secrets: &d.Secrets} {
		*names = map[string]bool{}
		for name, variable := range server.Variables[kind] {
			if (*names)[name] = true; variable.Setting {
				d.Settings = append(d.Settings, name)
			}
		}
	}
	slices.Sort(d.Settings)
	return d
}

// A Status is how a server is doing.
type Status struct {
	State       string `json:"state" enum:"ready,degraded,pending,disabled"`
	Cause       string `json:"cause,omitzero" doc:"Why it is degraded or pending."`
	NeedsSignIn bool   `json:"needsSignIn,omitzero"`
}

func (a *Admin) status(s *config.Snapshot, server *config.Server) Status {
	if !server.Enabled {
		return Status{State: StateDisabled}
	}
	status, failure := Status{State: StateReady}, a.Gateway.Pool().Health(server.ID).Failure
	if failure != nil {
		status = Status{StateDegraded, s.Values().Text(failure.Explain()), failure.SignIn}
	}
	if need := a.signInNeed(s, server, failure); need != "" {
		status = Status{StateDegraded, s.Values().Text(need), true}
	}
	if !s.Catalog(server.ID).Exists() {
		status.State = StatePending
	}
	return status
}

// A ServerInfo is a server in a list.
type ServerInfo struct {
	Definition
	Layer string `json:"layer" enum:"global,template,agent"`
	Place
	Status
	ToolCount   int             `json:"toolCount"`
	Confinement *sandbox.Effect `json:"confinement,omitzero" doc:"What is in force for its command on this machine."`
}

func (a *Admin) describeServer(s *config.Snapshot, server *config.Server) ServerInfo {
	return ServerInfo{
		project(s, server), server.Layer.Kind(), placeOf(s, server.Layer), a.status(s, server), len(s.Catalog(server.ID).Items[mcp.Tools.Field]),
		a.Gateway.Pool().Confinement(server),
	}
}

// comparePlaces puts the global layer first, and then templates before agents.
func comparePlaces(a, b Place) int {
	return cmp.Or(cmp.Compare(a.Agent, b.Agent), cmp.Compare(a.Template, b.Template))
}

// A ServerDetail is a server with what it offers, and to whom.
type ServerDetail struct {
	ServerInfo
	Revisions []mcp.Revision `json:"revisions" doc:"The revision of MCP that it speaks in each era."`
	Listed    time.Time      `json:"listed,omitzero"`
	Processes int            `json:"processes"`
	Tools     []ToolInfo     `json:"tools"`
	Prompts   int            `json:"prompts"`
	Resources int            `json:"resources"`
	Grants    []GrantInfo    `json:"grants"`
	Notes     Notes          `json:"notes,omitempty"`
}

// A ToolInfo is one tool of a server's catalog.
type ToolInfo struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	ReadOnly    bool   `json:"readOnly"`
	Conditional bool   `json:"conditional,omitzero" doc:"The server offers it only to clients with some capability."`
	Withheld    string `json:"withheld,omitzero" doc:"Why no agent gets it."`
}

func (a *Admin) detail(s *config.Snapshot, server *config.Server, notes Notes) ServerDetail {
	catalog := s.Catalog(server.ID)
	d := ServerDetail{
		ServerInfo: a.describeServer(s, server), Revisions: revisions(catalog), Listed: catalog.Listed, Notes: notes,
		Processes: a.Gateway.Pool().Health(server.ID).Processes, Prompts: len(catalog.Items[mcp.Prompts.Field]),
		Resources: len(catalog.Items[mcp.Resources.Field]) + len(catalog.Items[mcp.Templates.Field]),
	}
	for _, tool := range catalog.All(mcp.Tools) {
		description := s.Values().Text(mcp.Text(mcp.Lookup(tool.Definition, "description")))
		d.Tools = append(d.Tools, ToolInfo{tool.Name, description, tool.ReadOnly, tool.Conditional, tool.Unusable})
	}
	for _, grant := range s.GrantsOn(server) {
		d.Grants = append(d.Grants, a.describeGrant(s, server, grant))
	}
	slices.SortFunc(d.Grants, func(a, b GrantInfo) int { return comparePlaces(a.Place, b.Place) })
	return d
}

func revisions(catalog *config.Catalog) (spoken []mcp.Revision) {
	for _, greeting := range []*config.Greeting{catalog.Legacy, catalog.Modern} {
		if greeting != nil {
			spoken = append(spoken, greeting.Revision)
		}
	}
	return spoken
}
