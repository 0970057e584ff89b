package config

import (
	"cmp"
	"slices"

	"patchbay/internal/mcp"
)

// A View is what one agent has once the layers are merged and the grants applied.
type View struct {
	Agent *Agent
	// Offers has an entry for each key, in order, whether or not it is enabled or granted.
	Offers []Offer
	rules  []*ruleSet // of the layers that have any, lowest first
}

// An Offer is one server of a view.
type Offer struct {
	Server    *Server
	Overrides *Server // the server of a lower layer that it replaces or masks, if any
	Catalog   *Catalog
	Grants    []*Grant // lowest layer first
	Project   string   // the folder that ProjectMark stands for, if the server has one
	Dormant   bool     // it is Own, and the debugger's page is not open
	Withheld  string   // why it cannot be used in that folder, if it cannot
}

// View computes an agent's view. Everything that lists, admits or shows starts here.
func (s *Snapshot) View(agent *Agent) *View {
	view := s.LayerView(agent.Layer())
	view.Agent = agent
	return view
}

// LayerView merges a layer with those that it inherits. It is the view of an agent that adds nothing to it.
func (s *Snapshot) LayerView(top Layer) *View {
	layers, view := make([]*layerContent, 0, 3), new(View)
	for _, layer := range s.Chain(top) {
		layers = append(layers, s.content(layer))
	}
	put := func(server *Server) {
		offer := Offer{Server: server, Catalog: s.Catalog(server.ID), Dormant: server == Own && !s.debugging}
		if server.UsesProject() {
			offer.Project, offer.Withheld = server.Project, s.exposes(server, server.Project)
		}
		for _, granting := range layers {
			if grant := granting.grants[server.ID]; grant != nil {
				offer.Grants = append(offer.Grants, grant)
			}
		}
		if at, taken := view.search(server.Key); taken {
			offer.Overrides = view.Offers[at].Server
			view.Offers[at] = offer
		} else if server != Own || offer.Grants != nil {
			view.Offers = slices.Insert(view.Offers, at, offer)
		}
	}
	for _, layer := range layers {
		if layer.rules != nil && len(layer.rules.byID) > 0 {
			view.rules = append(view.rules, layer.rules)
		}
		for _, server := range layer.servers {
			put(server)
		}
	}
	put(Own)
	return view
}

// Resolve returns the server of the LayerView that has a key, or nil, without computing the rest.
func (s *Snapshot) Resolve(top Layer, key string) *Server {
	if key == ReservedKey {
		return Own
	}
	return s.highest(s.Chain(top), key)
}

// Overridden returns the inherited server that one replaces or masks, or nil.
func (s *Snapshot) Overridden(server *Server) *Server {
	chain := s.Chain(server.Layer)
	return s.highest(chain[:len(chain)-1], server.Key)
}

func (s *Snapshot) highest(chain []Layer, key string) (server *Server) {
	for _, layer := range chain {
		server = cmp.Or(s.Server(layer, key), server)
	}
	return server
}

func (v *View) search(key string) (int, bool) {
	return slices.BinarySearchFunc(v.Offers, key, func(o Offer, key string) int { return cmp.Compare(o.Server.Key, key) })
}

// Offer returns the entry for a key, whether or not it is open.
func (v *View) Offer(key string) (Offer, bool) {
	if at, ok := v.search(key); ok {
		return v.Offers[at], true
	}
	return Offer{}, false
}

func (v *View) enabled() (count int) {
	for _, offer := range v.Offers {
		if offer.Server.Enabled && offer.Server != Own {
			count++
		}
	}
	return count
}

// A Verdict is the outcome of a decision, with its reason.
type Verdict string

// The verdicts. All but Allowed and Paused look alike to an agent.
const (
	Allowed    Verdict = "allowed"
	NotGranted Verdict = "not granted"
	Drifted    Verdict = "drifted from its pin"
	Unknown    Verdict = "does not exist"
	Unusable   Verdict = "has an invalid definition"
	Disabled   Verdict = "its server is disabled"
	Dormant    Verdict = "offered only while the OAuth debugger is open"
	Paused     Verdict = "paused"
)

// Open reports whether the agent may use anything of the server.
func (o Offer) Open() bool {
	return o.Server != nil && o.Server.Enabled && len(o.Grants) > 0 && o.Withheld == ""
}

// Covers reports whether the grants reach into a list: all of it or, for tools, at least one name.
func (o Offer) Covers(list *mcp.List) bool {
	return o.Open() && slices.ContainsFunc(o.Grants, func(g *Grant) bool {
		switch list {
		case mcp.Tools:
			return g.All || len(g.Tools) > 0
		case mcp.Prompts:
			return g.All || g.Prompts
		}
		return g.All || g.Resources
	})
}

// Decide says whether the agent may see and use an item of a list, which is nil if the catalog lacks it.
func (o Offer) Decide(list *mcp.List, item *Item) Verdict {
	switch {
	case !o.Server.Enabled:
		return Disabled
	case o.Withheld != "":
		return Verdict(o.Withheld)
	case list != mcp.Tools && o.Covers(list):
		return Allowed // a server may read more resources than it lists
	case list != mcp.Tools:
		return NotGranted
	case item == nil:
		return Unknown
	case item.Unusable != "":
		return Unusable
	case o.Dormant && IsDebuggerTool(item.Name):
		return Dormant
	}
	verdict := NotGranted
	for _, grant := range o.Grants {
		pins := grant.Tools[item.Name]
		if grant.All || slices.Contains(pins, item.Pin) {
			return Allowed
		}
		if pins != nil {
			verdict = Drifted
		}
	}
	return verdict
}

// Visible returns the items of a list that the agent may see.
func (o Offer) Visible(list *mcp.List) []*Item {
	if !o.Covers(list) {
		return nil
	}
	all := o.Catalog.All(list)
	visible := make([]*Item, 0, len(all))
	for _, item := range all {
		if o.Decide(list, item) == Allowed {
			visible = append(visible, item)
		}
	}
	return visible
}

// Drifted returns the pinned tools that have changed or vanished, in order.
func (o Offer) Drifted() []string {
	var names []string
	o.Withheld, o.Dormant = "", false
	for _, grant := range o.Grants {
		for name := range grant.Tools {
			if verdict := o.Decide(mcp.Tools, o.Catalog.Find(mcp.Tools, name)); verdict != Allowed && verdict != Disabled {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// With returns the offer as a session with that catalog sees it. A nil catalog changes nothing.
func (o Offer) With(catalog *Catalog) Offer {
	o.Catalog = cmp.Or(catalog, o.Catalog)
	return o
}
