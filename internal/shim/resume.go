package shim

import (
	"context"
	"errors"
	"maps"
	"slices"

	"patchbay/internal/mcp"
	"patchbay/internal/netguard"
)

// A stdio client cannot see the gateway restart, so the shim asks again for what it had asked for.

// remember notes a legacy client's log level and subscriptions, if the message is the answer that grants one.
func (g *gateway) remember(request *outgoing, message []byte) {
	if request.Method != mcp.MethodSetLevel && request.Method != mcp.MethodSubscribe && request.Method != mcp.MethodUnsubscribe ||
		mcp.Lookup(message, "result") == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.settings == nil {
		g.settings = map[string]*outgoing{}
	}
	switch uri := request.Params.Text("uri"); request.Method {
	case mcp.MethodSetLevel:
		g.settings[""] = request
	case mcp.MethodSubscribe:
		g.settings[uri] = request
	default:
		delete(g.settings, uri)
	}
}

// restore repeats what was remembered.
func (g *gateway) restore(s *session) {
	g.mu.Lock()
	settings := slices.Collect(maps.Values(g.settings))
	g.mu.Unlock()
	for _, m := range settings {
		if response, err := g.do(g.life, m.request(s)); err == nil {
			_ = g.read(response, func([]byte) {}) // the grant or the resource may be gone
		}
	}
}

// subscribe holds a modern client's listen request until the client ends it or the gateway refuses it.
func (g *gateway) subscribe(ctx context.Context, m *outgoing) error {
	acknowledged := false
	deliver := func(message []byte) {
		switch members := mcp.Members(message); {
		case members.Has("result"): // the gateway is stopping
		case members.Text("method") != mcp.NotifyListening:
			g.deliver(message)
		case !acknowledged:
			acknowledged = true
			g.deliver(message)
		default:
			// Any list may have changed meanwhile.
			for _, list := range []*mcp.List{mcp.Tools, mcp.Prompts, mcp.Resources} {
				if mcp.IsTrue(mcp.Lookup(members.Get("params"), "notifications", list.Filter)) {
					g.deliver((&mcp.Message{Method: list.Changed, Params: mcp.Object{}.WithMeta(mcp.MetaSubscription, m.ID)}).Append(nil))
				}
			}
		}
	}
	for {
		response, err := g.do(ctx, m.request(nil))
		if err == nil {
			err = g.read(response, deliver)
		}
		if !acknowledged || errors.As(err, new(*mcp.Error)) || !netguard.Pause(ctx, retryInterval) {
			return err
		}
	}
}
