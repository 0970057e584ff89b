package gateway

import (
	"context"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"patchbay/internal/audit"
	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/secret"
)

// MaxRuns is how many runs one agent may have at once.
const MaxRuns = 256

// A Run is one launch of an agent. It has a project folder, and a token that ends with it.
// It is not stored: its launcher holds it open, and announces it again to a gateway that has restarted.
type Run struct {
	Token      *config.Token
	project    config.Project
	parent     *config.Token // that it was started with; nil if an admin did
	adminToken string        // the id of the one that it was started with, if it was
	// mirrored is set where its launcher is connected to another replica.
	mirrored bool
	life     context.Context
	end      context.CancelFunc
	cached   atomic.Pointer[cachedView]
}

// Done returns a channel that is closed when the run has ended.
func (r *Run) Done() <-chan struct{} { return r.life.Done() }

// ended stands for the Done of a run that is gone.
var ended = func() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

// runs are those that are under way.
type runs struct {
	byID sync.Map // to *Run

	mu      sync.Mutex
	byAgent map[string]map[*Run]struct{}
}

// Run returns the run with that id, or nil.
func (g *Gateway) Run(id string) *Run {
	run, _ := g.runs.byID.Load(id)
	found, _ := run.(*Run)
	return found
}

// A RunRequest begins a run.
type RunRequest struct {
	AgentID    string
	Actor      string
	Parent     *config.Token // nil for an admin
	AdminToken string        // the id of an admin's, if they have one
	Token      secret.Value  // chosen by the launcher
	Project    string
}

// StartRun begins a run, and puts it on record. The caller must end it.
func (g *Gateway) StartRun(request RunRequest) (*Run, error) {
	text, snapshot := request.Token.Reveal(), g.Snapshot()
	agent, hash := snapshot.AgentByID(request.AgentID), config.HashToken(text)
	if !config.IsToken(text) || snapshot.Token(hash) != nil || agent == nil {
		return nil, config.Invalid("token", "must be %s and 52 new random characters of a-z and 2-7", config.TokenPrefix)
	}
	run := &Run{Token: config.RunToken(agent.ID, hash, time.Now()), parent: forRun(request.Parent), adminToken: request.AdminToken, project: config.Project{Named: request.Parent != nil}}
	if filepath.IsAbs(request.Project) {
		run.project.Dir, _ = filepath.EvalSymlinks(request.Project) // the view says what comes of a folder that is not there
	}
	// The launcher may be back before the gateway has seen its last connection close.
	earlier := g.Run(run.Token.ID)
	if earlier != nil && (earlier.Token.Hash != hash || earlier.Token.AgentID != agent.ID) {
		return nil, config.Invalid("token", "is that of another run")
	} else if earlier != nil && !earlier.mirrored {
		g.EndRun(earlier)
	}
	if err := g.shareRun(run); err != nil {
		return nil, err
	}
	if err := g.enterRun(run, request, snapshot); err != nil {
		g.unshareRun(run)
		return nil, err
	}
	return run, nil
}

func (g *Gateway) enterRun(run *Run, request RunRequest, snapshot *config.Snapshot) error {
	agent := snapshot.AgentByID(request.AgentID)
	g.runs.mu.Lock()
	defer g.runs.mu.Unlock()
	earlier := g.Run(run.Token.ID)
	if earlier != nil && earlier.mirrored { // its launcher has moved here, and its calls go on
		run.life, run.end = earlier.life, earlier.end
	} else if len(g.runs.byAgent[agent.ID]) >= MaxRuns || earlier != nil {
		return config.Invalid("agent", "%s already has %d runs under way", agent.Name, MaxRuns)
	}
	details := mcp.Object{}.WithText("run", run.Token.ID).WithText("project", scrubText(snapshot.Secrets(), request.Project))
	if err := g.options.Journal.Record(&audit.Intent{Event: "run.start", Actor: request.Actor, Agent: agent.Name, AgentID: agent.ID, Arguments: details.Raw()},
		audit.Result{Outcome: audit.OK}); err != nil {
		return err
	}
	delete(g.runs.byAgent[agent.ID], earlier)
	g.runs.add(run)
	return nil
}

// add needs the lock.
func (r *runs) add(run *Run) {
	agentID := run.Token.AgentID
	if run.life == nil {
		run.life, run.end = context.WithCancel(context.Background())
	}
	if r.byAgent[agentID] == nil {
		r.byAgent[agentID] = map[*Run]struct{}{}
	}
	r.byAgent[agentID][run] = struct{}{}
	r.byID.Store(run.Token.ID, run)
}

// EndRun ends a run's token, its calls in flight, its streams and its processes. It may be called again.
func (g *Gateway) EndRun(run *Run) {
	if !g.removeRun(run) || run.mirrored {
		return
	}
	g.unshareRun(run)
	id, agentID := run.Token.ID, run.Token.AgentID
	intent := &audit.Intent{Event: "run.end", Actor: id, Agent: g.Snapshot().Owner(config.Layer(agentID)), AgentID: agentID}
	_ = g.options.Journal.Record(intent, audit.Result{Outcome: audit.OK}) // it has ended either way
}

func (g *Gateway) removeRun(run *Run) bool {
	tenant := run.Token.Tenant()
	g.runs.mu.Lock()
	defer g.runs.mu.Unlock()
	if !g.runs.byID.CompareAndDelete(tenant.RunID, run) {
		return false
	}
	if delete(g.runs.byAgent[tenant.AgentID], run); len(g.runs.byAgent[tenant.AgentID]) == 0 {
		delete(g.runs.byAgent, tenant.AgentID)
	}
	run.end()
	g.pool.EndRun(tenant)
	for _, watcher := range g.watchers(tenant.AgentID) {
		watcher.Reauthenticate()
	}
	return true
}

// endOrphans ends the runs of an agent that is gone, and those whose starting token no longer works.
func (g *Gateway) endOrphans(agentID string) {
	var orphans []*Run
	g.runs.mu.Lock()
	for run := range g.runs.byAgent[agentID] {
		if !g.Active(run.Token) {
			orphans = append(orphans, run)
		}
	}
	g.runs.mu.Unlock()
	for _, run := range orphans {
		g.EndRun(run)
	}
}

// View returns what a tenant has now.
func (g *Gateway) View(tenant config.Tenant) *config.View { return g.view(g.Snapshot(), tenant) }
