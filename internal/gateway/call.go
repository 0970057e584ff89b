package gateway

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"patchbay/internal/audit"
	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/telemetry"
	"patchbay/internal/upstream"
)

// events names, for the record, each method that reaches a server.
var events = map[string]string{
	mcp.MethodCallTool:      "tool.call",
	mcp.MethodGetPrompt:     "prompt.get",
	mcp.MethodReadResource:  "resource.read",
	mcp.MethodReadDirectory: "resource.browse",
	mcp.MethodSubscribe:     "resource.subscribe",
	mcp.MethodComplete:      "completion.complete",
	mcp.MethodGetSkill:      "skill.get",
	mcp.MethodGetTask:       "task.get",
	mcp.MethodUpdateTask:    "task.update",
	mcp.MethodCancelTask:    "task.cancel",
	mcp.MethodTaskResult:    "task.result",
}

var (
	errUnrecorded    = mcp.Errorf(mcp.CodeInternal, "The call was refused and did not run, because the gateway cannot write its audit record.")
	errRanUnrecorded = mcp.Errorf(mcp.CodeInternal,
		"The call ran, but the gateway cannot write its outcome to the audit record, so the result is withheld. Do not repeat it blindly.")
)

// A call is one request on its way through the gateway. It is the Peer that the server sees.
type call struct {
	*Gateway
	from     *Caller
	request  *mcp.Message
	snapshot *config.Snapshot
	view     *config.View
	target
	refused  atomic.Pointer[config.Verdict] // by the last word of admit
	redacted atomic.Bool
	answered bool
	ruled    bool   // a rule has applied
	asked    string // the rule and the approval that it has waited for
	beating  sync.Mutex
	beats    int // of progress, sent while it or its steps have waited
	clearance
	seen telemetry.Call
}

// A Receipt says what became of a call, for callers that do not speak in JSON-RPC errors.
type Receipt struct {
	audit.Result
	Record    int64    // the number of its audit record, if it was let through
	Answered  bool     // the reply is its server's own
	Halted    bool     // calls are paused, cannot be recorded, or the replica is stale
	Refusal   *Refusal // if a rule has denied it
	Arguments mcp.Raw  // as its record has them
}

// Call decides on a request, makes it, and puts both on record. The reply carries the request's id.
func (g *Gateway) Call(ctx context.Context, from *Caller, request *mcp.Message) *mcp.Message {
	reply, _ := g.Do(ctx, from, request)
	return reply
}

// Do is Call with a receipt.
func (g *Gateway) Do(ctx context.Context, from *Caller, request *mcp.Message) (reply *mcp.Message, receipt Receipt) {
	event := events[request.Method]
	if event == "" {
		return mcp.MethodNotFound(request.Method).Reply(request.ID), Receipt{}
	}
	c := &call{Gateway: g, from: from, request: request}
	ctx, c.seen = g.options.Observer.Begin(ctx, request)
	defer func() { c.observed(reply, receipt) }()
	params, denial := c.clear(ctx, (*call).decide)
	intent := c.intent(event)
	if denial != nil {
		result := audit.Result{Outcome: audit.Denied, Detail: c.describe(denial.reason)}
		_ = g.options.Journal.Record(&intent, result) // it is refused either way
		if denial.refusal != nil {
			return denial.refusal.reply(request.ID), Receipt{Result: result, Refusal: denial.refusal, Arguments: intent.Arguments}
		}
		return denial.answer.Reply(request.ID), Receipt{Result: result, Halted: denial.answer == errPaused || denial.answer == errUnrecorded || denial.answer == errStale, Arguments: intent.Arguments}
	}
	ticket, err := g.options.Journal.Begin(&intent)
	if err != nil {
		return errUnrecorded.Reply(request.ID), Receipt{Halted: true}
	}
	reply, result, refusal := c.run(ctx, params)
	if c.answered && c.approval != "" {
		result.Detail = strings.TrimSuffix(c.approval+"; "+result.Detail, "; ")
	}
	if g.options.Journal.Finish(ticket, result) != nil {
		return errRanUnrecorded.Reply(request.ID), Receipt{Record: ticket.Seq(), Halted: true}
	}
	reply.ID = request.ID
	return reply, Receipt{result, ticket.Seq(), c.answered, result.Outcome == audit.Denied && (result.Detail == string(config.Paused) || result.Detail == string(Stale)), refusal, intent.Arguments}
}

// load takes the configuration that is in force now.
func (c *call) load() {
	c.snapshot = c.Snapshot()
	if c.view = c.Gateway.view(c.snapshot, c.from.Tenant); c.from.Plain && c.from.Key == config.Web.Key {
		c.view = c.view.WithWeb()
	}
}

// send hands the call to its server.
func (c *call) send(ctx context.Context, params mcp.Object) (*mcp.Message, error) {
	server := c.offer.Server
	if !server.IsBuiltin() {
		outbound := &upstream.Call{Route: c.route(c.from, c.offer), Request: &mcp.Message{Method: c.request.Method, Params: params}, Peer: c, Admit: c.admit}
		if c.request.Method == mcp.MethodSubscribe {
			outbound.Subscriber = c.from.Watch
		}
		return c.hop(ctx, outbound)
	}
	if c.list != mcp.Tools {
		return nil, c.notFound()
	}
	result, err := c.options.Builtin(context.WithValue(ctx, flowCallKey{}, c), c.from, server, c.name, params.Get("arguments"))
	return mcp.Reply(nil, result), err
}

const asksForInput = "the server asks for input"

// run calls the server, and returns the reply for the client and the result for the record.
func (c *call) run(ctx context.Context, params mcp.Object) (*mcp.Message, audit.Result, *Refusal) {
	reply, err := c.send(ctx, params)
	c.answered = err == nil
	result := audit.Result{Outcome: audit.Failed, Redacted: c.redacted.Load() || reply != nil && reply.Redacted}
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.reply(nil), audit.Result{Outcome: audit.Denied, Detail: refusal.record}, refusal
	} else if err != nil {
		reply, result.Detail = c.explain(err).Reply(nil), c.describe(err.Error())
		if verdict := c.refused.Load(); verdict != nil {
			result.Outcome, result.Detail = audit.Denied, string(*verdict)
		}
		return reply, result, nil
	}
	switch result.ResultBytes = int64(max(reply.Result.Size(), reply.Error.Size())); {
	case reply.Error != nil:
		result.Detail = c.describe(reply.Failure().Message)
		reply.Error = c.shareError(reply.Error)
		return reply, result, nil
	case mcp.IsTrue(reply.Result.Get("isError")):
	case reply.Result.Has("inputRequests") || reply.Result.Has("requestState"):
		result.Outcome, result.Detail = audit.OK, asksForInput
	default:
		result.Outcome = audit.OK
	}
	if c.request.Method == mcp.MethodSubscribe {
		c.from.Watch.add(subscription{c.offer.Server.ID, c.name}, c.given)
	}
	if reply.Result = c.shareResult(reply.Result); c.ruled && result.Detail == asksForInput {
		c.suspend(reply.Result)
	}
	return reply, result, nil
}

// explain turns the reason that a call has no reply into an error for the agent.
func (c *call) explain(err error) *mcp.Error {
	if answer, ok := errors.AsType[*mcp.Error](err); ok {
		return answer
	}
	return unavailable(c.offer.Server, err)
}

// netAddresses matches where package net's errors say that a server is, which is for admins to know.
var netAddresses = regexp.MustCompile(`\b((dial|read|write) tcp( \S+)?|lookup \S+( on \S+)?): `)

func unavailable(server *config.Server, err error) *mcp.Error {
	return mcp.Errorf(mcp.CodeInternal, "Server %s failed: %s", server.Key, netAddresses.ReplaceAllString(err.Error(), ""))
}

// admit decides again just before the request leaves: starting a server takes time, in which a
// grant may be revoked, and a new process may have other tools than the catalog.
func (c *call) admit(catalog *config.Catalog) (*config.Item, error) {
	if !c.Current() {
		c.refused.Store(new(Stale))
		return nil, errStale
	}
	offer, view := c.offer, c.view
	if now := c.Snapshot(); now != c.snapshot {
		view = c.Gateway.view(now, c.from.Tenant)
		if offer, _ = view.Offer(offer.Server.Key); c.paused(now, view) {
			c.refused.Store(new(config.Paused))
			return nil, errPaused
		} else if c.revoked() {
			c.refused.Store(new(config.Verdict(tokenRevoked)))
			return nil, errRevoked
		}
	}
	tool, verdict := (*config.Item)(nil), config.NotGranted
	if offer.Open() && offer.Server.ID == c.offer.Server.ID {
		tool, verdict = c.judge(offer.With(catalog))
	}
	if verdict != config.Allowed {
		c.refused.Store(new(verdict))
		return nil, c.notFound()
	}
	if view != c.view {
		if refusal := c.recheck(view); refusal != nil {
			return nil, refusal
		}
	}
	return tool, nil
}
