package gateway

import (
	"errors"
	"time"

	"patchbay/internal/audit"
	"patchbay/internal/config"
	"patchbay/internal/trust"
)

// trustedRunLife is how long a run may go on that was begun with an OIDC token, since a job outlasts its token.
const trustedRunLife = 12 * time.Hour

// ErrTokenEnded is why a request is refused whose token has stopped working since it was authenticated.
var ErrTokenEnded = errors.New("the token has ended meanwhile")

// Trusts returns what verifies OIDC tokens.
func (g *Gateway) Trusts() *trust.Verifier { return g.options.Trusts }

// forRun returns the token that a run depends on, given the one that begins it, which may be nil.
func forRun(token *config.Token) *config.Token {
	if token == nil || token.Claims == nil || time.Until(token.Expires) > trustedRunLife {
		return token
	}
	longer := *token
	longer.Expires = time.Now().Add(trustedRunLife)
	return &longer
}

// Authenticate returns the token with that text if it works now.
func (g *Gateway) Authenticate(text string) (*config.Token, error) {
	snapshot, hash := g.Snapshot(), config.HashToken(text)
	token := snapshot.Token(hash)
	if token == nil && config.IsToken(text) {
		ofRun := g.runToken(hash)
		if ofRun == nil && g.caughtUp() {
			snapshot = g.Snapshot()
			token, ofRun = snapshot.Token(hash), g.runToken(hash)
		}
		if ofRun != nil {
			return ofRun, nil
		}
	}
	intent, problem := audit.Intent{Event: "agent.authenticate"}, "the token is not known, or its run has ended"
	if token == nil && trust.IsToken(text) {
		token, err := g.options.Trusts.Verify(snapshot, text, hash)
		if err != nil {
			g.RecordRefusal(intent, scrubText(snapshot.Values(), err.Error()))
		} else if !g.Active(token) { // fetching keys takes time, in which the trust may be removed
			return nil, errors.New("the trust in the OIDC token has ended")
		}
		return token, err
	}
	if token != nil {
		state := token.State(time.Now)
		if state == config.TokenActive {
			return token, nil
		}
		intent.Actor, intent.AgentID, intent.Agent = token.ID, token.AgentID, snapshot.AgentByID(token.AgentID).Name
		problem = "the token is " + state
	}
	g.RecordRefusal(intent, problem)
	return nil, errors.New(problem)
}

// runToken returns the token with that hash of a run that may go on, or nil.
func (g *Gateway) runToken(hash string) *config.Token {
	if run := g.Run(config.RunID(hash)); run != nil && run.Token.Hash == hash && g.Active(run.Token) {
		return run.Token
	}
	return nil
}

// RecordRefusal puts a refused token on record: at most once a second for each event and actor, or anyone who
// reaches the port could fill the disk. Both must be the gateway's own text.
func (g *Gateway) RecordRefusal(intent audit.Intent, problem string) {
	g.options.Observer.Refused(intent.Event)
	now := time.Now().Unix()
	if last, _ := g.refusals.Swap([2]string{intent.Event, intent.Actor}, now); last != now {
		_ = g.options.Journal.Record(&intent, audit.Result{Outcome: audit.Denied, Detail: problem}) // it is refused either way
	}
}

// Active reports whether a token that was authenticated still works. A run's needs the one that started it to.
func (g *Gateway) Active(token *config.Token) bool {
	snapshot := g.Snapshot()
	if id := token.Tenant().RunID; id != "" {
		run := g.Run(id)
		if run == nil || run.parent == nil {
			return run != nil && snapshot.AgentByID(token.AgentID) != nil && (run.adminToken == "" || g.options.IsAdmin(run.adminToken))
		}
		token = run.parent
	}
	if token.Claims == nil {
		token = snapshot.Token(token.Hash)
	} else if agent := snapshot.AgentByID(token.AgentID); agent == nil || !agent.Admits(token.Claims) {
		return false
	}
	return token != nil && token.State(time.Now) == config.TokenActive
}
