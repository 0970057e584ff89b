package flow

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/internal/audit"
	"patchbay/internal/config"
)

// Limits on runs.
const (
	MaxRunning = 32                  // of one agent, at once
	Retention  = 30 * 24 * time.Hour // of a run, and so of its idempotency key
	// maxKeptOutput bounds the output that is stored of a run that no key will ask for again.
	maxKeptOutput      = 64 << 10
	checkpointInterval = time.Second
)

// States of a run.
const (
	Running     = "running"
	Succeeded   = "succeeded"
	Failed      = "failed"
	Interrupted = "interrupted" // the gateway died meanwhile; it is not run again
)

// A Run is one run of a flow.
type Run struct {
	ID      string         `json:"id"`
	Flow    string         `json:"flow"`
	Agent   string         `json:"agent"`
	State   string         `json:"state" enum:"running,succeeded,failed,interrupted"`
	OK      bool           `json:"ok"`
	Error   string         `json:"error,omitzero"`
	Output  jsontext.Value `json:"output"`
	Started time.Time      `json:"started"`
	Micros  int64          `json:"durationMicros"`
	Steps   []Traced       `json:"steps"`
	Omitted int            `json:"omittedSteps,omitzero" doc:"How many more ran than the trace keeps."`
}

// Runs keeps runs. The store provides it.
type Runs interface {
	// PutRun saves a run, new or further along.
	PutRun(ctx context.Context, run *config.StoredRun) error
	// FindRuns returns the latest that match.
	FindRuns(ctx context.Context, like config.StoredRun, limit int) ([]*config.StoredRun, error)
	// Hold waits until no other replica holds a name, and holds it until release.
	Hold(ctx context.Context, name string) (release func(), _ error)
	// ForgetRuns removes those that began before a time.
	ForgetRuns(ctx context.Context, before time.Time) error
}

// A Runner runs flows, and keeps their runs. Its exported fields must be set.
type Runner struct {
	Runs      Runs
	Journal   *audit.Journal
	Arguments bool // the record keeps arguments, so a run may keep its output
	Log       *slog.Logger

	mu       sync.Mutex
	programs map[string]compiled      // by the flow's name
	running  map[string]string        // the agent of each run, by its id
	keys     map[string]chan struct{} // closed when the run that holds an agent's idempotency key ends
	pruned   time.Time
}

type compiled struct {
	flow    *config.Flow
	program *Program
}

// A Request asks for a run.
type Request struct {
	Snapshot *config.Snapshot
	Flow     string
	Agent    *config.Agent
	Actor    string
	Input    jsontext.Value // a valid JSON object
	Key      string         // makes a repeated request return the first run; "" for none
	// Admit has the last word on a new run. It may be nil.
	Admit func(ctx context.Context, name string, input jsontext.Value) error
	// Connectors returns those of the caller, whose records name the run.
	Connectors func(runID string) Connectors
}

func (r *Runner) program(stored *config.Flow) (*Program, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.programs[stored.Name].flow != stored {
		program, err := compile(new(Read(stored)))
		if err != nil {
			return nil, err
		}
		if r.programs == nil {
			r.programs, r.running, r.keys = map[string]compiled{}, map[string]string{}, map[string]chan struct{}{}
		}
		r.programs[stored.Name] = compiled{stored, program}
	}
	return r.programs[stored.Name].program, nil
}

// Run runs a flow to its end. A run that fails is no error; an error means that nothing ran.
func (r *Runner) Run(ctx context.Context, request Request) (*Run, error) {
	s, stored := request.Snapshot, request.Snapshot.Flow(request.Flow)
	if stored == nil {
		return nil, config.Refusal(config.FaultMissing, "there is no flow named %.64q", request.Flow)
	}
	program, err := r.program(stored)
	if err == nil && program.input != nil {
		err = program.input.Check(request.Input)
	}
	if err != nil {
		return nil, err
	}
	row := &config.StoredRun{ID: config.NewID("fr"), Flow: stored.Name, AgentID: request.Agent.ID, Started: time.Now().UTC().Truncate(time.Microsecond)}
	if request.Key != "" {
		input := request.Input.Clone()
		_ = input.Format(jsontext.ReorderRawObjects(true)) // it is valid
		row.Key, row.Request = digest(request.Key), digest(stored.Name+" "+string(input))
		earlier, release, err := r.claim(ctx, row)
		if earlier != nil || err != nil {
			return earlier, err
		}
		defer release()
		ctx = context.WithoutCancel(ctx) // its caller will ask again
	}
	if s.Paused() || request.Agent.Paused {
		return nil, config.Refusal(config.FaultHalted, "an administrator has paused this agent's calls, so the flow did not run")
	}
	if request.Admit != nil {
		if err := request.Admit(ctx, stored.Name, request.Input); err != nil {
			return nil, err
		}
	}
	if !r.enter(row) {
		return nil, config.Refusal(config.FaultBusy, "this agent already has %d flows running", MaxRunning)
	}
	defer r.leave(row)
	return r.execute(ctx, request, program, row)
}

func digest(text string) string {
	hash := sha256.Sum256([]byte(text))
	return hex.EncodeToString(hash[:])
}

// claim returns the earlier run with a row's key, once that has ended, or else holds the key until release.
func (r *Runner) claim(ctx context.Context, row *config.StoredRun) (earlier *Run, release func(), _ error) {
	key, ended := row.AgentID+row.Key, make(chan struct{})
	for {
		r.mu.Lock()
		holder := cmp.Or(r.keys[key], ended)
		r.keys[key] = holder
		r.mu.Unlock()
		if holder == ended {
			break
		}
		select {
		case <-holder:
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		}
	}
	letGo, err := r.Runs.Hold(ctx, "key "+key)
	release = func() {
		if letGo != nil {
			letGo()
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.keys, key)
		close(ended)
	}
	if err != nil {
		release()
		return nil, nil, config.Refusal(config.FaultHalted, "the flow did not run, because the gateway cannot look up its Idempotency-Key")
	}
	rows, err := r.Runs.FindRuns(ctx, config.StoredRun{AgentID: row.AgentID, Key: row.Key}, 1)
	if err == nil && len(rows) == 0 {
		return nil, release, nil
	}
	if release(); err != nil {
		return nil, nil, err
	} else if rows[0].Request != row.Request {
		return nil, nil, config.Refusal(config.FaultConflict, "this Idempotency-Key was used for another flow or input, in the run %s", rows[0].ID)
	}
	return r.open(ctx, rows[0]), nil, nil
}

func (r *Runner) enter(row *config.StoredRun) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	count := 0
	for _, agentID := range r.running {
		if agentID == row.AgentID {
			count++
		}
	}
	if count < MaxRunning {
		r.running[row.ID] = row.AgentID
	}
	return count < MaxRunning
}

func (r *Runner) leave(row *config.StoredRun) {
	r.mu.Lock()
	delete(r.running, row.ID)
	due := time.Since(r.pruned) > time.Hour
	if due {
		r.pruned = time.Now()
	}
	r.mu.Unlock()
	if due {
		_ = r.Runs.ForgetRuns(context.Background(), time.Now().Add(-Retention)) // it is tried again in an hour
	}
}

func (r *Runner) execute(ctx context.Context, request Request, program *Program, row *config.StoredRun) (*Run, error) {
	s := request.Snapshot
	run := &Run{ID: row.ID, Flow: row.Flow, Agent: request.Agent.Name, State: Running, Started: row.Started}
	t := &trace{values: s.Values()}
	save := func() (err error) {
		run.Steps, run.Omitted = t.snapshot()
		run.Micros = time.Since(run.Started).Microseconds()
		kept := *run
		if row.Key == "" && (len(kept.Output) > maxKeptOutput || !r.Arguments) {
			kept.Output = nil
		}
		if row.Data, err = json.Marshal(kept); err != nil {
			return err
		}
		return r.Runs.PutRun(context.WithoutCancel(ctx), row)
	}
	ticket, err := r.Journal.Begin(&audit.Intent{
		Event: "flow.run", Actor: request.Actor, Agent: run.Agent, AgentID: row.AgentID, Tool: run.Flow, FlowRun: run.ID, RequestBytes: int64(len(request.Input)),
	})
	if err == nil {
		if err = save(); err != nil {
			_ = r.Journal.Finish(ticket, audit.Result{Outcome: audit.Failed, Detail: "the run could not be stored"})
		}
	}
	if err != nil {
		return nil, config.Refusal(config.FaultHalted, "the flow did not run, because the gateway cannot keep its record")
	}

	var output jsontext.Value
	ended := make(chan error)
	go func() {
		var err error
		output, err = program.run(ctx, request.Connectors(run.ID), request.Input, t)
		ended <- err
	}()
	ticker := time.NewTicker(checkpointInterval)
	defer ticker.Stop()
	for run.State == Running {
		select {
		case <-ticker.C:
			_ = save() // so that a crash leaves a trace; the last save reports a failure
		case err = <-ended:
			run.State = Succeeded
		}
	}
	result := audit.Result{Outcome: audit.OK, ResultBytes: int64(len(output))}
	if run.Output, result.Redacted = s.Secrets().JSON(output); result.Redacted {
		err, run.Output = fmt.Errorf("output: %w", errRedacted), nil
	}
	if run.OK = err == nil; !run.OK {
		run.State, run.Error = Failed, t.text(err.Error())
		result.Outcome, result.Detail = audit.Failed, run.Error
	}
	if err := cmp.Or(save(), r.Journal.Finish(ticket, result)); err != nil {
		r.Log.Error("cannot keep the outcome of a flow's run", "run", run.ID, "error", err)
	}
	return run, nil
}

// open reads a stored run. One that is not over, and not under way, was cut by a crash.
func (r *Runner) open(ctx context.Context, row *config.StoredRun) *Run {
	run := new(Run)
	_ = json.Unmarshal(row.Data, run) // execute wrote it
	r.mu.Lock()
	underWay := r.running[run.ID] != "" || row.Elsewhere
	r.mu.Unlock()
	if run.State != Running || underWay {
		return run
	}
	// It may have ended since the row was read.
	if rows, _ := r.Runs.FindRuns(ctx, config.StoredRun{ID: row.ID}, 1); len(rows) > 0 {
		_ = json.Unmarshal(rows[0].Data, run)
	}
	if run.State == Running {
		run.State, run.Error = Interrupted, "the gateway stopped during the run, so its last steps may have run unrecorded here; the audit record has them"
	}
	return run
}

// Find returns the latest runs with a row's id, flow and agent, where it gives them. Only one that is
// asked for by its id comes with its steps and output.
func (r *Runner) Find(ctx context.Context, like config.StoredRun, limit int) (runs []*Run, _ error) {
	rows, err := r.Runs.FindRuns(ctx, like, limit)
	for _, row := range rows {
		run := r.open(ctx, row)
		if runs = append(runs, run); like.ID == "" {
			run.Steps, run.Output = nil, nil
		}
	}
	return runs, err
}
