package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"patchbay/internal/config"
	"patchbay/internal/secret"
)

func (l *loader) loadFlows(ctx context.Context) error {
	var f config.Flow
	var schema, definition []byte
	return l.each(ctx, `SELECT name, description, input_schema, definition, source FROM flows`, nil,
		[]any{&f.Name, &f.Description, &schema, &definition, &f.Source}, func() error {
			f.InputSchema, f.Definition = schema, definition
			l.change.Flows = append(l.change.Flows, new(f))
			return nil
		})
}

func (w *writer) saveFlows(change *config.Change) {
	for _, f := range slices.Concat(change.RemovedFlows, change.Flows) {
		w.exec(`DELETE FROM flows WHERE name = $1`, f.Name)
	}
	for _, f := range change.Flows {
		w.exec(`INSERT INTO flows (name, description, input_schema, definition, source) VALUES ($1, $2, $3, $4, $5)`,
			f.Name, f.Description, []byte(f.InputSchema), []byte(f.Definition), f.Source)
	}
}

// PutRun saves a flow's run, new or further along. Its data is sealed, since an output can hold anything.
func (s *Store) PutRun(ctx context.Context, run *config.StoredRun) error {
	defer s.withValuesKey()()
	return s.write(ctx, func(w *writer) {
		w.exec(`INSERT INTO flow_runs (id, flow, agent_id, started, key, request, replica, sealed) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
			ON CONFLICT (id) DO UPDATE SET sealed = excluded.sealed WHERE flow_runs.replica = excluded.replica`,
			run.ID, run.Flow, run.AgentID, toMicros(run.Started), run.Key, run.Request, s.replica, s.Keys.values.Seal(secret.New(string(run.Data)), "run", run.ID))
	})
}

// FindRuns returns the latest runs with the id, flow, agent and key of like, where it gives them.
func (s *Store) FindRuns(ctx context.Context, like config.StoredRun, limit int) (runs []*config.StoredRun, _ error) {
	defer s.withValuesKey()()
	query, args := `SELECT id, flow, agent_id, request, replica <> $1 AND `+isRunning+`, sealed FROM flow_runs WHERE TRUE`, []any{s.replica, limit}
	for _, column := range [][2]string{{"id", like.ID}, {"flow", like.Flow}, {"agent_id", like.AgentID}, {"key", like.Key}} {
		if column[1] != "" {
			args = append(args, plain(column[1]))
			query += fmt.Sprintf(" AND %s = $%d", column[0], len(args))
		}
	}
	var run config.StoredRun
	var sealed []byte
	err := s.each(ctx, query+` ORDER BY started DESC LIMIT $2`, args, []any{&run.ID, &run.Flow, &run.AgentID, &run.Request, &run.Elsewhere, &sealed}, func() error {
		data, err := s.Keys.values.Open(sealed, "run", run.ID)
		run.Data = []byte(data.Reveal())
		runs = append(runs, new(run))
		return err
	})
	return runs, err
}

// ForgetRuns removes the runs that began before a time.
func (s *Store) ForgetRuns(ctx context.Context, before time.Time) error {
	return s.write(ctx, func(w *writer) { w.exec(`DELETE FROM flow_runs WHERE started < $1`, toMicros(before)) })
}
