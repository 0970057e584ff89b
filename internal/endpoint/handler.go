// Package endpoint is MCP toward agents: Streamable HTTP at /mcp and /mcp/KEY, in both eras.
// It speaks the protocol, and leaves every decision to the gateway.
package endpoint

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"patchbay/internal/config"
	"patchbay/internal/gateway"
	"patchbay/internal/mcp"
	"patchbay/internal/secret"
)

// Path is where the whole view is served. One server is served below it, by its key.
const Path = "/mcp"

// What one agent may hold at once, so that it cannot crowd out the others.
const (
	MaxCalls    = 1024
	MaxStreams  = 1024
	MaxSessions = 1024
	// maxBodies bounds the bytes of the requests that are being read or served, and apart from them
	// those of the replies that wait for their readers.
	maxBodies = 8 * mcp.MaxMessageSize
)

const (
	// sweepInterval is also how often a quiet stream gets a sign of life.
	sweepInterval = 15 * time.Second
	sessionIdle   = time.Hour
)

// A Handler serves agents.
type Handler struct {
	gateway *gateway.Gateway
	key     secret.Key // signs session ids
	closing chan struct{}
	swept   chan struct{}

	mu     sync.Mutex
	agents map[string]*holdings
}

// holdings are what one agent has open. The handler's lock guards them.
type holdings struct {
	posts    map[*post]struct{}
	bodies   int64
	replies  int64
	calls    int
	streams  map[*stream]struct{}
	sessions map[string]*session
	deleted  []string // the nonces of the latest sessions that their clients have ended
}

// New returns a handler that signs session ids with key.
func New(g *gateway.Gateway, key secret.Key) *Handler {
	h := &Handler{gateway: g, key: key, closing: make(chan struct{}), swept: make(chan struct{}), agents: map[string]*holdings{}}
	go h.sweep()
	return h
}

// Close ends the streams that would otherwise stay open for ever. Calls in flight go on.
func (h *Handler) Close() {
	close(h.closing)
	<-h.swept
}

// ServeHTTP implements [http.Handler] for Path and all below it.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	token, err := h.authenticate(r)
	if err != nil {
		unauthorized(w, err)
		return
	}
	at := access{h, token, strings.Trim(strings.TrimPrefix(r.URL.Path, Path), "/")}
	switch r.Method {
	case http.MethodPost:
		at.post(w, r)
	case http.MethodGet:
		at.get(w, r)
	case http.MethodDelete:
		at.delete(w, r)
	default:
		methodNotAllowed(w)
	}
}

// An access is an agent at one endpoint.
type access struct {
	*Handler
	token     *config.Token
	serverKey string // "" for the whole view
}

func (h *Handler) authenticate(r *http.Request) (*config.Token, error) {
	scheme, text, _ := strings.Cut(header(r, "Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil, errors.New("send an agent's token as `Authorization: Bearer TOKEN`")
	}
	return h.gateway.Authenticate(strings.TrimSpace(text))
}

// header is Header.Get for a name that is already in canonical form.
func header(r *http.Request, name string) string {
	if values := r.Header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func refuse(w http.ResponseWriter, status int, format string, args ...any) {
	writeJSON(w, status, mcp.Errorf(mcp.CodeInvalidRequest, format, args...).Reply(nil))
}

func unauthorized(w http.ResponseWriter, err error) {
	w.Header().Set("WWW-Authenticate", `Bearer realm="patchbay"`)
	refuse(w, http.StatusUnauthorized, "Unauthorized: %v. An admin makes one with `patchbay token add AGENT`.", err)
}

func methodNotAllowed(w http.ResponseWriter) {
	w.Header().Set("Allow", http.MethodPost)
	refuse(w, http.StatusMethodNotAllowed, "Send MCP messages by POST. GET and DELETE need the Mcp-Session-Id that initialize returns.")
}

// holdings returns those of the agent. The lock is held.
func (a access) holdings() *holdings {
	held := a.agents[a.token.AgentID]
	if held == nil {
		held = &holdings{posts: map[*post]struct{}{}, streams: map[*stream]struct{}{}, sessions: map[string]*session{}}
		a.agents[a.token.AgentID] = held
	}
	return held
}

// hold keeps a stream open until its client leaves, its token stops working, or done is closed.
// It reports whether the gateway is what ends it. The stream must have been counted by addStream.
func (a access) hold(ctx context.Context, s *stream, done <-chan struct{}) (closing bool) {
	select {
	case <-a.closing:
		return true
	case <-ctx.Done():
	case <-s.broken():
	case <-done:
	}
	return false
}

// addStream counts a long-lived stream until the returned function is called. That is nil at the limit.
func (a access) addStream(s *stream) (remove func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	held := a.holdings()
	if len(held.streams) >= MaxStreams {
		return nil
	}
	s.allowed = func() bool { return a.gateway.Active(a.token) }
	held.streams[s] = struct{}{}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(held.streams, s)
	}
}

var errTooManyStreams = mcp.Errorf(mcp.CodeInvalidRequest, "This agent already has %d streams open.", MaxStreams)

// sweep does all that goes by the clock, so that a call needs no timer of its own.
func (h *Handler) sweep() {
	defer close(h.swept)
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-h.closing:
			return
		case now := <-ticker.C:
			h.mu.Lock()
			for id, held := range h.agents {
				if held.sweep(now); len(held.posts)+len(held.streams)+len(held.sessions)+len(held.deleted) == 0 {
					delete(h.agents, id)
				}
			}
			h.mu.Unlock()
		}
	}
}

func (held *holdings) sweep(now time.Time) {
	for s := range held.streams {
		s.keepAlive()
	}
	// A long call becomes a stream, since clients and proxies give up on a response with no headers.
	for p := range held.posts {
		if p.sweeps++; p.cancel != nil && p.sweeps > 1 {
			p.stream.keepAlive()
		}
	}
	for _, s := range held.sessions {
		if s.users == 0 && now.Sub(s.used) > sessionIdle {
			held.drop(s)
		}
	}
}
