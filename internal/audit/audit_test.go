package audit_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"patchbay/internal/audit"
	"patchbay/internal/secret"
	"patchbay/internal/store"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

var master = secret.NewKey()

func masterKey(bool) ([]secret.Key, error) { return []secret.Key{master}, nil }

// A rig is a journal with the real store as its index.
type rig struct {
	*audit.Journal
	t       *testing.T
	options audit.Options
}

func newRig(t *testing.T, options audit.Options) *rig {
	t.Parallel()
	return openRig(t, options)
}

func openRig(t *testing.T, options audit.Options) *rig {
	dir := t.TempDir()
	index := must(store.Open(t.Context(), filepath.Join(dir, "db"), masterKey))
	options.Dir, options.Key, options.Index, options.Log = filepath.Join(dir, "audit"), index.Keys.Audit, index, slog.New(slog.DiscardHandler)
	r := &rig{t: t, options: options}
	r.restart(func() {})
	t.Cleanup(func() { check(r.Close()); check(index.Close()) })
	return r
}

// restart closes the journal, which also rotates, indexes and prunes it, and opens it again after meanwhile.
func (r *rig) restart(meanwhile func()) {
	if r.Journal != nil {
		check(r.Close())
	}
	meanwhile()
	r.Journal = must(audit.Open(r.t.Context(), r.options))
}

func (r *rig) files() []string { return must(filepath.Glob(filepath.Join(r.options.Dir, "*.jsonl"))) }

// record adds that many finished events, a dozen of which fill a block.
func (r *rig) record(count int) {
	for range count {
		check(r.Record(&audit.Intent{Event: "tool.call", Tool: "t", Arguments: padding}, audit.Result{Outcome: audit.OK}))
	}
}

var padding = []byte(`"` + strings.Repeat("x", 11<<10) + `"`)

// entries returns at most limit entries.
func (r *rig) entries(q audit.Query, limit int) (entries []*audit.Entry) {
	for entry, err := range r.Entries(r.t.Context(), q) {
		if entries = append(entries, must(entry, err)); len(entries) == limit {
			break
		}
	}
	return entries
}

func (r *rig) wantOutcomes(want ...string) {
	r.t.Helper()
	var got []string
	for _, entry := range r.entries(audit.Query{}, -1) {
		got = append(got, entry.Tool+" "+entry.Outcome)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		r.t.Error(diff)
	}
}

func (r *rig) wantSound() {
	r.t.Helper()
	if report := must(r.Verify(r.t.Context(), nil)); !report.OK || !report.Done {
		r.t.Errorf("the chain does not verify: %+v", report)
	}
}

func (r *rig) wantBad(seq int64, says string) {
	r.t.Helper()
	if report := must(r.Verify(r.t.Context(), nil)); report.OK || report.Bad != seq || !strings.Contains(report.Problem, says) {
		r.t.Errorf("got %+v; want record %d, %q", report, seq, says)
	}
}

func call(tool string) *audit.Intent { return &audit.Intent{Event: "tool.call", Tool: tool} }

var ok = audit.Result{Outcome: audit.OK}

func TestEntryJoinsIntentAndResult(t *testing.T) {
	r := newRig(t, audit.Options{})
	intent := audit.Intent{
		Event: "tool.call", Actor: "tok_1", Agent: `Zoë "Z"`, AgentID: "agt_1", Server: "files", ServerID: "srv_1", Tool: "read\n",
		Arguments: []byte("{\"n\":9007199254740993,\n\"n\":\"\xff\"}"), ArgumentsCut: true, RequestBytes: 40,
	}
	result := audit.Result{Outcome: audit.Failed, Detail: "no such file", ResultBytes: 12, Redacted: true}
	ticket := must(r.Begin(&intent))
	r.wantOutcomes()
	grown := r.Grown(r.Head().End)
	check(r.Finish(ticket, result))
	<-grown

	intent.Arguments = []byte("{\"n\":9007199254740993, \"n\":\"\xff\"}")
	got := r.entries(audit.Query{Filter: audit.Filter{Kind: audit.Kind{Agent: intent.Agent}}}, -1)
	want := []*audit.Entry{{Seq: 1, Intent: intent, Result: result, Chain: audit.FirstChain, Cursor: r.Head().End}}
	if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(audit.Entry{}, "Time", "Result.Micros")); diff != "" || got[0].Micros == 0 || got[0].Time.IsZero() {
		t.Errorf("%s%+v", diff, got)
	}
	r.wantSound()
}

func TestHugeRecordIsCutAndStaysSound(t *testing.T) {
	r := newRig(t, audit.Options{})
	huge := strings.Repeat("é", 1<<20)
	check(r.Record(&audit.Intent{Event: "server.add", Arguments: []byte(`"` + huge + `"`)}, audit.Result{Outcome: audit.OK, Detail: huge}))
	r.restart(func() {})
	if got := r.entries(audit.Query{}, -1); len(got) != 1 || !got[0].ArgumentsCut {
		t.Errorf("%d entries, or not marked as cut", len(got))
	}
	r.wantSound()
}

func TestConcurrentCallsAreAllOnRecord(t *testing.T) {
	r := newRig(t, audit.Options{})
	var callers sync.WaitGroup
	for caller := range 16 {
		callers.Go(func() {
			for i := range 25 {
				name := fmt.Sprint(caller, "-", i)
				check(r.Finish(must(r.Begin(call(name))), audit.Result{Outcome: audit.OK, Detail: name}))
			}
		})
	}
	r.wantSound()
	callers.Wait()
	entries := r.entries(audit.Query{}, -1)
	if len(entries) != 16*25 || slices.ContainsFunc(entries, func(e *audit.Entry) bool { return e.Tool != e.Detail }) {
		t.Errorf("%d entries, or one with another's result", len(entries))
	}
	r.wantSound()
}

func TestQueriesAgreeWithFilteringAList(t *testing.T) {
	r := newRig(t, audit.Options{SegmentSize: 1})
	// Calls end out of order and blocks away from their intents, over several segments, of which the last is not indexed.
	var ended []audit.Kind
	for round := range 4 {
		r.restart(func() {})
		slow := must(r.Begin(call("slow")))
		for i := range 50 {
			kind := audit.Kind{Event: "tool.call", Agent: fmt.Sprint("a", i%3), Server: fmt.Sprint("s", round), Tool: fmt.Sprint("t", i), Outcome: audit.OK}
			intent := &audit.Intent{Event: kind.Event, Agent: kind.Agent, Server: kind.Server, Tool: kind.Tool, Arguments: []byte(`{"agent":"a0","outcome":"ok"}`)}
			if i%4 == 0 {
				intent.Arguments = padding
			}
			if i%7 == 0 {
				kind.Outcome = audit.Denied
				check(r.Record(intent, audit.Result{Outcome: audit.Denied}))
			} else {
				check(r.Finish(must(r.Begin(intent)), ok))
			}
			ended = append(ended, kind)
		}
		check(r.Finish(slow, ok))
		ended = append(ended, audit.Kind{Event: "tool.call", Tool: "slow", Outcome: audit.OK})
	}
	kindOf := func(e *audit.Entry) audit.Kind {
		return audit.Kind{Event: e.Event, Agent: e.Agent, Server: e.Server, Tool: e.Tool, Outcome: e.Outcome}
	}
	all := r.entries(audit.Query{}, -1)
	if !slices.EqualFunc(all, ended, func(e *audit.Entry, k audit.Kind) bool { return kindOf(e) == k }) {
		t.Fatalf("%d entries for %d events, or in another order", len(all), len(ended))
	}
	r.wantSound()

	rapid.Check(t, func(t *rapid.T) {
		some := rapid.SampledFrom(all)
		maybe := func(label string) *audit.Entry {
			return rapid.OneOf(rapid.Just(new(audit.Entry)), some).Draw(t, label)
		}
		q := audit.Query{After: maybe("after").Cursor, Before: maybe("before").Cursor, Backward: rapid.Bool().Draw(t, "backward")}
		q.Kind = audit.Kind{Event: maybe("event").Event, Agent: maybe("agent").Agent, Server: maybe("server").Server, Outcome: maybe("outcome").Outcome}
		if rapid.Bool().Draw(t, "by time") {
			q.Since, q.Until = maybe("since").Time, maybe("until").Time
		} else {
			q.Tool = maybe("tool").Tool
		}
		var want, got []int64
		for _, e := range all {
			is := func(want, have string) bool { return want == "" || want == have }
			if is(q.Agent, e.Agent) && is(q.Server, e.Server) && is(q.Tool, e.Tool) && is(q.Outcome, e.Outcome) &&
				!e.Time.Before(q.Since) && (q.Until.IsZero() || e.Time.Before(q.Until)) && e.Cursor > q.After && (q.Before == 0 || e.Cursor < q.Before) {
				want = append(want, e.Seq)
			}
		}
		if q.Backward {
			slices.Reverse(want)
		}
		for size := len(want)/2 + 1; len(got) <= len(want); {
			page := r.entries(q, size)
			for _, e := range page {
				if got = append(got, e.Seq); q.Backward {
					q.Before = e.Cursor
				} else {
					q.After = e.Cursor
				}
			}
			if len(page) < size {
				break
			}
		}
		if !slices.Equal(want, got) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

// crash leaves the files as the death of the process would: with the checkpoint of the last sync,
// which was before work, and with a part of one more record.
func (r *rig) crash(work func(), torn string) {
	r.restart(func() {})
	checkpoint := must(r.options.Index.Chains(r.t.Context()))[0].Checkpoint
	work()
	r.restart(func() {
		check(r.options.Index.Advance(r.t.Context(), r.Name(), nil, checkpoint))
		files := r.files()
		last := files[len(files)-1]
		check(os.WriteFile(last, append(must(os.ReadFile(last)), torn...), 0o600))
	})
}

func TestCrashRecovery(t *testing.T) {
	for name, torn := range map[string]string{"between writes": "", "in a write": `{"seq":9,"time":"20`, "power cut": strings.Repeat("\x00", 4096)} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, audit.Options{})
			r.crash(func() {
				answered := must(r.Begin(call("answered")))
				must(r.Begin(call("running")))
				check(r.Finish(answered, ok))
			}, torn)
			check(r.Record(call("later"), ok))
			for range 2 {
				r.wantOutcomes("answered ok", "running unknown", "later ok")
				r.wantSound()
				r.restart(func() {})
			}
		})
	}
}

func TestLongCallIsRecoveredFromFarBack(t *testing.T) {
	r := newRig(t, audit.Options{SegmentSize: 1})
	must(r.Begin(call("running")))
	r.record(40)
	r.restart(func() {})
	r.restart(func() {})
	r.wantOutcomes(append(slices.Repeat([]string{"t ok"}, 40), "running unknown")...)
	r.wantSound()
}

func TestCrashAsASegmentBegins(t *testing.T) {
	r := newRig(t, audit.Options{})
	r.record(1)
	r.restart(func() {
		check(os.WriteFile(filepath.Join(r.options.Dir, fmt.Sprintf("%020d.jsonl", r.Head().End)), []byte(`{"seq":2,`), 0o600))
	})
	r.record(1)
	r.wantOutcomes("t ok", "t ok")
	r.wantSound()
}

func TestTamperingNamesTheFirstBadRecord(t *testing.T) {
	replace := func(at int, from, to string) func([]string) []string {
		return func(l []string) []string { return slices.Replace(l, at, at+1, strings.Replace(l[at], from, to, 1)) }
	}
	for name, c := range map[string]struct {
		edit func(lines []string) []string
		bad  int64
		says string
	}{
		"edit":           {replace(2, `"ok"`, `"no"`), 3, "altered"},
		"edit of last":   {replace(4, `"ok"`, `"denied"`), 5, "altered"},
		"MAC removed":    {replace(1, `"mac"`, `"cam"`), 2, "damaged"},
		"lines joined":   {replace(1, "\n", ""), 2, "altered"},
		"first removed":  {func(l []string) []string { return l[1:] }, 1, "missing"},
		"one removed":    {func(l []string) []string { return slices.Delete(l, 2, 3) }, 3, "missing"},
		"two swapped":    {func(l []string) []string { return []string{l[0], l[1], l[2], l[4], l[3]} }, 4, "out of order"},
		"junk inserted":  {func(l []string) []string { return slices.Insert(l, 1, "junk\n") }, 2, "damaged"},
		"last repeated":  {func(l []string) []string { return append(l, l[4]) }, 6, "out of order"},
		"forged append":  {func(l []string) []string { return append(l, strings.Replace(l[4], ":5,", ":6,", 1)) }, 6, "altered"},
		"tail cut":       {func(l []string) []string { return l[:3] }, 4, "missing"},
		"cut in a line":  {replace(4, "}\n", ""), 5, "damaged"},
		"file truncated": {func([]string) []string { return nil }, 1, "missing"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, audit.Options{})
			r.record(5)
			r.restart(func() {
				lines := slices.Collect(strings.Lines(string(must(os.ReadFile(r.files()[0])))))
				check(os.WriteFile(r.files()[0], []byte(strings.Join(c.edit(lines), "")), 0o600))
			})
			r.wantBad(c.bad, c.says)
			// The gateway goes on recording, and that hides nothing.
			check(r.Record(call("later"), ok))
			r.restart(func() {})
			r.wantBad(c.bad, c.says)
			if got := r.entries(audit.Query{Backward: true}, 1); len(got) == 0 || got[0].Tool != "later" {
				t.Error("the newest entry is not listed")
			}
		})
	}
}

func TestAnotherKeyVerifiesNothing(t *testing.T) {
	r := newRig(t, audit.Options{})
	r.record(2)
	r.restart(func() { r.options.Key = secret.NewKey() })
	r.wantBad(1, "altered")
}

// segments writes three segments of that many events each, and begins a fourth.
func (r *rig) segments(events int) []string {
	r.restart(func() { r.options.SegmentSize = int64(events * len(padding)) })
	for range 3 {
		r.record(events)
		r.restart(func() {})
	}
	return r.files()
}

func TestMissingSegmentIsFound(t *testing.T) {
	for removed, bad := range []int64{1, 2, 4, 6} {
		t.Run(fmt.Sprint(removed), func(t *testing.T) {
			r := newRig(t, audit.Options{})
			files := r.segments(1)
			r.wantSound()
			check(os.Remove(files[removed]))
			r.wantBad(bad, "missing")
			r.restart(func() {})
			r.wantBad(bad, "missing")
		})
	}
}

// expire lets retention remove files.
func (r *rig) expire(files ...string) {
	for _, file := range files {
		check(os.Chtimes(file, time.Time{}, time.Now().Add(-2*time.Hour)))
	}
	r.restart(func() { r.options.Retention = time.Hour })
	check(r.Tidy(r.t.Context()))
	r.restart(func() {})
}

func TestRetentionKeepsTheChainVerifiable(t *testing.T) {
	r := newRig(t, audit.Options{})
	files := r.segments(12)
	r.expire(files[0])
	if diff := cmp.Diff(files[1:], r.files()); diff != "" {
		t.Fatal(diff)
	}
	r.wantSound()
	r.wantOutcomes(append(slices.Repeat([]string{"t ok"}, 24), " ok")...)
	if got := r.entries(audit.Query{Backward: true}, 100); len(got) != 25 || got[0].Event != "audit.prune" {
		t.Errorf("%d entries backward, the first a %s", len(got), got[0].Event)
	}

	// Retention's leave covers no other file, even one that takes the name of the first that was kept.
	check(os.Remove(files[1]))
	r.wantBad(1, "retention did not remove")
	check(os.Rename(files[2], files[1]))
	r.wantBad(26, "moved")
}

func TestRetentionWaitsForVerify(t *testing.T) {
	r := newRig(t, audit.Options{Retention: time.Hour})
	r.restart(func() { r.options.SegmentSize = 4 << 20 })
	r.record(400)
	r.restart(func() {})
	var progressed bool
	report := must(r.Verify(t.Context(), func(audit.Report) {
		progressed = true
		check(os.Chtimes(r.files()[0], time.Time{}, time.Now().Add(-2*time.Hour)))
		check(r.Tidy(t.Context()))
	}))
	if !report.OK || !progressed || len(r.files()) != 2 {
		t.Errorf("%+v, with progress: %v, files: %q", report, progressed, r.files())
	}
}

func TestSegmentAgesAcrossRestarts(t *testing.T) {
	r := newRig(t, audit.Options{})
	r.record(1)
	r.restart(func() {
		old := strings.Replace(string(must(os.ReadFile(r.files()[0]))), `"time":"2`, `"time":"1`, 1)
		check(os.WriteFile(r.files()[0], []byte(old), 0o600))
	})
	if r.expire(); len(r.files()) != 2 {
		t.Errorf("the old segment is still being written: %q", r.files())
	}
}

func TestClosedJournalRefuses(t *testing.T) {
	r := newRig(t, audit.Options{})
	check(r.Close())
	if _, err := r.Begin(call("late")); err == nil {
		t.Error("an intent was accepted")
	}
}
