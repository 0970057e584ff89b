package endpoint

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"patchbay/internal/gateway"
	"patchbay/internal/mcp"
)

// A post is one POST while it is served. It is the Peer of the calls in it.
type post struct {
	access
	request *http.Request
	stream  stream
	caller  gateway.Caller
	session *session // nil for a modern client, and for a legacy one that sends no id
	weight  int64    // of its body
	replies int64    // the bytes of those that it has to write

	// The handler's lock guards these.
	callID mcp.Raw
	pages  []*gateway.Page         // that its replies lie in
	cancel context.CancelCauseFunc // nil unless a call is in flight
	sweeps int
}

var (
	errCancelled    = errors.New("the client cancelled the call")
	errCrowded      = errors.New("this agent has too many requests open, or too many bytes of them")
	errUnread       = mcp.Errorf(mcp.CodeInternal, "This agent has left %d MiB of replies unread. The call did not run.", maxBodies>>20)
	errTooManyCalls = mcp.Errorf(mcp.CodeInternal, "This agent already has %d calls in flight. The call did not run.", MaxCalls)
)

func (a access) post(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength > mcp.MaxMessageSize {
		writeJSON(w, http.StatusRequestEntityTooLarge, mcp.ErrTooLarge.Reply(nil))
		return
	}
	p := &post{access: a, request: r, stream: stream{w: w, jsonOnly: !acceptsEvents(r)}, weight: max(r.ContentLength, 0)}
	p.caller = gateway.Caller{Tenant: a.token.Tenant(), Actor: a.token.ID, Token: a.token, Key: a.serverKey, Peer: p}
	if !p.enter() {
		refuseCrowded(w)
		return
	}
	defer p.leave()

	body, err := p.readBody()
	if errors.Is(err, errCrowded) {
		refuseCrowded(w)
		return
	} else if err != nil {
		status := http.StatusBadRequest
		if errors.Is(err, mcp.ErrTooLarge) {
			status = http.StatusRequestEntityTooLarge
		}
		refuse(w, status, "The request could not be read: %v", err)
		return
	}
	if !a.gateway.Active(a.token) { // the sender decides when its body arrives
		unauthorized(w, gateway.ErrTokenEnded)
		return
	}
	batch, fault := mcp.SplitBatch(body)
	if batch != nil {
		p.serveBatch(batch)
		return
	}
	m := new(mcp.Message)
	if fault == nil {
		m, fault = mcp.Parse(body)
	}
	if fault != nil {
		p.fail(http.StatusBadRequest, fault, m.ID)
	} else if meta := m.Params.Object(mcp.Meta); isModern(r, m, meta) {
		p.serveModern(m, meta)
	} else {
		p.serveLegacy(m)
	}
}

func refuseCrowded(w http.ResponseWriter) {
	w.Header().Set("Retry-After", "1")
	w.Header().Set("Connection", "close") // or net/http would wait for the rest of the body first
	refuse(w, http.StatusTooManyRequests, "The request did not run: %v.", errCrowded)
}

func acceptsEvents(r *http.Request) bool {
	for _, accept := range r.Header["Accept"] {
		if strings.Contains(accept, "text/event-stream") || strings.Contains(accept, "/*") {
			return true
		}
	}
	return len(r.Header["Accept"]) == 0
}

// enter counts the post. Its bound leaves room for the answers and cancellations that end calls and streams.
func (p *post) enter() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	held := p.holdings()
	if len(held.posts) >= 2*MaxCalls+MaxStreams || held.bodies+p.weight > maxBodies && p.weight > socketBuffer {
		return false
	}
	held.posts[p], held.bodies = struct{}{}, held.bodies+p.weight
	return true
}

func (p *post) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	held := p.holdings()
	delete(held.posts, p)
	for _, page := range p.pages {
		pages.Put(page)
	}
	held.replies -= p.replies
	if held.bodies -= p.weight; p.session != nil {
		p.session.users--
	}
}

func (p *post) readBody() ([]byte, error) {
	body, size := io.Reader(p.request.Body), p.request.ContentLength
	if size < 0 {
		body = weighedBody{p}
	}
	if size < 0 || size > socketBuffer {
		control := http.NewResponseController(p.stream.w)
		_ = control.SetReadDeadline(time.Now().Add(writeTimeout))
		data, err := mcp.ReadBody(body, size)
		_ = control.SetReadDeadline(time.Time{})
		return data, err
	}
	return mcp.ReadBody(body, size)
}

// A weighedBody counts a body of undeclared length against its agent as it arrives.
type weighedBody struct{ *post }

// Read implements [io.Reader].
func (b weighedBody) Read(buffer []byte) (int, error) {
	n, err := b.request.Body.Read(buffer)
	b.mu.Lock()
	defer b.mu.Unlock()
	held := b.holdings()
	if b.weight, held.bodies = b.weight+int64(n), held.bodies+int64(n); held.bodies > maxBodies && b.weight > socketBuffer {
		return n, errCrowded
	}
	return n, err
}

func (p *post) fail(status int, fault *mcp.Error, id mcp.Raw) {
	p.stream.finish(status, false, fault.Reply(id))
}

// served reports whether the endpoint exists for the agent, and says so if it does not. A server
// with no grant looks like one that does not exist.
func (p *post) served(id mcp.Raw) bool {
	ok := p.serverKey == "" || p.gateway.Serves(p.caller.Tenant, p.serverKey)
	if !ok {
		p.fail(http.StatusNotFound, mcp.Errorf(mcp.CodeInvalidRequest, "This agent has been granted nothing of a server with that key."), id)
	}
	return ok
}

// call answers the requests that both eras have. The reply is nil if the client has cancelled.
func (p *post) call(ctx context.Context, m *mcp.Message) *mcp.Message {
	// Only a client with a session can cancel by a message.
	cancel := context.CancelCauseFunc(func(error) {})
	if p.session != nil {
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
	}
	if fault := p.beginCall(m.ID, cancel); fault != nil {
		return fault.Reply(m.ID)
	}
	var reply *mcp.Message
	defer func() { p.endCall(reply) }()

	if list := mcp.ListOf(m.Method); list != nil {
		result, fault := p.gateway.List(ctx, &p.caller, list, m.Params.Get("cursor"), p.newPage())
		if reply = mcp.Reply(m.ID, result); fault != nil {
			reply = fault.Reply(m.ID)
		}
	} else if m.Method == mcp.MethodListTasks {
		reply = mcp.Reply(m.ID, p.gateway.ListTasks(ctx, &p.caller))
	} else {
		reply = p.gateway.Call(ctx, &p.caller, m)
	}
	if ctx.Err() != nil {
		return nil
	}
	return reply
}

var pages = sync.Pool{New: func() any { return new(gateway.Page) }}

// newPage returns one that is the post's until it has been answered.
func (p *post) newPage() *gateway.Page {
	page := pages.Get().(*gateway.Page)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pages = append(p.pages, page)
	return page
}

func (p *post) beginCall(id mcp.Raw, cancel context.CancelCauseFunc) *mcp.Error {
	p.mu.Lock()
	defer p.mu.Unlock()
	held := p.holdings()
	if held.calls >= MaxCalls {
		return errTooManyCalls
	} else if held.replies > maxBodies {
		return errUnread
	}
	held.calls++
	p.callID, p.cancel = id, cancel
	return nil
}

func (p *post) endCall(reply *mcp.Message) {
	var size int64
	if reply != nil {
		size = int64(reply.Size())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	held := p.holdings()
	held.calls, held.replies = held.calls-1, held.replies+size
	p.cancel, p.replies = nil, p.replies+size
}

// Notify implements [bridge.Peer].
func (p *post) Notify(m *mcp.Message) {
	if !p.reachable(m) && p.session != nil {
		p.session.Notify(m)
	}
}

// reachable sends a message on the post's own response, if the client is still reading that.
func (p *post) reachable(m *mcp.Message) bool {
	return p.request.Context().Err() == nil && p.stream.send(m)
}

// Ask implements [bridge.Peer].
func (p *post) Ask(ctx context.Context, request *mcp.Message) (*mcp.Message, error) {
	if p.session == nil {
		return nil, mcp.MethodNotFound(request.Method)
	}
	return p.session.ask(ctx, request, func(m *mcp.Message) bool { return p.reachable(m) || p.session.send(m) })
}
