// Package manifest is the configuration as a file: its shape, its export from a snapshot, and the
// plan that makes a snapshot match one. It does no I/O.
package manifest

import (
	"maps"
	"slices"

	"patchbay/internal/config"
	"patchbay/internal/flow"
	"patchbay/internal/yamlfile"
)

// Version is that of the format.
const Version = 1

// A Manifest is all layers, or some.
type Manifest struct {
	Version   int `json:"version,omitzero" yaml:"version" enum:"1"`
	Layer     `yaml:",inline"`
	Templates map[string]Template        `json:"templates,omitempty" yaml:"templates,omitempty" doc:"By name."`
	Flows     map[string]flow.Definition `json:"flows,omitempty" yaml:"flows,omitempty" doc:"By name."`
	Agents    map[string]Agent           `json:"agents,omitempty" yaml:"agents,omitempty" doc:"By name."`
}

// A Layer is the servers, grants and rules of one layer.
type Layer struct {
	Servers map[string]Server `json:"servers,omitempty" yaml:"servers,omitempty" doc:"By key."`
	Grants  map[string]Grant  `json:"grants,omitempty" yaml:"grants,omitempty" doc:"By the key of a server of this layer or of one that it inherits."`
	Rules   []Rule            `json:"rules,omitempty" yaml:"rules,omitempty" doc:"Every one that applies must pass."`
}

// A Template is a template with its layer. Only pruning clears a field that is absent.
type Template struct {
	Description  *yamlfile.Text `json:"description,omitzero" yaml:"description,omitempty"`
	Instructions *yamlfile.Text `json:"instructions,omitzero" yaml:"instructions,omitempty" doc:"For its agents' models."`
	Layer        `yaml:",inline"`
}

// An Agent is an agent with its layer. Only pruning clears a field that is absent. Tokens are not configuration.
type Agent struct {
	Template     *yamlfile.Text   `json:"template,omitzero" yaml:"template,omitempty"`
	Instructions *yamlfile.Text   `json:"instructions,omitzero" yaml:"instructions,omitempty" doc:"For its model, after those of its template."`
	HTTP         *[]config.Origin `json:"http,omitzero" yaml:"http,omitempty" doc:"What its scripts and flows may call through the HTTP connector."`
	Trusts       *[]config.Trust  `json:"trusts,omitzero" yaml:"trusts,omitempty" doc:"Whose OIDC tokens may act as it."`
	ProjectDirs  *[]string        `json:"projectDirs,omitzero" yaml:"projectDirs,omitempty" doc:"The folders inside which a run that is started with its token may name its own."`
	Layer        `yaml:",inline"`
}

// A Server is a server's definition. Its env, headers, secrets and credential may hold placeholders.
type Server struct {
	Name         string            `json:"name,omitzero" yaml:"name,omitempty" doc:"The key, if absent."`
	Enabled      *bool             `json:"enabled,omitzero" yaml:"enabled,omitempty" doc:"false alone masks the inherited server."`
	Command      string            `json:"command,omitzero" yaml:"command,omitempty"`
	Args         []string          `json:"args,omitempty" yaml:"args,omitempty,flow"`
	Dir          string            `json:"dir,omitzero" yaml:"dir,omitempty" doc:"The working folder, from that of the file. If absent: as stored, or else the file's."`
	Path         string            `json:"path,omitzero" yaml:"path,omitempty" doc:"The command's PATH. If absent: as stored, or else that of the shell."`
	Project      string            `json:"project,omitzero" yaml:"project,omitempty" doc:"What {{project}} stands for outside a run. If absent: as stored, or else the file's folder."`
	Scope        string            `json:"scope,omitzero" yaml:"scope,omitempty" enum:"run,agent,shared" doc:"Who shares a process or session."`
	PassEnv      []string          `json:"passEnv,omitempty" yaml:"passEnv,omitempty,flow"`
	URL          string            `json:"url,omitzero" yaml:"url,omitempty"`
	Preset       string            `json:"preset,omitzero" yaml:"preset,omitempty" doc:"Gives the URL, and makes headers of credential and fields."`
	Credential   string            `json:"credential,omitzero" yaml:"credential,omitempty" doc:"The preset's token or, with no preset, a bearer token."`
	Fields       map[string]string `json:"fields,omitempty" yaml:"fields,omitempty" doc:"The preset's other values."`
	OAuth        config.OAuth      `json:"oauth,omitzero" yaml:"oauth,omitempty" doc:"Tokens are not configuration: each gateway signs in for itself."`
	AllowPrivate bool              `json:"allowPrivate,omitzero" yaml:"allowPrivate,omitempty"`
	AllowRoots   bool              `json:"allowRoots,omitzero" yaml:"allowRoots,omitempty"`
	Protocol     string            `json:"protocol,omitzero" yaml:"protocol,omitempty" doc:"auto, legacy, modern, or a revision."`
	CA           string            `json:"ca,omitzero" yaml:"ca,omitempty" doc:"More certificate authorities to trust, as PEM."`
	Env          map[string]string `json:"env,omitempty" yaml:"env,omitempty"`
	Headers      map[string]string `json:"headers,omitempty" yaml:"headers,omitempty"`
	Secrets      map[string]string `json:"secrets,omitempty" yaml:"secrets,omitempty" doc:"The values of {{NAME}} in the arguments or the URL."`
	Settings     map[string]bool   `json:"settings,omitempty" yaml:"settings,omitempty" doc:"Overrules whether a value is a setting (true) or a secret (false)."`

	config.Limits `yaml:",inline"`
}

func (s *Server) variables() [config.VariableKinds]*map[string]string {
	return [...]*map[string]string{config.Env: &s.Env, config.Headers: &s.Headers, config.Secrets: &s.Secrets}
}

// A Grant is what a layer grants of one server.
type Grant struct {
	All       bool           `json:"all,omitzero" yaml:"all,omitempty" doc:"The server's present and future tools, prompts and resources."`
	Prompts   bool           `json:"prompts,omitzero" yaml:"prompts,omitempty"`
	Resources bool           `json:"resources,omitzero" yaml:"resources,omitempty"`
	Tools     yamlfile.Names `json:"tools,omitempty" yaml:"tools,omitempty" doc:"Names with their pins. One with no pin keeps the stored one, or is pinned as it is now."`
}

// A part is one layer of a manifest.
type part struct {
	Layer
	kind, owner string
	path        string // that its fields' paths begin with
}

// parts returns the layers, lowest first and then by name.
func (m *Manifest) parts() []part {
	parts := []part{{m.Layer, config.KindGlobal, "", ""}}
	for _, name := range sorted(m.Templates) {
		parts = append(parts, part{m.Templates[name].Layer, config.KindTemplate, name, pathOf(config.KindTemplate, name) + "."})
	}
	for _, name := range sorted(m.Agents) {
		parts = append(parts, part{m.Agents[name].Layer, config.KindAgent, name, pathOf(config.KindAgent, name) + "."})
	}
	return parts
}

func pathOf(kind, owner string) string { return kind + "s." + owner }

func sorted[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
