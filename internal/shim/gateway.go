package shim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"patchbay/internal/mcp"
	"patchbay/internal/netguard"
)

const (
	// restartPatience is how long a message waits for a gateway that was there before.
	restartPatience = 10 * time.Second
	retryInterval   = 200 * time.Millisecond
	// startAfter gives whoever stopped the gateway the first turn to start it again.
	startAfter = 15 * retryInterval
)

// A gateway is the HTTP side of the shim.
type gateway struct {
	options Options
	life    context.Context
	deliver func(message []byte)

	link    atomic.Pointer[link]
	session atomic.Pointer[session]
	reached atomic.Bool // it has accepted the token at least once

	mu       sync.Mutex
	settings map[string]*outgoing // the requests of a legacy client that a gateway forgets when it restarts
}

type link struct {
	url    string
	path   string
	client *netguard.Client
}

// A session is a legacy client's, with the message that can open another like it.
type session struct {
	id, revision string
	opening      *outgoing
}

// An outgoing message is what the client wrote. The Message of a batch is empty.
type outgoing struct {
	*mcp.Message
	body     []byte
	revision string // that it states itself
}

func (m *outgoing) isModern() bool {
	stated := mcp.Revision(m.revision)
	return m.Method == mcp.MethodDiscover || stated.IsModern() || stated != "" && !stated.Known()
}

// An unusableError says that no request can succeed: the gateway is not there, or refuses the token.
type unusableError struct{ error }

// Unwrap returns the cause.
func (e unusableError) Unwrap() error { return e.error }

// connect returns the link to the gateway, which is looked for again if it was lost.
func (g *gateway) connect(lost bool) (*link, error) {
	current := g.link.Load()
	if current != nil && !lost {
		return current, nil
	}
	address := g.options.URL()
	if current != nil && current.url == address {
		return current, nil
	}
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return nil, errors.New("the gateway's URL must be like http://127.0.0.1:7433")
	}
	client, err := netguard.NewClient(u, true, "")
	if err == nil {
		current = &link{address, u.RequestURI(), client}
		g.link.Store(current)
	}
	return current, err
}

// do sends a request that no client waits for, and so never starts a gateway.
func (g *gateway) do(ctx context.Context, request *netguard.Request) (*netguard.Response, error) {
	return g.send(ctx, request, false)
}

// send sends a request. It tries again only while no connection can be made, and once after a 401, when nothing has run.
func (g *gateway) send(ctx context.Context, request *netguard.Request, awaited bool) (*netguard.Response, error) {
	request.Add("Authorization", "Bearer "+g.options.Token.Reveal())
	request.Add("Accept", "application/json, text/event-stream")
	renewed := false
	for waited := time.Duration(0); ; {
		link, err := g.connect(waited > 0)
		if err != nil {
			return nil, unusableError{err}
		}
		request.Target = link.path
		sent := time.Now()
		response, err := link.client.Do(ctx, request)
		if err == nil && response.Status == http.StatusUnauthorized && !renewed {
			response.Close()
			if err := g.options.Renew(ctx, sent); err != nil {
				if errors.As(err, new(interface{ GetStatus() int })) { // a refusal, which waiting will not mend
					err = mcp.Errorf(mcp.CodeInvalidRequest, "Patchbay: %v", err)
				}
				return nil, unusableError{err}
			}
			renewed = true
			continue
		}
		if _, unsent := errors.AsType[*netguard.DialError](err); !unsent {
			return response, err
		}
		if awaited && waited == startAfter {
			if err := g.options.Start(ctx); err != nil {
				return nil, unusableError{err}
			}
		}
		if waited += retryInterval; waited > restartPatience || !netguard.Pause(ctx, retryInterval) {
			return nil, unusableError{fmt.Errorf("no gateway answers at %s; start one with `patchbay serve`, or set PATCHBAY_URL (%w)", link.url, err)}
		}
	}
}

func (s *session) request(method string) *netguard.Request {
	request := &netguard.Request{Method: method}
	if s != nil {
		request.Add(mcp.HeaderSession, s.id)
		request.Add(mcp.HeaderRevision, s.revision)
	}
	return request
}

func (m *outgoing) request(in *session) *netguard.Request {
	request := in.request(http.MethodPost)
	request.Body = m.body
	if request.Add("Content-Type", "application/json"); m.isModern() {
		request.Add(mcp.HeaderRevision, mcp.EncodeHeader(m.revision))
		request.Add(mcp.HeaderMethod, mcp.EncodeHeader(m.Method))
		request.Add(mcp.HeaderFromStdio, "1")
		if subject, ok := mcp.Subject(m.Message); ok {
			request.Add(mcp.HeaderName, mcp.EncodeHeader(subject))
		}
	}
	return request
}

// post sends a message, and delivers all that comes back.
func (g *gateway) post(ctx context.Context, m *outgoing) error {
	if m.Method == mcp.MethodInitialize {
		return g.initialize(m, g.deliver)
	}
	if m.Method == mcp.MethodListen && m.IsRequest() {
		return g.subscribe(ctx, m)
	}
	in := g.session.Load()
	if m.isModern() {
		in = nil
	}
	response, err := g.send(ctx, m.request(in), m.IsRequest() && m.Method != mcp.MethodPing || m.body[0] == '[')
	if err == nil && in != nil && response.Status == http.StatusNotFound {
		// The session has expired, and the message did not run.
		response.Close()
		if err = g.initialize(in.opening, func([]byte) {}); err == nil {
			response, err = g.do(ctx, m.request(g.session.Load()))
		}
	}
	if err != nil {
		return err
	}
	return g.read(response, func(message []byte) {
		g.remember(m, message)
		g.deliver(message)
	})
}

func (g *gateway) initialize(m *outgoing, deliver func([]byte)) error {
	response, err := g.send(g.life, m.request(nil), true)
	if err != nil {
		return err
	}
	id := response.Header(mcp.HeaderSession)
	return g.read(response, func(answer []byte) {
		if id != "" {
			opened := &session{id, mcp.Text(mcp.Lookup(answer, "result", "protocolVersion")), m}
			resumed := g.session.Swap(opened) != nil
			defer func() { go g.listen(opened, resumed) }()
		}
		deliver(answer)
	})
}

// read delivers the messages of a response, and closes it.
func (g *gateway) read(response *netguard.Response, deliver func([]byte)) error {
	defer response.Close()
	if response.Status/100 != 2 {
		return refusal(response)
	}
	g.reached.Store(true)
	for event, err := range mcp.Events(response, response.Length, response.IsStream()) {
		if err != nil {
			return fmt.Errorf("the connection to the gateway broke, and the request may have run: %w", err)
		}
		if event.IsMessage() {
			deliver(event.Data)
		}
	}
	return nil
}

func refusal(response *netguard.Response) error {
	body, _ := io.ReadAll(io.LimitReader(response, mcp.MaxMessageSize))
	m, fault := mcp.Parse(body)
	switch {
	case fault != nil || m.Error == nil:
		return unusableError{fmt.Errorf("the gateway's URL answered HTTP %d: %.200q", response.Status, body)}
	case response.Status == http.StatusUnauthorized || response.Status == http.StatusNotFound && m.Failure().Code == mcp.CodeInvalidRequest:
		return unusableError{m.Failure()}
	}
	return m.Failure()
}

// listen holds a session's stream for what is said outside calls, for as long as it is the current one.
func (g *gateway) listen(s *session, resumed bool) {
	for ; g.session.Load() == s; resumed = true {
		if response, err := g.do(g.life, s.request(http.MethodGet)); err == nil {
			status := response.Status
			if status == http.StatusOK && resumed {
				g.restore(s)
			}
			if errors.As(g.read(response, g.deliver), new(*mcp.Error)) && status != http.StatusTooManyRequests {
				return
			}
		} else if errors.As(err, new(*mcp.Error)) {
			return
		}
		if !netguard.Pause(g.life, retryInterval) {
			return
		}
	}
}

func (g *gateway) endSession() {
	if s := g.session.Swap(nil); s != nil {
		ctx, cancel := context.WithTimeout(context.Background(), retryInterval)
		defer cancel()
		if response, err := g.do(ctx, s.request(http.MethodDelete)); err == nil {
			response.Close()
		}
	}
}
