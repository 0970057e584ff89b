package admin

import (
	"cmp"
	"context"
	"slices"

	"patchbay/internal/config"
)

// A RuleRequest is a new rule, and for whom it holds.
type RuleRequest struct {
	Place
	Everyone bool `json:"everyone,omitzero" doc:"In the global layer. Give this, an agent or a template."`
	config.Terms
}

// A RuleInfo is a rule as an admin sees it.
type RuleInfo struct {
	ID    string `json:"id"`
	Layer string `json:"layer" enum:"global,template,agent"`
	Place
	config.Terms
	Dormant bool  `json:"dormant,omitzero" doc:"No layer has its server or one of its tools now. It holds again when one does."`
	Notes   Notes `json:"notes,omitempty"`
}

func describeRule(s *config.Snapshot, rule *config.Rule) RuleInfo {
	return RuleInfo{ID: rule.ID, Layer: rule.Layer.Kind(), Place: placeOf(s, rule.Layer), Terms: s.ShowTerms(rule)}
}

// A RuleFilter selects rules.
type RuleFilter struct {
	Place
	Server string `query:"server" doc:"Only those on this key."`
}

// Rules lists the rules that hold in a layer, with those that it inherits or, for no layer, those of all. The lowest layer is first.
func (a *Admin) Rules(filter RuleFilter) (infos []RuleInfo, _ error) {
	s := a.Gateway.Snapshot()
	layer, err := filter.layer(s)
	if err != nil {
		return nil, err
	}
	layers, targets := s.Chain(layer), s.Targets()
	if layer == config.Global {
		layers = s.Layers()
	}
	for _, layer := range layers {
		for _, rule := range s.Rules(layer) {
			if info := describeRule(s, rule); cmp.Or(filter.Server, rule.Server) == rule.Server {
				info.Dormant = targets.Check(rule.Terms) != nil
				infos = append(infos, info)
			}
		}
	}
	return infos, nil
}

// FindRules returns a window of Rules, searched by id, layer and terms, and how many match.
func (a *Admin) FindRules(place Place, w Window) (_ []RuleInfo, total int, err error) {
	s := a.Gateway.Snapshot()
	layer, err := place.layer(s)
	if err != nil {
		return nil, 0, err
	}
	all := keep(a, s, "rules "+string(layer), func() (all []RuleInfo) {
		all, err = a.Rules(RuleFilter{Place: place})
		return all
	})
	found, total := cut(w, all, func(r RuleInfo) string {
		return r.ID + " " + r.Layer + " " + r.Agent + r.Template + " " + r.Terms.String()
	})
	return found, total, err
}

// AddRule adds a rule, which holds from the next call. One that the layer already has changes nothing.
func (a *Admin) AddRule(ctx context.Context, request RuleRequest) (RuleInfo, error) {
	return a.ReplaceRule(ctx, "", request)
}

// ReplaceRule is AddRule in place of the layer's rule with that id, if one is given, so that no call meets neither or both.
func (a *Admin) ReplaceRule(ctx context.Context, id string, request RuleRequest) (info RuleInfo, _ error) {
	if err := request.oneOrEveryone(request.Everyone); err != nil {
		return info, err
	}
	_, err := a.save(ctx, func(s *config.Snapshot, p *plan) (err error) {
		if p.layer, err = request.layer(s); err != nil {
			return err
		}
		rule, err := config.NewRule(p.layer, request.Terms)
		if err != nil {
			return err
		}
		if err := cmp.Or(s.Targets().Check(rule.Terms), s.CheckRule(rule)); err != nil {
			return err
		}
		info = describeRule(s, rule)
		switch old := s.Rule(p.layer, id); {
		case id != "" && old == nil:
			return config.Refusal(config.FaultStale, "the rule %.40q was changed or removed meanwhile", id)
		case old != nil && id != rule.ID:
			p.event, p.details, p.RemovedRules = "rule.edit", map[string]RuleInfo{"from": describeRule(s, old), "to": info}, []*config.Rule{old}
		case s.Rule(p.layer, rule.ID) != nil:
			info.Notes.add("It was there already, so nothing has changed.")
			return nil
		default:
			p.event, p.details = "rule.add", info
		}
		p.Rules = []*config.Rule{rule}
		if p.layer.Kind() == config.KindAgent && rule.Server != config.Web.Key && s.Resolve(p.layer, rule.Server) == nil {
			info.Notes.add("The agent has no server with that key now, so the rule holds once it does.")
		}
		return nil
	})
	return info, err
}

// RemoveRule removes the rule with an id, from whichever layer has it.
func (a *Admin) RemoveRule(ctx context.Context, id string) (removed RuleInfo, err error) {
	_, err = a.save(ctx, func(s *config.Snapshot, p *plan) error {
		layers := s.Layers()
		at := slices.IndexFunc(layers, func(layer config.Layer) bool { return s.Rule(layer, id) != nil })
		if at < 0 {
			return config.Refusal(config.FaultMissing, "there is no rule with the id %.40q; `patchbay rule list` shows the ids", id)
		}
		rule := s.Rule(layers[at], id)
		removed = describeRule(s, rule)
		p.event, p.layer, p.details, p.RemovedRules = "rule.remove", rule.Layer, removed, []*config.Rule{rule}
		return nil
	})
	return removed, err
}

// oneOrEveryone refuses a request that does not say for whom it is, or says it twice.
func (p Place) oneOrEveryone(everyone bool) error {
	if everyone == (p != Place{}) {
		return config.Invalid("agent", "say for whom: give one of --agent NAME, --template NAME and --everyone")
	}
	return nil
}
