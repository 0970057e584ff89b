package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"patchbay/internal/approval"
	"patchbay/internal/audit"
	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/secret"
)

// heartbeat is how often a client hears that its call still waits.
const heartbeat = 2 * time.Second

// A Connection is a Peer whose request stays open while its call waits.
type Connection interface {
	// KeepAlive sends something that means nothing.
	KeepAlive()
	// Gone returns a channel that is closed when the client has hung up.
	Gone() <-chan struct{}
}

// flowCallKey finds, in a step's context, the call of the flow as a tool. Its client is the one that waits.
type flowCallKey struct{}

// Approvals returns the calls that wait for a person.
func (g *Gateway) Approvals() *approval.Queue { return &g.approvals }

// await holds the call until a person has allowed it, or returns why it must not run.
func (c *call) await(ctx context.Context, rule *config.Rule) *denial {
	timeout, now := cmp.Or(c.options.ApprovalTimeout, approval.DefaultTimeout), time.Now().UTC()
	server := c.offer.Server
	ticket, err := c.approvals.Enter(approval.Request{
		Agent: c.view.Agent.Name, AgentID: c.from.AgentID, Server: server.Key, ServerID: server.ID, Tool: c.name,
		Arguments: c.shownArguments(), Rule: rule.ID, Since: now, Expires: now.Add(timeout),
	}, func(request approval.Request) error {
		return c.options.Journal.Record(new(c.intent("approval.request")), audit.Result{Outcome: audit.OK, Detail: request.ID + ", for rule " + rule.ID})
	})
	switch {
	case errors.Is(err, approval.ErrFull) || errors.Is(err, approval.ErrClosed):
		c.asked = "rule " + rule.ID
		return c.unapproved(err.Error()).denial()
	case errors.Is(err, approval.ErrUnshared):
		return &denial{reason: err.Error(), answer: errStale}
	case err != nil:
		return &denial{reason: err.Error(), answer: errUnrecorded}
	}
	defer c.approvals.Leave(ticket)
	c.asked = fmt.Sprintf("rule %s, approval %s", rule.ID, ticket.ID)
	switch decision := c.wait(ctx, ticket, timeout); {
	case decision.Allowed && c.revoked():
		return c.unapproved(tokenRevoked).denial()
	case decision.Allowed:
		c.approval = c.asked + ": allowed by " + decision.Actor
		return nil
	case decision.Actor == "":
		return c.unapproved(decision.Reason).denial()
	default:
		reason := cmp.Or(decision.Reason, "no reason was given")
		refusal := c.unapproved("a person denied it: " + reason)
		refusal.record = fmt.Sprintf("%s: denied by %s: %s", c.asked, decision.Actor, reason)
		return refusal.denial()
	}
}

const tokenRevoked = "the token that made the call no longer works"

var errRevoked = mcp.Errorf(mcp.CodeInvalidRequest, "The call did not run: %s.", tokenRevoked)

func (c *call) revoked() bool { return c.from.Token != nil && !c.Active(c.from.Token) }

func (c *call) wait(ctx context.Context, ticket *approval.Ticket, timeout time.Duration) approval.Decision {
	defer approval.StopClocks(ctx)()
	client := c
	if flow, isStep := ctx.Value(flowCallKey{}).(*call); isStep {
		client = flow
	}
	var gone <-chan struct{}
	connection, connected := client.from.Peer.(Connection)
	if connected {
		gone = connection.Gone() // in any era: nobody would learn that the call had run
	}
	token := mcp.Lookup(client.request.Params.Get(mcp.Meta), mcp.MetaProgressToken)
	beats, expiry := time.NewTicker(heartbeat), time.After(timeout)
	defer beats.Stop()
	for beat := 1; !c.revoked(); beat++ {
		if token != nil {
			client.sendProgress(token, "Waiting for a person to approve this call in Patchbay: "+ticket.ID)
		} else if connected && beat > 1 {
			connection.KeepAlive()
		}
		select {
		case decision := <-ticket.Decided:
			return decision
		case <-expiry:
			return approval.Decision{Reason: fmt.Sprintf("nobody decided within %v", timeout)}
		case <-ctx.Done():
			return approval.Decision{Reason: "it was cancelled"}
		case <-gone:
			return approval.Decision{Reason: "it was cancelled"}
		case <-beats.C:
		}
	}
	return approval.Decision{Reason: tokenRevoked}
}

// sendProgress keeps the progress rising through all the waits of a call, and far below 1, since the server's own follows.
func (c *call) sendProgress(token mcp.Raw, message string) {
	c.beating.Lock()
	defer c.beating.Unlock()
	c.beats++
	c.from.Peer.Notify(&mcp.Message{Method: mcp.NotifyProgress, Params: mcp.Object{}.With(mcp.MetaProgressToken, token).
		With("progress", fmt.Appendf(nil, "%de-9", c.beats)).WithText("message", message)})
}

func (c *call) unapproved(reason string) *Refusal {
	return &Refusal{
		Message: fmt.Sprintf("Denied: this call needs a person's approval in Patchbay (%s), and %s. The call did not run.", c.asked, strings.TrimSuffix(reason, ".")),
		record:  c.asked + ": " + reason,
	}
}

var wholeToken = regexp.MustCompile(tokenStart + `[a-z2-7]{52}|` + oidcToken)

// shownArguments returns the arguments for a person. Unlike in a record, what merely looks like a
// token stays, or an agent could hide any text from the one who approves.
func (c *call) shownArguments() mcp.Raw {
	arguments, _ := c.snapshot.Secrets().JSON(c.arguments())
	if !wholeToken.Match(arguments) {
		return arguments
	}
	return wholeToken.ReplaceAllFunc(arguments, func(text []byte) []byte {
		if hash := config.HashToken(string(text)); c.snapshot.Token(hash) != nil || c.snapshot.AdminToken(hash) != nil || c.Trusts().Knows(hash) || c.Run(config.RunID(hash)) != nil {
			return []byte(secret.Redacted)
		}
		return text
	})
}
