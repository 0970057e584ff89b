//go:build linux

package main

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

var scaleMeasures = []measure{
	{"scale: idle and start", idleAndStart},
	{"scale: fleet", fleet},
	{"scale: apply", applyGrowth},
	{"scale: streams", streams},
	{"scale: secrets", manySecrets},
	{"scale: largest result", largestResult},
	{"scale: soak", soak},
}

func idleAndStart(r *rig) {
	plain, hung, switchFile := r.gateway(), r.gateway(), filepath.Join(r.dir, "hang")
	for i := range sized(20, 2) {
		hung.run("server", "add", fmt.Sprint("hung", i), "--grant-all", "--", must(os.Executable()), "server", "-hang", switchFile)
	}
	check(os.WriteFile(switchFile, nil, 0o600))
	restart := func(g *gateway) func() float64 {
		return func() float64 {
			stop(g.cmd)
			return millis(1, g.start)
		}
	}
	ratio, withHung, without := alternate(restart(hung), restart(plain))
	report(r.name+": ready with hung servers", "%.2f times without (%.0f and %.0f ms)", ratio, withHung, without)
	plain.addRemote(r.server())
	check(echo(100)(plain.dial(legacy)))
	time.Sleep(settings.round)
	report(r.name+": RssAnon after a first call", "%.1f MiB, target 16", memory(plain.pid, "RssAnon"))
}

// populate adds agents that each have ten grants, and a tenth as many servers, of which 100 are global.
func (g *gateway) populate(serverURL string, agents int) {
	globals := min(100, agents/10)
	addServer := func(layer string, n int) {
		g.api(http.MethodPost, "/servers?agent="+layer,
			fmt.Sprintf(`{"name":"s%d","url":%q,"allowPrivate":true,"headers":{"Authorization":"Bearer %s"}}`, n, serverURL, madeUpSecret()))
	}
	for n := range globals {
		addServer("", n)
	}
	for n := range agents {
		name := fmt.Sprint("agent", n)
		if g.api(http.MethodPost, "/agents", `{"name":"`+name+`"}`); n < agents/10-globals {
			addServer(name, globals+n)
		}
		for i := range 10 {
			g.api(http.MethodPost, "/grants", fmt.Sprintf(`{"server":"s%d","agent":%q,"tools":["echo","filler_%04d"]}`, (n+i)%globals, name, n%20))
		}
	}
}

func fleet(r *rig) {
	serverURL, large, small := r.server("-tools", "20"), r.gateway(), r.gateway()
	small.populate(serverURL, 100)
	large.populate(serverURL, sized(10_000, 100))
	var costs, changes [2]func() float64
	for i, g := range []*gateway{large, small} {
		g.addRemote(serverURL)
		costs[i] = g.newLoad(legacy, 32, echo(100)).cost()
		changes[i] = func() float64 {
			return millis(sized(25, 1), func() {
				g.api(http.MethodPost, "/grants", `{"server":"s0","agent":"agent7","tools":["blob"]}`)
				g.api(http.MethodPost, "/revocations", `{"server":"s0","agent":"agent7","tools":["blob"]}`)
				g.api(http.MethodPost, "/servers?agent=agent7", `{"name":"new","enabled":false,"command":"x","env":{"KEY":"`+madeUpSecret()+`"}}`)
				g.api(http.MethodDelete, "/servers/new?agent=agent7", "")
			}) / 4
		}
	}
	ratio, ofLarge, ofSmall := alternate(costs[0], costs[1])
	report(r.name+": a call among 10,000 agents", "%.2f times among 100, target 1.1 (%.1f and %.1f µs)", ratio, ofLarge, ofSmall)
	large.profile(costs[0])
	ratio, ofLarge, ofSmall = alternate(changes[0], changes[1])
	report(r.name+": a change for one agent", "%.2f times among 100, target 2 (%.2f and %.2f ms)", ratio, ofLarge, ofSmall)
	report(r.name+": peak memory", "%.0f MiB, target 300", memory(large.pid, "VmHWM"))
	stop(large.cmd)
	report(r.name+": start to ready", "%.0f ms", millis(1, large.start))
}

func streams(r *rig) {
	g, count := r.gateway(), sized(10_000, 100)
	g.addRemote(r.server())
	var tokens []string
	for n := range 20 {
		tokens = append(tokens, g.api(http.MethodPost, "/agents", fmt.Sprintf(`{"name":"agent%d"}`, n)).Get("token").Str)
	}
	var open []*bufio.Reader
	greeters, before := map[string]*client{}, memory(g.pid, "RssAnon")
	for n := range count {
		token := tokens[n%len(tokens)]
		if greeters[token] == nil {
			greeters[token] = contestant{url: g.url, token: token}.dial(legacy)
		}
		conn := must(net.Dial("tcp", must(url.Parse(g.url)).Host))
		defer conn.Close()
		must(fmt.Fprintf(conn, "GET /mcp HTTP/1.1\r\nHost: localhost\r\nAccept: text/event-stream\r\nAuthorization: Bearer %s\r\nMcp-Session-Id: %s\r\n\r\n",
			token, greeters[token].greet().session))
		open = append(open, bufio.NewReaderSize(conn, 512))
		readUntil(open[n], "HTTP/1.1 200 OK\r\n")
	}
	report(r.name+": memory for each of 10,000", "%.1f KiB, target 64", (memory(g.pid, "RssAnon")-before)*1024/float64(count))
	report(r.name+": a grant reaches them all", "%.0f ms", millis(1, func() {
		g.run("grant", "up", "echo", "--everyone")
		for _, stream := range open {
			readUntil(stream, `data: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}`+"\n")
		}
	}))
}

func readUntil(in *bufio.Reader, line string) {
	for got := ""; got != line; {
		got = must(in.ReadString('\n'))
	}
}

func manySecrets(r *rig) {
	many, few := r.gateway(), r.gateway()
	many.addLocal(1000)
	few.addLocal(10)
	for _, race := range []race{{name: "100 B", work: echo(100), clients: 32}, {name: "1 MiB", work: blob("source", mebibyte), clients: 4}} {
		ratio, ofMany, ofFew := alternate(many.newLoad(legacy, race.clients, race.work).cost(), few.newLoad(legacy, race.clients, race.work).cost())
		report(r.name+": 1,000 of them, "+race.name, "%.2f times ten, target 2 (%.1f and %.1f µs)", ratio, ofMany, ofFew)
	}
}

func largestResult(r *rig) {
	const size = 32*mebibyte - 1024
	for _, way := range []struct {
		name string
		add  func(*gateway)
	}{
		{"HTTP", func(g *gateway) { g.addRemote(r.server()) }},
		{"SSE", func(g *gateway) { g.addRemote(r.server("-sse")) }},
		{"stdio", func(g *gateway) { g.addLocal(9) }},
	} {
		g := r.gateway()
		way.add(g)
		c, work := g.dial(legacy), blob("source", size)
		check(echo(100)(c))
		grown := growth(g.pid, func() {
			for range sized(5, 1) {
				check(work(c))
			}
		})
		report(r.name+": five of 32 MiB by "+way.name, "%.2f times its size in memory, target 3", grown/32)
	}
}

// soak mixes the kinds of call with new sessions and changes, and compares the memory of its thirds.
func soak(r *rig) {
	g := r.gateway()
	g.addLocal(9, "-tools", "100")
	var loads []*load
	for _, revision := range []string{legacy, modern} {
		loads = append(loads, g.newLoad(revision, 32, echo(100)), g.newLoad(revision, 4, blob("escapes", 200_000)), g.newLoad(revision, 4, list(102)),
			g.newLoad(revision, 4, denied), g.newLoad(revision, 4, func(c *client) error { return echo(100)(c.greet()) }))
	}
	var sizes, live []float64
	calls := 0
	for began := time.Now(); time.Since(began) < settings.soak || len(sizes) < 3; {
		for _, l := range loads {
			calls += len(l.drive(settings.round / 2))
			sizes = append(sizes, memory(g.pid, "RssAnon"))
		}
		live = append(live, g.liveHeap())
		g.run("server", "edit", "up", "--env", "KEY_0="+madeUpSecret())
	}
	thirds := func(values []float64) string {
		n := max(len(values)/3, 1)
		return fmt.Sprintf("%.2f, %.2f and %.2f MiB", median(values[:n]), median(values[(len(values)-n)/2:][:n]), median(values[len(values)-n:]))
	}
	report(r.name+": RssAnon in each third", "%s, over %d calls", thirds(sizes), calls)
	report(r.name+": live heap in each third", "%s", thirds(live))
}

// liveHeap returns the MiB that survive collection, which is where a leak shows apart from the collector's headroom.
func (g *gateway) liveHeap() float64 {
	g.read(http.MethodGet, "/debug/pprof/heap?gc=1", "") // it takes two collections to empty a sync.Pool
	_, rest, _ := strings.Cut(g.read(http.MethodGet, "/debug/pprof/heap?gc=1&debug=1", ""), "# HeapAlloc = ")
	return must(strconv.ParseFloat(strings.Fields(rest)[0], 64)) / mebibyte
}
