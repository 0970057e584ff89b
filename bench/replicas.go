//go:build linux

package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"patchbay/e2e/postgres"
	"patchbay/internal/secret"
)

var replicaMeasures = []measure{
	{"postgres: 100 B echo", func(r *rig) { racePostgres(r, ", target 1.25", "") }},
	{"postgres: with --audit-sync", func(r *rig) { racePostgres(r, "", "", "--audit-sync") }},
	{"postgres: with a rate", func(r *rig) { racePostgres(r, "", `{"server":"up","everyone":true,"rate":"10000000/s"}`) }},
	{"postgres: two replicas", twoReplicas},
}

// onPostgres starts a server with its default settings, on the load's core. The rig's next gateways use it.
func (r *rig) onPostgres(flags ...string) *postgres.Server {
	server := must(postgres.Start())
	r.env, r.flags = []string{"PATCHBAY_DATABASE=" + server.URL("postgres"), "PATCHBAY_KEY=" + secret.NewKey().Encode().Reveal()}, flags
	r.closeLast = server.Close
	return server
}

// processesOf returns the ids of a server's processes that are running.
func processesOf(server *postgres.Server) []int {
	pids := []int{server.Pid()}
	for _, child := range strings.Fields(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", server.Pid()))))) {
		pids = append(pids, must(strconv.Atoi(child)))
	}
	return pids
}

// costOf returns the CPU time of a server with all its processes, past and present, and the size of its database and its log so far.
func costOf(server *postgres.Server) (cpu time.Duration, stored, logged float64) {
	const tick = 10 * time.Millisecond
	for _, pid := range processesOf(server) {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // one that has just ended counts in its parent
		if fields := strings.Fields(string(stat[strings.LastIndex(string(stat), ")")+1:])); len(fields) > 14 {
			for _, ticks := range fields[11:15] {
				cpu += time.Duration(must(strconv.Atoi(ticks))) * tick
			}
		}
	}
	conn := must(pgx.Connect(context.Background(), server.URL("postgres")))
	defer conn.Close(context.Background())
	check(conn.QueryRow(context.Background(), `SELECT pg_database_size('postgres')::float, (pg_current_wal_lsn() - '0/0')::float`).Scan(&stored, &logged))
	return cpu, stored, logged
}

// racePostgres compares the gateway's CPU for an echo on PostgreSQL, perhaps under a rule, with that on SQLite under none.
func racePostgres(r *rig, target, rule string, flags ...string) {
	url, small := r.server("-era", modern), race{work: echo(100), clients: 32}
	_, plain := small.through(r, settings.program, modern, url)
	server := r.onPostgres(flags...)
	g, shared := small.through(r, settings.program, modern, url)
	if rule != "" {
		g.api(http.MethodPost, "/rules", rule)
	}
	records := func() float64 { return g.api(http.MethodGet, "/audit/checkpoint", "").Get("0.seq").Float() }
	before := records()
	cpuBefore, storedBefore, loggedBefore := costOf(server)
	with := shared.cost()
	ratio, ofShared, ofPlain := alternate(with, plain.cost())
	calls := (records() - before) / 2
	cpu, stored, logged := costOf(server)
	report(r.name, "%.2f times SQLite%s (%.1f and %.1f µs)", ratio, target, ofShared, ofPlain)
	report(r.name+": the database", "%.1f µs, %.0f B stored and %.0f B of log for each call, at %.0f calls a second", (cpu-cpuBefore).Seconds()*1e6/calls,
		(stored-storedBefore)/calls, (logged-loggedBefore)/calls, calls/(float64(settings.rounds)*settings.round.Seconds()))
	shared.clients, plain.clients = shared.clients[:1], plain.clients[:1]
	_, ofShared, ofPlain = alternate(shared.latency, plain.latency)
	report(r.name+": latency, one client", "%.0f µs, and %.0f on SQLite", ofShared, ofPlain)
	g.profile(with)
	g.run("audit", "verify")
}

// twoReplicas times how long a change and a record of one replica take to reach another.
func twoReplicas(r *rig) {
	url := r.server("-era", modern)
	r.onPostgres()
	a := r.gateway()
	a.addRemote(url)
	b := r.emptyGateway(settings.program)
	b.token, b.prefix = a.token, a.prefix
	onA, onB := a.dial(modern), b.dial(modern)
	until := func(holds func() bool) float64 {
		return millis(1, func() {
			for began := time.Now(); !holds(); {
				expect(time.Since(began) < time.Minute, "the other replica does not follow")
			}
		})
	}
	var changes, records []float64
	for i := range 5 * settings.rounds {
		a.api(http.MethodPost, "/revocations", `{"server":"up","agent":"bench","tools":["echo"]}`)
		changes = append(changes, until(func() bool { return echo(100)(onB) != nil }))
		a.api(http.MethodPost, "/grants", `{"server":"up","agent":"bench","tools":["echo"]}`)
		changes = append(changes, until(func() bool { return echo(100)(onB) == nil }))
		word := fmt.Sprint("word", i, ".")
		check(onA.callTool("echo", []byte(word), `{"text":"`+word+`"}`))
		records = append(records, until(func() bool {
			time.Sleep(5 * time.Millisecond)
			return strings.Contains(b.api(http.MethodGet, "/audit?limit=9&outcome=ok&tool=echo", "").Raw, word)
		}))
	}
	report(r.name+": a change reaches the other", "%.1f ms, %.1f at most, target 1000", median(changes), slices.Max(changes))
	report(r.name+": a record reaches the other", "%.0f ms, %.0f at most, target 1000", median(records), slices.Max(records))
}
