package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"patchbay/internal/admin"
	"patchbay/internal/clients"
	"patchbay/internal/config"
	"patchbay/internal/manifest"
)

// What an import does with a server.
const (
	importAdd  = "add"
	importKeep = "keep" // the layer has it already
	importSkip = "skip"
)

// An importStep is one server of a plan. Its exported fields hold no value.
type importStep struct {
	Action string `json:"action"`
	Key    string `json:"key"`
	Name   string `json:"name"`
	admin.Place
	Runs    string   `json:"runs,omitzero"`
	Sealed  []string `json:"sealed,omitempty"`
	From    []string `json:"from"`
	Enabled bool     `json:"enabled"`
	State   string   `json:"state,omitzero"`
	Cause   string   `json:"cause,omitzero"`
	Tools   int      `json:"tools"`
	Notes   []string `json:"notes,omitempty"`

	entries []*clients.Server
	saved   admin.ServerDetail
}

func (s *importStep) skip(cause string) { s.Action, s.Cause = importSkip, cause }

func (s *importStep) request(method, path string) request {
	return request{method: method, path: path, query: url.Values{"agent": {s.Agent}, "template": {s.Template}}}
}

// An importPlan is what import or setup will do, and afterwards what came of it.
type importPlan struct {
	DryRun  bool          `json:"dryRun"`
	Servers []*importStep `json:"servers"`
	Notes   []string      `json:"notes,omitempty"`

	yes, disabled, allowPrivate bool
}

// readInstalled returns the servers in clients' files. One bad file does not keep the others out.
func (p *importPlan) readInstalled(sources []clients.Source) (servers []*clients.Server, readable []clients.Source) {
	for _, source := range sources {
		found, err := source.Read()
		if err = cmp.Or(err, clients.Collision(found)); err != nil && !errors.Is(err, clients.ErrEmpty) {
			p.Notes = append(p.Notes, fmt.Sprintf("Left alone: %v.", err))
			continue
		}
		servers, readable = append(servers, found...), append(readable, source)
	}
	return servers, readable
}

// resolve fills in each server's values, and returns those that are whole. If strict, a missing value is an error.
func (p *importPlan) resolve(ctx context.Context, servers []*clients.Server, strict bool) (whole []*clients.Server, _ error) {
	folder, err := os.Getwd()
	if err != nil {
		return nil, fmt.Errorf("the working folder cannot be found: %w", err)
	}
	var lacking []string
	answers := map[[2]string]string{}
	for _, s := range servers {
		missing := s.Resolve(folder, func(need clients.Need) string {
			asked := [2]string{s.Key, need.Variable}
			if _, done := answers[asked]; !done && !p.DryRun && isTerminal(os.Stdin) && ctx.Err() == nil {
				answers[asked], _ = askSecret(ctx, fmt.Sprintf("Server %s needs %s, %s", s.Key, need.Variable, need.Why)) // no answer leaves it missing
			}
			return answers[asked]
		})
		var needs []string
		for _, need := range missing {
			needs = append(needs, need.Variable+", "+need.Why)
		}
		if needs != nil && s.Unfit == "" {
			if s.Unfit = "it needs " + strings.Join(needs, ", and "); strict && !s.Disabled && !p.DryRun {
				lacking = append(lacking, fmt.Sprintf("%s: server %s: %s", s.Where(), s.Key, s.Unfit))
			}
		}
		if s.Unfit == "" {
			if _, err := s.Draft(); err != nil {
				s.Unfit = err.Error()
			}
		}
		if s.Unfit == "" {
			whole = append(whole, s)
		} else {
			p.Servers = append(p.Servers, &importStep{Action: importSkip, Key: s.Key, Name: s.Name, From: []string{s.Where()}, Cause: s.Unfit, entries: []*clients.Server{s}})
		}
	}
	if lacking != nil {
		return nil, fmt.Errorf("nothing was imported; set these variables, or run this in a terminal to be asked:\n%s", strings.Join(lacking, "\n"))
	}
	return whole, ctx.Err()
}

// step plans a group for a layer. It is skipped if a different server has its key there.
func (p *importPlan) step(ctx context.Context, group *clients.Group, place admin.Place) (*importStep, error) {
	first := group.Entries[0]
	draft, err := first.Draft()
	if err != nil {
		return nil, err
	}
	step := &importStep{Action: importAdd, Key: group.Key, Name: first.Name, Place: place, Enabled: !p.disabled && !group.Disabled(), entries: group.Entries}
	step.Runs = draft.Scrubber().Text(target(admin.Definition{Command: draft.Command, Args: slices.Clone(draft.Args), URL: draft.URL}))
	for _, variables := range draft.Variables {
		step.Sealed = append(step.Sealed, slices.Sorted(maps.Keys(variables))...)
	}
	for _, s := range group.Entries {
		if step.From = append(step.From, s.Where()); s.Key != first.Key {
			step.Notes = append(step.Notes, fmt.Sprintf("%q is the same server, and is merged into it.", s.Name))
		}
		for _, note := range s.Notes {
			if !slices.Contains(step.Notes, note) {
				step.Notes = append(step.Notes, note)
			}
		}
	}
	stored, err := fetch[admin.ServerDetail](ctx, step.request(http.MethodGet, "/servers"+segment(step.Key)))
	if hasStatus(err, http.StatusNotFound) || err == nil && (stored.Agent == "") != (place.Agent == "") || err == nil && (stored.Template == "") != (place.Template == "") {
		return step, nil // there is none, or it is only inherited
	} else if err != nil {
		return nil, err
	}
	if same, err := isStored(ctx, draft, stored); err != nil {
		return nil, err
	} else if same {
		step.Action, step.saved, step.Enabled = importKeep, stored, stored.Enabled
	} else {
		step.skip(fmt.Sprintf("%s has a different server with this key; remove that one, or import into another layer", place))
	}
	return step, nil
}

// isStored reports whether a stored server is the draft. Values cannot be read back, so a dry apply compares them.
func isStored(ctx context.Context, draft *config.Server, stored admin.ServerDetail) (bool, error) {
	if stored.Command != draft.Command || len(stored.Env) != len(draft.Variables[config.Env]) || len(stored.Headers) != len(draft.Variables[config.Headers]) {
		return false, nil
	}
	wanted := admin.ApplyRequest{DryRun: true, Values: map[string]string{}}
	marks := func(kind config.VariableKind) map[string]string {
		marked := map[string]string{}
		for name, variable := range draft.Variables[kind] {
			mark := fmt.Sprint("V", len(wanted.Values))
			marked[name], wanted.Values[mark] = "${"+mark+"}", variable.Value.Reveal()
		}
		return marked
	}
	layer := manifest.Layer{Servers: map[string]manifest.Server{stored.Key: {
		Command: draft.Command, Args: draft.Args, Dir: draft.Dir, URL: draft.URL, Env: marks(config.Env), Headers: marks(config.Headers), Secrets: marks(config.Secrets),
		Name: stored.Name, Enabled: &stored.Enabled, AllowPrivate: stored.AllowPrivate, AllowRoots: stored.AllowRoots,
		PassEnv: stored.PassEnv, Protocol: stored.Protocol, Scope: stored.Scope, Limits: stored.Limits,
	}}}
	switch {
	case stored.Agent != "":
		wanted.Config.Agents = map[string]manifest.Agent{stored.Agent: {Layer: layer}}
	case stored.Template != "":
		wanted.Config.Templates = map[string]manifest.Template{stored.Template: {Layer: layer}}
	default:
		wanted.Config.Layer = layer
	}
	applied, err := fetch[admin.Applied](ctx, request{method: http.MethodPost, path: "/config", body: wanted})
	if err != nil && hasStatus(err, http.StatusBadRequest) {
		return false, nil
	}
	return !slices.ContainsFunc(applied.Steps, func(step manifest.Step) bool { return step.Kind == "server" && step.Action != manifest.Keep }), err
}

func (p *importPlan) describe() {
	for _, step := range p.Servers {
		remark := ""
		if step.Place != (admin.Place{}) {
			remark = ", in " + step.String()
		}
		if !step.Enabled && step.Action != importSkip {
			remark += ", disabled"
		}
		say("%-5s %s%s", step.Action, step.Key, remark)
		for _, row := range [][2]string{{"runs", step.Runs}, {"seals", strings.Join(step.Sealed, ", ")}, {"from", strings.Join(step.From, "; ")}, {"cause", step.Cause}} {
			if row[1] != "" {
				say("      %-6s %s", row[0], cell(row[1], many))
			}
		}
		for _, note := range step.Notes {
			say("      %s", note)
		}
	}
	sayAll(p.Notes)
}

// confirm reports whether to go on, once the plan has been shown.
func (p *importPlan) confirm(ctx context.Context) (bool, error) {
	switch {
	case p.DryRun || p.yes:
		return !p.DryRun, nil
	case !isTerminal(os.Stdin):
		return false, errors.New("nothing was changed, since there is no terminal to ask; add --yes to go ahead")
	}
	answer, err := askLine(ctx, "Go ahead? [y/N]")
	if !slices.Contains([]string{"y", "yes"}, strings.ToLower(answer)) {
		return false, cmp.Or(ctx.Err(), errors.New("nothing was changed"))
	}
	return true, err
}
