package upstream

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"patchbay/internal/mcp"
	"patchbay/internal/netguard"
)

const (
	acceptBoth   = "application/json, text/event-stream"
	acceptStream = "text/event-stream"
	// maxSilentResumes is how often in a row a response stream may be taken up again and bring nothing.
	maxSilentResumes = 600
)

// An httpTransport is Streamable HTTP, in either era.
type httpTransport struct {
	conn     *conn
	remote   *remote
	session  atomic.Pointer[string]
	refusals atomic.Int64 // in a row
}

func dialHTTP(c *conn) error {
	remote, err := c.remote()
	c.transport = &httpTransport{conn: c, remote: remote}
	return err
}

func (t *httpTransport) request(method, accept string, revision mcp.Revision) *netguard.Request {
	request := t.remote.request(method, accept)
	if revision != "" {
		request.Add(mcp.HeaderRevision, string(revision))
	}
	if session := t.session.Load(); session != nil {
		request.Add(mcp.HeaderSession, *session)
	}
	return request
}

func withBody(request *netguard.Request, m *mcp.Message) *netguard.Request {
	request.Add("Content-Type", "application/json")
	request.Body = m.Append(make([]byte, 0, m.Size()))
	return request
}

// send returns once a request has its answer.
func (t *httpTransport) send(ctx context.Context, m *mcp.Message, x *exchange) error {
	revision := t.conn.revision()
	if x != nil {
		revision = x.revision
	}
	request := withBody(t.request(http.MethodPost, acceptBoth, revision), m)
	if revision.IsModern() {
		mirror(request, m, x)
	}
	response, err := t.remote.do(ctx, request)
	if err != nil {
		return err
	}
	if m.Method == mcp.MethodInitialize && response.Status/100 == 2 {
		if session := response.Header(mcp.HeaderSession); session != "" {
			t.session.Store(&session)
		}
	}
	switch {
	case response.Status/100 != 2:
		return t.refused(response, m.Method, x)
	case x == nil:
		response.Close()
		return nil
	case t.refusals.Load() > 0:
		t.refusals.Store(0)
	}
	return t.await(ctx, response, x)
}

// mirror adds the headers that repeat the body of a modern request.
func mirror(request *netguard.Request, m *mcp.Message, x *exchange) {
	request.Add(mcp.HeaderMethod, m.Method)
	if subject, ok := mcp.Subject(m); ok {
		request.Add(mcp.HeaderName, mcp.EncodeHeader(subject))
	}
	if m.Method != mcp.MethodCallTool || x.lease == nil || x.lease.tool == nil {
		return
	}
	for _, mirror := range x.lease.tool.Mirrors {
		if value, ok := mirror.Value(m.Params.Get("arguments")); ok {
			request.Add(mirror.Header, mcp.EncodeHeader(value))
		}
	}
}

// await reads a response up to the answer. A legacy server may end the stream early, to be asked for the rest.
func (t *httpTransport) await(ctx context.Context, response *netguard.Response, x *exchange) error {
	var at position
	for silent := 0; ; silent++ {
		before, status, isStream := at.id, response.Status, response.IsStream()
		junk, err := t.conn.readStream(response, x, &at)
		switch {
		case x.settled():
			return nil
		case errors.Is(err, errOldTransport):
			return err
		case errors.Is(err, mcp.ErrTooLarge):
			return failuref("the server's answer is too large: %v", err)
		case at.id == "" || !isStream || x.revision.IsModern() || silent == maxSilentResumes || ctx.Err() != nil:
			if err != nil {
				return failuref("the connection broke before the answer: %v", err)
			}
			return &Failure{Cause: "the server's reply holds no answer, so this may not be an MCP endpoint", Evidence: junk, Status: status}
		case at.id != before:
			silent = 0
		}
		if response, err = t.openStream(ctx, at, true); err != nil {
			return failuref("the connection broke before the answer, and could not be taken up again: %v", err)
		}
		if response.Status != http.StatusOK {
			status = response.Status
			response.Close()
			return failuref("the connection broke before the answer, and taking it up again got HTTP %d", status)
		}
	}
}

// A position is where a stream of events can be taken up again, and how soon.
type position struct {
	id    string
	retry time.Duration
}

func (t *httpTransport) openStream(ctx context.Context, at position, again bool) (*netguard.Response, error) {
	if again && !netguard.Pause(ctx, min(cmp.Or(at.retry, time.Second), time.Minute)) {
		return nil, context.Cause(ctx)
	}
	request := t.request(http.MethodGet, acceptStream, t.conn.revision())
	if at.id != "" && httpguts.ValidHeaderFieldValue(at.id) {
		request.Add("Last-Event-ID", at.id)
	}
	return t.remote.do(ctx, request)
}

// errOldTransport is for the servers of that transport that open their stream to a POST as well.
var errOldTransport = &Failure{Cause: "the server answered a POST with the stream of the old HTTP+SSE transport", Status: http.StatusOK}

// readStream passes on the messages of a response until it ends or x is settled, and closes it.
// It returns the last thing in it that was no message.
func (c *conn) readStream(response *netguard.Response, x *exchange, at *position) (junk string, _ error) {
	defer response.Close()
	for event, err := range mcp.Events(response, response.Length, response.IsStream()) {
		if err != nil {
			return junk, err
		}
		if event.Name == "endpoint" && c.greeting.Load() == nil {
			return junk, errOldTransport
		}
		*at = position{cmp.Or(event.ID, at.id), cmp.Or(event.Retry, at.retry)}
		if event.IsMessage() && !c.receive(event.Data, x) && len(event.Data) < maxRefusal {
			junk = string(event.Data)
		}
		if x != nil && x.settled() {
			break
		}
	}
	return junk, nil
}

// listen holds a legacy session's stream for messages outside any call, for as long as the connection lives.
// It calls opened each time the stream opens, with whether messages may have been missed, and once if there is none.
func (t *httpTransport) listen(opened func(missed bool)) {
	var at position
	for attempt, failures := 0, 0; ; attempt++ {
		response, err := t.openStream(t.conn.life, at, attempt > 0)
		switch {
		case err != nil:
			failures++
		case response.Status == http.StatusOK && response.IsStream():
			opened(attempt > 0 && at.id == "")
			began := time.Now()
			if _, _ = t.conn.readStream(response, nil, &at); time.Since(began) < time.Second {
				failures++
			} else {
				failures = 0
			}
		default:
			status := response.Status
			err := t.conn.refusal(response, nil, t.session.Load() != nil)
			switch failures++; {
			case isBusy(status):
			case at.id != "":
				at.id = "" // it may be only the event that the server has forgotten
			case attempt == 0 || status == http.StatusMethodNotAllowed:
				opened(false)
				return
			case errors.Is(err, errForgotten):
				t.conn.replace(nil)
				return
			}
		}
		if !netguard.Pause(t.conn.life, backoff(failures)) {
			return
		}
	}
}

func (t *httpTransport) close() {
	if t.session.Load() == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), courtesyTimeout)
	defer cancel()
	if response, err := t.remote.do(ctx, t.request(http.MethodDelete, acceptBoth, t.conn.revision())); err == nil {
		response.Close()
	}
}
