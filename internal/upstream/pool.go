// Package upstream is MCP toward servers: their processes and connections, the handshakes of both
// eras, their catalogs and their health. Credentials are added here at the last moment, and all that
// a server sends is scrubbed before it leaves this package.
package upstream

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"patchbay/internal/bridge"
	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/netguard"
	"patchbay/internal/oauth"
	"patchbay/internal/sandbox"
)

// Defaults of Options.
const (
	DefaultIdleTimeout  = 30 * time.Minute
	DefaultCallTimeout  = 10 * time.Minute
	DefaultStartTimeout = 2 * time.Minute
)

// Options configure a Pool. Durations that are zero get their defaults.
type Options struct {
	AllowPrivate bool              // for every server
	Logins       *oauth.Keeper     // of the servers that use OAuth
	Confiner     *sandbox.Confiner // of the servers that are commands
	ContainerDir string            // where the ids of running containers are noted
	IdleTimeout  time.Duration     // after which an unused process or session is stopped
	CallTimeout  time.Duration     // of a call with no progress
	StartTimeout time.Duration     // of a start, a handshake and a first listing together
}

// Events is how a Pool reports what happens outside any call. No lock of the pool is held meanwhile.
type Events interface {
	// Listed says that a new session found other tools than the stored catalog has.
	Listed(server *config.Server, stored, learned *config.Catalog)
	// Changed says that a list has changed in a session of those who share it.
	Changed(tenant config.Tenant, server *config.Server, list *mcp.List)
	// Notified passes on a notification of such a session that cannot be tied to a client.
	Notified(tenant config.Tenant, server *config.Server, message *mcp.Message)
}

// A Pool holds each agent's own processes and sessions, and starts them on first use.
type Pool struct {
	options   Options
	events    Events
	lot       bridge.Lot
	processes processLimit
	life      context.Context
	end       context.CancelCauseFunc
	work      sync.WaitGroup

	mu       sync.Mutex
	slots    map[string]map[slotKey]*slot // by agent, or "" for shared servers
	sessions map[*session]struct{}        // retired ones too, until they are closed
	servers  map[string]*serverState
}

var errStopping = errors.New("the gateway is stopping")

// NewPool returns an empty pool.
func NewPool(options Options, events Events) *Pool {
	options.IdleTimeout = cmp.Or(options.IdleTimeout, DefaultIdleTimeout)
	options.CallTimeout = cmp.Or(options.CallTimeout, DefaultCallTimeout)
	options.StartTimeout = cmp.Or(options.StartTimeout, DefaultStartTimeout)
	p := &Pool{
		options: options, events: events,
		slots: map[string]map[slotKey]*slot{}, sessions: map[*session]struct{}{}, servers: map[string]*serverState{},
	}
	p.life, p.end = context.WithCancelCause(context.Background())
	p.processes.makeRoom = p.stopIdlestProcess
	p.work.Go(p.sweep)
	return p
}

// Close fails the calls in flight, stops every process, and returns when they are gone.
func (p *Pool) Close() {
	p.mu.Lock()
	p.end(errStopping)
	for s := range p.sessions {
		for l := range s.leases {
			l.cancel(errStopping)
		}
		s.retire()
	}
	p.mu.Unlock()
	p.work.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, state := range p.servers {
		if state.site != nil {
			state.site.closeIdle()
		}
	}
}

// sweep does all that goes by the clock, so that a call needs no timer of its own.
func (p *Pool) sweep() {
	interval := max(min(p.options.IdleTimeout/4, p.options.CallTimeout/4, time.Second), 10*time.Millisecond)
	for netguard.Pause(p.life, interval) {
		p.mu.Lock()
		for s := range p.sessions {
			s.sweep(interval, p.options.CallTimeout)
		}
		now := time.Now()
		for _, slots := range p.slots {
			for _, slot := range slots {
				slot.sweep(now)
			}
		}
		p.mu.Unlock()
	}
}

func (p *Pool) stopIdlestProcess() bool {
	p.mu.Lock()
	var idlest *session
	for s := range p.sessions {
		idle := s.server.Load().URL == "" && len(s.leases) == 0 && s.isReady() && (s.retired || len(s.slot.subscribers) == 0)
		if idle && (idlest == nil || s.slot.used.Before(idlest.slot.used)) {
			idlest = s
		}
	}
	if idlest != nil {
		idlest.retire()
	}
	p.mu.Unlock()
	if idlest != nil {
		<-idlest.closed
	}
	return idlest != nil
}

// Reconcile applies a new configuration to the sessions of the agents that have a layer. A session
// whose server is no longer open to its agent ends, and one whose definition changed is replaced,
// each after its calls in flight. The rest are not disturbed.
func (p *Pool) Reconcile(layer config.Layer, offerOf func(config.Tenant, *config.Server) (_ config.Offer, open bool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	reconcile := func(slots map[slotKey]*slot) {
		for key, slot := range slots {
			if offer, open := offerOf(key.tenant, slot.offer.Server); open && offer.Server.Scope == slot.offer.Server.Scope {
				slot.update(offer)
			} else {
				slot.remove()
			}
		}
	}
	if layer != config.Global {
		reconcile(p.slots[string(layer)])
		reconcile(p.slots[""])
		return
	}
	for _, slots := range p.slots {
		reconcile(slots)
	}
}

var errRunEnded = errors.New("the run has ended")

// EndRun stops the sessions of a run, and fails its calls to them.
func (p *Pool) EndRun(run config.Tenant) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, slot := range p.slots[run.AgentID] {
		if key.tenant == run {
			slot.remove()
		}
	}
	for s := range p.sessions {
		for l := range s.leases {
			if s.slot.key.tenant == run {
				l.cancel(errRunEnded)
			}
		}
	}
}

// Synced follows a Probe that was saved. Waiting for a retry is over, and a process whose tools are
// no longer the server's is replaced if the catalog has changed.
func (p *Pool) Synced(serverID string, catalog *config.Catalog, changed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state(serverID).outdated = false
	for _, slots := range p.slots {
		for _, slot := range slots {
			if slot.key.serverID != serverID {
				continue
			}
			if slot.failure != nil && slot.failure.Step != StepCall {
				slot.failures = 0
			}
			if s := slot.session; changed && s != nil && s.isReady() && !s.catalog.Load().Same(catalog, mcp.Tools) {
				s.retire()
			}
		}
	}
}

// Catalogs returns the catalogs that the running sessions of a server see, for one agent or, with "", for all.
func (p *Pool) Catalogs(agentID, serverID string) (catalogs []*config.Catalog) {
	p.mu.Lock()
	defer p.mu.Unlock()
	collect := func(slots map[slotKey]*slot) {
		for key, slot := range slots {
			if key.serverID == serverID && slot.session != nil && slot.session.isReady() {
				catalogs = append(catalogs, slot.session.catalog.Load())
			}
		}
	}
	if agentID != "" {
		collect(p.slots[agentID])
		collect(p.slots[""])
		return catalogs
	}
	for _, slots := range p.slots {
		collect(slots)
	}
	return catalogs
}
