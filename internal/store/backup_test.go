package store

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"

	pg "patchbay/e2e/postgres"
	"patchbay/internal/audit"
	"patchbay/internal/config"
	"patchbay/internal/secret"
)

// fillTheRest stores what no snapshot holds.
func fillTheRest(t *testing.T, s *Store) {
	check(s.PutRun(t.Context(), &config.StoredRun{ID: "fr", Flow: "f", AgentID: "dev", Started: then, Key: "k", Request: "r", Data: []byte(marker)}))
	check(s.ReplaceProfile(t.Context(), "", server("profile", config.Global)))
}

func wantTheRest(t *testing.T, s *Store) {
	t.Helper()
	runs, profiles := must(s.FindRuns(t.Context(), config.StoredRun{Key: "k"}, 9)), must(s.Profiles(t.Context()))
	if len(runs) != 1 || string(runs[0].Data) != marker || len(profiles) != 1 || !strings.HasPrefix(profiles[0].Variables[config.Secrets]["A"].Value.Reveal(), marker) ||
		len(must(s.Definition(t.Context(), "p"))) == 0 {
		t.Errorf("runs %+v, profiles %+v, or the definition is gone", runs, profiles)
	}
}

func journalOf(t *testing.T, s *Store) *audit.Journal {
	j := must(audit.Open(t.Context(), audit.Options{Dir: t.TempDir(), Chain: config.NewID("c"), Key: s.Keys.Audit, Index: s, Log: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { check(j.Close()) })
	return j
}

func backupOf(t *testing.T, s *Store, j *audit.Journal) []byte {
	var out bytes.Buffer
	check(s.Backup(t.Context(), &out, j))
	return out.Bytes()
}

func TestABackupMovesEverythingBetweenEngines(t *testing.T) {
	pg.EachEngine(t, func(t *testing.T, from string) {
		s, first := populated(t, from)
		fillTheRest(t, s)
		j := journalOf(t, s)
		for range 300 {
			check(j.Record(&audit.Intent{Event: "tool.call", Tool: "t\x00\xff", Arguments: []byte(`"` + strings.Repeat("x", 1000) + `"`)}, audit.Result{Outcome: audit.OK}))
		}
		must(j.Begin(&audit.Intent{Event: "tool.call", Tool: "running"}))
		marks, backup := must(j.Marks(t.Context())), backupOf(t, s, j)
		pg.EachEngine(t, func(t *testing.T, to string) {
			checked := must(CheckBackup(bytes.NewReader(backup), []secret.Key{master}))
			check(checked.Restore(t.Context(), to))
			restored := open(t, to)
			wantLoaded(t, restored, new(config.Snapshot).Apply(first))
			wantTheRest(t, restored)
			j := journalOf(t, restored)
			check(j.Tidy(t.Context()))
			check(j.Record(&audit.Intent{Event: "later"}, audit.Result{Outcome: audit.OK}))
			entries := must(j.Take(t.Context(), audit.Query{}, -1))
			if len(entries) != 302 || entries[300].Tool != "running" || entries[300].Outcome != audit.Unknown || entries[301].Event != "later" {
				t.Errorf("%d entries, the last %+v", len(entries), entries[len(entries)-1])
			}
			if report := must(j.Verify(t.Context(), nil, marks...)); !report.OK || report.Chains != 2 || report.Matched != 1 || checked.Agents != 2 {
				t.Errorf("%+v of %+v", report, checked.Contents)
			}
			must(CheckBackup(bytes.NewReader(backupOf(t, restored, j)), []secret.Key{master}))
			if err := checked.Restore(t.Context(), to); !errors.Is(err, errNotEmpty) {
				t.Errorf("a second time: %v", err)
			}
		})
	})
}

func TestABadBackupIsRefused(t *testing.T) {
	s, _ := populated(t, t.TempDir()+"/db")
	backup := backupOf(t, s, journalOf(t, s))
	text := must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(backup)))))
	pack := func(text []byte) []byte {
		var out bytes.Buffer
		w := gzip.NewWriter(&out)
		must(w.Write(text))
		check(w.Close())
		return out.Bytes()
	}
	lines := slices.Collect(bytes.Lines(text))
	bad := [][]byte{
		nil, text, pack([]byte("other\n")), pack(bytes.Replace(text, []byte("false"), []byte("true"), 1)), pack(append(text, lines[2]...)),
		pack(bytes.Join(lines[:len(lines)-1], nil)), pack(bytes.Join(slices.Delete(slices.Clone(lines), 9, 10), nil)),
	}
	for cut := 1; cut < len(backup); cut += 7 {
		bad = append(bad, backup[:len(backup)-cut])
	}
	for i, file := range bad {
		if _, err := CheckBackup(bytes.NewReader(file), []secret.Key{master}); !errors.Is(err, errCutBackup) && !errors.Is(err, errNoBackup) {
			t.Errorf("case %d: %v", i, err)
		}
	}
	if _, err := CheckBackup(bytes.NewReader(backup), []secret.Key{secret.NewKey()}); !errors.Is(err, ErrWrongKey) {
		t.Errorf("with another key: %v", err)
	}
}

func TestEveryTableAndSealedColumnIsAccountedFor(t *testing.T) {
	s := open(t, t.TempDir()+"/db")
	var table, column string
	check(s.each(t.Context(), `SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'`, nil, []any{&table, &column}, func() error {
		if !slices.Contains(append(backedUp, "replicas", "changes", "notes", "rates", "goose_db_version", "sqlite_sequence"), table) {
			t.Errorf("the table %s is in no backup", table)
		}
		resealed := table == "keys" || table == "changes"
		for _, c := range sealedColumns {
			resealed = resealed || c.table == table
		}
		if column == "sealed" && !resealed {
			t.Errorf("a rotation would lose %s.%s", table, column)
		}
		return nil
	}))
}
