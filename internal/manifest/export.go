package manifest

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"patchbay/internal/config"
	"patchbay/internal/flow"
	"patchbay/internal/yamlfile"
)

// Export returns the whole configuration, with a placeholder for each stored value.
func Export(s *config.Snapshot) *Manifest {
	targets := s.Targets()
	m := &Manifest{Version: Version, Layer: exportLayer(s, targets, config.Global), Templates: map[string]Template{}, Agents: map[string]Agent{}}
	for _, t := range s.Templates() {
		m.Templates[t.Name] = Template{exportText(s, t.Description), exportText(s, t.Instructions), exportLayer(s, targets, t.Layer())}
	}
	for _, a := range s.Agents() {
		agent := Agent{Instructions: exportText(s, a.Instructions), Layer: exportLayer(s, targets, a.Layer())}
		if a.TemplateID != "" {
			agent.Template = new(yamlfile.Text(s.Owner(config.Layer(a.TemplateID))))
		}
		if len(a.ProjectDirs) > 0 {
			agent.ProjectDirs = &a.ProjectDirs
		}
		if len(a.Trusts) > 0 {
			agent.Trusts = &a.Trusts
		}
		if len(a.Origins) > 0 {
			agent.HTTP = &a.Origins
		}
		m.Agents[a.Name] = agent
	}
	m.Flows = map[string]flow.Definition{}
	for _, stored := range s.Flows() {
		definition := flow.Shown(s, stored)
		definition.Name = ""
		m.Flows[stored.Name] = definition
	}
	return m
}

// exportText returns free text less any stored secret that was typed into it, or nil for none.
func exportText(s *config.Snapshot, text string) *yamlfile.Text {
	if text == "" {
		return nil
	}
	return new(yamlfile.Text(s.Secrets().Text(text)))
}

func exportLayer(s *config.Snapshot, targets config.Targets, layer config.Layer) Layer {
	exported := Layer{map[string]Server{}, map[string]Grant{}, exportRules(s, targets, layer)}
	for _, server := range s.Servers(layer) {
		exported.Servers[server.Key] = exportServer(s, server)
	}
	for key, grant := range s.GrantsIn(layer) {
		exported.Grants[key] = exportGrant(grant)
	}
	return exported
}

func exportServer(s *config.Snapshot, server *config.Server) Server {
	t, owner := server.Target, s.Owner(server.Layer)
	exported := Server{
		Command: t.Command, Dir: t.Dir, Path: t.Path, PassEnv: t.PassEnv, URL: t.URL, Preset: t.Preset, Project: t.Project, Scope: t.Scope, Limits: t.Limits,
		AllowPrivate: t.AllowPrivate, AllowRoots: t.AllowRoots, Protocol: t.Protocol, CA: t.CA, OAuth: t.OAuth, Settings: map[string]bool{},
	}
	for _, arg := range t.Args {
		exported.Args = append(exported.Args, s.Secrets().Text(arg))
	}
	if server.Name != server.Key {
		exported.Name = server.Name
	}
	if !server.Enabled {
		exported.Enabled = new(false)
	}
	for kind, values := range exported.variables() {
		*values = map[string]string{}
		for name, variable := range server.Variables[kind] {
			if (*values)[name] = "${" + placeholderName(server, owner, config.VariableKind(kind), name) + "}"; variable.Overruled {
				exported.Settings[name] = variable.Setting
			}
		}
	}
	return exported
}

// DropPath leaves out each PATH that is the given one, which a command gets anyway when the same shell applies the manifest.
func (m *Manifest) DropPath(path string) {
	for _, part := range m.parts() {
		for key, server := range part.Servers {
			if server.Path == path {
				server.Path = ""
				part.Servers[key] = server
			}
		}
	}
}

var (
	notInName = regexp.MustCompile(`[^A-Z0-9]+`)
	// The names that upperSnake loses nothing of.
	plainOwner    = regexp.MustCompile(`^([a-z0-9]+(-[a-z0-9]+)*)?$`)
	plainVariable = regexp.MustCompile(`^[A-Z0-9]+(_[A-Z0-9]+)*$`)
	plainHeader   = regexp.MustCompile(`^[A-Za-z0-9]+(-[A-Za-z0-9]+)*$`)
)

// placeholderName returns a name such as AGENT__DEV__GITHUB__TOKEN, which no other value has and
// which does not depend on the others. Where folding loses something, a hash ends it.
func placeholderName(server *config.Server, owner string, kind config.VariableKind, name string) string {
	parts, plain := []string{server.Layer.Kind(), owner, server.Key, name}, plainVariable
	if kind == config.Headers {
		parts, plain = slices.Insert(parts, 3, "header"), plainHeader
	}
	hash := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	for i, part := range parts {
		parts[i] = strings.Trim(notInName.ReplaceAllString(strings.ToUpper(part), "_"), "_")
	}
	joined := strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "__")
	if plainOwner.MatchString(owner) && plain.MatchString(name) {
		return joined
	}
	return fmt.Sprintf("%s___%X", joined, hash[:4])
}

func exportGrant(grant *config.Grant) Grant {
	exported := Grant{grant.All, grant.Prompts, grant.Resources, yamlfile.Names{}}
	for name, pins := range grant.Tools {
		exported.Tools[name] = strings.Join(pins, " ")
	}
	return exported
}

// A Profile is one agent as a snapshot to share: what it may use, by key, with no server's definition and no secret.
type Profile struct {
	Version      int              `json:"version,omitzero" yaml:"version" enum:"1"`
	Agent        string           `json:"agent" yaml:"agent" doc:"Its name."`
	Instructions yamlfile.Text    `json:"instructions,omitzero" yaml:"instructions,omitempty"`
	Grants       map[string]Grant `json:"grants,omitempty" yaml:"grants,omitempty" doc:"Of all its layers together."`
	Rules        []Rule           `json:"rules,omitempty" yaml:"rules,omitempty" doc:"Of all its layers together."`
	Overrides    []string         `json:"overrides,omitempty" yaml:"overrides,omitempty,flow" doc:"The keys at which it has another server than the global one, so that their grants are not for that."`
	Masks        []string         `json:"masks,omitempty" yaml:"masks,omitempty,flow" doc:"The keys of the inherited servers that it does not get."`
}

// ExportAgent returns the profile of an agent.
func ExportAgent(s *config.Snapshot, agent *config.Agent) *Profile {
	profile := &Profile{Version: Version, Agent: agent.Name, Instructions: yamlfile.Text(s.Instructions(agent)), Grants: map[string]Grant{}}
	profile.Rules = exportRules(s, s.Targets(), s.Chain(agent.Layer())...)
	for _, offer := range s.View(agent).Offers {
		if !offer.Server.Enabled && offer.Overrides != nil {
			profile.Masks = append(profile.Masks, offer.Server.Key)
		}
		if offer.Server.Enabled && offer.Server.Layer != config.Global && s.Server(config.Global, offer.Server.Key) != nil {
			profile.Overrides = append(profile.Overrides, offer.Server.Key)
		}
		if offer.Withheld = ""; offer.Open() {
			all := new(config.Grant).Clone()
			for _, grant := range offer.Grants {
				all.Add(grant)
			}
			profile.Grants[offer.Server.Key] = exportGrant(all)
		}
	}
	return profile
}
