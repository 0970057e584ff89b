//go:build linux

package main

import (
	"bufio"
	"bytes"
	"fmt"
	"iter"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"patchbay/internal/audit"
	"patchbay/internal/secret"
	"patchbay/internal/store"
)

var journalMeasures = []measure{{"journal", largeJournal}}

// A seeded call is one that the benchmark has put on record.
type seeded struct {
	n                            int
	agent, server, tool, outcome string
}

// seededCalls yields the same calls for the same count.
func seededCalls(calls int) iter.Seq[seeded] {
	names := func(prefix string, count int) (list []string) {
		for n := range count {
			list = append(list, fmt.Sprint(prefix, n))
		}
		return list
	}
	agents, servers, tools := names("agent", 50), names("server", 20), names("tool", 10)
	return func(yield func(seeded) bool) {
		random := rand.New(rand.NewPCG(1, 1))
		for n := range calls {
			agent := random.IntN(len(agents))
			call := seeded{n, agents[agent], servers[(agent+random.IntN(4))%len(servers)], tools[random.IntN(len(tools))], audit.OK}
			if random.IntN(100) == 0 {
				call.outcome = audit.Failed
			}
			if n%(calls/10) == 0 {
				call.agent = "rare"
			}
			if !yield(call) {
				return
			}
		}
	}
}

func (c seeded) path() string { return "/home/me/notes/" + strconv.Itoa(c.n) + ".md" }

// expectIn fails unless a line of the audit's list is this call.
func (c seeded) expectIn(line string) {
	got := gjson.GetMany(line, "agent", "server", "tool", "outcome", "arguments.path")
	for i, want := range []string{c.agent, c.server, c.tool, c.outcome, c.path()} {
		expect(got[i].Str == want, "this is not call %d, which has %s: %.300s", c.n, want, line)
	}
}

// seed writes the records of calls as the gateway does, far faster than calls could be made.
// It returns a time between the first half of them and the second.
func (g *gateway) seed(calls int) (middle time.Time) {
	stop(g.cmd)
	defer g.start()
	db := must(store.Open(g.rig.ctx, g.home.Database(), func(bool) ([]secret.Key, error) {
		key, err := secret.ParseKey(string(must(os.ReadFile(g.home.KeyFile()))))
		return []secret.Key{key}, err
	}))
	journal := must(audit.Open(g.rig.ctx, audit.Options{Dir: g.home.Journal(), Key: db.Keys.Audit, Index: db, Log: slog.Default()}))
	for call := range seededCalls(calls) {
		if call.n == calls/2 {
			middle = time.Now().Add(time.Millisecond)
			time.Sleep(2 * time.Millisecond)
		}
		intent := audit.Intent{
			Event: "tool.call", Actor: "tok_0123456789abcdef", Agent: call.agent, AgentID: "agt_0123456789abcdef",
			Server: call.server, ServerID: "srv_0123456789abcdef", Tool: call.tool, Arguments: []byte(`{"path":"` + call.path() + `"}`), RequestBytes: 80,
		}
		check(journal.Finish(must(journal.Begin(&intent)), audit.Result{Outcome: call.outcome, ResultBytes: 1000}))
	}
	check(journal.Close())
	check(db.Close())
	return middle
}

// lastSeeded returns the last of the seeded calls that match a filter, whose times can only be the middle.
func lastSeeded(calls int, filter string, count int) (last []seeded) {
	query := must(url.ParseQuery(filter))
	agent, server, tool, outcome := query.Get("agent"), query.Get("server"), query.Get("tool"), query.Get("outcome")
	since, until := query.Has("since"), query.Has("until")
	is := func(want, have string) bool { return want == "" || want == have }
	for c := range seededCalls(calls) {
		if is(agent, c.agent) && is(server, c.server) && is(tool, c.tool) && is(outcome, c.outcome) && (!since || c.n >= calls/2) && (!until || c.n < calls/2) {
			last = append(last[max(len(last)+1-count, 0):], c)
		}
	}
	return last
}

// A record is a gateway with seeded calls.
type record struct {
	*gateway
	calls  int
	middle time.Time
}

func (r *rig) record(calls int) record {
	g := r.gateway()
	return record{g, calls, g.seed(calls)}
}

// firstPage returns a function that times the first page of a filter, and checks each entry of it.
func (r record) firstPage(filter string) func() float64 {
	path, want := "/audit?"+strings.Replace(filter, "MIDDLE", r.middle.UTC().Format(time.RFC3339Nano), 1), lastSeeded(r.calls, filter, 50)
	return func() float64 {
		var page string
		took := millis(3, func() { page = r.read(http.MethodGet, adminPath+path, "") })
		lines := slices.Collect(strings.Lines(page))
		expect(len(lines) == len(want), "%s has %d entries, not %d", path, len(lines), len(want))
		for i, call := range want {
			call.expectIn(lines[i])
		}
		return took
	}
}

// stream runs a command on a fresh gateway, and reports the time and the memory of both while read takes its output.
func (r record) stream(name string, read func(*bufio.Scanner), args ...string) {
	stop(r.cmd)
	r.start()
	r.api(http.MethodGet, "/agents", "") // the routes are built on first use
	cmd, spent := r.command(loadCore, args...), cpuTime(r.pid)
	var took, ofCommand float64
	grown := growth(r.pid, func() {
		took = millis(1, func() {
			lines := bufio.NewScanner(must(cmd.StdoutPipe()))
			check(cmd.Start())
			defer peakOf(cmd.Process.Pid, &ofCommand)()
			read(lines)
			check(cmd.Wait())
		})
	})
	report(fmt.Sprintf("%s: %s %d calls", r.rig.name, name, r.calls), "%.1f s, of which the gateway works %.1f; it grows by %.0f MiB, and the command has %.0f",
		took/1000, (cpuTime(r.pid) - spent).Seconds(), grown, ofCommand)
}

func (r record) verify() {
	r.stream("verify", func(lines *bufio.Scanner) {
		lines.Scan()
		result := gjson.Parse(lines.Text())
		expect(result.Get("ok").Bool() && result.Get("records").Int() > 2*int64(r.calls), "not every record was verified: %s", result.Raw)
	}, "audit", "verify", "--json")
}

func (r record) export(name string, filter ...string) {
	r.stream(name, func(lines *bufio.Scanner) {
		for call := range seededCalls(r.calls) {
			for lines.Scan() && !bytes.Contains(lines.Bytes(), []byte(`"tool.call"`)) {
				continue // the rig's own changes
			}
			if call.n%100 == 0 { // all would take longer than the export
				call.expectIn(lines.Text())
			}
			expect(bytes.Contains(lines.Bytes(), []byte(call.path())), "the export lacks call %d", call.n)
		}
		expect(!lines.Scan(), "the export has too much: %s", lines.Text())
	}, append([]string{"audit", "list", "--json", "--limit", "0"}, filter...)...)
}

func largeJournal(r *rig) {
	calls := sized(settings.records, 20_000)
	large, small := r.record(calls), r.record(sized(50_000, 2000))
	for _, filter := range []string{
		"", "agent=agent7", "server=server3", "tool=tool4", "outcome=error", "agent=agent7&server=server8&tool=tool4", "agent=rare", "agent=agent7&outcome=unknown",
		"outcome=denied", "until=MIDDLE", "since=MIDDLE&agent=agent7",
	} {
		ratio, ofLarge, ofSmall := alternate(large.firstPage(filter), small.firstPage(filter))
		report(r.name+": page of "+filter, "%.2f times at 50,000, target 2 (%.1f and %.1f ms)", ratio, ofLarge, ofSmall)
	}
	for _, sample := range []record{r.record(calls / 10), large} {
		sample.verify()
		sample.export("export")
		sample.export("export, filtered,", "--event", "tool.call")
	}
}
