package upstream

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/netguard"
)

// These space the list changes that one session passes on, however many its server sends.
const announceInterval, maxAnnounceInterval = 100 * time.Millisecond, 5 * time.Second

// A session is one agent's process of a server, or its MCP session with one.
type session struct {
	*site
	slot    *slot
	life    context.Context // ends when it is retired and its calls are over
	end     context.CancelFunc
	ready   chan struct{} // closed once conn or failure is set
	conn    *conn
	failure *Failure
	closed  chan struct{}

	// The pool's lock guards these.
	leases  map[*lease]struct{}
	retired bool
	pinged  bool // and it has not answered yet

	catalog     atomic.Pointer[config.Catalog]
	toolChanges atomic.Int64  // how often the tools were said to have changed
	toolsListed atomic.Int64  // what toolChanges was when they were last listed
	turn        chan struct{} // held while listing, subscribing or setting the log level
	logSeverity atomic.Int64
	listen      listenState

	mu        sync.Mutex
	questions map[string]context.CancelFunc // the server's requests that wait for a client, by id
	changed   map[*mcp.List]bool            // not yet announced; nil while no goroutine does that
}

// newSession starts a session for a slot. The pool's lock is held.
func newSession(slot *slot) *session {
	p := slot.pool
	s := &session{
		site: p.siteFor(slot.offer.Server), slot: slot, ready: make(chan struct{}), closed: make(chan struct{}),
		leases: map[*lease]struct{}{}, turn: make(chan struct{}, 1),
	}
	s.life, s.end = context.WithCancel(context.Background())
	stored := slot.offer.Catalog
	if !stored.Exists() {
		stored = config.NewCatalog(slot.offer.Server.Key, config.Listing{})
	}
	s.catalog.Store(stored)
	p.sessions[s] = struct{}{}
	p.work.Go(func() { s.run(stored) })
	return s
}

func (s *session) run(stored *config.Catalog) {
	p := s.slot.pool
	c, failure := s.open(stored)
	p.mu.Lock()
	if s.conn, s.failure = c, failure; failure == nil {
		p.state(s.slot.key.serverID).report(nil)
	} else if !s.retired {
		s.slot.fail(failure)
		s.retire()
	}
	close(s.ready)
	p.mu.Unlock()

	if failure == nil {
		select {
		case <-s.life.Done():
		case <-c.life.Done():
			p.mu.Lock()
			s.lost()
			p.mu.Unlock()
		}
	}
	if c != nil {
		c.close()
	}
	<-s.life.Done()
	p.mu.Lock()
	delete(p.sessions, s)
	stored = s.slot.offer.Catalog
	p.mu.Unlock()
	close(s.closed)
	// Its agent's lists fall back to the stored ones.
	for _, list := range []*mcp.List{mcp.Tools, mcp.Prompts, mcp.Resources} {
		if failure == nil && !stored.Same(s.catalog.Load(), list) {
			p.events.Changed(s.slot.key.tenant, s.server.Load(), list)
		}
	}
}

// open connects, and lists the tools so that their pins are checked before the first call.
func (s *session) open(stored *config.Catalog) (*conn, *Failure) {
	p, key := s.slot.pool, s.slot.key
	ctx, cancel := context.WithTimeout(s.life, p.options.StartTimeout)
	defer cancel()
	d := dialer{
		site: s.site, project: key.project, handle: s.handle, replace: s.replace, capabilities: mcp.EmptyObject, sse: stored.SSE,
		discard: func(c *conn) { p.work.Go(c.close) },
	}
	if !key.modern {
		d.capabilities = mcp.Raw(key.capabilities)
	}
	c, err := d.connect(ctx, key.modern)
	if err != nil {
		return nil, s.site.failure(StepHandshake, err)
	}
	s.startListening(ctx, c)
	if err := s.relist(ctx, c, mcp.Tools); err != nil {
		return c, s.site.failure(StepListing, err)
	}
	if c.revision() != stored.GreetingFor(key.modern).Revision || d.sse != stored.SSE {
		p.mu.Lock()
		p.state(key.serverID).outdated = true
		p.mu.Unlock()
	}
	if seen := s.catalog.Load(); seen != stored {
		capable := len(d.capabilities) > len(mcp.EmptyObject)
		if learned := stored.Learn(seen, capable); learned != stored {
			p.events.Listed(s.server.Load(), stored, learned)
		}
	}
	return c, nil
}

func (s *session) isReady() bool {
	select {
	case <-s.ready:
		return s.failure == nil
	default:
		return false
	}
}

// retire takes the session out of its slot. It closes once its calls are over. The pool's lock is held.
func (s *session) retire() {
	if s.retired = true; s.slot.session == s {
		s.slot.session = nil
	}
	if len(s.leases) == 0 {
		s.end()
	}
}

// lost retires a session whose connection has ended by itself. The pool's lock is held.
func (s *session) lost() {
	if cause := context.Cause(s.conn.life); !s.retired && (!errors.Is(cause, errStreamEnded) || len(s.leases) > 0) {
		s.slot.fail(s.site.failure(StepCall, cause))
	}
	s.retire()
}

// replace retires a session that may be of no more use, and lets its calls finish.
func (s *session) replace(cause error) {
	p := s.slot.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.retired || !s.isReady() {
		return
	}
	if cause != nil {
		p.state(s.slot.key.serverID).report(s.site.failure(StepCall, cause))
	}
	s.retire()
}

// sweep counts an interval of silence against each call, and cancels those that are out of time. A server
// is pinged halfway there, and replaced if it has hung, since it would fail every later call. The pool's lock is held.
func (s *session) sweep(interval, timeout time.Duration) {
	for l := range s.leases {
		switch quiet := time.Duration(l.quiet.Add(1)-1) * interval; {
		case quiet >= timeout && !s.isReady():
			l.cancel(failuref("the server has not started within %v, so the call did not run", timeout))
		case quiet >= timeout:
			stalled := failuref("the server made no progress for %v, so the call was cancelled; it may have run", timeout)
			if l.cancel(stalled); s.pinged && !s.retired {
				s.slot.pool.state(s.slot.key.serverID).report(stalled)
				s.retire()
			}
		case quiet >= timeout/2 && quiet < timeout/2+interval && !s.pinged && s.isReady():
			s.pinged = true
			go s.ping()
		}
	}
}

func (s *session) ping() {
	method := mcp.MethodPing
	if s.conn.revision().IsModern() {
		method = mcp.MethodDiscover
	}
	_, _ = s.conn.ask(s.life, method, nil) // even an error is a sign of life
	s.slot.pool.mu.Lock()
	defer s.slot.pool.mu.Unlock()
	s.pinged = false
}

// takeTurn waits until no other listing or subscribing is under way. The caller then calls endTurn.
func (s *session) takeTurn(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *session) endTurn() { <-s.turn }

// refresh brings a list up to date: the tools if they were said to have changed, any other always.
func (s *session) refresh(ctx context.Context, list *mcp.List) error {
	changes := s.toolChanges.Load()
	current := func() bool { return list == mcp.Tools && s.toolsListed.Load() >= changes }
	if current() {
		return nil
	}
	if err := s.takeTurn(ctx); err != nil {
		return err
	}
	defer s.endTurn()
	if current() {
		return nil
	}
	return s.relist(ctx, s.conn, list)
}

func (s *session) relist(ctx context.Context, c *conn, list *mcp.List) error {
	changes := s.toolChanges.Load()
	items, err := c.list(ctx, list, len(s.catalog.Load().Items[list.Field]) > 0)
	if err != nil {
		return err
	}
	if s.catalog.Store(s.catalog.Load().Seen(list, items)); list == mcp.Tools {
		s.toolsListed.Store(changes)
	}
	return nil
}

// noteChange has a list change passed on soon.
func (s *session) noteChange(list *mcp.List) {
	if list == mcp.Tools {
		s.toolChanges.Add(1)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed == nil {
		s.changed = map[*mcp.List]bool{}
		go s.announce()
	}
	s.changed[list] = true
}

func (s *session) announce() {
	if !await(s.life, s.ready) || s.failure != nil {
		return
	}
	for interval := announceInterval; ; {
		s.mu.Lock()
		changed := s.changed
		if s.changed = nil; len(changed) > 0 {
			s.changed = map[*mcp.List]bool{}
		}
		s.mu.Unlock()
		if len(changed) == 0 {
			return
		}
		before := s.catalog.Load()
		for list := range changed {
			if list == mcp.Tools {
				_ = s.refresh(s.life, list) // a failure shows at the next call, which lists again
			}
			s.slot.pool.events.Changed(s.slot.key.tenant, s.server.Load(), list)
		}
		// Some servers announce a change whenever they are listed, which would never end.
		if interval = min(2*interval, maxAnnounceInterval); s.catalog.Load() != before || !changed[mcp.Tools] {
			interval = announceInterval
		}
		if !netguard.Pause(s.life, interval) {
			return
		}
	}
}
