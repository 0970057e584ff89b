package audit_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"patchbay/e2e/postgres"
	"patchbay/internal/audit"
	"patchbay/internal/store"
)

// onReplicas runs a test with the journals a and b on one PostgreSQL database, except under -short.
func onReplicas(t *testing.T, test func(a, b *rig, database string)) {
	if t.Parallel(); !testing.Short() {
		database := postgres.Database(t)
		test(replica(t, database, "a", t.TempDir()), replica(t, database, "b", t.TempDir()), database)
	}
}

func replica(t *testing.T, database, name, dir string) *rig {
	index := must(store.Open(t.Context(), database, masterKey))
	r := &rig{t: t, options: audit.Options{Dir: dir, Chain: name, Key: index.Keys.Audit, Index: index, Log: slog.New(slog.DiscardHandler)}}
	r.restart(func() {})
	t.Cleanup(func() { check(r.Close()); check(index.Close()) })
	return r
}

func TestReplicasListAndVerifyEachOthersChains(t *testing.T) {
	onReplicas(t, func(a, b *rig, database string) {
		long := must(a.Begin(call("long")))
		for _, r := range []*rig{a, b, a} {
			check(r.Record(call(r.Name()), ok))
			check(r.Sync())
		}
		check(a.Finish(long, ok))
		a.wantOutcomes("a ok", "b ok", "a ok", "long ok")
		b.wantOutcomes("a ok", "b ok", "a ok", "long ok")
		second := b.entries(audit.Query{}, 2)[1]
		if own, after := b.entries(audit.Query{Filter: audit.Filter{Chain: "b"}}, -1), b.entries(audit.Query{After: second.Cursor, Backward: true}, -1); len(own) != 1 || len(after) != 2 {
			t.Errorf("%d entries of one chain, and %d after the second", len(own), len(after))
		}
		if figures := must(new(audit.Tally).Figures(b.Journal, 60, 1)); figures.Total.Calls != 4 && !figures.Partial {
			t.Errorf("%+v", figures.Total)
		}
		b.wantSound()
		check(postgres.Exec(database, `UPDATE audit_data SET data = convert_to(replace(convert_from(data, 'UTF8'), '"long"', '"gone"'), 'UTF8')`))
		b.wantBad(1, `of the chain "a" was altered`)
	})
}

func TestAFilterFindsEntriesFarFromEitherEnd(t *testing.T) {
	onReplicas(t, func(a, b *rig, _ string) {
		for range 2 {
			a.record(400)
			check(a.Record(call("rare"), ok))
		}
		a.record(400)
		check(a.Sync())
		for tool, want := range map[string]int{"rare": 2, "t": 1200, "none": 0} {
			for _, backward := range []bool{false, true} {
				if got := len(b.entries(audit.Query{Filter: audit.Filter{Kind: audit.Kind{Tool: tool}}, Backward: backward}, -1)); got != want {
					t.Errorf("%d of %s, want %d (backward: %v)", got, tool, want, backward)
				}
			}
		}
	})
}

func TestACheckpointFindsWhatTheStoreAloneCannot(t *testing.T) {
	onReplicas(t, func(a, b *rig, database string) {
		a.record(1)
		first := must(a.Marks(t.Context()))[0]
		a.record(1)
		marks := must(a.Marks(t.Context()))
		check(a.Close())
		if report := must(b.Verify(t.Context(), nil, append(marks, first)...)); !report.OK || report.Matched != 2 {
			t.Errorf("%+v", report)
		}
		for _, c := range [][2]string{
			{`SELECT 1`, "is not the one that the checkpoint has"},
			{fmt.Sprintf(`UPDATE audit_chains SET seq = 1, mac = '%s', head_end = (SELECT MIN(block) FROM audit_blocks) WHERE name = 'a'`, first.MAC), "had 2 records at the checkpoint"},
			{`DELETE FROM audit_chains WHERE name = 'a'`, "the store has none"},
		} {
			kept := slices.Clone(marks)
			if check(postgres.Exec(database, c[0])); c[0] == `SELECT 1` {
				kept[0].MAC = first.MAC
			}
			b.wantSound()
			if report := must(b.Verify(t.Context(), nil, kept...)); report.OK || !strings.Contains(report.Problem, c[1]) {
				t.Errorf("after %s: %+v", c[0], report)
			}
		}
	})
}

func TestABacklogAndLostCommitsAreSentAgain(t *testing.T) {
	onReplicas(t, func(a, b *rig, database string) {
		running := must(a.Begin(call("running")))
		a.record(900)
		check(a.Sync())
		check(postgres.Exec(database, `TRUNCATE audit_chains, audit_blocks, audit_data, audit_postings`))
		check(a.Finish(running, ok))
		check(a.Sync())
		b.wantOutcomes(append(slices.Repeat([]string{"t ok"}, 900), "running ok")...)
		b.wantSound()
	})
}

func TestAnIdleReplicaSendsLostCommitsAgain(t *testing.T) {
	onReplicas(t, func(a, b *rig, database string) {
		check(a.Record(call("last"), ok))
		check(a.Sync())
		for _, occasion := range []func() error{func() error { return a.Tidy(t.Context()) }, a.Close} {
			check(postgres.Exec(database, `TRUNCATE audit_chains, audit_blocks, audit_data, audit_postings`))
			check(occasion())
			b.wantOutcomes("last ok")
			b.wantSound()
		}
	})
}

func TestOpenEventsOfAGatewayThatHasGoneAreClosedOnce(t *testing.T) {
	onReplicas(t, func(a, b *rig, database string) {
		must(a.Begin(call("running")))
		check(a.Finish(must(a.Begin(call("answered"))), ok))
		check(a.Sync())
		check(b.Tidy(t.Context()))
		b.wantOutcomes("answered ok")
		a.restart(func() {
			check(postgres.Exec(database, `DELETE FROM replicas`))
			check(b.Tidy(t.Context()))
			check(b.Tidy(t.Context()))
			check(b.Sync())
		})
		a.wantOutcomes("answered ok", "running unknown")
		a.wantSound()
	})
}

func TestABackupAfterRetentionVerifies(t *testing.T) {
	for _, each := range []int{3, 17} { // the block that spans two files is still growing, or is in the index
		r := openRig(t, audit.Options{SegmentSize: int64(each * len(padding))})
		r.record(each)
		r.restart(func() { r.options.SegmentSize = 0 })
		r.record(each)
		r.expire(r.files()[0])
		var backup bytes.Buffer
		check(r.options.Index.(*store.Store).Backup(t.Context(), &backup, r.Journal))
		location := filepath.Join(t.TempDir(), "db")
		check(must(store.CheckBackup(bytes.NewReader(backup.Bytes()), must(masterKey(false)))).Restore(t.Context(), location))
		restored := replica(t, location, "", t.TempDir())
		restored.wantSound()
		restored.wantOutcomes(append(slices.Repeat([]string{"t ok"}, each), " ok")...)
	}
}

func TestACopiedDataFolderCannotForkAChain(t *testing.T) {
	onReplicas(t, func(a, b *rig, database string) {
		a.record(1)
		check(a.Sync())
		dir := filepath.Join(t.TempDir(), "copy")
		check(os.CopyFS(dir, os.DirFS(a.options.Dir)))
		twin := replica(t, database, "a", dir)
		check(twin.Record(call("twin"), ok))
		check(twin.Sync())
		a.record(1)
		if err := a.Sync(); err == nil || !strings.Contains(err.Error(), "copies of each other") || a.Record(call("more"), ok) == nil || a.Writable() {
			t.Errorf("Sync: %v, or it goes on recording", err)
		}
		b.wantOutcomes("t ok", "twin ok")
		b.wantSound()
	})
}

func TestRetentionInTheStoreKeepsEachChainVerifiable(t *testing.T) {
	onReplicas(t, func(a, b *rig, database string) {
		a.restart(func() { a.options.SegmentSize = 1 })
		for range 5 {
			a.record(13)
			a.restart(func() {})
		}
		a.restart(func() { a.options.SegmentSize = 0 }) // or a file could begin at any moment
		marks := must(a.Marks(t.Context()))
		if check(a.Tidy(t.Context())); len(a.files()) != 3 {
			t.Errorf("the store has the records, and these stay: %q", a.files())
		}
		a.record(1)
		check(a.Sync())
		check(postgres.Exec(database, `UPDATE audit_blocks SET latest = 1`))
		check(a.Record(call("kept"), ok))
		check(a.Sync())
		b.restart(func() { b.options.Retention = time.Hour })
		check(b.Tidy(t.Context()))
		b.wantOutcomes("kept ok", " ok")
		if report := must(b.Verify(t.Context(), nil, marks...)); !report.OK || report.Outlived != 1 {
			t.Errorf("%+v", report)
		}
		check(postgres.Exec(database, `UPDATE audit_chains SET floor = ''`))
		b.wantBad(1, "missing")
	})
}
