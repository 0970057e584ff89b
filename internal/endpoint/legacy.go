package endpoint

import (
	"context"
	"net/http"
	"time"

	"patchbay/internal/mcp"
)

// serveLegacy serves one message of the era with sessions.
func (p *post) serveLegacy(m *mcp.Message) {
	if m.Method == mcp.MethodInitialize && m.IsRequest() {
		p.initialize(m)
		return
	}
	if fault := checkMirrors(p.request, m, false); fault != nil {
		p.fail(http.StatusBadRequest, fault, m.ID)
		return
	}
	if !p.join(m.ID) {
		return
	}
	if reply := p.dispatchLegacy(m); reply != nil {
		p.stream.finish(http.StatusOK, false, reply)
	} else if m.IsRequest() {
		p.stream.finish(http.StatusOK, false)
	} else {
		p.stream.finish(http.StatusAccepted, false)
	}
}

// serveBatch serves each member of a batch in turn, as if it had come alone.
func (p *post) serveBatch(members []mcp.Raw) {
	if !p.join(nil) {
		return
	}
	stated := p.session != nil || header(p.request, mcp.HeaderRevision) != ""
	if stated && p.caller.Client.Revision > mcp.Batching {
		p.fail(http.StatusBadRequest, mcp.Errorf(mcp.CodeInvalidRequest, "Batches ended with MCP %s: send one message in each request.", mcp.Batching), nil)
		return
	}
	var replies []*mcp.Message
	size := 0
	for _, member := range members {
		m, fault := mcp.Parse(member)
		if fault == nil && (m.Method == mcp.MethodInitialize || isModern(p.request, m, m.Params.Object(mcp.Meta))) {
			fault = mcp.Errorf(mcp.CodeInvalidRequest, "This message cannot be part of a batch.")
		}
		if fault == nil && size > mcp.MaxMessageSize && m.IsRequest() {
			fault = mcp.Errorf(mcp.CodeInvalidRequest, "The batch's replies are past the size limit, so this request did not run.")
		}
		if fault != nil {
			replies = append(replies, fault.Reply(m.ID))
		} else if reply := p.dispatchLegacy(m); reply != nil {
			replies, size = append(replies, reply), size+reply.Size()
		}
	}
	status := http.StatusOK
	if replies == nil {
		status = http.StatusAccepted
	}
	p.stream.finish(status, true, replies...)
}

// join ties the post to its session, and reports whether it may go on. A request with no session id
// is served as from a client with no capabilities.
func (p *post) join(id mcp.Raw) bool {
	revision := mcp.Revision(header(p.request, mcp.HeaderRevision))
	if revision != "" && !revision.Known() {
		p.fail(http.StatusBadRequest, unsupported(revision), id)
		return false
	}
	sessionID := header(p.request, mcp.HeaderSession)
	if sessionID == "" {
		if p.caller.Client = (&mcp.Client{Revision: revision}); revision == "" {
			p.caller.Client.Revision = mcp.Legacy
		}
		return p.served(id)
	}
	session, status, fault := p.useSession(sessionID)
	if fault != nil {
		p.fail(status, fault, id)
		return false
	}
	p.session = session
	p.caller.Client, p.caller.Watch = session.Caller().Client, session.watch
	return true
}

// dispatchLegacy returns the reply to a message, or nil if it gets none.
func (p *post) dispatchLegacy(m *mcp.Message) *mcp.Message {
	if !m.IsRequest() {
		p.receive(m)
		return nil
	}
	switch m.Method {
	case mcp.MethodPing:
	case mcp.MethodSetLevel:
		level := m.Params.Text("level")
		if mcp.Severity(level) == 0 {
			return mcp.Errorf(mcp.CodeInvalidParams, "params.level is not a log level.").Reply(m.ID)
		}
		if p.session != nil {
			p.session.setLogLevel(level)
			p.session.watch.SetLogLevel(p.request.Context())
		}
	case mcp.MethodUnsubscribe:
		if p.session != nil {
			p.session.watch.Unsubscribe(m.Params.Text("uri"))
		}
	case mcp.MethodUpdateTask:
		return mcp.MethodNotFound(m.Method).Reply(m.ID)
	default:
		// In this era a dropped connection is not a cancellation.
		return p.call(context.WithoutCancel(p.request.Context()), m)
	}
	return mcp.Reply(m.ID, nil)
}

// receive takes a notification or an answer. Those that concern nothing are accepted too.
func (p *post) receive(m *mcp.Message) {
	switch {
	case p.session == nil:
	case m.IsResponse():
		p.session.answer(m)
	case m.Method == mcp.NotifyRootsChanged:
		p.gateway.Pool().RootsChanged(p.token.AgentID, p.session.watch)
	case m.Method == mcp.NotifyCancelled:
		id := m.Params.Get("requestId")
		p.mu.Lock()
		defer p.mu.Unlock()
		for other := range p.holdings().posts {
			if other.cancel != nil && other.session == p.session && sameID(other.callID, id) {
				other.cancel(errCancelled)
			}
		}
	}
}

// sameID allows for other escapes in a short string. It runs under the handler's lock, so it decodes no long one.
func sameID(a, b mcp.Raw) bool {
	return string(a) == string(b) || len(a)+len(b) < 1<<10 && a.Kind() == '"' && b.Kind() == '"' && mcp.Text(a) == mcp.Text(b)
}

func (p *post) initialize(m *mcp.Message) {
	revision := mcp.Revision(m.Params.Text("protocolVersion"))
	if revision == "" {
		p.fail(http.StatusBadRequest, mcp.Errorf(mcp.CodeInvalidParams, "params.protocolVersion must be a revision of MCP, such as %s.", mcp.Legacy), m.ID)
		return
	}
	if !revision.Known() || revision.IsModern() {
		revision = mcp.Legacy
	}
	if !p.served(m.ID) {
		return
	}
	id := p.newSessionID(revision, m.Params.Object("capabilities"), m.Params.Object("clientInfo"))
	session, status, fault := p.useSession(id)
	if fault != nil {
		p.fail(status, fault, m.ID)
		return
	}
	p.session = session
	session.informed.Store(true)
	greeting := p.gateway.Greeting(session.Caller())
	result := mcp.Object{}.WithText("protocolVersion", string(revision)).With("capabilities", greeting.Capabilities).With("serverInfo", greeting.Info)
	if greeting.Instructions != "" {
		result = result.WithText("instructions", greeting.Instructions)
	}
	p.stream.w.Header().Set(mcp.HeaderSession, id)
	p.stream.finish(http.StatusOK, false, mcp.Reply(m.ID, result))
}

// inSession runs serve with the session that a GET or a DELETE names.
func (a access) inSession(w http.ResponseWriter, r *http.Request, serve func(*session)) {
	id := header(r, mcp.HeaderSession)
	if id == "" {
		methodNotAllowed(w)
		return
	}
	if revision := mcp.Revision(header(r, mcp.HeaderRevision)); revision != "" && !revision.Known() {
		writeJSON(w, http.StatusBadRequest, unsupported(revision).Reply(nil))
		return
	}
	session, status, fault := a.useSession(id)
	if fault != nil {
		writeJSON(w, status, fault.Reply(nil))
		return
	}
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		session.users, session.used = session.users-1, time.Now()
	}()
	serve(session)
}

// get holds a session's stream for what is said outside calls.
func (a access) get(w http.ResponseWriter, r *http.Request) {
	a.inSession(w, r, func(session *session) {
		s := &stream{w: w}
		remove := a.addStream(s)
		if remove == nil {
			writeJSON(w, http.StatusTooManyRequests, errTooManyStreams.Reply(nil))
			return
		}
		defer remove()
		if !session.informed.Swap(true) {
			capabilities := a.gateway.Greeting(session.Caller()).Capabilities
			for _, list := range mcp.Lists {
				if mcp.IsTrue(mcp.Lookup(capabilities, list.Capability, "listChanged")) {
					session.ListChanged(list)
				}
			}
		}
		session.attach(s)
		a.hold(r.Context(), s, session.ended)
		session.detach(s)
		s.finish(http.StatusOK, false)
	})
}

func (a access) delete(w http.ResponseWriter, r *http.Request) {
	a.inSession(w, r, func(session *session) {
		a.mu.Lock()
		defer a.mu.Unlock()
		held := a.holdings()
		for p := range held.posts {
			if p.cancel != nil && p.session == session {
				p.cancel(errCancelled)
			}
		}
		held.drop(session)
		held.deleted = append(held.deleted[max(len(held.deleted)-MaxSessions+1, 0):], session.nonce)
		w.WriteHeader(http.StatusNoContent)
	})
}
