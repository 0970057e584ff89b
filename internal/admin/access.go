package admin

import (
	"cmp"
	"slices"
	"strings"

	"patchbay/internal/config"
	"patchbay/internal/mcp"
)

// bytesPerToken is the usual rule of thumb for JSON and English.
const bytesPerToken = 4

// A Reach is how much of one server a view has.
type Reach struct {
	Key     string `json:"key"`
	Present bool   `json:"present" doc:"The view has a server of this key."`
	Enabled bool   `json:"enabled"`
	All     bool   `json:"all" doc:"All that the server offers is granted."`
	Named   int    `json:"named" doc:"How many tools that are granted by name may be called."`
	Drifted int    `json:"drifted"`
}

func (a *Admin) reach(layer config.Layer, offer config.Offer) Reach {
	seen := a.asSeen(layer, offer)
	withheld, named := drifted(seen), map[string]bool{}
	r := Reach{Key: offer.Server.Key, Present: true, Enabled: offer.Server.Enabled, Drifted: len(withheld)}
	for _, grant := range offer.Grants {
		r.All = r.All || grant.All && offer.Open()
		for name := range grant.Tools {
			if decide(seen, name) == config.Allowed {
				named[name] = true
			}
		}
	}
	r.Named = len(named)
	return r
}

// decide returns the verdict on a tool as the newest session would give it, or Drifted if any would.
func decide(seen []config.Offer, name string) (verdict config.Verdict) {
	for _, offer := range seen {
		if now := offer.Decide(mcp.Tools, offer.Catalog.Find(mcp.Tools, name)); verdict == "" || verdict != config.Drifted && now != config.Unknown {
			verdict = now
		}
	}
	return verdict
}

// An AccessRow is what one agent may call.
type AccessRow struct {
	AgentInfo
	Servers []Reach `json:"servers,omitempty" doc:"In the order of the keys."`
	Through []Place `json:"through,omitempty" doc:"For one tool, the layers that grant it."`
}

// An Access is some agents against some servers.
type Access struct {
	Keys    []string    `json:"keys"`
	AllKeys []string    `json:"allKeys"`
	Agents  []AccessRow `json:"agents"`
	Total   int         `json:"total" doc:"How many agents match."`
}

// Access shows a window of the agents against a window of the keys of all layers.
func (a *Admin) Access(agents, keys Window) (access Access) {
	s := a.Gateway.Snapshot()
	d := a.digest(s)
	access.AllKeys = d.keys
	access.Keys, _ = cut(keys, d.keys, func(key string) string { return key })
	shown, total := cut(agents, d.agents, agentName)
	access.Total = total
	for _, agent := range shown {
		row, view := AccessRow{AgentInfo: describeAgent(s, agent)}, s.View(agent)
		for _, key := range access.Keys {
			reach := Reach{Key: key}
			if offer, found := view.Offer(key); found {
				reach = a.reach(agent.Layer(), offer)
			}
			row.Servers = append(row.Servers, reach)
		}
		access.Agents = append(access.Agents, row)
	}
	return access
}

// Callers returns a window of the agents whose grants let them call a tool, of whichever server has that key for them.
func (a *Admin) Callers(key, tool string, w Window) (access Access) {
	s := a.Gateway.Snapshot()
	d := a.digest(s)
	offers := keep(a, s, "offers "+key, func() (offers []config.Offer) {
		// A view costs as much as it has servers, so none is computed for an agent that no grant on this one reaches.
		granted := map[config.Layer]bool{}
		for _, server := range append([]*config.Server{config.Own}, d.enabled...) {
			if server.Key == key {
				for _, grant := range s.GrantsOn(server) {
					granted[grant.Layer] = true
				}
			}
		}
		offers = make([]config.Offer, len(d.agents))
		for i, agent := range d.agents {
			if slices.ContainsFunc(s.Chain(agent.Layer()), func(layer config.Layer) bool { return granted[layer] }) {
				offers[i], _ = s.View(agent).Offer(key)
			}
		}
		return offers
	})
	var callers []*config.Agent
	departs := map[*config.Server]bool{}
	for i, offer := range offers {
		if !offer.Open() {
			continue
		}
		live, known := departs[offer.Server]
		if !known {
			live = a.departs(s, offer.Server)
			departs[offer.Server] = live
		}
		seen := offers[i : i+1]
		if live {
			seen = a.asSeen(d.agents[i].Layer(), offer)
		}
		if decide(seen, tool) == config.Allowed {
			callers = append(callers, d.agents[i])
		}
	}
	callers, access.Total = cut(w, callers, agentName)
	access.Keys, access.AllKeys = []string{key}, d.keys
	for _, agent := range callers {
		offer, _ := s.View(agent).Offer(key)
		access.Agents = append(access.Agents, AccessRow{AgentInfo: describeAgent(s, agent), Through: granting(s, offer, tool)})
	}
	return access
}

func granting(s *config.Snapshot, offer config.Offer, tool string) (places []Place) {
	for _, grant := range offer.Grants {
		if grant.All || grant.Tools[tool] != nil {
			places = append(places, placeOf(s, grant.Layer))
		}
	}
	return places
}

// A Holding is one server of a view, with what its tool list costs a model.
type Holding struct {
	ServerInfo
	Reach    Reach
	Withheld string
	Masked   bool
	Callable int
	Tokens   int
}

// Holdings shows the view of a layer in sum, without the names of tools.
func (a *Admin) Holdings(place Place) (holdings []Holding, err error) {
	s := a.Gateway.Snapshot()
	layer, err := place.layer(s)
	if err != nil {
		return nil, err
	}
	for _, offer := range s.LayerView(layer).Offers {
		h := keepOfOffer(a, s, layer, offer, "holding", func() Holding {
			h := Holding{Reach: a.reach(layer, offer), Withheld: offer.Withheld}
			for _, tool := range offer.Visible(mcp.Tools) {
				h.Callable, h.Tokens = h.Callable+1, h.Tokens+len(tool.SharedDefinition)/bytesPerToken
			}
			return h
		})
		h.ServerInfo = a.describeServer(s, offer.Server)
		h.Masked = offer.Overrides != nil && !offer.Server.Enabled
		holdings = append(holdings, h)
	}
	return holdings, nil
}

// A ToolRow is one tool as a layer has it.
type ToolRow struct {
	ToolInfo
	Destructive bool // its server says so
	Tokens      int
	Verdict     config.Verdict
	Through     []Place // the layers that grant it
	Own         bool    // this layer names it
	Schema      mcp.Raw
}

// A ToolList is a window of the tools of one server.
type ToolList struct {
	Server ServerInfo
	Tools  []ToolRow
	Total  int         // how many match
	Grants []GrantInfo // lowest layer first
}

// FindTools shows a window of a server's tools, searched by name and description, with what a layer may do with each.
func (a *Admin) FindTools(ref Ref, w Window) (ToolList, error) {
	return a.listTools(ref, func(catalog *config.Catalog) ([]*config.Item, int) {
		tools := catalog.All(mcp.Tools)
		if search := strings.ToLower(strings.TrimSpace(w.Search)); search != "" {
			texts := keep(a, a.Gateway.Snapshot(), catalog, func() (texts []string) {
				for _, tool := range tools {
					texts = append(texts, strings.ToLower(tool.Name+"\n"+description(tool)))
				}
				return texts
			})
			found := make([]*config.Item, 0, len(tools))
			for i, text := range texts {
				if strings.Contains(text, search) {
					found = append(found, tools[i])
				}
			}
			tools = found
		}
		return cut(Window{Offset: w.Offset, Limit: w.Limit}, tools, nil)
	})
}

// Tool shows one tool as FindTools does.
func (a *Admin) Tool(ref Ref, name string) (ToolRow, error) {
	list, err := a.listTools(ref, func(catalog *config.Catalog) ([]*config.Item, int) {
		return slices.DeleteFunc([]*config.Item{catalog.Find(mcp.Tools, name)}, func(tool *config.Item) bool { return tool == nil }), 1
	})
	if len(list.Tools) == 0 {
		return ToolRow{}, cmp.Or(err, config.Refusal(config.FaultMissing, "server %s has no tool named %.100q", list.Server.Key, name))
	}
	return list.Tools[0], nil
}

func description(tool *config.Item) string {
	return mcp.Text(mcp.Lookup(tool.Definition, "description"))
}

func (a *Admin) listTools(ref Ref, choose func(*config.Catalog) ([]*config.Item, int)) (ToolList, error) {
	s := a.Gateway.Snapshot()
	layer, server, err := ref.resolve(s)
	if err != nil {
		return ToolList{}, err
	}
	offer, found := s.LayerView(layer).Offer(server.Key)
	if !found {
		offer = config.Offer{Server: server, Catalog: s.Catalog(server.ID)}
	}
	tools, total := choose(offer.Catalog)
	list, seen := ToolList{Server: a.describeServer(s, server), Total: total}, a.asSeen(layer, offer)
	list.Grants = keepOfOffer(a, s, layer, offer, "grants", func() (grants []GrantInfo) {
		for _, grant := range offer.Grants {
			grants = append(grants, describeGrant(s, grant, seen))
		}
		return grants
	})
	for _, tool := range tools {
		schema, _ := s.Secrets().JSON(mcp.Lookup(tool.Definition, "inputSchema"))
		list.Tools = append(list.Tools, ToolRow{
			ToolInfo:    ToolInfo{tool.Name, s.Values().Text(description(tool)), tool.ReadOnly, tool.Conditional, tool.Unusable},
			Destructive: !tool.ReadOnly && mcp.IsTrue(mcp.Lookup(tool.Definition, "annotations", "destructiveHint")),
			Tokens:      len(tool.SharedDefinition) / bytesPerToken, Verdict: decide(seen, tool.Name), Through: granting(s, offer, tool.Name),
			Own: s.Grant(layer, server.ID).Tools[tool.Name] != nil, Schema: schema,
		})
	}
	return list, nil
}

// An AgentSummary is an agent without its view.
type AgentSummary struct {
	AgentInfo
	Instructions string // its own
	PausedItself bool
}

// AgentSummary shows an agent at a cost that does not grow with its tools.
func (a *Admin) AgentSummary(name string) (AgentSummary, error) {
	s := a.Gateway.Snapshot()
	agent, err := s.Agent(name)
	if err != nil {
		return AgentSummary{}, err
	}
	return AgentSummary{describeAgent(s, agent), s.Secrets().Text(agent.Instructions), agent.Paused}, nil
}
