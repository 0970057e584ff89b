package upstream

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"patchbay/internal/bridge"
	"patchbay/internal/buildinfo"
	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/netguard"
)

// listenPatience is how long a first call waits for the server's notification stream, so that
// what the call causes is heard. Some servers send no headers until they have an event.
const listenPatience = 500 * time.Millisecond

// maxSubscribed is how many resources of one session an agent's clients may subscribe to together.
const maxSubscribed = 1000

// A Subscriber gets the updates of the resources that it has subscribed to. Updated must not block.
type Subscriber interface {
	Updated(server *config.Server, notification *mcp.Message)
}

// A listenState holds a modern session's subscriptions/listen requests: one for its lists, under "",
// and one for each resource. One request for all would have to be replaced at each change, and
// servers lose updates, or the new subscriptions, while the old request ends.
type listenState struct {
	mu   sync.Mutex
	open map[string]*listenRequest
}

type listenRequest struct {
	uri     string
	stop    context.CancelFunc
	verdict chan error // gets the server's first
	resumed atomic.Bool
}

var (
	errListenEnded     = errors.New("the server ended the subscription")
	errNotSubscribable = mcp.Errorf(mcp.CodeInvalidParams, "The server does not send updates of that resource.")
	errTooManyURIs     = mcp.Errorf(mcp.CodeInvalidRequest, "An agent may subscribe to %d resources of one server.", maxSubscribed)
)

// replace puts a request, or none, in the place of the one for a URI.
func (l *listenState) replace(uri string, next *listenRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if previous := l.open[uri]; previous != nil {
		previous.stop()
		delete(l.open, uri)
	}
	if l.open == nil {
		l.open = map[string]*listenRequest{}
	}
	if next != nil {
		l.open[uri] = next
	}
}

func (r *listenRequest) decide(verdict error) {
	select {
	case r.verdict <- verdict:
	default:
	}
}

// listenWithID returns the listen request that is open under an id, or nil.
func (c *conn) listenWithID(id mcp.Raw) *listenRequest {
	c.mu.Lock()
	defer c.mu.Unlock()
	if x := c.pending[ownID(id)]; x != nil && x.lease != nil {
		return x.lease.listen
	}
	return nil
}

func (s *session) acknowledged(c *conn, m *mcp.Message, parent *lease) {
	r := c.listenWithID(mcp.Lookup(m.Params.Get(mcp.Meta), mcp.MetaSubscription))
	if r == nil && parent != nil {
		r = parent.listen
	}
	switch {
	case r == nil:
	case r.uri != "" && len(mcp.Elements(mcp.Lookup(m.Params.Get("notifications"), "resourceSubscriptions"))) == 0:
		r.decide(errNotSubscribable)
	default:
		if r.decide(nil); r.resumed.Swap(false) && r.uri == "" {
			go s.catchUp()
		}
	}
}

// catchUp tells the agent's clients of the list changes that were made while no stream was open.
func (s *session) catchUp() {
	if s.toolChanges.Add(1); !await(s.life, s.ready) || s.failure != nil {
		return
	}
	before := s.catalog.Load()
	for _, list := range []*mcp.List{mcp.Tools, mcp.Prompts, mcp.Resources} {
		if s.refresh(s.life, list) == nil && !before.Same(s.catalog.Load(), list) {
			s.slot.pool.events.Changed(s.slot.key.tenant, s.server.Load(), list)
		}
	}
}

// startListening opens the way for notifications outside calls, and takes up the slot's subscriptions.
func (s *session) startListening(ctx context.Context, c *conn) {
	if c.revision().IsModern() {
		patience, cancel := context.WithTimeout(ctx, listenPatience)
		defer cancel()
		for _, uri := range append(s.subscribed(), "") {
			_ = s.listenTo(patience, c, uri) // a server that cannot notify is still of use
		}
		return
	}
	if t, ok := c.transport.(*httpTransport); ok {
		patience, opened := context.WithTimeout(ctx, listenPatience)
		defer opened()
		go t.listen(func(missed bool) {
			if opened(); missed {
				go s.catchUp()
			}
		})
		<-patience.Done()
	}
	for _, uri := range s.subscribed() {
		_, _ = c.ask(ctx, mcp.MethodSubscribe, mcp.Object{}.WithText("uri", uri)) // the resource may be gone
	}
}

func (s *session) subscribed() []string {
	s.slot.pool.mu.Lock()
	defer s.slot.pool.mu.Unlock()
	return slices.Sorted(maps.Keys(s.slot.subscribers))
}

// listenTo opens a modern session's listen request for a resource, or with "" for its lists. It
// returns the server's refusal, if that comes before ctx ends.
func (s *session) listenTo(ctx context.Context, c *conn, uri string) error {
	var filter mcp.Object
	if uri != "" {
		filter = filter.With("resourceSubscriptions", mcp.Strings([]string{uri}))
	}
	for _, list := range mcp.Lists {
		if uri == "" && mcp.IsTrue(mcp.Lookup(c.greeting.Load().Capabilities, list.Capability, "listChanged")) {
			filter = filter.With(list.Filter, mcp.True)
		}
	}
	if filter == nil {
		return nil
	}
	listening, stop := context.WithCancel(c.life)
	r := &listenRequest{uri: uri, stop: stop, verdict: make(chan error, 1)}
	s.listen.replace(uri, r)
	go r.hold(listening, c, bridge.Stamp(mcp.Object{}.With("notifications", filter.Raw()), mcp.EmptyObject, buildinfo.Implementation))
	select {
	case err := <-r.verdict:
		return err
	case <-c.life.Done():
		return context.Cause(c.life)
	case <-ctx.Done():
		return nil
	}
}

// hold keeps the request open, unless the server refuses it.
func (r *listenRequest) hold(ctx context.Context, c *conn, params mcp.Object) {
	for failures := 1; ; failures++ {
		began := time.Now()
		reply, err := c.request(ctx, &mcp.Message{Method: mcp.MethodListen, Params: params}, &lease{listen: r})
		if err == nil && reply.Error != nil {
			c.scrub(reply)
			err = reply.Failure()
		}
		r.decide(cmp.Or(err, errListenEnded))
		if refusal, ok := errors.AsType[*mcp.Error](err); ok && refusal.Code != mcp.CodeInternal {
			return
		}
		if time.Since(began) > time.Minute {
			failures = 1
		}
		if r.resumed.Store(true); !netguard.Pause(ctx, backoff(failures+1)) {
			return
		}
	}
}

// subscribe adds a subscriber to a resource. With a legacy server, send makes the request.
func (s *session) subscribe(ctx context.Context, subscriber Subscriber, uri string, send func() (*mcp.Message, error)) (*mcp.Message, error) {
	if err := s.takeTurn(ctx); err != nil {
		return nil, err
	}
	defer s.endTurn()
	p, slot := s.slot.pool, s.slot
	p.mu.Lock()
	first := slot.subscribers[uri] == nil
	if first && len(slot.subscribers) >= maxSubscribed {
		p.mu.Unlock()
		return nil, errTooManyURIs
	}
	if slot.subscribers == nil {
		slot.subscribers = map[string]map[Subscriber]struct{}{}
	}
	if first {
		slot.subscribers[uri] = map[Subscriber]struct{}{}
	}
	slot.subscribers[uri][subscriber] = struct{}{}
	p.mu.Unlock()

	reply, err := mcp.Reply(nil, nil), error(nil)
	switch {
	case !first:
	case s.conn.revision().IsModern():
		patience, cancel := context.WithTimeout(ctx, sideListTimeout)
		defer cancel()
		err = cmp.Or(s.listenTo(patience, s.conn, uri), context.Cause(ctx))
	default:
		reply, err = send()
	}
	if err != nil || reply.Error != nil {
		p.mu.Lock()
		delete(slot.subscribers, uri)
		p.mu.Unlock()
		s.listen.replace(uri, nil)
	}
	return reply, err
}

// Unsubscribe ends those of a subscriber's subscriptions that match. A server is told when its last subscriber leaves.
func (p *Pool) Unsubscribe(agentID string, subscriber Subscriber, match func(server *config.Server, uri string) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, slot := range slices.AppendSeq(slices.Collect(maps.Values(p.slots[agentID])), maps.Values(p.slots[""])) {
		var orphans []string
		for uri, subscribers := range slot.subscribers {
			if match(slot.offer.Server, uri) {
				if delete(subscribers, subscriber); len(subscribers) == 0 {
					delete(slot.subscribers, uri)
					orphans, slot.used = append(orphans, uri), time.Now()
				}
			}
		}
		if s := slot.session; orphans != nil && s != nil && s.isReady() {
			go s.unsubscribe(orphans)
		}
	}
}

func (s *session) unsubscribe(uris []string) {
	ctx, cancel := context.WithTimeout(s.life, sideListTimeout)
	defer cancel()
	if s.takeTurn(ctx) != nil {
		return
	}
	defer s.endTurn()
	wanted := s.subscribed()
	for _, uri := range uris {
		switch {
		case slices.Contains(wanted, uri):
		case s.conn.revision().IsModern():
			s.listen.replace(uri, nil)
		default:
			_, _ = s.conn.ask(ctx, mcp.MethodUnsubscribe, mcp.Object{}.WithText("uri", uri)) // updates are dropped anyway
		}
	}
}

// publishUpdate passes an update to the subscribers of the resource, and of those that contain it.
func (s *session) publishUpdate(m *mcp.Message) {
	updated, recipients := m.Params.Text("uri"), map[Subscriber]struct{}{}
	s.slot.pool.mu.Lock()
	for uri, subscribers := range s.slot.subscribers {
		if rest, ok := strings.CutPrefix(updated, uri); ok && (rest == "" || strings.HasSuffix(uri, "/") || strings.ContainsAny(rest[:1], "/#?")) {
			maps.Copy(recipients, subscribers)
		}
	}
	s.slot.pool.mu.Unlock()
	for subscriber := range recipients {
		subscriber.Updated(s.server.Load(), m)
	}
}
