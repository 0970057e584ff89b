package store

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pg "patchbay/e2e/postgres"
	"patchbay/internal/config"
	"patchbay/internal/secret"
)

// follow applies what a store has missed to a snapshot, and reports whether it had to read everything.
func follow(t *testing.T, s *Store, snapshot *config.Snapshot) (_ *config.Snapshot, reloaded bool) {
	for _, change := range must(s.Follow(t.Context())) {
		snapshot, reloaded = snapshot.Apply(change), change.Everything
	}
	return snapshot, reloaded
}

func TestReplicasThatStartTogetherShareOneSetOfKeys(t *testing.T) {
	onPostgres(t, func(location string) {
		stores := make([]*Store, 6)
		var opening sync.WaitGroup
		for i := range stores {
			opening.Go(func() { stores[i] = open(t, location) })
		}
		opening.Wait()
		for _, s := range stores {
			if !s.Keys.values.Equal(stores[0].Keys.values) || must(s.Replicas(t.Context())) != len(stores) {
				t.Error("the keys differ, or a replica is not counted")
			}
		}
	})
}

func TestAReplicaFollowsEachChangeFromTheLog(t *testing.T) {
	onPostgres(t, func(location string) {
		b := open(t, location)
		seen := must(b.Load(t.Context()))
		a, first := populated(t, location)
		for _, change := range append([]*config.Change{{}}, edits(first)...) {
			check(a.Save(t.Context(), change))
			var reloaded bool
			if seen, reloaded = follow(t, b, seen); reloaded {
				t.Errorf("the log could not carry %+v", change)
			}
			wantLoaded(t, a, seen)
		}
	})
}

func TestAReplicaReadsEverythingWhereTheLogFailsIt(t *testing.T) {
	for name, statement := range map[string]string{
		"trimmed":      `DELETE FROM changes WHERE revision < 3`,
		"damaged":      `UPDATE changes SET sealed = '' WHERE revision = 2`,
		"commits lost": `UPDATE changes SET id = 'another' WHERE revision = 1`,
	} {
		t.Run(name, func(t *testing.T) {
			onPostgres(t, func(location string) {
				a, first := populated(t, location)
				b := open(t, location)
				seen := must(b.Load(t.Context()))
				for _, change := range edits(first) {
					check(a.Save(t.Context(), change))
				}
				check(pg.Exec(location, statement))
				seen, reloaded := follow(t, b, seen)
				if wantLoaded(t, a, seen); !reloaded {
					t.Error("it did not read everything")
				}
				check(b.Save(t.Context(), new(config.Change)))
			})
		})
	}
}

func TestAChangeOnAnOldSnapshotIsRefused(t *testing.T) {
	onPostgres(t, func(location string) {
		b := open(t, location)
		a, first := populated(t, location)
		if err := b.Save(t.Context(), &config.Change{RemovedAgents: first.Agents}); !errors.Is(err, ErrOvertaken) {
			t.Errorf("Save: %v", err)
		}
		wantLoaded(t, a, new(config.Snapshot).Apply(first))
	})
}

func TestNotes(t *testing.T) {
	pg.EachEngine(t, func(t *testing.T, location string) {
		s, ctx := open(t, location), t.Context()
		if !must(s.Post(ctx, "k", "a", []byte("one"), 0)) || must(s.Post(ctx, "k", "a", []byte("two"), 0)) || !must(s.Post(ctx, "k", "brief", nil, time.Microsecond)) {
			t.Error("a note must go up exactly once")
		}
		time.Sleep(2 * time.Millisecond)
		if got := fmt.Sprint(must(s.Posted(ctx, "k")), string(must(s.Read(ctx, "k", "a")))); got != "map[a:true]one" {
			t.Errorf("got %s", got)
		}
		check(s.Put(ctx, "k", "a", nil))
		if must(s.Take(ctx, "k", "a")) == nil || must(s.Take(ctx, "k", "a")) != nil || must(s.Read(ctx, "k", "\x00\xff")) != nil {
			t.Error("an empty note must be taken exactly once")
		}
		must(s.Post(ctx, "k", "brief", nil, time.Hour))
		check(s.Tidy(ctx))
		if s.Drop("other", "brief"); len(must(s.Posted(ctx, "k"))) != 1 {
			t.Error("a note in the place of an expired one is gone")
		}
	})
}

func TestAHoldIsOneReplicasUntilThatIsNoLongerSeen(t *testing.T) {
	onPostgres(t, func(location string) {
		a, b := open(t, location), open(t, location)
		var holders atomic.Int32
		var racing sync.WaitGroup
		for _, s := range []*Store{a, b} {
			racing.Go(func() {
				for range 5 {
					release := must(s.Hold(t.Context(), "x"))
					if holders.Add(1) > 1 {
						t.Error("two hold it")
					}
					time.Sleep(time.Millisecond)
					holders.Add(-1)
					release()
				}
			})
		}
		racing.Wait()
		must(a.Hold(t.Context(), "x"))
		check(pg.Exec(location, `UPDATE replicas SET seen = seen - 60000000`)) // the database was away
		for range 2 {
			if must(b.Post(t.Context(), "hold", "x", nil, 0)) {
				t.Error("it was let go before its replica had time to come back")
			}
			check(b.Beat(t.Context()))
		}
		check(pg.Exec(location, `UPDATE replicas SET seen = seen - 11000000 WHERE id = '`+a.replica+`'`))
		must(b.Hold(t.Context(), "x"))
	})
}

func TestRatesLoseNoUpdate(t *testing.T) {
	pg.EachEngine(t, func(t *testing.T, location string) {
		s := open(t, location)
		var racing sync.WaitGroup
		for range 20 {
			racing.Go(func() {
				check(s.UpdateRates(t.Context(), "dev", func(_ time.Time, full map[string]time.Time) { full["r"] = full["r"].Add(time.Second) }))
			})
		}
		racing.Wait()
		check(s.UpdateRates(t.Context(), "dev", func(now time.Time, full map[string]time.Time) {
			if full["r"].Second() != 20 || time.Since(now).Abs() > time.Hour {
				t.Errorf("%v at %v", full, now)
			}
		}))
	})
}

func TestRotationResealsEverything(t *testing.T) {
	pg.EachEngine(t, func(t *testing.T, location string) {
		s, first := populated(t, location)
		fillTheRest(t, s)
		old, next := s.Keys, secret.NewKey()
		if !must(s.Rotate(t.Context(), next)) || s.Keys.values.Equal(old.values) {
			t.Fatal("the values key is the same")
		}
		check(s.Save(t.Context(), new(config.Change)))
		check(s.Close())
		if _, err := Open(t.Context(), location, with(master)); !errors.Is(err, ErrWrongKey) {
			t.Errorf("with the old key: %v", err)
		}
		s = must(Open(t.Context(), location, with(master, next)))
		defer s.Close()
		wantLoaded(t, s, new(config.Snapshot).Apply(first))
		if wantTheRest(t, s); !s.Keys.Audit.Equal(old.Audit) || !s.Keys.Master.Equal(next) {
			t.Error("the chain's key has changed, or the wrong master key is taken for the one in use")
		}
	})
}

func TestRotationLeavesRunningReplicasWorkingAndStopsAbsentOnes(t *testing.T) {
	onPostgres(t, func(location string) {
		a, first := populated(t, location)
		b := open(t, location)
		seen := must(b.Load(t.Context()))
		if must(a.Rotate(t.Context(), secret.NewKey())) {
			t.Error("values were resealed under a running replica")
		}
		check(a.Save(t.Context(), edits(first)[0]))
		check(pg.Exec(location, `DELETE FROM changes WHERE revision = 1`))
		seen, _ = follow(t, b, seen)
		wantLoaded(t, a, seen)

		check(pg.Exec(location, `UPDATE replicas SET seen = 0 WHERE id = '`+b.replica+`'`))
		run := &config.StoredRun{ID: "fr", Data: []byte("begun")}
		check(b.PutRun(t.Context(), run))
		must(a.Rotate(t.Context(), secret.NewKey()))
		if check(b.PutRun(t.Context(), run)); string(must(a.FindRuns(t.Context(), *run, 1))[0].Data) != "begun" {
			t.Error("the run is lost")
		}
		if _, err := b.Follow(t.Context()); err == nil || !strings.Contains(err.Error(), "keys have changed") {
			t.Errorf("Follow: %v", err)
		}
		if err := b.Save(t.Context(), edits(first)[0]); !errors.Is(err, ErrOvertaken) {
			t.Errorf("Save: %v", err)
		}
	})
}
