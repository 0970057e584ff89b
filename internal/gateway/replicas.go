package gateway

import (
	"context"
	"time"

	"github.com/go-json-experiment/json"

	"patchbay/internal/approval"
	"patchbay/internal/config"
	"patchbay/internal/mcp"
)

// Replicas is what a gateway shares with the others on its store.
type Replicas interface {
	approval.Board
	// Current reports whether the snapshot was lately confirmed to be the latest. It costs no I/O.
	Current() bool
	// CatchUp returns once this gateway has all that the others had saved before.
	CatchUp() error
	// Put is Post in place of any note with that id.
	Put(ctx context.Context, kind, id string, text []byte) error
	// UpdateRates lets update change an agent's rates while no other replica does.
	UpdateRates(ctx context.Context, agentID string, update func(now time.Time, full map[string]time.Time)) error
}

// Stale is the reason that a call is denied by a replica that may have missed a revocation.
const Stale config.Verdict = "this replica cannot confirm its configuration"

var errStale = mcp.Errorf(mcp.CodeInternal, "This Patchbay replica cannot reach its database, so it cannot tell what is still allowed. The call did not run. Try again shortly.")

// Current reports whether the gateway may decide by its snapshot.
func (g *Gateway) Current() bool { return g.options.Replicas == nil || g.options.Replicas.Current() }

// caughtUp reports whether the gateway has just learned what other replicas know, such as a token that was made a moment ago.
func (g *Gateway) caughtUp() bool {
	return g.options.Replicas != nil && g.Current() && g.options.Replicas.CatchUp() == nil
}

const runNote = "run"

// A sharedRun is what another replica needs to serve a run.
type sharedRun struct {
	AgentID, AdminToken string
	Parent              *config.Token
	Hash, ParentHash    []byte // which are no text
	Project             config.Project
}

func (g *Gateway) shareRun(run *Run) error {
	if g.options.Replicas == nil {
		return nil
	}
	shared := sharedRun{AgentID: run.Token.AgentID, AdminToken: run.adminToken, Hash: []byte(run.Token.Hash), Project: run.project}
	if run.parent != nil {
		shared.Parent, shared.ParentHash = new(*run.parent), []byte(run.parent.Hash)
		shared.Parent.Hash = ""
	}
	text, err := json.Marshal(shared)
	if err == nil {
		err = g.options.Replicas.Put(context.Background(), runNote, run.Token.ID, text)
	}
	if err != nil {
		return config.Refusal(config.FaultHalted, "the run cannot be shared with the other replicas: %v", err)
	}
	return nil
}

func (g *Gateway) unshareRun(run *Run) {
	if g.options.Replicas != nil {
		g.options.Replicas.Drop(runNote, run.Token.ID)
	}
}

// FinishRun ends a run on every replica, whichever its launcher is connected to.
func (g *Gateway) FinishRun(ctx context.Context, run *Run) (err error) {
	if g.options.Replicas != nil && run.mirrored {
		_, err = g.options.Replicas.Take(ctx, runNote, run.Token.ID)
	}
	g.EndRun(run)
	return err
}

// Follow takes up the runs and the approvals of the other replicas. Calls of it must not overlap.
func (g *Gateway) Follow(ctx context.Context) error {
	var known []*Run // before the notes are read, since a run's note goes up first
	for _, run := range g.runs.byID.Range {
		known = append(known, run.(*Run))
	}
	posted, err := g.options.Replicas.Posted(ctx, runNote)
	if err != nil {
		return err
	}
	for _, run := range known {
		if _, up := posted[run.Token.ID]; !up {
			g.EndRun(run)
		}
	}
	for id, own := range posted {
		// One whose starting token has expired may have been announced elsewhere with a new one.
		if run := g.Run(id); own || run != nil && g.Active(run.Token) {
			continue
		}
		text, err := g.options.Replicas.Read(ctx, runNote, id)
		if err != nil {
			return err
		}
		if shared := new(sharedRun); json.Unmarshal(text, shared) == nil {
			g.mirror(shared)
		}
	}
	return g.approvals.Follow(ctx)
}

func (g *Gateway) mirror(shared *sharedRun) {
	run := &Run{Token: config.RunToken(shared.AgentID, string(shared.Hash), time.Now()), project: shared.Project, adminToken: shared.AdminToken, mirrored: true}
	if run.parent = shared.Parent; run.parent != nil {
		run.parent.Hash = string(shared.ParentHash)
	}
	if earlier := g.Run(run.Token.ID); earlier != nil && run.parent != nil && !g.Active(earlier.Token) && g.Active(run.parent) {
		g.removeRun(earlier)
	}
	g.runs.mu.Lock()
	defer g.runs.mu.Unlock()
	if g.Run(run.Token.ID) == nil {
		g.runs.add(run)
	}
}
