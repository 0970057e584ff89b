// Package gateway is the one call path: authenticate, decide, record the intent, call the server,
// record the outcome. Every way in uses it, and the decision that admits a call also filters the lists.
package gateway

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"patchbay/internal/approval"
	"patchbay/internal/audit"
	"patchbay/internal/bridge"
	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/secret"
	"patchbay/internal/telemetry"
	"patchbay/internal/trust"
	"patchbay/internal/upstream"
)

// Options configure a Gateway.
type Options struct {
	Journal   *audit.Journal
	Handles   secret.Key // signs task ids, cursors and request state
	Arguments ArgumentMode
	Upstream  upstream.Options
	Trusts    *trust.Verifier
	Observer  *telemetry.Observer
	// ApprovalTimeout is how long a call waits for a person. Zero means the default.
	ApprovalTimeout time.Duration
	// IsAdmin reports whether the admin token with that id still works.
	IsAdmin func(tokenID string) bool
	// Replicas is nil for a gateway with a store of its own.
	Replicas Replicas
	// Builtin runs a tool of a server that is a part of the gateway.
	Builtin func(ctx context.Context, from *Caller, server *config.Server, tool string, arguments mcp.Raw) (mcp.Object, error)
	// Listed is told when a new session finds other tools than the stored catalog has.
	Listed func(server *config.Server, stored, learned *config.Catalog)
}

// A Gateway serves agents from the latest snapshot. Only a rate or an approval that replicas share touches the database.
type Gateway struct {
	options   Options
	pool      *upstream.Pool
	snapshot  atomic.Pointer[config.Snapshot]
	agents    sync.Map // id to *agentState
	runs      runs
	approvals approval.Queue
	refusals  sync.Map // by event and actor, when a refused token last went on record, in Unix seconds
}

// An agentState is what the gateway holds for an agent that has used it.
type agentState struct {
	cached atomic.Pointer[cachedView]
	rates  rates

	mu      sync.Mutex
	watches map[*Watch]struct{}
	tasks   []string // handles, oldest first
	rounds  []round  // oldest first
}

type cachedView struct {
	version uint64 // of the snapshot; not the snapshot itself, which would keep every old one alive
	view    *config.View
}

// A Caller is an agent's client, at one endpoint.
type Caller struct {
	config.Tenant
	Actor   string // the id of the token or the run, or the admin who acts as the agent
	Key     string // of the one server that the endpoint serves, or "" for the whole view
	Client  *mcp.Client
	Peer    bridge.Peer   // reaches the client during this call; for the Watcher of an MCP session, outside calls
	Watch   *Watch        // holds its subscriptions; nil if it can have none
	Token   *config.Token // that it came with; nil where an admin acts
	Plain   bool          // it is a script or a flow, which also has config.Web
	FlowRun string        // the id of the flow's run that makes the call, if one does
	// CheckTool lets the endpoint refuse a granted call for a fault that only the tool's definition shows. It may be nil.
	CheckTool func(tool *config.Item) *mcp.Error
}

// New returns a gateway that serves a snapshot.
func New(snapshot *config.Snapshot, options Options) *Gateway {
	g := &Gateway{options: options, runs: runs{byAgent: map[string]map[*Run]struct{}{}}}
	g.snapshot.Store(snapshot)
	g.approvals.Board = options.Replicas
	g.pool = upstream.NewPool(options.Upstream, poolEvents{g})
	g.pool.RemoveLeftContainers(snapshot)
	return g
}

// Close fails the calls in flight, and stops every server.
func (g *Gateway) Close() { g.pool.Close() }

// Pool returns the servers' processes and sessions, for their administration.
func (g *Gateway) Pool() *upstream.Pool { return g.pool }

// Snapshot returns the configuration in force.
func (g *Gateway) Snapshot() *config.Snapshot { return g.snapshot.Load() }

// Publish puts a snapshot in force from the next call on. Only the given layers differ from the last.
// Calls of Publish must not overlap.
func (g *Gateway) Publish(next *config.Snapshot, layers []config.Layer) {
	previous := g.snapshot.Swap(next)
	for _, layer := range layers {
		g.endOrphans(string(layer))
	}
	if len(layers) > 0 && layers[0] == config.Global {
		layers = layers[:1]
	}
	for _, layer := range layers {
		g.pool.Reconcile(layer, func(tenant config.Tenant, server *config.Server) (config.Offer, bool) {
			if tenant.AgentID == "" { // a shared process is no one agent's
				now := next.ServerByID(server.ID)
				return config.Offer{Server: now, Catalog: next.Catalog(server.ID)}, now != nil && now.Enabled
			}
			// Where the agent's runs share it, it may be of use to one in another folder.
			offer, _ := g.view(next, tenant).Offer(server.Key)
			if server.Scope == config.ScopeAgent {
				offer.Withheld = ""
			}
			return offer, offer.Open() && offer.Server.ID == server.ID
		})
		if layer != config.Global {
			g.announce(string(layer), previous, next)
			continue
		}
		for id := range g.agents.Range {
			g.announce(id.(string), previous, next)
		}
	}
}

func (g *Gateway) state(agentID string) *agentState {
	state, ok := g.agents.Load(agentID)
	if !ok {
		state, _ = g.agents.LoadOrStore(agentID, new(agentState))
	}
	return state.(*agentState)
}

// view returns a tenant's view, which is empty if the agent has been removed or the run has ended.
func (g *Gateway) view(snapshot *config.Snapshot, tenant config.Tenant) *config.View {
	agent := snapshot.AgentByID(tenant.AgentID)
	var run *Run
	if tenant.RunID != "" {
		run = g.Run(tenant.RunID)
	}
	if agent == nil || run == nil && tenant.RunID != "" {
		return &config.View{Agent: cmp.Or(agent, &config.Agent{ID: tenant.AgentID})}
	}
	cache := &g.state(tenant.AgentID).cached
	if run != nil {
		cache = &run.cached
	}
	if cached := cache.Load(); cached != nil && cached.version == snapshot.Version() {
		return cached.view
	}
	view := snapshot.View(agent)
	if run != nil {
		view = snapshot.In(view, run.project)
	}
	cache.Store(&cachedView{snapshot.Version(), view})
	return view
}

// Serves reports whether a tenant's view has anything of the server with that key.
func (g *Gateway) Serves(tenant config.Tenant, key string) bool {
	offer, _ := g.View(tenant).Offer(key)
	return offer.Open()
}

func (g *Gateway) route(c *Caller, offer config.Offer) upstream.Route {
	route := upstream.Route{Tenant: c.Tenant, Offer: offer, Client: c.Client}
	if c.RunID != "" {
		route.RunEnded = ended
		if run := g.Run(c.RunID); run != nil {
			route.RunEnded = run.Done()
		}
	}
	if c.Watch != nil && !c.Client.Revision.IsModern() {
		route.Home = c.Watch
	}
	return route
}

// offers returns the servers that the caller's endpoint serves.
func (c *Caller) offers(view *config.View) (offers []config.Offer) {
	for _, offer := range view.Offers {
		if offer.Open() && c.reaches(offer.Server) {
			offers = append(offers, offer)
		}
	}
	return offers
}

func (c *Caller) reaches(server *config.Server) bool { return c.Key == "" || c.Key == server.Key }
