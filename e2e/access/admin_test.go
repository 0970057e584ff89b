//go:build linux

package access

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"patchbay/e2e/harness"
)

// holder adds an admin token, and returns the gateway as its holder has it. The sweep has not seen the token.
func holder(g *harness.Gateway, args ...string) (_ *harness.Gateway, token string) {
	g.T.Helper()
	unseen := g.For(g.T)
	unseen.Seen = new(harness.Buffer)
	token = unseen.JSON(append([]string{"admin-token", "add"}, args...)...).Get("token").Str
	return remote(g, g.URL, "PATCHBAY_ADMIN_TOKEN="+token), token
}

func TestAdminTokens(t *testing.T) {
	t.Parallel()
	g := harness.New(t)
	g.Env = append(g.Env, "PATCHBAY_ADMIN_TOKEN="+firstToken)
	first := remote(g.Start(), g.URL, "PATCHBAY_ADMIN_TOKEN="+firstToken)
	deploy, token := holder(first, "deploy", "--expires", "30d")
	brief, _ := holder(deploy, "brief", "--read-only", "--expires", time.Now().Add(3*time.Second).Format(time.RFC3339))
	agent := withToolbox(deploy)
	for name, want := range map[string]string{"Deploy": "revoke it", "socket": "reserved", "a b": "letters", "": "letters", token: "no token"} {
		g.Fails(want, "admin-token", "add", name)
	}
	g.Fails("in the future", "admin-token", "add", "late", "--expires", "2001-01-01")
	g.Fails("without that variable", "admin-token", "revoke", "token")
	g.Fails("no admin token with that name", "admin-token", "revoke", token)
	harness.Equal(t, "an admin token as an agent's", status(g, http.MethodPost, "/mcp", ping, "Authorization", "Bearer "+token), 401)
	g.For(t).Connect(agent).Call("box__has", "name", "X", "text", token+" "+firstToken)

	g.Stop(syscall.SIGTERM)
	g.Start()
	harness.Eventually(t, "the brief token has expired", func() bool { return strings.Contains(deploy.Run("admin-token", "list"), "expired") })
	brief.Fails("is expired", "agent", "list")
	harness.Contains(t, deploy.Run("admin-token", "revoke", "DEPLOY"), "Revoked")
	deploy.Fails("is revoked", "agent", "list")
	holder(g, "deploy")
	deploy.Fails("is revoked", "agent", "list")
	harness.Equal(t, "the list", harness.Summaries(g.JSON("admin-token", "list").Array(), "name", "readOnly", "state", "token"),
		[]string{"token false active ", "deploy false revoked ", "brief true expired ", "deploy false active "})
	harness.Equal(t, "the record", harness.Summaries(g.Audit("--outcome", "ok"), "event", "actor")[:4],
		[]string{"admin-token.add admin:token", "admin-token.add admin:deploy", "agent.add admin:deploy", "server.add admin:deploy"})
	harness.Equal(t, "the refusals", slices.Compact(harness.Summaries(g.Audit("--event", "admin.authenticate"), "actor", "detail")),
		[]string{"admin:brief the admin token is expired", "admin:deploy the admin token is revoked"})
	remote(g, g.URL, "PATCHBAY_ADMIN_TOKEN=a-guess").Fails("send an admin token", "agent", "list")
	harness.Equal(t, "a guess", g.Audit("--event", "admin.authenticate", "--limit", "1")[0].Get("detail").Str, "the admin token is not known")
	g.Sweep(token, firstToken)
}

func TestStartingWithAStoredTokenDoesNotWidenIt(t *testing.T) {
	t.Parallel()
	g := harness.Start(t)
	viewer, token := holder(g, "viewer", "--read-only")
	g.Stop(syscall.SIGTERM)
	g.Env = append(g.Env, "PATCHBAY_ADMIN_TOKEN="+token)
	g.Start()
	viewer.Fails("read-only", "pause")
}

func TestReadOnlyChangesNothing(t *testing.T) {
	t.Parallel()
	g := harness.Start(t)
	withToolbox(g)
	viewer, token := holder(g, "viewer", "--read-only")
	_, own := signIn(viewer, g.URL)
	exported, recorded := viewer.Run("export"), len(g.Audit("--outcome", "ok"))

	_, document := g.API(http.MethodGet, "/openapi.json", "")
	var allowed []string
	document.Get("paths").ForEach(func(path, methods gjson.Result) bool {
		target := regexp.MustCompile(`\{\w+\}`).ReplaceAllString(strings.NewReplacer("{agent}", "dev", "{key}", "box").Replace(path.Str), "viewer")
		for method, operation := range methods.Map() {
			method = strings.ToUpper(method)
			overTCP := status(g, method, target, "{}", "Authorization", "Bearer "+token)
			overSocket, _ := g.API(method, strings.TrimPrefix(target, "/api/v1"), "{}", "Authorization", "Bearer "+token)
			harness.Equal(t, method+" "+target+" through the socket", overSocket, overTCP)
			if method == http.MethodGet && overTCP != 200 && overTCP != 404 {
				t.Errorf("GET %s gave %d", target, overTCP)
			} else if method != http.MethodGet && overTCP != http.StatusForbidden {
				allowed = append(allowed, operation.Get("operationId").Str)
			}
		}
		return true
	})
	slices.Sort(allowed)
	harness.Equal(t, "what is allowed besides GET", allowed, []string{"addSignIn", "explainCall", "verifyAudit"})
	viewer.Fails("viewer is read-only", "run", "dev", "--", "true")
	viewer.Fails("viewer is read-only", "call", "--agent", "dev", "box", "echo")
	viewer.Fails("viewer is read-only", "connect", "dev", "cursor")
	viewer.Run("audit", "verify")

	source := harness.Read(t, filepath.Join(harness.Root(), "internal", "console", "console.go"))
	_, actions, _ := strings.Cut(source, "func(*visit) (outcome, error){")
	actions, _, _ = strings.Cut(actions, "} {")
	paths := regexp.MustCompile(`"(/[a-z/]+)":`).FindAllStringSubmatch(actions, -1)
	harness.Equal(t, "the console's actions are found", len(paths) > 30, true)
	for _, path := range paths {
		if path := path[1]; path != "/signout" && path != "/audit/verify" && path != "/rules/explain" {
			harness.Equal(t, "POST "+path, status(g, http.MethodPost, path, "paused=1&agent=dev&server=box&name=n", own...), http.StatusForbidden)
		}
	}
	_, _, page := g.HTTP(http.MethodGet, "/agents/dev", "", own...)
	harness.Contains(t, page, "<strong>viewer</strong>", "change nothing")
	harness.Equal(t, "the debugger, verifying and signing out", []int{
		status(g, http.MethodGet, "/oauth", "", own...), status(g, http.MethodPost, "/audit/verify", "", own...), status(g, http.MethodPost, "/signout", "", own...),
	}, []int{403, 200, 200})

	harness.Equal(t, "the configuration", g.Run("export"), exported)
	harness.Equal(t, "what has happened", len(g.Audit("--outcome", "ok")), recorded)
	harness.Equal(t, "the refusal", harness.Summaries(g.Audit("--event", "admin.authorize"), "actor", "outcome")[0], "admin:viewer denied")
	g.Sweep(token)
}

func TestRevokingEndsWhatATokenHasBegun(t *testing.T) {
	t.Parallel()
	g := harness.Start(t)
	withToolbox(g)
	ops, _ := holder(g, "ops")
	_, own := signIn(ops, g.URL)
	unused := strings.TrimPrefix(ops.JSON("console", "--no-browser").Get("url").Str, g.URL)
	harness.Equal(t, "a change in the console", status(g, http.MethodPost, "/pause", "", own...), 200)
	follow := harness.Spawn(t, ops.Command("audit", "list", "--follow"))
	run := harness.Spawn(t, ops.Command("run", "dev", "--", "sh", "-c", "echo $PATCHBAY_TOKEN; exec sleep 600"))
	runToken := regexp.MustCompile(`pbt_\w{52}`)
	harness.Eventually(t, "the run has begun", func() bool {
		return runToken.MatchString(run.Output.String()) && strings.Contains(follow.Output.String(), "run.start")
	})
	statuses := func() []int {
		return []int{status(g, http.MethodGet, "/agents", "", own...), status(g, http.MethodPost, "/mcp", ping, "Authorization", "Bearer "+runToken.FindString(run.Output.String()))}
	}
	harness.Equal(t, "the session and the run", statuses(), []int{200, 200})

	g.Run("admin-token", "revoke", "ops")
	harness.Equal(t, "the session, the run and the link", append(statuses(), status(g, http.MethodGet, unused, "")), []int{401, 401, 401})
	harness.Eventually(t, "the run is told", func() bool { return strings.Contains(run.Output.String(), "the admin token is revoked") })
	harness.Eventually(t, "following ends", func() bool { return strings.Contains(follow.Output.String(), "the admin token has ended") })
	harness.Contains(t, fmt.Sprint(harness.Summaries(g.Audit(), "event", "actor")), "console.signin admin:ops", "gateway.resume admin:ops", "run.start admin:ops")
}
