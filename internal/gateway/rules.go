package gateway

import (
	"context"
	"fmt"
	"slices"
	"time"

	"patchbay/internal/audit"
	"patchbay/internal/config"
	"patchbay/internal/expr"
	"patchbay/internal/mcp"
)

// An Effect is what a rule makes of a call.
type Effect string

// The effects.
const (
	Passes Effect = "passes"
	Asks   Effect = "asks"
	Denies Effect = "denies"
)

// A Finding is one rule's word on a call.
type Finding struct {
	Rule   *config.Rule
	Effect Effect
	Reason string // why it denies, with nothing of the arguments in it
	Cause  string // more of that, which may quote them
	Retry  time.Duration
}

// A Refusal is a denial by a rule, or for want of approval. Unlike other denials, the agent is told why.
type Refusal struct {
	Message string
	Retry   time.Duration // after which a rate allows the call, or 0
	record  string
}

// Error implements the error interface.
func (r *Refusal) Error() string { return r.Message }

// Unwrap makes it an answer for the client to package upstream, and so no failure of the server.
func (r *Refusal) Unwrap() error { return &mcp.Error{Code: mcp.CodeInternal, Message: r.Message} }

// reply is a tool's own error, which a client shows to its model.
func (r *Refusal) reply(id mcp.Raw) *mcp.Message {
	content := mcp.Array([]mcp.Raw{mcp.Object{}.WithText("type", "text").WithText("text", r.Message).Raw()})
	return mcp.Reply(id, mcp.Object{}.With("content", content).With("isError", mcp.True))
}

func (r *Refusal) denial() *denial { return &denial{reason: r.record, refusal: r} }

// A clearance is what a call has been given, and so is not asked for again.
type clearance struct {
	counted  []string // the rules whose rates it has spent
	approval string   // who approved it, for the record; "" if nobody has
}

// find applies the rules of a view to the call. With spend, it counts a call that may run now against each rate.
func (c *call) find(view *config.View, spend bool) []Finding {
	if c.list != mcp.Tools {
		return nil
	}
	rules := view.Rules(c.offer.Server.Key, c.name)
	if rules == nil {
		return nil
	}
	var args expr.Arguments
	var ambiguous error
	if slices.ContainsFunc(rules, readsArguments) {
		args, ambiguous = expr.ReadArguments(c.request.Params.Get("arguments"))
	}
	if !c.ruled {
		c.ruled, c.clearance = true, c.resume(spend)
	}
	findings := make([]Finding, len(rules))
	for i, rule := range rules {
		if ambiguous != nil && readsArguments(rule) {
			findings[i] = Finding{Rule: rule, Effect: Denies, Reason: "the arguments cannot be read in only one way", Cause: ambiguous.Error()}
		} else {
			findings[i] = c.test(rule, args, view.Agent.Name)
		}
		spend = spend && findings[i].Effect == Passes
	}
	c.count(findings, spend)
	return findings
}

func readsArguments(rule *config.Rule) bool { return rule.Condition != nil || rule.Approve }

// test applies all of a rule but its rate.
func (c *call) test(rule *config.Rule, args expr.Arguments, agent string) Finding {
	holds := true
	if rule.Condition != nil {
		condition, err := rule.Condition()
		if err == nil {
			holds, err = condition.Holds(args, c.name, agent)
		}
		if err != nil {
			return Finding{Rule: rule, Effect: Denies, Reason: "its condition cannot be evaluated", Cause: err.Error()}
		}
	}
	switch {
	case rule.Approve && holds && c.approval == "":
		return Finding{Rule: rule, Effect: Asks}
	case !rule.Approve && !holds:
		return Finding{Rule: rule, Effect: Denies, Reason: "its condition does not hold"}
	}
	return Finding{Rule: rule, Effect: Passes}
}

// decisive returns the finding that settles a call, or nil if all pass. A denial that waiting would
// not cure comes first, and then the longest wait, so that what the agent is told is worth acting on.
func decisive(findings []Finding) (worst *Finding) {
	for i := range findings {
		switch f := &findings[i]; {
		case f.Effect == Denies && f.Retry == 0:
			return f
		case f.Effect != Passes && (worst == nil || f.Retry > worst.Retry):
			worst = f
		}
	}
	return worst
}

// refuse words a finding that denies.
func (c *call) refuse(f *Finding) *Refusal {
	message := fmt.Sprintf("Denied by Patchbay's rule %s: %s", f.Rule.ID, f.Reason)
	if f.Cause != "" {
		message += " (" + scrubText(c.snapshot.Secrets(), f.Cause) + ")"
	}
	message += fmt.Sprintf(". The call did not run. The rule, on %s.", c.snapshot.ShowTerms(f.Rule))
	if f.Retry > 0 {
		message += fmt.Sprintf(" Retry in %d s.", f.Retry/time.Second)
	}
	return &Refusal{Message: message, Retry: f.Retry, record: fmt.Sprintf("rule %s: %s", f.Rule.ID, f.Reason)}
}

// A decider finds the target of a call and judges it by all but rules. It returns the params in the server's own terms.
type decider func(*call, context.Context) (mcp.Object, *denial)

// clear makes the whole decision. Where a rule asks for a person it waits, and then decides afresh.
func (c *call) clear(ctx context.Context, decide decider) (mcp.Object, *denial) {
	for {
		earlier := c.offer.Server
		c.load()
		params, denied := decide(c, ctx)
		switch {
		case !c.Current():
			return nil, &denial{reason: string(Stale), answer: errStale}
		case denied != nil:
			return nil, denied
		case c.revoked(): // the earlier calls of a batch may have taken long
			return nil, &denial{reason: tokenRevoked, answer: errRevoked}
		case earlier != nil && earlier.ID != c.offer.Server.ID:
			return nil, c.unapproved("another server has taken the place of the one that it was approved for").denial()
		}
		f := decisive(c.find(c.view, true))
		if f == nil {
			return params, nil
		} else if f.Effect == Denies {
			return nil, c.refuse(f).denial()
		}
		if denied := c.await(ctx, f.Rule); denied != nil {
			return nil, denied
		}
	}
}

// recheck applies the rules of a view that has come into force since the call was cleared.
func (c *call) recheck(view *config.View) *Refusal {
	switch f := decisive(c.find(view, true)); {
	case f == nil:
		return nil
	case f.Effect == Asks:
		return c.refuse(&Finding{Rule: f.Rule, Reason: "it has just been added, so call again to ask for approval"})
	default:
		return c.refuse(f)
	}
}

// AdmitFlow applies the rules on a flow to a run that is asked for directly, which needs no grant.
func (g *Gateway) AdmitFlow(ctx context.Context, from *Caller, name string, input mcp.Raw) *Refusal {
	c := &call{Gateway: g, from: from, request: ToolCall(name, input)}
	_, denied := c.clear(ctx, func(c *call, _ context.Context) (mcp.Object, *denial) {
		if c.target = (target{mcp.Tools, name, name, config.Offer{Server: config.Own}}); c.paused(c.snapshot, c.view) {
			return nil, &denial{reason: string(config.Paused), answer: errPaused}
		} else if c.approval != "" && c.snapshot.Flow(name) == nil {
			return nil, c.unapproved("the flow has been removed meanwhile").denial()
		}
		return nil, nil
	})
	if denied == nil {
		return nil
	}
	_ = g.options.Journal.Record(new(c.intent("flow.run")), audit.Result{Outcome: audit.Denied, Detail: c.describe(denied.reason)}) // it is refused either way
	if denied.refusal == nil {
		return &Refusal{Message: denied.answer.Message}
	}
	return denied.refusal
}

// ToolCall returns the request that calls a tool.
func ToolCall(name string, arguments mcp.Raw) *mcp.Message {
	return &mcp.Message{Method: mcp.MethodCallTool, Params: mcp.Object{}.WithText("name", name).With("arguments", arguments)}
}

// An Explanation is the decision on a call that was not made.
type Explanation struct {
	Offer    config.Offer // with no Server if the view has none
	Denied   string       // why it does not get as far as the rules, or ""
	Findings []Finding
	Decisive *Finding // nil if every rule passes
}

// Explain decides on a call of a tool as Do would. It calls nothing, records nothing and spends no rate.
func (g *Gateway) Explain(ctx context.Context, from *Caller, tool string, arguments mcp.Raw) Explanation {
	c := &call{Gateway: g, from: from, request: ToolCall(tool, arguments)}
	c.load()
	if _, denied := c.decide(ctx); denied != nil {
		return Explanation{Offer: c.offer, Denied: denied.reason}
	}
	findings := c.find(c.view, false)
	return Explanation{Offer: c.offer, Findings: findings, Decisive: decisive(findings)}
}
