package gateway

import (
	"errors"
	"time"

	"patchbay/internal/audit"
	"patchbay/internal/config"
)

// Authenticate returns the token with that text if it works now.
func (g *Gateway) Authenticate(text string) (*config.Token, error) {
	snapshot, hash := g.Snapshot(), config.HashToken(text)
	token := snapshot.Token(hash)
	if token == nil {
		if run := g.Run(config.RunID(hash)); run != nil && run.Token.Hash == hash && g.Active(run.Token) {
			return run.Token, nil
		}
	}
	intent, problem := audit.Intent{Event: "agent.authenticate"}, "the token is not known, or its run has ended"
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

// RecordRefusal puts a refused token on record: at most once a second for each event and actor, or anyone who
// reaches the port could fill the disk. Both must be the gateway's own text.
func (g *Gateway) RecordRefusal(intent audit.Intent, problem string) {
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
			return run != nil && snapshot.AgentByID(token.AgentID) != nil && (run.holds == nil || run.holds())
		}
		token = run.parent
	}
	token = snapshot.Token(token.Hash)
	return token != nil && token.State(time.Now) == config.TokenActive
}
