package store

import (
	"context"
	"time"

	"github.com/go-json-experiment/json"
)

const (
	seenQuery = `INSERT INTO replicas (id, seen) VALUES ($1, {now}) ON CONFLICT (id) DO UPDATE SET seen = excluded.seen`
	lastSeen  = `(SELECT MAX(seen) FROM replicas)`
	// isSeen holds of a replica that has shown itself in the last ten seconds in which any has, so that an outage of the database ends none.
	isSeen = `(seen > {now} - 10000000 OR seen > ` + lastSeen + ` - 10000000)`
	// isRunning holds of a row's replica if it is this one, whose id is $1, or is seen.
	isRunning = `(replica = $1 OR replica IN (SELECT id FROM replicas WHERE ` + isSeen + `))`
	// isOld holds of a time ten minutes ago or more.
	isOld = ` < {now} - 600000000`
)

// Beat shows the other replicas that this one runs. It must be called about every second.
func (s *Store) Beat(ctx context.Context) error {
	_ = s.evictStalled(ctx) // a database may not allow it
	return s.write(ctx, func(w *writer) {
		w.mayBeLost()
		// The first to be back after an outage gives the others time to follow.
		w.exec(`UPDATE replicas SET seen = {now} WHERE ` + isSeen + ` AND ` + lastSeen + ` < {now} - 5000000`)
		w.exec(seenQuery, s.replica)
	})
}

// Replicas returns how many gateways are running on the store.
func (s *Store) Replicas(ctx context.Context) (count int, _ error) {
	err := s.each(ctx, `SELECT COUNT(*) FROM replicas WHERE id = $1 OR `+isSeen, []any{s.replica}, []any{&count}, nil)
	return count, err
}

// Tidy removes what no replica needs any more.
func (s *Store) Tidy(ctx context.Context) error {
	return s.write(ctx, func(w *writer) {
		w.exec(`DELETE FROM replicas WHERE seen` + isOld)
		w.exec(`DELETE FROM notes WHERE expires = 0 AND replica NOT IN (SELECT id FROM replicas) OR expires BETWEEN 1 AND {now}`)
		w.exec(`DELETE FROM changes WHERE revision < (SELECT MAX(revision) FROM changes) AND saved` + isOld)
		w.exec(`DELETE FROM rates WHERE agent_id NOT IN (SELECT id FROM agents)`)
	})
}

// UpdateRates lets update change an agent's rates, by the database's clock, while no other replica does.
func (s *Store) UpdateRates(ctx context.Context, agentID string, update func(now time.Time, full map[string]time.Time)) error {
	return s.write(ctx, func(w *writer) {
		var state string
		var now int64
		w.mayBeLost()
		w.each(`INSERT INTO rates (agent_id, state) VALUES ($1, '{}') ON CONFLICT (agent_id) DO UPDATE SET agent_id = excluded.agent_id RETURNING state, {now}`,
			[]any{agentID}, []any{&state, &now}, nil)
		full := map[string]time.Time{}
		if w.fail(json.Unmarshal([]byte(state), &full)); w.err == nil {
			update(fromMicros(now), full)
			w.exec(`UPDATE rates SET state = $1 WHERE agent_id = $2`, string(w.encode(full)), agentID)
		}
	})
}
