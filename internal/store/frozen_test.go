package store

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	pg "patchbay/e2e/postgres"
)

func TestAReplicaThatFreezesInATransactionStopsNoOther(t *testing.T) {
	onPostgres(t, func(location string) {
		a, b := open(t, location), open(t, location)
		must(a.Hold(t.Context(), "x"))
		_ = a.write(t.Context(), func(w *writer) { // which the database ends
			w.exec(`DELETE FROM notes`)
			w.send()
			check(b.write(t.Context(), func(w *writer) { w.exec(`DELETE FROM notes`) }))
		})
	})
}

func TestAReplicaThatFreezesInABatchStopsNoOther(t *testing.T) {
	onPostgres(t, func(location string) {
		s, ctx := open(t, location), t.Context()
		frozen := must(pgx.Connect(ctx, location))
		defer frozen.Close(ctx)
		must(frozen.Exec(ctx, `BEGIN; SET LOCAL idle_in_transaction_session_timeout = '3s'`))
		must(frozen.Exec(ctx, `SELECT pg_advisory_xact_lock($1)`, int64(turnToChange)))
		batch := frozen.PgConn().StartPipeline(ctx)
		batch.SendQueryParams(`SELECT 1`, nil, nil, nil, nil)
		check(batch.Flush())
		changed := make(chan error, 1)
		go func() { changed <- s.Changing(ctx, func() error { return nil }) }()
		for ; len(changed) == 0; time.Sleep(100 * time.Millisecond) {
			check(s.Beat(ctx))
		}
		check(<-changed)
	})
}

func TestATurnLastsAsLongAsItsWork(t *testing.T) {
	onPostgres(t, func(location string) {
		a, b := open(t, location), open(t, location)
		check(a.Changing(t.Context(), func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
			defer cancel()
			if b.Changing(ctx, func() error { return nil }) == nil {
				t.Error("two have the turn")
			}
			return nil
		}))
	})
}

func TestTheDatabasesDefaultIsolationChangesNothing(t *testing.T) {
	onPostgres(t, func(location string) {
		s := open(t, location+"&default_transaction_isolation=serializable")
		check(s.write(t.Context(), func(w *writer) {
			var paused bool
			w.take(turnToChange)
			w.send()
			check(pg.Exec(location, `INSERT INTO pause VALUES (1)`))
			if w.each(`SELECT COUNT(*) > 0 FROM pause`, nil, []any{&paused}, nil); !paused {
				t.Error("a transaction misses what was committed while it waited")
			}
		}))
	})
}
