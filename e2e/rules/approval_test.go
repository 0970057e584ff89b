package rules

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"patchbay/e2e/harness"
)

// waiting returns the queue, once it has that many calls.
func (r rig) waiting(count int) (queue []gjson.Result) {
	r.T.Helper()
	harness.Eventually(r.T, fmt.Sprint(count, " calls wait"), func() bool {
		_, all := r.API(http.MethodGet, "/approvals", "")
		queue = all.Array()
		return len(queue) == count
	})
	return queue
}

// hold makes a call that must wait, and returns its id and a function that waits for its result.
func (r rig) hold(tool, arguments string) (string, func() gjson.Result) {
	r.T.Helper()
	result := make(chan gjson.Result, 1)
	go func() {
		defer close(result)
		result <- r.raw(tool, arguments)
	}()
	return r.waiting(1)[0].Get("id").Str, func() gjson.Result { return <-result }
}

func TestApprovedArgumentsRunOnce(t *testing.T) {
	r := start(t)
	rule := r.rule("box", "mirror", "append", "--agent", "dev", "--approve", "--when", `args.text != "free"`)
	ran(t, r.raw("box__mirror", `{"text":"free"}`))
	denied(t, r.raw("box__mirror", `{}`), "no such key")
	denied(t, r.raw("box__mirror", `{"text":"a","TEXT":"b"}`), "differ only in case")

	fake := "pbt_" + strings.Repeat("a", 52)
	const form = `{"text":"%s\u001b[2J\u202e\u0072m","n":12345678901234567890123,"fake":"%s","token":"%s","key":%q}`
	long := strings.Repeat("x", 100_000)
	id, result := r.hold("box__mirror", fmt.Sprintf(form, long, fake, r.token, r.secret))
	shown := r.JSON("approval", "list").Get("0")
	harness.Equal(t, "the call", shown.Get("[id,agent,server,tool,rule]").Raw, fmt.Sprintf(`[%q,"dev","box","mirror",%q]`, id, rule))
	harness.Equal(t, "its arguments", shown.Get("arguments").Raw, fmt.Sprintf(form, long, fake, "[redacted]", "[redacted]"))
	harness.Contains(t, r.Run("approval", "list"), long+`\u001b[2J\u202erm`, "12345678901234567890123")
	r.Sweep(r.secret)
	for _, path := range []string{"/api/v1/approvals/" + id + "/allow", "/v1/approvals/" + id + "/allow"} {
		if status, _, _ := r.post(path, ""); status != http.StatusUnauthorized && status != http.StatusNotFound {
			t.Errorf("an agent's token got %d at %s", status, path)
		}
	}
	r.Run("approval", "allow", id)
	harness.Equal(t, "what ran", result().Get("structuredContent").Raw, fmt.Sprintf(form, long, fake, r.token, "[redacted]"))
	r.Fails("no call with the id", "approval", "allow", id)
	actor := r.last("approval.allow").Get("actor").Str
	harness.Equal(t, "the record", r.last("tool.call").Get("detail").Str, fmt.Sprintf("rule %s, approval %s: allowed by %s", rule, id, actor))

	file := harness.Write(t, filepath.Join(t.TempDir(), "written"), "")
	arguments := fmt.Sprintf(`{"name":%q,"text":"x"}`, file)
	id, result = r.hold("box__append", arguments)
	r.Run("approval", "allow", id)
	ran(t, result())
	id, result = r.hold("box__append", arguments)
	r.Run("approval", "deny", id, "--reason", "Not on a Friday.")
	denied(t, result(), "a person denied it: Not on a Friday. The")
	harness.Contains(t, r.last("tool.call").Raw, `"denied"`, "denied by "+actor)
	harness.Equal(t, "what ran", harness.Read(t, file), "x")
}

func TestArgumentsStayReadable(t *testing.T) {
	r := start(t)
	r.rule("box", "--everyone", "--approve")
	deep := strings.Repeat("[", 900) + "1,2" + strings.Repeat("]", 900)
	id, result := r.hold("box__mirror", `{"text":"é\ufe01\udb40\udd41\u200d\u3164","deep":`+deep+"}")
	harness.Contains(t, r.Run("approval", "list"), `é\ufe01\U000e0141\u200d\u3164`, deep)
	r.Run("approval", "deny", id)
	denied(t, result())
}

func TestReleaseDecidesAgain(t *testing.T) {
	for want, change := range map[string]func(rig){
		"Unknown tool":    func(r rig) { r.Run("revoke", "box", "--all", "--everyone") },
		"does not hold":   func(r rig) { r.rule("box", "--agent", "dev", "--when", "false") },
		"paused":          func(r rig) { r.Run("pause") },
		"another server":  func(r rig) { r.addBox("--agent", "dev") },
		"no longer works": func(r rig) { r.Run("token", "revoke", "dev", r.JSON("token", "list", "dev").Get("0.id").Str) },
	} {
		t.Run(want, func(t *testing.T) {
			r := start(t)
			r.rule("box", "--everyone", "--approve")
			id, result := r.hold("box__mirror", "{}")
			change(r)
			r.API(http.MethodPost, "/approvals/"+id+"/allow", "")
			harness.Contains(t, result().Raw, want)
			harness.Equal(t, "the outcome", r.last("tool.call").Get("outcome").Str, "denied")
		})
	}
}

func TestWaitingSendsProgressUntilCancelled(t *testing.T) {
	r := start(t)
	r.rule("box", "--everyone", "--approve")
	for _, revision := range []string{harness.Legacy, harness.Modern} {
		for _, transport := range []mcp.Transport{r.OverHTTP(r.token, "/mcp"), r.OverStdio(r.token)} {
			var beats atomic.Int64
			client := r.ConnectWith(transport, revision, &mcp.ClientOptions{
				ProgressNotificationHandler: func(context.Context, *mcp.ProgressNotificationClientRequest) { beats.Add(1) },
			})
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				_, _ = client.CallTool(ctx, &mcp.CallToolParams{Name: "box__echo", Meta: mcp.Meta{"progressToken": "p"}})
			}()
			harness.Eventually(t, "progress comes", func() bool { return beats.Load() >= 2 })
			cancel()
			r.waiting(0)
		}
	}
	harness.Eventually(t, "all are denied", func() bool { return len(r.Audit("--event", "tool.call", "--outcome", "denied")) == 4 })
	harness.Contains(t, r.last("tool.call").Get("detail").Str, "cancelled")
}

func TestALegacyClientThatHangsUpIsDenied(t *testing.T) {
	r := start(t)
	r.rule("box", "--everyone", "--approve")
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, r.URL+"/mcp",
		strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"box__echo"}}`))
	request.Header = http.Header{"Authorization": {"Bearer " + r.token}, "Content-Type": {"application/json"}}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(response.Body).ReadString('\n')
	harness.Equal(t, "a comment keeps it alive: "+line, strings.HasPrefix(line, ":"), true)
	harness.Equal(t, "the arguments", r.waiting(1)[0].Get("arguments").Raw, "{}")
	_ = response.Body.Close()
	r.waiting(0)
}

func TestTimeOutDenies(t *testing.T) {
	r := start(t, "--approval-timeout", "1s")
	r.rule("box", "--everyone", "--approve")
	denied(t, r.raw("box__echo", "{}"), "nobody decided within 1s")
	r.waiting(0)
}

func TestQueueIsBoundedAndARestartDenies(t *testing.T) {
	r := start(t)
	r.rule("box", "--everyone", "--approve")
	other, results := r, make(chan gjson.Result, 33)
	other.token = r.Agent("other")
	for range 32 {
		go func() { results <- r.raw("box__echo", "{}") }()
	}
	r.waiting(32)
	denied(t, r.raw("box__echo", "{}"), "32 calls of this agent are already waiting")
	go func() { results <- other.raw("box__echo", "{}") }()
	id := r.waiting(33)[0].Get("id").Str
	r.Stop(syscall.SIGTERM)
	for range 33 {
		denied(t, <-results, "the gateway is stopping")
	}
	r.Start().Fails("no call with the id", "approval", "allow", id)
}

func TestActionsAndFlowsWait(t *testing.T) {
	r := start(t)
	r.Run("flow", "add", harness.TempFile(t, "name: f\nsteps:\n  - id: a\n    action: box.echo\n    with: ${input}\noutput: ${a.content[0].text}\n"))
	r.rule("box", "--everyone", "--approve")
	r.rule("patchbay", "--everyone", "--approve")
	for path, tools := range map[string][]string{"/v1/connectors/box/actions/echo": {"echo"}, "/v1/flows/f/runs": {"f", "echo"}} {
		replies := make(chan string, 1)
		go func() {
			_, _, reply := r.post(path, `{"text":"hello"}`)
			replies <- reply
		}()
		for _, tool := range tools {
			call := r.waiting(1)[0]
			harness.Equal(t, "what waits", call.Get("tool").Str, tool)
			r.Run("approval", "allow", call.Get("id").Str)
		}
		harness.Contains(t, <-replies, `"ok":true`, `"hello"`)
	}
}

func TestAFlowsClientWaitsForItsSteps(t *testing.T) {
	r := start(t)
	r.Run("flow", "add", harness.TempFile(t, "name: f\ntimeout: 5s\nsteps:\n  - id: a\n    action: box.echo\n    timeout: 5s\n    with: {text: hello}\noutput: ${a.content[0].text}\n"))
	r.Run("grant", "patchbay", "f", "--everyone")
	r.post("/v1/flows/f/runs", "{}") // so that the server's start is not on the clock
	r.rule("box", "--everyone", "--approve")
	r.rule("patchbay", "--everyone", "--approve")
	progress, replies := make(chan float64, 100), make(chan string, 1)
	client := r.ConnectWith(r.OverHTTP(r.token, "/mcp"), harness.Legacy, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, note *mcp.ProgressNotificationClientRequest) { progress <- note.Params.Progress },
	})
	go func() {
		result, err := client.CallTool(t.Context(), &mcp.CallToolParams{Name: "patchbay__f", Meta: mcp.Meta{"progressToken": "p"}})
		replies <- fmt.Sprint(harness.Marshal(result), err)
	}()
	r.Run("approval", "allow", r.waiting(1)[0].Get("id").Str)
	step := r.waiting(1)[0].Get("id").Str
	// Four beats of the step's outlast both time-outs.
	for last, left := 0.0, len(progress)+4; left > 0; left-- {
		select {
		case next := <-progress:
			harness.Equal(t, "that the progress rises", next > last, true)
			last = next
		case reply := <-replies:
			t.Fatal("the flow did not wait: ", reply)
		}
	}
	r.Run("approval", "allow", step)
	harness.Contains(t, <-replies, `"text":"hello"`)
}

func TestInputContinuesOneCall(t *testing.T) {
	for _, revision := range []string{harness.Legacy, harness.Modern} {
		t.Run(revision, func(t *testing.T) {
			r := start(t)
			r.addStage(revision)
			r.rule("stage", "--everyone", "--approve", "--rate", "1/d")
			id, result := r.hold("stage__ask", `{"text":"elicitation"}`)
			r.Run("approval", "allow", id)
			asked := result()
			answer := fmt.Sprintf(`,"inputResponses":{%s:{"action":"accept","content":{"name":"Ada"}}}`, asked.Get("inputRequests.@keys.0").Raw)
			if state := asked.Get("requestState"); state.Exists() {
				answer += `,"requestState":` + state.Raw
			}
			denied(t, r.raw("stage__ask", `{"text":"b"}`, answer), "rate is used up")
			// In the legacy era, which has no rounds, this would begin the call again.
			_, _, again := r.post("/mcp", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"stage__ask","arguments":{"text":"elicitation"}`+answer+"}}",
				"Content-Type", "application/json", "Accept", "application/json")
			denied(t, gjson.Get(again, "result"), "rate is used up")
			ran(t, r.raw("stage__ask", `{"text":"elicitation"}`, answer))
			denied(t, r.raw("stage__ask", `{"text":"elicitation"}`, answer), "rate is used up")
		})
	}
}
