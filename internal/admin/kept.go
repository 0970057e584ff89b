package admin

import (
	"context"
	"fmt"
	"slices"

	"patchbay/internal/config"
	"patchbay/internal/connector"
	"patchbay/internal/mcp"
	"patchbay/internal/skill"
)

// maxKept bounds how many answers a digest holds.
const maxKept = 16

// keep returns what compute makes of a snapshot, and computes it once for each key. The caller must not change it.
func keep[T any](a *Admin, s *config.Snapshot, key any, compute func() T) T {
	d := a.digest(s)
	a.watched.mu.Lock()
	value, known := d.kept[key].(T)
	a.watched.mu.Unlock()
	if known {
		return value
	}
	value = compute()
	a.watched.mu.Lock()
	defer a.watched.mu.Unlock()
	if len(d.kept) >= maxKept {
		clear(d.kept)
	}
	d.kept[key] = value
	return value
}

// manyTools is where keeping what was computed of a catalog begins to pay.
const manyTools = 200

// keepOfOffer is keep for what one layer has of a large server, while its sessions see what is stored.
func keepOfOffer[T any](a *Admin, s *config.Snapshot, layer config.Layer, offer config.Offer, what string, compute func() T) T {
	if len(offer.Catalog.All(mcp.Tools)) < manyTools || len(a.asSeen(layer, offer)) > 1 {
		return compute()
	}
	return keep(a, s, [3]string{what, string(layer), offer.Server.ID}, compute)
}

// departs reports whether a running session sees other tools of a server than the stored ones.
func (a *Admin) departs(s *config.Snapshot, server *config.Server) bool {
	return slices.ContainsFunc(a.liveCatalogs(config.Global, server), func(live *config.Catalog) bool { return live != s.Catalog(server.ID) })
}

// QuickDiff is Diff for a page that is shown again and again. It walks the grants only if one can have drifted.
func (a *Admin) QuickDiff(ctx context.Context, ref Ref) ([]Drift, error) {
	s := a.Gateway.Snapshot()
	server, err := ref.findInherited(s)
	if err != nil || server.Enabled && a.digest(s).drifted()[server.ID] == nil && !a.departs(s, server) {
		return nil, err
	}
	return a.Diff(ctx, ref)
}

// QuickSkills is Skills, computed once for each change.
func (a *Admin) QuickSkills(name string) ([]skill.Skill, error) {
	s := a.Gateway.Snapshot()
	agent, err := s.Agent(name)
	if err != nil {
		return nil, err
	}
	return keep(a, s, "skills "+agent.ID, func() []skill.Skill { return skill.For(s, s.View(agent)) }), nil
}

// QuickConnectors is Connectors, computed once for each change while no session departs from what is stored.
func (a *Admin) QuickConnectors(name string) ([]connector.Connector, error) {
	s := a.Gateway.Snapshot()
	agent, err := s.Agent(name)
	if err != nil {
		return nil, err
	}
	key := "connectors " + agent.ID
	for _, offer := range s.View(agent).Offers {
		if len(a.asSeen(agent.Layer(), offer)) > 1 {
			return a.Connectors(name)
		}
		key += fmt.Sprint(a.Gateway.Pool().Health(offer.Server.ID).Failure == nil)
	}
	connectors := keep(a, s, key, func() (list []connector.Connector) {
		list, err = a.Connectors(agent.ID)
		return list
	})
	return connectors, err
}
