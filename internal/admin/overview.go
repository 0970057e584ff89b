package admin

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"patchbay/internal/audit"
	"patchbay/internal/config"
)

// A digest is what takes a walk over the whole fleet. It is made once for a snapshot, and only if someone looks.
type digest struct {
	snapshot *config.Snapshot
	agents   []*config.Agent // by name
	paused   []string
	enabled  []*config.Server // by key
	servers  int
	keys     []string
	drifted  func() map[string][]string // driftedTools, which walks every pin, and which few pages need
	heirs    map[string][]string        // names, by template id
	kept     map[any]any                // see keep
}

// watched is what the Admin keeps for those who look at it.
type watched struct {
	mu     sync.Mutex
	latest *digest
	tally  audit.Tally
}

func (a *Admin) digest(s *config.Snapshot) *digest {
	a.watched.mu.Lock()
	defer a.watched.mu.Unlock()
	if d := a.watched.latest; d != nil && d.snapshot == s {
		return d
	}
	d := &digest{snapshot: s, agents: s.Agents(), heirs: heirNames(s), kept: map[any]any{}}
	d.drifted = sync.OnceValue(func() map[string][]string { return driftedTools(s) })
	for _, agent := range d.agents {
		if agent.Paused {
			d.paused = append(d.paused, agent.Name)
		}
	}
	for server := range s.AllServers() {
		if d.servers++; server.Enabled {
			d.enabled, d.keys = append(d.enabled, server), append(d.keys, server.Key)
		}
	}
	slices.SortFunc(d.enabled, func(a, b *config.Server) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Layer, b.Layer)) })
	if len(s.GrantsOn(config.Own)) > 0 { // Patchbay's own tools are in no layer, and are called like any others
		d.keys = append(d.keys, config.ReservedKey)
	}
	d.keys = slices.Compact(slices.Sorted(slices.Values(d.keys)))
	a.watched.latest = d
	return d
}

// driftedTools returns the drifted tools of each server that has a grant in force, by its id.
func driftedTools(s *config.Snapshot) map[string][]string {
	drifted := map[string][]string{}
	for _, layer := range s.Layers() {
		for key, grant := range s.GrantsIn(layer) {
			offer := config.Offer{Server: s.Resolve(layer, key), Catalog: s.Catalog(grant.ServerID), Grants: []*config.Grant{grant}}
			drifted[grant.ServerID] = append(drifted[grant.ServerID], offer.Drifted()...)
		}
	}
	for id, names := range drifted {
		drifted[id] = slices.Compact(slices.Sorted(slices.Values(names)))
	}
	return drifted
}

// A Window is one stretch of a list that may be long.
type Window struct {
	Search string `query:"search" doc:"Only what holds this text, in any case."`
	Offset int    `query:"offset" minimum:"0"`
	Limit  int    `query:"limit" minimum:"1" default:"50"`
}

// cut returns the items of a window, and how many match its search.
func cut[T any](w Window, items []T, text func(T) string) ([]T, int) {
	if search := strings.ToLower(strings.TrimSpace(w.Search)); search != "" {
		items = slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !strings.Contains(strings.ToLower(text(item)), search) })
	}
	rest := items[min(max(w.Offset, 0), len(items)):]
	return rest[:min(w.Limit, len(rest))], len(items)
}

func agentName(agent *config.Agent) string { return agent.Name }

// FindAgents returns some of the agents, by name, and how many match.
func (a *Admin) FindAgents(w Window) (infos []AgentInfo, total int) {
	s := a.Gateway.Snapshot()
	agents, total := cut(w, a.digest(s).agents, agentName)
	for _, agent := range agents {
		infos = append(infos, describeAgent(s, agent))
	}
	return infos, total
}

// A Health is how one enabled server is doing.
type Health struct {
	ServerInfo
	Drifted []string
}

// An Overview is the state of the gateway at a glance.
type Overview struct {
	Switch
	AgentCount, ServerCount int
	Troubled                int      // how many of the servers are not ready, or have drifted
	Servers                 []Health // some of them, the troubled first
	Granted, Called         bool     // whether anything is, and ever was
	Recording               bool
}

// Overview shows the gateway, with up to so many of its enabled servers.
func (a *Admin) Overview(ctx context.Context, servers int) (Overview, error) {
	s := a.Gateway.Snapshot()
	d := a.digest(s)
	o := Overview{Switch: Switch{s.Paused(), d.paused}, AgentCount: len(d.agents), ServerCount: len(d.enabled), Granted: len(d.drifted()) > 0, Recording: a.Journal.Writable()}
	var troubled, well []*config.Server
	for _, server := range d.enabled {
		if a.status(s, server).State != StateReady || d.drifted()[server.ID] != nil {
			troubled = append(troubled, server)
		} else {
			well = append(well, server)
		}
	}
	o.Troubled = len(troubled)
	for _, server := range append(troubled, well...)[:min(servers, len(d.enabled))] {
		o.Servers = append(o.Servers, Health{a.describeServer(s, server), d.drifted()[server.ID]})
	}
	day, err := a.Figures("day")
	if o.Called = day.Total.Calls > 0 || day.Partial; o.Called || err != nil {
		return o, err
	}
	calls, err := a.Journal.Take(ctx, audit.Query{Filter: audit.Filter{Kind: audit.Kind{Event: "tool.call"}}, Backward: true}, 1)
	o.Called = len(calls) > 0
	return o, err
}

// Figures counts the calls of the last "day" by the half hour, or else of the last hour by the minute.
func (a *Admin) Figures(span string) (audit.Figures, error) {
	if span == "day" {
		return a.watched.tally.Figures(a.Journal, int(audit.TallySpan/(30*time.Minute)), 30)
	}
	return a.watched.tally.Figures(a.Journal, 60, 1)
}

// Entry returns the event that has a cursor.
func (a *Admin) Entry(ctx context.Context, cursor int64) (*audit.Entry, error) {
	end, err := a.Journal.End(ctx)
	if err != nil {
		return nil, err
	}
	if cursor > 0 && cursor <= end {
		entries, err := a.Journal.Take(ctx, audit.Query{After: cursor - 1, Before: cursor + 1}, 1)
		if err != nil {
			return nil, err
		} else if len(entries) > 0 {
			return entries[0], nil
		}
	}
	return nil, config.Refusal(config.FaultMissing, "no event has that cursor; it may be older than the records that are kept")
}
