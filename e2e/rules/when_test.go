package rules

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"patchbay/e2e/harness"
)

func TestConditions(t *testing.T) {
	r := start(t)
	const fails, inexact = "does not hold", "too large or too precise"
	many := "[" + strings.Repeat("1,", 2000) + "1]"
	for when, calls := range map[string]map[string]string{ // arguments, and why they are denied
		`args.owner == "acme" && tool == "mirror" && agent == "dev"`: {
			`{"owner":"acme"}`: "", `{"\u006fwner":"\u0061cme"}`: "", `{"owner":"acme","more":{"Owner":1}}`: "",
			`{"owner":"other"}`: fails, `{"owner":["acme"]}`: fails, `{}`: "no such key: owner", `null`: "no such key: owner",
			`{"owner":"other","owner":"acme"}`: "occurs twice", `{"owner":"acme","\u006fwner":"other"}`: "occurs twice",
			`{"owner":"acme","Owner":"other"}`: "differ only in case", `{"owner":"acme","a":[{"b":{"s":1,"ſ":2}}]}`: "differ only in case",
			`{"owner":"acme","a":"\ud800"}`: "not valid Unicode",
		},
		`!has(args.force)`:                   {`{}`: "", `{"force":true}`: fails, `{"Force":true}`: `must be written "force"`},
		`!("force" in args.o)`:               {`{"o":{}}`: "", `{"o":{"FORCE":true}}`: `must be written "force"`},
		`!args.?dryRun.orValue(false)`:       {`{}`: "", `{"dryrun":true}`: `must be written "dryRun"`},
		`args.n <= 100`:                      {`{"n":100}`: "", `{"n":1e2}`: "", `{"n":99.5,"id":1e400}`: "", `{"n":100.5}`: fails, `{"n":100.00000000000000000001}`: inexact, `{"n":-1e400}`: inexact, `{"n":"1"}`: "cannot be evaluated"},
		`args.n == 9007199254740993`:         {`{"n":9007199254740993}`: "", `{"n":9007199254740992}`: inexact, `{"n":9007199254740992.0}`: inexact},
		`args.n != 9007199254740992`:         {`{"n":7}`: "", `{"n":9007199254740993}`: inexact},
		`!(5 in args.l)`:                     {`{"l":[4]}`: "", `{"l":[5.00000000000000000001]}`: inexact},
		`args.l.all(a, args.l.all(b, a==b))`: {`{"l":[1,1]}`: "", `{"l":` + many + `}`: "cost limit"},
		`args.ok`:                            {`{"ok":true}`: "", `{"ok":"true"}`: "not true or false"},
		`inside(args.p, "/srv/notes")`: {
			`{"p":"/srv/notes"}`: "", `{"p":"/srv/notes/a/../..b"}`: "", `{"p":"/srv/notes/../x"}`: fails, `{"p":"/srv/notes-old/a"}`: fails,
			`{"p":"notes/a"}`: "must be absolute", `{"p":"/srv/notes/..\\x"}`: "backslash", `{"p":"/x\u0000/../srv/notes/a"}`: "NUL",
		},
		`inside(args.p, "docs")`: {
			`{"p":"docs/100%25 a..b/.../c"}`: "", `{"p":"docs/%2e%2E/a"}`: "encoded", `{"p":"docs/..%2fa"}`: "encoded", `{"p":"docs/.. "}`: "padded", `{"p":"docs/.\t./a"}`: "padded",
		},
		`!inside(args.p, "secret")`: {`{"p":"docs/a"}`: "", `{"p":"docs/../secret/a"}`: fails, `{"p":"../repo/secret"}`: "relative", `{"p":"~/a"}`: "relative", `{"p":""}`: "relative"},
	} {
		id := r.rule("box", "mirror", "--agent", "dev", "--when", when)
		for arguments, cause := range calls {
			if result := r.raw("box__mirror", arguments); cause == "" {
				harness.Equal(t, when, result.Get("structuredContent").Raw, arguments)
			} else {
				denied(t, result, id, when, cause)
			}
		}
		r.Run("rule", "remove", id)
	}
}

func TestEveryWayInObeys(t *testing.T) {
	r := start(t)
	file := filepath.Join(t.TempDir(), "written")
	id := r.rule("box", "append", "--everyone", "--when", `args.text == "good"`)
	bad := fmt.Sprintf(`{"name":%q,"text":"bad"}`, file)
	for _, client := range []*harness.Client{r.Connect(r.token), r.ConnectWith(r.OverStdio(r.token), harness.Modern, nil)} {
		result, err := client.Try("box__append", "name", file, "text", "bad")
		if err != nil || !result.IsError || !strings.Contains(harness.Text(result), id) {
			t.Errorf("the denial is no tool error: %v %s", err, harness.Marshal(result))
		}
		harness.Equal(t, "another tool", client.Call("box__echo", "text", "bad"), "bad")
	}
	denied(t, r.raw("box__append", bad, `,"task":{}`), id)
	status, _, reply := r.post("/v1/connectors/box/actions/append", bad)
	harness.Equal(t, reply, status, http.StatusForbidden)
	r.Fails(id, "call", "--agent", "dev", "box", "append", bad)
	r.Run("flow", "add", harness.TempFile(t, "name: f\nsteps:\n  - action: box.append\n    with: ${input}\n"))
	r.Fails(id, "flow", "run", "f", "--agent", "dev", "--input", bad)
	if _, err := os.Stat(file); err == nil {
		t.Error("a denied call ran")
	}
	harness.Equal(t, "the record", harness.Summaries(r.Audit("--event", "tool.call", "--outcome", "denied"), "tool", "detail")[5], "append rule "+id+": its condition does not hold")

	// A rule on a flow holds however it is run, and counts a run once.
	good := strings.Replace(bad, "bad", "good", 1)
	r.Run("grant", "patchbay", "f", "--agent", "dev")
	id = r.rule("patchbay", "f", "--agent", "dev", "--rate", "2/d")
	ran(t, r.raw("patchbay__f", good))
	for range 2 {
		status, _, reply = r.post("/v1/flows/f/runs", good, "Idempotency-Key", "k")
		harness.Equal(t, reply, status, http.StatusOK)
	}
	status, _, reply = r.post("/v1/flows/f/runs", good)
	harness.Equal(t, reply, status, http.StatusTooManyRequests)
	denied(t, r.raw("patchbay__f", good), id)
	r.Fails(id, "flow", "run", "f", "--agent", "dev", "--input", good)
	harness.Equal(t, "what ran", harness.Read(t, file), "goodgood")

	site := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer site.Close()
	r.Run("http", "allow", site.URL, "--agent", "dev", "--allow-private")
	r.rule("http", "--agent", "dev", "--when", `args.?method.orValue("GET") == "GET"`)
	for method, want := range map[string]int{"GET": http.StatusOK, "DELETE": http.StatusForbidden} {
		request := fmt.Sprintf(`{"url":%q,"method":%q}`, site.URL, method)
		status, _, reply = r.post("/v1/connectors/http/actions/request", request)
		harness.Equal(t, reply, status, want)
		harness.Equal(t, "explained", r.JSON("explain", "--agent", "dev", "http", "request", request).Get("decision").Str == "allowed", want == http.StatusOK)
	}
	r.Sweep(r.secret)
}

func TestNothingLiftsARule(t *testing.T) {
	r := start(t)
	r.Run("template", "add", "team")
	r.Run("agent", "edit", "dev", "--template", "team")
	global, team := r.rule("box", "--everyone", "--when", "args.a"), r.rule("box", "mirror", "--template", "team", "--when", "args.b")
	r.rule("box", "--agent", "dev", "--when", "true")
	holds := func() {
		t.Helper()
		denied(t, r.raw("box__mirror", `{"a":false,"b":true}`), global)
		denied(t, r.raw("box__mirror", `{"a":true,"b":false}`), team)
		ran(t, r.raw("box__mirror", `{"a":true,"b":true}`))
	}
	holds()
	r.addBox("--agent", "dev")
	holds()
	r.Run("server", "remove", "box", "--agent", "dev")
	r.Run("server", "remove", "box")
	harness.Equal(t, "with no server", r.JSON("rule", "list").Get("#.dormant").Raw, "[true,true,true]")
	harness.Contains(t, harness.Start(t).Run("apply", harness.TempFile(t, r.Run("export"))), "agents.dev.rules[0]")
	r.addBox()
	r.Stop(syscall.SIGKILL)
	r.Start()
	holds()

	r.token = r.JSON("agent", "import", harness.TempFile(t, r.Run("agent", "export", "dev")), "--name", "twin").Get("token").Str
	denied(t, r.raw("box__mirror", `{"a":true,"b":false}`), "args.b")
	harness.Contains(t, r.Run("agent", "edit", "dev", "--no-template"), "rules of the layer of template team no longer hold")
	r.Run("template", "remove", "team")
	r.Run("agent", "remove", "twin")
	r.Stop(syscall.SIGTERM)
	harness.Equal(t, "what is left", r.Start().JSON("rule", "list").Get("#.layer").Raw, `["global","agent"]`)
}

func TestARuleHoldsForACallWhoseServerIsStarting(t *testing.T) {
	for want, flags := range map[string][]string{"does not hold": {"--when", "false"}, "call again": {"--approve"}} {
		t.Run(want, func(t *testing.T) {
			r, hold := start(t), filepath.Join(t.TempDir(), "hold")
			r.Run("server", "add", "slow", "--grant-all", "--", "sh", "-c", `while [ -e "$0" ]; do echo held >"$0.seen"; sleep 0.05; done; exec "$1"`, hold, harness.Toolbox(t))
			harness.Write(t, hold, "")
			result := make(chan gjson.Result, 1)
			go func() { result <- r.raw("slow__echo", "{}") }()
			harness.Eventually(t, "the server starts", func() bool {
				_, err := os.Stat(hold + ".seen")
				return err == nil
			})
			id := r.rule(append([]string{"slow", "--everyone"}, flags...)...)
			_ = os.Remove(hold)
			denied(t, <-result, id, want)
			harness.Contains(t, r.last("tool.call").Raw, `"denied"`, id)
			harness.Equal(t, "the server's state", r.JSON("server", "show", "slow").Get("state").Str, "ready")
		})
	}
}

func TestBadRulesAreRefused(t *testing.T) {
	r := start(t)
	for want, args := range map[string][]string{
		`no layer has a server with the key "bx"; the nearest is "box"`: {"bx", "--everyone", "--approve"},
		`no tool named "ecko"; the nearest is "echo"`:                   {"box", "ecko", "--everyone", "--approve"},
		"say for whom":                       {"box", "--approve"},
		"no agent named":                     {"box", "--agent", "nobody", "--approve"},
		"say what the rule asks":             {"box", "--everyone"},
		"not valid CEL":                      {"box", "--everyone", "--when", "args.a =="},
		"no variable or function named acme": {"box", "--everyone", "--when", "args.a == acme"},
		"must give true or false":            {"box", "--everyone", "--when", "tool"},
		"missing closing":                    {"box", "--everyone", "--when", `tool.matches("(")`},
		"it is empty":                        {"box", "--everyone", "--rate", "1/s", "--when", ""},
		"given twice":                        {"box", "--everyone", "--when", "true", "--when", "false"},
		"holds a stored secret":              {"box", "--everyone", "--when", "args.a == '" + r.secret + "'"},
		`"0/s" must be like`:                 {"box", "--everyone", "--rate", "0/s"},
		`"5/week" must be like`:              {"box", "--everyone", "--rate", "5/week"},
	} {
		r.Fails(want, append([]string{"rule", "add"}, args...)...)
	}
	r.Fails("there is no rule", "rule", "remove", "rul_0")
	harness.Equal(t, "the rules", strings.TrimSpace(r.JSON("rule", "list").Raw), "[]")
	r.Sweep(r.secret)
}

func TestExportAndApply(t *testing.T) {
	r := start(t)
	id := r.rule("box", "pid", "echo", "--agent", "dev", "--when", "args.text != \"a: b\"\n&& true", "--rate", "5/m")
	r.rule("box", "--everyone", "--approve")
	exported := r.Run("export")
	harness.Contains(t, r.Run("apply", "--prune", harness.TempFile(t, exported)), "No changes")
	r.Run("validate", harness.TempFile(t, exported))
	changed := harness.TempFile(t, strings.Replace(exported, "5/m", "6/m", 1))
	harness.Contains(t, r.Run("apply", changed), "+ agents.dev.rules[0]", "at most 6/m", "kept without --prune: agents.dev.rules."+id)
	harness.Contains(t, r.Run("apply", "--prune", changed), "- agents.dev.rules."+id)
	harness.Equal(t, "the rules", r.JSON("rule", "list", "--agent", "dev").Get(`#.[layer,rate]`).Raw, `[["global"],["agent","6/m"]]`)
	for want, rule := range map[string]string{
		"line 3: rules[0].when":   "server: box\n    when: '1 +'",
		"line 2: rules[0].server": "server: nope\n    rate: 1/s",
		"at least one of":         "server: box",
	} {
		r.Fails(want, "apply", harness.TempFile(t, "rules:\n  - "+rule+"\n"))
	}
}

func TestExplain(t *testing.T) {
	r := start(t)
	tools := harness.TempFile(t, "look first\n")
	r.Run("server", "add", "lens", "--agent", "dev", "--", harness.Toolbox(t), "-tools", tools)
	r.Run("grant", "lens", "look", "--agent", "dev")
	when, ask := r.rule("lens", "--everyone", "--when", "args.n < 9", "--rate", "1/d"), r.rule("lens", "look", "--agent", "dev", "--approve", "--when", "args.n > 5")
	explain := func(want string, args ...string) {
		t.Helper()
		harness.Equal(t, fmt.Sprint(args), r.JSON(append([]string{"explain", "--agent", "dev"}, args...)...).Get(`[decision,rule,rules.#.effect,grants.#.drifted]`).Raw, want)
	}
	explain(`["allowed",["passes","passes"],[false]]`, "lens", "look", `{"n":1}`)
	explain(`["approval","`+ask+`",["passes","asks"],[false]]`, "lens", "look", `{"n":6}`)
	explain(`["denied","`+when+`",["denies","asks"],[false]]`, "lens", "look", `{"n":9}`)
	explain(`["denied",[],[]]`, "lens", "echo")
	harness.Contains(t, r.Run("explain", "--agent", "dev", "lens", "look", `{"n":1}`), "Allowed", "from the layer of agent dev", "to agent dev, pinned to", when+" passes")
	harness.Contains(t, r.Run("explain", "--agent", "dev", "lense", "look"), "Denied", `the nearest is "lens"`)
	harness.Equal(t, "calls on record", len(r.Audit("--event", "tool.call")), 0)

	r.Fails("unexpected additional properties", "call", "--agent", "dev", "lens", "look", `{"n":1}`) // the server's words: the rate was still whole
	harness.Contains(t, r.Run("explain", "--agent", "dev", "lens", "look", `{"n":1}`), "Denied", "its rate is used up")
	harness.Write(t, tools, "look second\n")
	r.Run("server", "sync", "lens", "--agent", "dev")
	explain(`["denied",[],[true]]`, "lens", "look", `{"n":1}`)
	r.Run("pause")
	harness.Contains(t, r.Run("explain", "--agent", "dev", "box", "echo"), "Denied", "paused")
}
