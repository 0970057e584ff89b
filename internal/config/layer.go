package config

import (
	"cmp"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A Layer is where a server or a grant is defined: Global, or the id of a template or an agent.
type Layer string

// Global is the layer that every agent inherits.
const Global Layer = ""

// The kinds of layer, lowest first.
const (
	KindGlobal   = "global"
	KindTemplate = "template"
	KindAgent    = "agent"
)

const templatePrefix = "tpl"

// Kind returns the kind of the layer.
func (l Layer) Kind() string {
	switch {
	case l == Global:
		return KindGlobal
	case strings.HasPrefix(string(l), templatePrefix+"_"):
		return KindTemplate
	}
	return KindAgent
}

// A Template is a named layer that agents inherit live.
type Template struct {
	ID           string
	Name         string
	Description  string
	Instructions string // for its agents' models
	Created      time.Time
}

// NewTemplate returns a template with a new id.
func NewTemplate(name string, now time.Time) *Template {
	return &Template{ID: NewID(templatePrefix), Name: name, Created: now}
}

// Layer returns the template's layer.
func (t *Template) Layer() Layer { return Layer(t.ID) }

// An Agent is an identity with tokens, at most one template, and a layer of its own.
type Agent struct {
	ID           string
	Name         string
	TemplateID   string   // "" for none
	Instructions string   // for its model, after those of its template
	ProjectDirs  []string // inside which a run that is started with its token may name its folder
	Origins      []Origin // that its scripts and flows may call through Web
	Trusts       []Trust  // whose OIDC tokens may act as it
	Paused       bool
	Created      time.Time
}

// NewAgent returns an agent with a new id.
func NewAgent(name string, now time.Time) *Agent {
	return &Agent{ID: NewID("agt"), Name: name, Created: now}
}

// Layer returns the agent's own layer.
func (a *Agent) Layer() Layer { return Layer(a.ID) }

// AgentByID returns the agent with that id, or nil.
func (s *Snapshot) AgentByID(id string) *Agent { return s.agents.get(id) }

// Agent finds an agent by its name, in any case, or by its id.
func (s *Snapshot) Agent(name string) (*Agent, error) {
	if agent := cmp.Or(s.agents.get(name), s.agentNames.get(FoldName(name))); agent != nil {
		return agent, nil
	}
	return nil, &missingLayer{s, KindAgent, name}
}

// Template finds a template by its name, in any case, or by its id.
func (s *Snapshot) Template(name string) (*Template, error) {
	if template := cmp.Or(s.templates.get(name), s.templateNames.get(FoldName(name))); template != nil {
		return template, nil
	}
	return nil, &missingLayer{s, KindTemplate, name}
}

// missingLayer puts off the search for a near name until its text is wanted.
type missingLayer struct {
	snapshot   *Snapshot
	kind, name string
}

func (m *missingLayer) Error() string { return m.Unwrap().Error() }

func (m *missingLayer) Unwrap() error {
	var names []string
	for _, layer := range m.snapshot.Layers() {
		if layer.Kind() == m.kind {
			names = append(names, m.snapshot.Owner(layer))
		}
	}
	hint := cmp.Or(Nearest(m.name, slices.Values(names)), "; make one with `patchbay "+m.kind+" add`")
	return Refusal(FaultMissing, "there is no %s named %.64q%s", m.kind, m.name, hint)
}

// Agents returns all agents, by name.
func (s *Snapshot) Agents() []*Agent {
	return slices.SortedFunc(s.agents.values(), func(a, b *Agent) int { return cmp.Compare(a.Name, b.Name) })
}

// Templates returns all templates, by name.
func (s *Snapshot) Templates() []*Template {
	return slices.SortedFunc(s.templates.values(), func(a, b *Template) int { return cmp.Compare(a.Name, b.Name) })
}

// Layers returns every layer: the global one, then the templates and then the agents by name.
func (s *Snapshot) Layers() []Layer {
	layers := []Layer{Global}
	for _, template := range s.Templates() {
		layers = append(layers, template.Layer())
	}
	for _, agent := range s.Agents() {
		layers = append(layers, agent.Layer())
	}
	return layers
}

// Chain returns the layers that a layer inherits and then itself, lowest first.
func (s *Snapshot) Chain(layer Layer) []Layer {
	if agent := s.agents.get(string(layer)); agent != nil && agent.TemplateID != "" {
		return []Layer{Global, Layer(agent.TemplateID), layer}
	}
	return slices.Compact([]Layer{Global, layer})
}

// Heirs returns the agents whose views include a layer, in no order.
func (s *Snapshot) Heirs(layer Layer) iter.Seq[*Agent] {
	return func(yield func(*Agent) bool) {
		if layer.Kind() == KindAgent {
			if agent := s.agents.get(string(layer)); agent != nil {
				yield(agent)
			}
			return
		}
		for agent := range s.agents.values() {
			if (layer == Global || agent.TemplateID == string(layer)) && !yield(agent) {
				return
			}
		}
	}
}

// Owner returns the name of the template or agent whose layer this is, or "".
func (s *Snapshot) Owner(layer Layer) string {
	if template := s.templates.get(string(layer)); template != nil {
		return template.Name
	}
	if agent := s.agents.get(string(layer)); agent != nil {
		return agent.Name
	}
	return ""
}

// Describe names a layer for a person.
func (s *Snapshot) Describe(layer Layer) string { return DescribeLayer(layer.Kind(), s.Owner(layer)) }

// DescribeLayer names a layer of some kind for a person.
func DescribeLayer(kind, owner string) string {
	if kind == KindGlobal {
		return "the global layer"
	}
	return "the layer of " + kind + " " + owner
}

// Instructions returns what an agent's model should be told: its template's words, and then its own.
func (s *Snapshot) Instructions(agent *Agent) string {
	inherited := cmp.Or(s.templates.get(agent.TemplateID), new(Template)).Instructions
	return s.Secrets().Text(strings.TrimSpace(strings.TrimSpace(inherited) + "\n\n" + agent.Instructions))
}

// CheckAgent validates a new or changed agent that is not published yet, and trims its name.
func (s *Snapshot) CheckAgent(agent *Agent) (err error) {
	if agent.Name, err = checkLayerName(agent.Name); err != nil {
		return err
	}
	if other, err := s.Agent(agent.Name); err == nil && other.ID != agent.ID {
		return Invalid("name", "there is already an agent named %q; choose another name", other.Name)
	}
	if agent.Origins, err = checkOrigins(agent.Origins); err != nil {
		return err
	}
	if agent.Trusts, err = checkTrusts(agent.Trusts); err != nil {
		return err
	}
	for _, dir := range agent.ProjectDirs {
		if checkText("projectDirs", dir) != nil || !filepath.IsAbs(dir) {
			return Invalid("projectDirs", "each must be an absolute path")
		}
	}
	return checkText("instructions", agent.Instructions)
}

// CheckTemplate is CheckAgent for a template.
func (s *Snapshot) CheckTemplate(template *Template) (err error) {
	if template.Name, err = checkLayerName(template.Name); err != nil {
		return err
	}
	if other, err := s.Template(template.Name); err == nil && other.ID != template.ID {
		return Invalid("name", "there is already a template named %q; choose another name", other.Name)
	}
	return cmp.Or(checkText("description", template.Description), checkText("instructions", template.Instructions))
}

func checkLayerName(name string) (string, error) {
	name, err := CheckName(name)
	if err == nil && (strings.Contains(name, "/") || strings.Trim(name, ".") == "" || name[0] == '-') {
		return "", Invalid("name", "cannot hold a slash, begin with a hyphen or be only dots")
	}
	return name, err
}
