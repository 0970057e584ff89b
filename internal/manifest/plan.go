package manifest

import (
	"cmp"
	"errors"
	"maps"
	"path/filepath"
	"strings"
	"time"

	"patchbay/internal/config"
	"patchbay/internal/preset"
	"patchbay/internal/secret"
	"patchbay/internal/yamlfile"
)

// Options say how a manifest is applied.
type Options struct {
	Values    map[string]secret.Value // of the placeholders that are set
	Prune     bool                    // remove what the manifest does not have
	Dir, Path string                  // of the file and the shell, for commands that name none
	Exists    func(path string) bool
	RealPath  func(path string) string
	Now       time.Time
	// Catalog returns what a server has just listed, or nil. It may be nil.
	Catalog func(*config.Server) *config.Catalog
	// Offline plans with no store: every placeholder counts as set. With Partial too, so does all that the manifest only refers to.
	Offline, Partial bool
}

// Actions of a Step.
const (
	Add    = "add"
	Edit   = "edit"
	Remove = "remove"
	Keep   = "keep" // it is not in the manifest, and only pruning removes it
)

// A Step is one difference between the store and a manifest.
type Step struct {
	Action  string   `json:"action" enum:"add,edit,remove,keep"`
	Kind    string   `json:"kind" enum:"template,agent,server,grant,rule,flow,value"`
	Path    string   `json:"path" doc:"Its place in the file."`
	Details []string `json:"details,omitempty"`

	Layer  config.Layer   `json:"-"`
	Server *config.Server `json:"-"`
}

// A Plan is the change that makes a snapshot match a manifest.
type Plan struct {
	config.Change
	Steps []Step
	Notes []string
	// Declared has each server of the manifest as it will be, by its path.
	Declared map[string]*config.Server

	options Options
	before  *config.Snapshot
	layers  map[string]config.Layer // by the path of their part
	missing []string
}

// at moves a refusal to a place in the manifest.
func at(path string, err error) error {
	if refusal, ok := errors.AsType[*config.Error](err); ok {
		return config.Invalid(strings.TrimSuffix(path+"."+refusal.Field, "."), "%s", refusal.Message)
	}
	return err
}

// Plan works out what applying the manifest to a snapshot changes. The caller checks the layers of the result.
func (m *Manifest) Plan(s *config.Snapshot, options Options) (*Plan, error) {
	if m.Version != 0 && m.Version != Version {
		return nil, config.Invalid("version", "this Patchbay reads version %d of the format", Version)
	}
	if options.Prune && len(m.Servers)+len(m.Grants)+len(m.Rules)+len(m.Templates)+len(m.Agents)+len(m.Flows) == 0 {
		return nil, config.Invalid("", "the file defines nothing, so --prune would remove everything")
	}
	p := &Plan{options: options, before: s, Declared: map[string]*config.Server{}, layers: map[string]config.Layer{}}
	templates, err := p.planTemplates(m)
	if err == nil {
		err = p.planAgents(m, templates)
	}
	if err != nil {
		return nil, err
	}
	parts := m.parts()
	for _, part := range parts {
		if err := p.planServers(part); err != nil {
			return nil, err
		}
	}
	if p.missing != nil {
		return nil, config.Invalid("", "these placeholders are not set, and no value is stored for them:\n  %s", strings.Join(p.missing, "\n  "))
	}
	// Keys in grants mean the servers as they will be.
	after := s.Apply(&p.Change)
	if err := p.planFlows(m, after); err != nil {
		return nil, err
	}
	if len(p.Flows)+len(p.RemovedFlows) > 0 {
		p.FollowFlows(s)
		after = s.Apply(&p.Change)
	}
	for i := range p.Steps {
		if step := &p.Steps[i]; step.Action == Add && step.Kind == kindServer && !step.Server.IsMask() && after.Overridden(step.Server) != nil {
			step.Details = append(step.Details, "overrides an inherited server, and gets neither its secrets nor its grants")
		}
	}
	targets := after.Targets()
	for _, part := range parts {
		if err := cmp.Or(p.planGrants(after, part), p.planRules(after, targets, part)); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// absolute reads a path from the folder of the file.
func (p *Plan) absolute(path string) string {
	// Whose home a ~ means is not known here, so it is left for the validator to refuse.
	if path == "" || filepath.IsAbs(path) || strings.HasPrefix(path, config.ProjectMark) || strings.HasPrefix(path+"/", "~/") {
		return path
	}
	return filepath.Join(p.options.Dir, path)
}

func (p *Plan) step(step Step) { p.Steps = append(p.Steps, step) }

// extra notes a thing that the manifest lacks, and reports whether to remove it.
func (p *Plan) extra(step Step) bool {
	if step.Action = Keep; p.options.Prune {
		step.Action = Remove
	}
	p.step(step)
	return p.options.Prune
}

// text returns what a field of free text becomes. One that is absent stays as it is, unless it is pruned.
func (p *Plan) text(path string, wanted *yamlfile.Text, stored string) string {
	if wanted != nil {
		return p.unredacted(string(*wanted), stored)
	}
	if stored == "" || p.options.Prune {
		return ""
	}
	p.step(Step{Action: Keep, Kind: kindValue, Path: path})
	return stored
}

// unredacted returns the stored text in place of what an export made of it.
func (p *Plan) unredacted(wanted, stored string) string {
	if strings.Contains(wanted, secret.Redacted) && wanted == p.before.Secrets().Text(stored) {
		return stored
	}
	return wanted
}

func action(existed bool) string {
	if existed {
		return Edit
	}
	return Add
}

// distinct refuses a name that differs from an earlier one only in case or in the space around it.
func distinct(seen map[string]bool, path, name string) error {
	if seen[config.FoldName(name)] {
		return config.Invalid(path, "is given twice; case does not matter")
	}
	seen[config.FoldName(name)] = true
	return nil
}

// planTemplates returns the templates that agents can then have, by folded name.
func (p *Plan) planTemplates(m *Manifest) (map[string]*config.Template, error) {
	available, seen := map[string]*config.Template{}, map[string]bool{}
	for _, name := range sorted(m.Templates) {
		wanted, path := m.Templates[name], pathOf(config.KindTemplate, name)
		old, absent := p.before.Template(strings.TrimSpace(name))
		if absent != nil {
			old = config.NewTemplate(name, p.options.Now)
		}
		next := *old
		next.Description = p.text(path+".description", wanted.Description, old.Description)
		next.Instructions = p.text(path+".instructions", wanted.Instructions, old.Instructions)
		if err := cmp.Or(at(path, p.before.CheckTemplate(&next)), distinct(seen, path, next.Name)); err != nil {
			return nil, err
		}
		var d difference
		d.field("description", old.Description, next.Description)
		d.field("instructions", old.Instructions, next.Instructions)
		if available[config.FoldName(next.Name)], p.layers[path+"."] = &next, next.Layer(); absent != nil || d != nil {
			p.Templates = append(p.Templates, &next)
			p.step(Step{Action: action(absent == nil), Kind: config.KindTemplate, Path: path, Details: d, Layer: next.Layer()})
		}
	}
	for _, t := range p.before.Templates() {
		switch step := (Step{Kind: config.KindTemplate, Path: pathOf(config.KindTemplate, t.Name), Layer: t.Layer()}); {
		case seen[config.FoldName(t.Name)]:
		case p.extra(step):
			p.RemovedTemplates = append(p.RemovedTemplates, t)
		default:
			available[config.FoldName(t.Name)] = t
		}
	}
	return available, nil
}

func (p *Plan) planAgents(m *Manifest, templates map[string]*config.Template) error {
	seen := map[string]bool{}
	for _, name := range sorted(m.Agents) {
		wanted, path := m.Agents[name], pathOf(config.KindAgent, name)
		old, absent := p.before.Agent(strings.TrimSpace(name))
		if absent != nil {
			old = config.NewAgent(name, p.options.Now)
		}
		inherits := p.text(path+".template", wanted.Template, p.before.Owner(config.Layer(old.TemplateID)))
		template := cmp.Or(templates[config.FoldName(inherits)], new(config.Template))
		if inherits != "" && template.ID == "" && !p.options.Partial {
			hint := config.Nearest(inherits, maps.Keys(templates))
			if ready, isReady := preset.FindTemplate(inherits); isReady {
				hint = "; `patchbay template add " + ready.Name + "` stores the ready one, and `patchbay export` then writes it out"
			}
			return config.Invalid(path+".template", "there is no template named %.64q%s", inherits, hint)
		}
		next := *old
		next.TemplateID, next.Instructions = template.ID, p.text(path+".instructions", wanted.Instructions, old.Instructions)
		if wanted.HTTP != nil || p.options.Prune {
			next.Origins = *cmp.Or(wanted.HTTP, new([]config.Origin))
		}
		if wanted.Trusts != nil || p.options.Prune {
			next.Trusts = *cmp.Or(wanted.Trusts, new([]config.Trust))
		} else if len(old.Trusts) > 0 {
			p.step(Step{Action: Keep, Kind: kindValue, Path: path + ".trusts"})
		}
		if wanted.ProjectDirs != nil || p.options.Prune {
			next.ProjectDirs = nil
		}
		for _, dir := range *cmp.Or(wanted.ProjectDirs, new([]string)) {
			next.ProjectDirs = append(next.ProjectDirs, p.options.RealPath(p.absolute(dir)))
		}
		if err := cmp.Or(at(path, p.before.CheckAgent(&next)), distinct(seen, path, next.Name)); err != nil {
			return err
		}
		var d difference
		d.field("template", p.before.Owner(config.Layer(old.TemplateID)), template.Name)
		d.field("instructions", old.Instructions, next.Instructions)
		d.field("http", DescribeOrigins(old.Origins), DescribeOrigins(next.Origins))
		d.field("trusts", old.Trusts, next.Trusts)
		d.field("projectDirs", old.ProjectDirs, next.ProjectDirs)
		if p.layers[path+"."] = next.Layer(); absent != nil || d != nil {
			p.Agents = append(p.Agents, &next)
			p.step(Step{Action: action(absent == nil), Kind: config.KindAgent, Path: path, Details: d, Layer: next.Layer()})
		}
		if next.TemplateID != old.TemplateID {
			p.Grants = append(p.Grants, p.before.Strays(old)...)
			if left := config.Layer(old.TemplateID); left != config.Global && len(p.before.Rules(left)) > 0 {
				p.Notes = append(p.Notes, "The rules of "+p.before.Describe(left)+" no longer hold for agent "+next.Name+".")
			}
		}
	}
	for _, a := range p.before.Agents() {
		if !seen[config.FoldName(a.Name)] && p.extra(Step{Kind: config.KindAgent, Path: pathOf(config.KindAgent, a.Name), Layer: a.Layer()}) {
			p.RemovedAgents = append(p.RemovedAgents, a)
		}
	}
	return nil
}
