//go:build linux

package main

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// coverageMeasures come first, so that a full run that lacks a step fails at once.
var coverageMeasures = []measure{{"commands: each is timed", expectAllTimed}}

var commandMeasures = []measure{
	{"commands: 20 tools", commandsWith(20)}, {"commands: 10,000 tools", commandsWith(9998)},
	{"commands: 10,000 agents", func(r *rig) {
		g, serverURL := r.gateway(), r.server("-tools", "20")
		g.populate(serverURL, sized(10_000, 10))
		g.addRemote(serverURL)
		timeSteps(g)
	}},
}

func commandsWith(tools int) func(*rig) {
	return func(r *rig) {
		g := r.gateway()
		g.addRemote(r.server("-tools", fmt.Sprint(sized(tools, 20))))
		timeSteps(g)
	}
}

// A walk is one pass through the steps: by their commands where they have one, or else by their routes.
type walk struct {
	*gateway
	values map[string]string
	reply  string      // of the last route
	held   chan string // gets the result of the call that waits for approval
}

var capitals = regexp.MustCompile(`\b[A-Z]{3,}\b`)

func (w *walk) fill(text string) string {
	return capitals.ReplaceAllStringFunc(text, func(word string) string {
		if word == "RUNTOKEN" {
			return "pbt_" + strings.ToLower(rand.Text()+rand.Text())
		}
		return cmp.Or(w.values[word], word)
	})
}

// send returns the reply to a route. That of a run stays open, so it ends with its first line.
func (w *walk) send(route, body string) string {
	method, path, _ := strings.Cut(w.fill(route), " ")
	client, request := w.admin, must(http.NewRequestWithContext(w.rig.ctx, method, "http://localhost"+adminPath+path, strings.NewReader(w.fill(body))))
	if path, ok := strings.CutPrefix(path, "AGENT"); ok {
		client, request.URL, request.Host = http.DefaultClient, must(url.Parse(strings.TrimSuffix(w.url, "/mcp")+path)), ""
		request.Header.Set("Authorization", "Bearer "+w.token)
	}
	if path, ok := strings.CutPrefix(path, "SOCKET"); ok {
		request.URL.Path = path
	}
	reply := exchange(client, request)
	defer reply.Close()
	if strings.Contains(body, "RUNTOKEN") {
		return must(bufio.NewReader(reply).ReadString('\n'))
	}
	return strings.TrimSpace(string(must(io.ReadAll(reply))))
}

// take does a step, checks what comes back, and returns the milliseconds that it took.
func (w *walk) take(s step, byCommand bool) (took float64) {
	if s.before != nil {
		s.before(w)
	}
	want := s.holds
	if byCommand {
		cmd := w.command(loadCore, strings.Fields(w.fill(s.command))...)
		cmd.Stdin, cmd.Stderr, want = strings.NewReader(w.fill(s.input)), nil, s.shows
		cmd.Env = append(cmd.Env, strings.Fields(w.fill(s.env))...)
		var output []byte
		var err error
		took = millis(1, func() { output, err = cmd.CombinedOutput() })
		expect(err == nil, "%s: %v: %.500s", s.command, err, output)
		w.reply = string(output)
	} else {
		took = millis(1, func() { w.reply = w.send(s.route, s.body) })
	}
	expect(want != "" && regexp.MustCompile(w.fill(want)).MatchString(w.reply), "%s does not match %s: %.500s", s.name(), want, w.reply)
	if s.after != nil {
		s.after(w)
	}
	return took
}

var commandWords = regexp.MustCompile(`^[a-z-]+( trust)?( [a-z]+)?`)

func (s step) name() string { return cmp.Or(commandWords.FindString(s.command), s.route) }

// timeSteps times each command, and the route behind it alone. The gateway has the server up.
func timeSteps(g *gateway) {
	locked, issuer := g.rig.server("-oauth"), strings.TrimSuffix(g.rig.server("-oauth", "-tls"), "/mcp")
	w := &walk{gateway: g, values: map[string]string{
		"URL": g.api(http.MethodGet, "/servers/up", "").Get("url").Str, "LOCKED": locked, "HOOK": strings.TrimSuffix(locked, "/mcp") + "/hook",
		"ISSUER": issuer, "CAFILE": g.rig.caFile(), "CATEXT": strconv.Quote(string(must(os.ReadFile(g.rig.caFile())))),
		"SECRET": madeUpSecret(), "TOKEN": g.token, "FLOW": strconv.Quote(benchFlow), "FILE": "input", "DIR": g.rig.dir,
	}}
	ofCommands, ofRoutes := make([][]float64, len(steps)), make([][]float64, len(steps))
	for serial := range 2 * settings.rounds {
		w.values["NEW"] = fmt.Sprint("new", serial)
		for i, s := range steps {
			if s.route == "" || s.command != "" && serial%2 == 0 {
				ofCommands[i] = append(ofCommands[i], w.take(s, true))
			} else {
				ofRoutes[i] = append(ofRoutes[i], w.take(s, false))
			}
		}
	}
	for i, s := range steps {
		var figures []string
		if s.command != "" {
			figures = append(figures, fmt.Sprintf("command %.1f ms", median(ofCommands[i])))
		}
		if s.route != "" {
			figures = append(figures, fmt.Sprintf("route %.1f ms", median(ofRoutes[i])))
		}
		report(g.rig.name+": "+s.name(), "%s", strings.Join(figures, ", "))
	}
}

// expectAllTimed holds the steps to the commands of the binary and the operations of its OpenAPI document.
// A quick run only names what is missing.
func expectAllTimed(r *rig) {
	g, routes := r.gateway(), http.NewServeMux()
	missing := g.commands("")
	for path, operations := range g.api(http.MethodGet, "/openapi.json", "").Get("paths").ForEach {
		for method := range operations.Map() {
			pattern := strings.ToUpper(method) + " " + strings.TrimPrefix(path.Str, adminPath)
			routes.Handle(pattern, http.NotFoundHandler())
			missing = append(missing, pattern)
		}
	}
	total := len(missing)
	for _, s := range steps {
		method, path, _ := strings.Cut(s.route, " ")
		_, pattern := routes.Handler(&http.Request{Method: method, URL: must(url.Parse(path))})
		missing = slices.DeleteFunc(missing, func(name string) bool { return name == pattern || strings.HasPrefix(s.command+" ", name+" ") })
	}
	timed := total - len(missing)
	missing = slices.DeleteFunc(missing, func(name string) bool { return untimed[name] != "" })
	report(r.name, "%d of %d commands and operations; left out with no reason: %s", timed, total, cmp.Or(strings.Join(missing, ", "), "none"))
	expect(settings.quick || len(missing) == 0, "add a step for each of those to bench/steps.go")
}

var listedCommand = regexp.MustCompile(`(?m)^  ([a-z-]+) `)

// commands returns the commands that are at or below one, by the lists in their help.
func (g *gateway) commands(parent string) (all []string) {
	_, list, isGroup := strings.Cut(string(must(g.command(loadCore, strings.Fields(parent+" --help")...).Output())), "Available Commands:\n")
	if !isGroup {
		return []string{parent}
	}
	list, _, _ = strings.Cut(list, "\n\n")
	for _, match := range listedCommand.FindAllStringSubmatch(list, -1) {
		all = append(all, g.commands(strings.TrimSpace(parent+" "+match[1]))...)
	}
	return all
}

// What follows prepares a step or cleans up after it, and is not timed.

func request(route, body string) func(*walk) { return func(w *walk) { w.send(route, body) } }

// keep makes KEPT a field of a route's reply.
func keep(route, body, field string) func(*walk) {
	return func(w *walk) { w.values["KEPT"] = gjson.Get(w.send(route, body), field).Str }
}

// keepReply makes KEPT a field of the step's own reply.
func keepReply(field string) func(*walk) {
	return func(w *walk) { w.values["KEPT"] = gjson.Get(w.reply, field).Str }
}

// file writes FILE.
func file(text string) func(*walk) { return fileAt("input", text) }

// fileAt writes a file below the rig's folder, which is the home and the working folder of the commands.
func fileAt(name, text string) func(*walk) {
	return func(w *walk) {
		path := filepath.Join(w.rig.dir, name)
		check(os.MkdirAll(filepath.Dir(path), 0o700))
		check(os.WriteFile(path, []byte(w.fill(text)), 0o600))
	}
}

// holdCall makes a call that waits for approval, whose id becomes KEPT.
func (w *walk) holdCall() {
	cmd := w.command(loadCore, "call", "--agent", w.values["NEW"], "up", "echo", `{"text":"held"}`)
	cmd.Stderr, w.held = nil, make(chan string, 1)
	go func() {
		output, _ := cmd.CombinedOutput() // a denial fails
		w.held <- string(output)
	}()
	for w.values["KEPT"] = ""; w.values["KEPT"] == ""; time.Sleep(5 * time.Millisecond) {
		expect(len(w.held) == 0, "the call did not wait")
		keep("GET /approvals", "", "0.id")(w)
	}
}

func released(want string) func(*walk) {
	return func(w *walk) {
		result := <-w.held
		expect(strings.Contains(result, want), "the result of the call that waited lacks %q: %s", want, result)
	}
}

// stepUntil runs the steps of the OAuth flow KEPT up to a state, and makes STATE that of its authorization URL.
func stepUntil(state string) func(*walk) {
	return func(w *walk) {
		var flow gjson.Result
		for flow.Get("state").Str != state {
			expect(flow.Get("state").Str != "failed", "the OAuth flow failed: %s", flow.Get("failure").Raw)
			flow = gjson.Parse(w.send("POST /oauth/flows/KEPT/steps", ""))
		}
		w.values["STATE"] = must(url.Parse(flow.Get("authorizationUrl").Str)).Query().Get("state")
	}
}

// keepBackup writes NEW.kept, and makes MASTER its key.
func (w *walk) keepBackup() {
	w.run("backup", w.fill("NEW.kept"))
	w.values["MASTER"] = strings.TrimSpace(string(must(os.ReadFile(w.home.KeyFile()))))
}

func (w *walk) restart() {
	check(w.cmd.Wait())
	w.start()
	w.send("POST /templates", `{"name":"warm"}`) // the routes and the scrubbers are built on first use
	w.send("DELETE /templates/warm", "")
}
