package upstream

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"patchbay/internal/bridge"
	"patchbay/internal/buildinfo"
	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/netguard"
)

// discoverPatience is how long an unknown server gets to answer server/discover before initialize is tried too.
const discoverPatience = 2 * time.Second

// A dialer makes connections to one site that are ready for requests.
type dialer struct {
	*site
	project string
	handle  func(*conn, *mcp.Message, *lease)
	replace func(cause error)
	// capabilities are declared in a legacy handshake.
	capabilities mcp.Raw
	// sse says that the server is known or found to be on the old transport.
	sse bool
	// discard closes a connection that is of no use, without making the dialer wait.
	discard func(*conn)
}

func (d *dialer) dial() (*conn, error) {
	open := dialHTTP
	if d.server.Load().URL == "" {
		open = dialStdio
	} else if d.sse {
		open = dialSSE
	}
	c := newConn(d)
	if err := open(c); err != nil {
		c.end(err)
		return nil, err
	}
	return c, nil
}

// attempt dials and shakes hands.
func (d *dialer) attempt(ctx context.Context, shake func(context.Context, *conn) (*config.Greeting, error)) (*conn, error) {
	c, err := d.dial()
	if err != nil {
		return nil, err
	}
	greeting, err := shake(ctx, c)
	if err != nil {
		d.discard(c)
		return nil, err
	}
	c.greeting.Store(greeting)
	return c, nil
}

// eras says which eras the server's settings leave open.
func eras(server *config.Server) (legacy, modern bool) {
	switch server.Protocol {
	case config.ProtocolAuto:
		return true, true
	case config.ProtocolModern, string(mcp.Modern):
		return false, true
	}
	return true, false
}

// connect opens the era that the server is known to speak. If the server refuses it, it has changed, and is probed anew.
func (d *dialer) connect(ctx context.Context, modern bool) (*conn, error) {
	if modern {
		d.sse = false
		return d.find(ctx, 3*discoverPatience)
	}
	wasSSE := d.sse
	c, err := d.legacy(ctx)
	if _, mayBeModern := eras(d.server.Load()); isRefusal(err) && (mayBeModern || wasSSE) {
		d.sse = false
		return d.find(ctx, discoverPatience)
	}
	return c, err
}

// isRefusal reports whether a server answered a handshake, but not as hoped.
func isRefusal(err error) bool {
	failure, ok := errors.AsType[*Failure](err)
	return is[*mcp.Error](err) || ok && failure.Step == "" && failure.Status != 0 && !isBusy(failure.Status)
}

// find connects by server/discover, then initialize, then the old transport. The first gets that much patience.
func (d *dialer) find(ctx context.Context, patience time.Duration) (*conn, error) {
	if legacy, modern := eras(d.server.Load()); !modern {
		return d.legacy(ctx)
	} else if !legacy {
		return d.attempt(ctx, d.discover)
	}
	c, err := d.dial()
	if err != nil {
		return nil, err
	}
	var greeting *config.Greeting
	var probeErr error
	probing, stop := context.WithCancel(ctx)
	defer stop()
	shaking, interrupt := context.WithCancel(ctx)
	defer interrupt()
	probed := make(chan struct{})
	go func() {
		defer close(probed)
		if greeting, probeErr = d.discover(probing, c); probeErr == nil {
			interrupt()
		}
	}()
	if c.awaitAnswer(probed, patience) {
		if probeErr == nil {
			c.greeting.Store(greeting)
			return c, nil
		}
		switch failure := d.failure("", probeErr); {
		case ctx.Err() != nil, failure.Step != "" && failure.Step != StepCredentials:
			d.discard(c) // another handshake would fare no better
			return nil, probeErr
		case !is[*mcp.Error](probeErr) || errors.Is(probeErr, errLegacyOnly):
			// Some servers die of an unknown method, and some that have answered one refuse initialize after it.
			d.discard(c)
			c, err := d.legacy(ctx)
			if failure.Step == StepCredentials && isRefusal(err) {
				err = probeErr // a modern server, which wants a credential first
			}
			return c, err
		}
	}

	// Others live on after an unknown method, but read no more.
	go c.interruptIfStuck(shaking, interrupt)
	_, err = d.initialize(shaking, c)
	grace, cancel := context.WithTimeout(ctx, drainGrace)
	defer cancel()
	answered := await(grace, probed)
	switch {
	case answered && probeErr == nil:
		// It was only slow, and has now heard both eras.
		d.discard(c)
		return d.attempt(ctx, d.discover)
	case err == nil:
		return c, nil
	}
	if d.discard(c); ctx.Err() != nil || is[*netguard.DialError](err) {
		return nil, err
	}
	if c, err = d.legacy(ctx); !answered && isRefusal(err) {
		return d.attempt(ctx, d.discover)
	}
	return c, err
}

// awaitAnswer reports whether done closes in time. The time that a process takes to start, as when npx downloads it, does not count.
func (c *conn) awaitAnswer(done <-chan struct{}, patience time.Duration) bool {
	for stdio, ok := c.transport.(*stdioTransport); ok && !stdio.hasRead(); {
		select {
		case <-done:
			return true
		case <-time.After(50 * time.Millisecond):
		}
	}
	select {
	case <-done:
		return true
	case <-time.After(patience):
		return false
	}
}

// interruptIfStuck gives up on a process that stays silent, in time for a second one to be tried.
func (c *conn) interruptIfStuck(ctx context.Context, interrupt func()) {
	patience := 2 * discoverPatience
	if deadline, ok := ctx.Deadline(); ok && !seesReads {
		patience = time.Until(deadline) / 2 // it may be still starting
	}
	if c.server.Load().URL == "" && netguard.Pause(ctx, patience) {
		interrupt()
	}
}

// legacy connects by initialize, and falls back to the old transport where a URL refuses a POST.
func (d *dialer) legacy(ctx context.Context) (*conn, error) {
	c, err := d.attempt(ctx, d.initialize)
	// An API gateway answers 403 for a method that it does not route.
	if failure, ok := errors.AsType[*Failure](err); d.sse || !ok || !isRefusal(err) && failure.Status != http.StatusForbidden {
		return c, err
	}
	d.sse = true
	c, sseErr := d.attempt(ctx, d.initialize)
	if sseErr == nil {
		return c, nil
	}
	// The second error says more if it is about credentials, or came after the stream had named its endpoint.
	if failure, ok := errors.AsType[*Failure](sseErr); ok && failure.Step != "" || is[*mcp.Error](sseErr) {
		err = sseErr
	}
	d.sse = false
	return nil, err
}

var errLegacyOnly = mcp.Errorf(mcp.CodeUnsupportedRevision, "the server does not speak MCP %s", mcp.Modern)

func (d *dialer) discover(ctx context.Context, c *conn) (*config.Greeting, error) {
	result, err := c.ask(ctx, mcp.MethodDiscover, nil)
	// Amid an upgrade, one replica can refuse the revision that it says the others speak.
	if refusal, ok := errors.AsType[*mcp.Error](err); ok && hasModern(mcp.Lookup(refusal.Data, "supported")) {
		result, err = c.ask(ctx, mcp.MethodDiscover, nil)
	}
	if err != nil {
		return nil, err
	}
	if !hasModern(result.Get("supportedVersions")) {
		return nil, errLegacyOnly
	}
	return d.greeting(mcp.Modern, result, mcp.Lookup(result.Get(mcp.Meta), mcp.MetaServerInfo)), nil
}

func hasModern(revisions mcp.Raw) bool {
	return slices.ContainsFunc(mcp.Elements(revisions), func(v mcp.Raw) bool { return mcp.Text(v) == string(mcp.Modern) })
}

func (d *dialer) initialize(ctx context.Context, c *conn) (*config.Greeting, error) {
	wanted := mcp.Legacy
	if chosen := mcp.Revision(d.server.Load().Protocol); chosen.Known() {
		wanted = chosen
	}
	hello := func(revision mcp.Revision) (mcp.Object, error) {
		return c.ask(ctx, mcp.MethodInitialize, mcp.Object{}.WithText("protocolVersion", string(revision)).
			With("capabilities", d.capabilities).With("clientInfo", buildinfo.Implementation))
	}
	result, err := hello(wanted)
	if offered := counteroffer(err); offered != "" && offered != wanted {
		result, err = hello(offered)
	}
	if err != nil {
		return nil, err
	}
	revision := mcp.Revision(result.Text("protocolVersion"))
	if !revision.Known() && revision != "2024-10-07" || revision.IsModern() { // the first SDKs have a revision that was never published
		return nil, failuref("the server answered initialize with the revision %q, which Patchbay does not speak", revision)
	}
	greeting := d.greeting(revision, result, result.Get("serverInfo"))
	c.greeting.Store(greeting)
	// Servers that refuse this, or never acknowledge it, work all the same. If not, the listing says so.
	bounded, cancel := context.WithTimeout(ctx, 2*discoverPatience)
	defer cancel()
	_ = c.transport.send(bounded, &mcp.Message{Method: mcp.NotifyInitialized}, nil)
	return greeting, nil
}

// counteroffer returns the newest legacy revision that a refusal of initialize lists as supported, or "".
func counteroffer(err error) (best mcp.Revision) {
	if refusal, ok := errors.AsType[*mcp.Error](err); ok {
		for _, listed := range mcp.Elements(mcp.Lookup(refusal.Data, "supported")) {
			if revision := mcp.Revision(mcp.Text(listed)); revision.Known() && !revision.IsModern() {
				best = max(best, revision)
			}
		}
	}
	return best
}

func (d *dialer) greeting(revision mcp.Revision, result mcp.Object, info mcp.Raw) *config.Greeting {
	return &config.Greeting{
		Revision: revision, Capabilities: d.scrubValue(result.Get("capabilities")), Info: d.scrubValue(info),
		Instructions: mcp.Text(d.scrubValue(result.Get("instructions"))),
	}
}

// ask makes a request of the gateway's own. The result is not scrubbed yet.
func (c *conn) ask(ctx context.Context, method string, params mcp.Object) (mcp.Object, error) {
	if method == mcp.MethodDiscover || c.revision().IsModern() {
		params = bridge.Stamp(params, mcp.EmptyObject, buildinfo.Implementation)
	}
	reply, err := c.request(ctx, &mcp.Message{Method: method, Params: append(mcp.Object{}, params...)}, nil)
	switch {
	case errors.Is(err, context.DeadlineExceeded) && !is[*netguard.DialError](err):
		return nil, &Failure{Cause: "the server did not answer " + method + " in time", Evidence: c.evidence(), silent: true}
	case err != nil:
		return nil, err
	case reply.Error != nil:
		return nil, &refusedError{method, reply.Failure(), c.evidence()}
	}
	return reply.Result, nil
}
