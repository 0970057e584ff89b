// Package releases opens what each release has stored. A folder of testdata is never changed once it is
// released; `go test ./e2e/releases -store NAME` adds one from the present build.
package releases

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/pem"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"patchbay/e2e/harness"
	"patchbay/e2e/postgres"
	"patchbay/e2e/vendors"
)

var name = flag.String("store", "", "store a fixture of the present build under this name")

func TestMain(m *testing.M) {
	defer postgres.Stop()
	m.Run()
}

const (
	boxKey = "made-up-key-0123456789"
	flow   = "name: greet\nsteps:\n- {id: say, action: box.echo, with: {text: 'Hello, ${input.name}'}}\noutput: '${say.content[0].text}'\n"
)

// readings are the routes whose answers a fixture keeps.
var readings = []string{
	"/config", "/agents", "/agents/dev/tokens", "/admin-tokens", "/templates", "/servers", "/servers/box?template=reader", "/servers/signed", "/rules?agent=dev",
	"/webhook", "/flows/greet", "/flow-runs",
}

// volatile matches the places in those answers that depend on the machine or on the running gateway.
var volatile = regexp.MustCompile(`\.(confinement|notes|processes|sessions)\b`)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEachReleaseOpensWhole(t *testing.T) {
	if *name != "" {
		store(t, *name)
	}
	folders, _ := filepath.Glob("testdata/*")
	if len(folders) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, folder := range folders {
		folder, _ = filepath.Abs(folder)
		key := harness.Read(t, filepath.Join(folder, "data", "master.key"))
		for form, open := range map[string]func(*testing.T) *harness.Gateway{
			"data folder": func(t *testing.T) *harness.Gateway {
				g := harness.New(t)
				check(t, os.CopyFS(g.Home, os.DirFS(filepath.Join(folder, "data"))))
				return g
			},
			"backup": func(t *testing.T) *harness.Gateway {
				g := harness.Replica(t, "", key)
				g.Run("restore", filepath.Join(folder, "backup"))
				return g
			},
			"PostgreSQL": func(t *testing.T) *harness.Gateway {
				database := postgres.Database(t)
				check(t, postgres.Exec(database, harness.Read(t, filepath.Join(folder, "postgres.sql"))))
				return harness.Replica(t, database, key)
			},
		} {
			t.Run(filepath.Base(folder)+"/"+form, func(t *testing.T) {
				t.Parallel()
				wantWhole(open(t).Start(), folder)
			})
		}
	}
}

func wantWhole(g *harness.Gateway, folder string) {
	t, kept := g.T, gjson.Parse(harness.Read(g.T, filepath.Join(folder, "expected.json")))
	for path, want := range kept.Get("readings").Map() {
		_, got := g.API(http.MethodGet, path, "")
		wantWithin(t, path, got, want)
	}
	events := g.Audit()
	for i, want := range kept.Get("events").Array() {
		wantWithin(t, fmt.Sprint("event ", i), events[min(i, len(events)-1)], want)
	}
	harness.Contains(t, g.Run("audit", "verify", "--checkpoint", filepath.Join(folder, "checkpoint")), "intact", "Found 1 head")

	bearer := func(token string) []string { return []string{"Authorization", "Bearer " + kept.Get(token).Str} }
	admitted, _, _ := g.HTTP(http.MethodGet, "/api/v1/agents", "", bearer("admin")...)
	refused, _, _ := g.HTTP(http.MethodGet, "/v1/flows", "", bearer("revoked")...)
	harness.Equal(t, "the admin's token and a revoked one", []int{admitted, refused}, []int{200, 401})
	_, _, replayed := g.HTTP(http.MethodPost, "/v1/flows/greet/runs", `{"name":"Zoë"}`, append(bearer("token"), "Idempotency-Key", "one")...)
	wantWithin(t, "the run with a key", gjson.Parse(replayed), kept.Get("run"))
	g.Run("server", "edit", "box", "--template", "reader", "--", harness.Toolbox(t))
	client := g.Connect(kept.Get("token").Str)
	harness.Equal(t, "the secret, through a pinned tool", client.Call("box__has", "name", "KEY", "text", boxKey), "true")
	result, _ := client.Try("box__echo", "text", "forbidden")
	harness.Contains(t, harness.Text(result), "its condition does not hold")
	g.Run("audit", "verify")
}

// wantWithin lets a later release say more than an earlier one did, and nothing else.
func wantWithin(t testing.TB, place string, got, want gjson.Result) {
	switch {
	case volatile.MatchString(place):
	case want.IsObject():
		fields := got.Map()
		for name, field := range want.Map() {
			wantWithin(t, place+"."+name, fields[name], field)
		}
	case want.IsArray() && len(got.Array()) == len(want.Array()):
		for i, element := range want.Array() {
			wantWithin(t, fmt.Sprint(place, ".", i), got.Array()[i], element)
		}
	case got.Type != want.Type || got.String() != want.String():
		t.Errorf("%s is %.200s, and was %.200s", place, got.Raw, want.Raw)
	}
}

// store adds a fixture of the present build.
func store(t *testing.T, name string) {
	folder, _ := filepath.Abs(filepath.Join("testdata", name))
	check(t, os.MkdirAll("testdata", 0o755))
	check(t, os.Mkdir(folder, 0o755))
	g, kept := fill(t)
	harness.Write(t, filepath.Join(folder, "checkpoint"), g.Run("audit", "checkpoint"))
	answers := map[string]any{}
	for _, path := range readings {
		status, answer := g.API(http.MethodGet, path, "")
		harness.Equal(t, path, status, http.StatusOK)
		answers[path] = answer.Value()
	}
	var events []any
	for _, event := range g.Audit() {
		events = append(events, event.Value())
	}
	kept["readings"], kept["events"] = answers, events
	harness.Write(t, filepath.Join(folder, "expected.json"), gjson.Get(harness.Marshal(kept), "@pretty").Raw)
	g.Run("backup", filepath.Join(folder, "backup"))
	g.Stop(syscall.SIGTERM)
	check(t, os.CopyFS(filepath.Join(folder, "data", "audit"), os.DirFS(filepath.Join(g.Home, "audit"))))
	for _, file := range []string{"patchbay.db", "master.key"} {
		harness.Write(t, filepath.Join(folder, "data", file), harness.Read(t, filepath.Join(g.Home, file)))
	}

	database := postgres.Database(t)
	replica := harness.Replica(t, database, harness.Read(t, filepath.Join(g.Home, "master.key")))
	replica.Run("restore", filepath.Join(folder, "backup"))
	harness.Write(t, filepath.Join(replica.Home, "replica"), "first")
	replica.Start().Run("pause")
	replica.Run("resume")
	replica.Stop(syscall.SIGTERM)
	dump, err := postgres.Dump(database)
	check(t, err)
	harness.Write(t, filepath.Join(folder, "postgres.sql"), dump)
}

// issuer serves the keys of an OIDC issuer, and returns the flags that name it.
func issuer(t *testing.T) string {
	public, _, _ := ed25519.GenerateKey(nil)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"issuer":"https://%s","jwks_uri":"https://%[1]s/keys","keys":[{"kty":"OKP","crv":"Ed25519","kid":"1","x":%q}]}`, r.Host, base64.RawURLEncoding.EncodeToString(public))
	}))
	t.Cleanup(server.Close)
	return "--issuer " + server.URL + " --ca-file " + harness.TempFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
}

// fill returns a gateway with one of everything, and the tokens that it has handed out.
func fill(t *testing.T) (*harness.Gateway, map[string]any) {
	v := vendors.New(t)
	g, dir := v.Gateway, filepath.Join(os.TempDir(), "fixture")
	t.Cleanup(func() { os.RemoveAll(dir) })
	check(t, os.Chmod(harness.Write(t, filepath.Join(dir, "toolbox"), harness.Read(t, harness.Toolbox(t))), 0o755))
	g.Dir, g.Env = dir, append(g.Env, "PATH=/usr/bin:/bin")
	hook := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer hook.Close()
	run := func(lines ...string) {
		for _, line := range lines {
			g.Run(strings.Fields(line)...)
		}
	}
	run("template add reader --description Reads", "server add box --template reader --env KEY="+boxKey+" --env REGION=us-east-1 -- ./toolbox",
		"grant box echo has --template reader", "server add signed --oauth --allow-private --url "+v.MCP, "server add off --disabled --no-network -- ./toolbox")
	kept := map[string]any{"token": g.JSON("agent", "add", "dev", "--template", "reader").Get("token").Str, "admin": g.JSON("admin-token", "add", "ops", "--read-only").Get("token").Str}
	revoked := g.JSON("token", "add", "dev")
	kept["revoked"] = revoked.Get("token").Str
	run("token revoke dev "+revoked.Get("id").Str, "agent add Zoë", "server mask signed --agent Zoë", "pause --agent Zoë", "agent edit dev --project-dir /usr",
		"agent trust dev --audience patchbay --subject repo:acme/* --allow-private "+issuer(t), "http allow https://example.com --agent dev",
		`rule add box echo --agent dev --when args.text!="forbidden"`, "rule add box --agent dev --rate 100/m", "rule add signed --everyone --approve",
		"flow add "+harness.Write(t, filepath.Join(dir, "greet.yaml"), flow), "grant patchbay greet --agent dev")
	g.API(http.MethodPut, "/webhook", `{"url":"`+hook.URL+`/made-up","allowPrivate":true}`)
	_, login := g.API(http.MethodPost, "/servers/signed/login", "")
	response, err := http.Get(login.Get("authorizationUrl").Str)
	check(t, err)
	check(t, response.Body.Close())
	_, _, ran := g.HTTP(http.MethodPost, "/v1/flows/greet/runs", `{"name":"Zoë"}`, "Authorization", "Bearer "+kept["token"].(string), "Idempotency-Key", "one")
	kept["run"] = gjson.Parse(ran).Value()
	harness.Contains(t, ran+g.Run("server", "show", "signed")+g.Run("webhook", "show"), "Hello, Zoë", "8 tools", hook.URL)
	g.Connect(kept["token"].(string)).Refused("Unknown tool", "box__crash")
	return g, kept
}
