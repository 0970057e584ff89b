package replicas

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"patchbay/e2e/harness"
	"patchbay/e2e/postgres"
	"patchbay/internal/config"
)

func TestAChangeHoldsOnEveryReplica(t *testing.T) {
	p := startPair(t)
	other := p.a.Agent("other")
	harness.Contains(t, call(p.b.URL, other, "echo", `{}`).Raw, "Unknown tool") // a token works at once
	harness.Equal(t, "both serve", echoes(p.a, p.token) && echoes(p.b, p.token), true)
	process := text(call(p.b.URL, p.token, "pid", `{}`))
	p.a.Run("server", "edit", "box", "--agent", "dev", "--name", "Box")
	p.b.Run("pause", "--agent", "other")
	harness.Equal(t, "the process after changes that leave it", text(call(p.b.URL, p.token, "pid", `{}`)), process)

	rotated := harness.Marker()
	p.a.Run("server", "edit", "box", "--agent", "dev", "--env", "KEY="+rotated)
	harness.Eventually(t, "the new secret is used", func() bool {
		return text(call(p.b.URL, p.token, "has", harness.Marshal(map[string]string{"name": "KEY", "text": rotated}))) == "true"
	})
	harness.Contains(t, text(call(p.b.URL, p.token, "leak", `{"name":"KEY"}`)), "plain [redacted]")
	p.a.Run("revoke", "box", "--all", "--agent", "dev")
	harness.Eventually(t, "the revocation holds", func() bool { return !echoes(p.b, p.token) })

	var adding []func()
	for i := range 12 {
		adding = append(adding, func() { []*harness.Gateway{p.a, p.b}[i%2].Agent(fmt.Sprint("agent", i)) })
	}
	together(adding...)
	harness.Equal(t, "the agents on each", []int{len(p.a.JSON("agent", "list").Array()), len(p.b.JSON("agent", "list").Array())}, []int{14, 14})
	harness.Eventually(t, "each lists the other's events", func() bool { return len(p.a.Audit("--event", "agent.add")) == 14 })
	harness.Contains(t, p.b.Run("audit", "verify")+p.b.Run("doctor"), "All 2 chains are intact", "2 replicas running")

	dump, err := postgres.Dump(p.database)
	check(t, err)
	_, _ = p.a.Seen.Write([]byte(dump))
	password := p.database[strings.Index(p.database, "y:")+2 : strings.Index(p.database, "%")]
	p.a.Sweep(p.secret, rotated, p.key, password)
	p.b.Sweep(p.secret, rotated, p.key, password)
}

func TestAReplicaIsRefusedWhatItCannotServe(t *testing.T) {
	p := startPair(t)
	serve := []string{"serve", "--listen", "127.0.0.1:0"}
	harness.Replica(t, p.database, harness.NewKey()).Fails("PATCHBAY_KEY is not the key that it was made with", serve...)
	harness.Replica(t, p.database, "").Fails("every replica needs the same master key", serve...)
	harness.Replica(t, "mysql://db", p.key).Fails("must be a URL that begins with postgres://", serve...)
	for want, url := range map[string]string{"percent-encoded": "postgres://u:hunter2/x@127.0.0.1:1/db", "cannot be opened": "postgres://u:hunter2@" + harness.FreeAddress(t) + "/db"} {
		if said := harness.Replica(t, url, p.key).Fails(want, serve...); strings.Contains(said, "hunter2") {
			t.Errorf("the password is in: %s", said)
		}
	}
	if said := harness.Replica(t, "postgres://127.0.0.1:1/hunter2@127.0.0.1:1/db", p.key).Fails("percent-encoded", serve...); strings.Contains(said, "hunter2") {
		t.Errorf("the rest of a password that begins like a port is in: %s", said)
	}
	harness.Replica(t, p.database+"&default_transaction_read_only=on", p.key).Fails("read only connection", serve...)
	p.a.Stop(syscall.SIGTERM)
	p.a.Env = slices.DeleteFunc(p.a.Env, func(pair string) bool { return strings.HasPrefix(pair, "PATCHBAY_DATABASE=") })
	p.a.Fails("is that of a replica on PostgreSQL", serve...)
	harness.Equal(t, "with the flag", echoes(p.a.Start("--database", p.database), p.token), true)
	harness.Equal(t, "the URL is kept", strings.Contains(harness.Read(t, filepath.Join(p.a.Home, "start.json")), "postgres"), false)
}

func TestARateHoldsAcrossReplicas(t *testing.T) {
	p := startPair(t)
	p.a.Run("rule", "add", "box", "--everyone", "--rate", "5/d")
	p.b.Run("rule", "list")
	var allowed atomic.Int32
	together(slices.Repeat([]func(){func() {
		for _, g := range []*harness.Gateway{p.a, p.b} {
			if echoes(g, p.token) {
				allowed.Add(1)
			}
		}
	}}, 10)...)
	harness.Equal(t, "the calls that ran", allowed.Load(), 5)
	p.b.Stop(syscall.SIGTERM)
	harness.Contains(t, text(call(p.b.Start().URL, p.token, "echo", `{}`)), "its rate is used up", "Retry in 17")
}

func TestAnyReplicaDecidesAnApprovalOnce(t *testing.T) {
	p := startPair(t)
	p.a.Run("rule", "add", "box", "echo", "--everyone", "--approve")
	wait := func() (id string, reply chan gjson.Result) {
		reply = make(chan gjson.Result, 1)
		go func() { reply <- call(p.a.URL, p.token, "echo", `{"text":"\u00e9"}`) }()
		harness.Eventually(t, "the other replica shows it", func() bool { return p.b.JSON("approval", "list").Get("0.arguments.text").Str == "é" })
		return p.b.JSON("approval", "list").Get("0.id").Str, reply
	}
	id, reply := wait()
	var decided atomic.Int32
	allow := func(g *harness.Gateway) func() {
		return func() {
			if _, _, status := g.Try(g.Command("approval", "allow", id)); status == 0 {
				decided.Add(1)
			}
		}
	}
	together(allow(p.b), allow(p.b), allow(p.a))
	harness.Equal(t, "the decisions and the answer", fmt.Sprint(decided.Load(), text(<-reply)), "1é")

	id, reply = wait()
	p.b.Run("approval", "deny", id, "--reason", "not today")
	harness.Contains(t, text(<-reply), "a person denied it: not today")

	id, reply = wait()
	p.a.Stop(syscall.SIGTERM)
	harness.Contains(t, text(<-reply), "the gateway is stopping")
	p.b.Fails("is waiting", "approval", "allow", id)
}

func TestAnIdempotencyKeyHoldsAcrossReplicas(t *testing.T) {
	p := startPair(t)
	file := filepath.Join(t.TempDir(), "log")
	p.a.Run("flow", "add", harness.Write(t, filepath.Join(t.TempDir(), "f.yaml"), "name: f\nsteps:\n- {action: box.append, with: '${input}'}\n"))
	p.b.Run("flow", "list")
	runs := make([]string, 8)
	var asking []func()
	for i := range runs {
		asking = append(asking, func() {
			reply, _ := post(t.Context(), []string{p.a.URL, p.b.URL}[i%2]+"/v1/flows/f/runs", p.token, `{"name":"`+file+`","text":"a","ms":300}`, "Idempotency-Key", "one")
			runs[i] = reply.Get("[id,state]").Raw
		})
	}
	together(asking...)
	if len(slices.Compact(runs)) != 1 || !strings.Contains(runs[0], "succeeded") || !holds(file, "a") {
		t.Errorf("the runs are %q, and the file holds %q", runs, harness.Read(t, file))
	}
	go post(t.Context(), p.a.URL+"/v1/flows/f/runs", p.token, `{"name":"`+file+`","text":"b","ms":600000}`, "Idempotency-Key", "two")
	harness.Eventually(t, "the step has begun", func() bool { return holds(file, "ab") })
	harness.Equal(t, "as the other sees it", p.b.JSON("flow", "runs").Get("0.state").Str, "running")
	p.a.Stop(syscall.SIGKILL)
	again, _ := post(t.Context(), p.b.URL+"/v1/flows/f/runs", p.token, `{"name":"`+file+`","text":"b","ms":600000}`, "Idempotency-Key", "two")
	harness.Equal(t, "after its replica has died", again.Get("state").Str+harness.Read(t, file), "interruptedab")
}

// holdRun begins a run on one replica, as a launcher does.
func holdRun(g *harness.Gateway, parent, token string) (leave func()) {
	ctx, leave := context.WithCancel(g.T.Context())
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, g.URL+"/v1/runs", strings.NewReader(`{"token":"`+token+`"}`))
	request.Header.Set("Authorization", "Bearer "+parent)
	response, err := client.Do(request) //nolint:bodyclose // leave does
	check(g.T, err)
	line, _ := bufio.NewReader(response.Body).ReadString('\n')
	harness.Contains(g.T, line, `"id":"run_`)
	return leave
}

func TestARunWorksOnEveryReplicaAndEndsOnAll(t *testing.T) {
	p := startPair(t)
	run := config.NewTokenText().Reveal()
	leave := holdRun(p.a, p.token, run)
	process := text(call(p.b.URL, run, "pid", `{}`))
	harness.Equal(t, "the run has a process of its own", process != "" && process != text(call(p.b.URL, p.token, "pid", `{}`)), true)
	p.a.Stop(syscall.SIGTERM)
	leave()
	leave = holdRun(p.b, p.token, run)
	harness.Equal(t, "the process once the launcher has moved", text(call(p.b.URL, run, "pid", `{}`)), process)
	harness.Equal(t, "on a new replica", echoes(p.a.Start(), run), true)
	leave()
	harness.Eventually(t, "it has ended", func() bool { return !echoes(p.a, run) })

	run = config.NewTokenText().Reveal()
	defer holdRun(p.a, p.token, run)()
	p.b.HTTP(http.MethodDelete, "/v1/runs/current", "", "Authorization", "Bearer "+run)
	harness.Eventually(t, "it has ended where it began", func() bool { return !echoes(p.a, run) })
	harness.Equal(t, "and on the other", echoes(p.b, run), false)
}

func TestTheConsoleNeedsNoStickyRouting(t *testing.T) {
	p := startPair(t)
	_, link := p.a.API(http.MethodPost, "/console/links", "")
	host := []string{"Host", "localhost"}
	status, header, _ := p.b.HTTP(http.MethodGet, link.Get("path").Str, "", host...)
	again, _, _ := p.a.HTTP(http.MethodGet, link.Get("path").Str, "", host...)
	cookie, _, _ := strings.Cut(header.Get("Set-Cookie"), ";")
	page, _, body := p.a.HTTP(http.MethodGet, "/audit", "", append(host, "Cookie", cookie)...)
	harness.Equal(t, "the link, the link again, and a page", []int{status, again, page}, []int{303, 401, 200})
	harness.Contains(t, body, "agent.add")
}

func TestEachReplicaStreamsItsOwnRecordsOnce(t *testing.T) {
	file := filepath.Join(t.TempDir(), "stream")
	p := startPair(t, "--audit-stream", file)
	for _, g := range []*harness.Gateway{p.a, p.b, p.a} {
		echoes(g, p.token)
	}
	harness.Eventually(t, "all are streamed", func() bool { return strings.Count(harness.Read(t, file), "tool.call") >= 3 })
	p.a.Stop(syscall.SIGTERM)
	echoes(p.a.Start("--audit-stream", file), p.token)
	p.a.Stop(syscall.SIGTERM)
	p.b.Stop(syscall.SIGTERM)
	harness.Equal(t, "the calls in the stream", strings.Count(harness.Read(t, file), "tool.call"), 4)
}
