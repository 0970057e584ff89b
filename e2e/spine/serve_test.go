package spine

import (
	"database/sql"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"
	_ "modernc.org/sqlite"

	"patchbay/e2e/harness"
)

func TestServeRefusesAndOverwritesNothing(t *testing.T) {
	t.Parallel()
	marker := harness.Marker()
	g, token := withToolbox(t, "--env", "LICENSE="+marker)
	serve := []string{"serve", "--listen", "127.0.0.1:0"}
	g.Fails("already running", serve...)
	g.Run("agent", "list")
	harness.Equal(t, "a clean shutdown", g.Stop(syscall.SIGINT), 0)
	g.Fails("patchbay serve", "agent", "list")
	g.Fails("not a loopback address", "serve", "--listen", ":0")

	keyFile, database := filepath.Join(g.Home, "master.key"), filepath.Join(g.Home, "patchbay.db")
	for path, want := range map[string]os.FileMode{g.Home: 0o700, keyFile: 0o600, database: 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v", path, info.Mode(), err)
		}
	}
	key, stored := harness.Read(t, keyFile), harness.Read(t, database)
	for text, want := range map[string]string{strings.Repeat("A", 43) + "=": "does not open this store", "short": "holds no master key", "": "holds no master key"} {
		harness.Write(t, keyFile, text)
		g.Fails(want, serve...)
		harness.Equal(t, "the key file", harness.Read(t, keyFile), text)
	}
	if err := os.Remove(keyFile); err != nil {
		t.Fatal(err)
	}
	g.Fails("the master key is missing", serve...)
	harness.Equal(t, "the store is unchanged", harness.Read(t, database) == stored, true)

	g.Env = append(g.Env, "PATCHBAY_KEY="+key)
	harness.Equal(t, "the secret, under the same key", g.Start().Connect(token).Call("box__has", "name", "LICENSE", "text", marker), "true")
	g.Stop(syscall.SIGTERM)
	if _, err := os.Stat(keyFile); err == nil {
		t.Error("a key from the environment was written to disk")
	}

	db, err := sql.Open("sqlite", database)
	if err == nil {
		_, err = db.Exec(`INSERT INTO goose_db_version (version_id, is_applied) VALUES (999, 1)`)
	}
	if err != nil || db.Close() != nil {
		t.Fatal(err)
	}
	stored = harness.Read(t, database)
	g.Fails("from a newer Patchbay", serve...)
	harness.Equal(t, "the newer store is unchanged", harness.Read(t, database) == stored, true)
	harness.Write(t, database, "")
	g.Fails("the store is missing", serve...)
}

func TestShutdownFinishesCalls(t *testing.T) {
	t.Parallel()
	g, token := withToolbox(t)
	client, started, answered := g.Connect(token), harness.TempFile(t, ""), make(chan error)
	go func() {
		_, err := client.Try("box__append", "name", started, "text", "x", "ms", 500)
		answered <- err
	}()
	harness.Eventually(t, "the call runs", func() bool { return harness.Read(t, started) != "" })
	child := harness.Descendants(g.Cmd.Process.Pid)[0]
	harness.Equal(t, "exit status, answer and child", []any{g.Stop(syscall.SIGTERM), <-answered, harness.Alive(child)}, []any{0, nil, false})
}

func TestDeepDataFolder(t *testing.T) {
	t.Parallel()
	g := harness.New(t)
	g.Home = filepath.Join(g.Home, strings.Repeat("a folder #?% ", 12))
	g.Env = append(g.Env, "PATCHBAY_HOME="+g.Home)
	g.Start().Agent("dev")
	harness.Equal(t, "agents", g.JSON("agent", "list").Get("#.name").Raw, `["dev"]`)
}

func TestClosedByDefault(t *testing.T) {
	t.Parallel()
	g, token := withToolbox(t)
	agent := []string{"Authorization", "Bearer " + token}
	for _, c := range []struct {
		method, path string
		headers      []string
		want         int
	}{
		{"GET", "/healthz", nil, 200},
		{"GET", "/readyz", nil, 200},
		{"POST", "/mcp", nil, 401},
		{"POST", "/mcp/absent", nil, 401},
		{"POST", "/mcp", agent, 200},
		{"POST", "/mcp/absent", agent, 404},
		{"POST", "/mcp", append(agent[:2:2], "Origin", "http://localhost:5173"), 200},
		{"POST", "/mcp", append(agent[:2:2], "Host", "[::1]:1"), 200},
		{"POST", "/mcp", append(agent[:2:2], "Origin", "https://localhost.example.com"), 403},
		{"POST", "/mcp", append(agent[:2:2], "Origin", "null"), 403},
		{"POST", "/mcp", append(agent[:2:2], "Host", "127.0.0.1.example.com"), 403},
		{"GET", "/api/v1/agents", nil, 401},
		{"GET", "/api/v1/agents", []string{"Authorization", "Bearer "}, 401},
		{"GET", "/api/v1/agents", agent, 401},
		{"GET", "/api/v1/openapi.json", nil, 401},
		{"PUT", "/api/v1/no//such/../route", nil, 401},
	} {
		if status, _, reply := g.HTTP(c.method, c.path, `{"jsonrpc":"2.0","id":1,"method":"ping"}`, c.headers...); status != c.want {
			t.Errorf("%s %s %v gave %d, want %d: %s", c.method, c.path, c.headers, status, c.want, reply)
		}
	}
	g.Env = append(g.Env, "PATCHBAY_TOKEN="+token)
	g.Fails("PATCHBAY_TOKEN is set", "agent", "list")
}

func TestAdminOverTCP(t *testing.T) {
	t.Parallel()
	g, adminToken := harness.New(t), "Ad9mN4kT7xQ2vB8rW5zLc3Hs"
	g.Env = append(g.Env, "PATCHBAY_ADMIN_TOKEN="+adminToken)
	g.Start()
	g.Env = append(harness.Environment(t), "PATCHBAY_URL="+g.URL)
	g.Fails("PATCHBAY_ADMIN_TOKEN is needed", "agent", "list")
	g.Env = append(g.Env, "PATCHBAY_ADMIN_TOKEN=wrong")
	g.Fails("send an admin token", "agent", "list")
	g.Env = append(g.Env, "PATCHBAY_ADMIN_TOKEN="+adminToken)
	g.Agent("dev")
	harness.Equal(t, "the record", harness.Summaries(g.Audit("--outcome", "ok"), "event", "actor"), []string{"agent.add admin:token"})

	status, _, document := g.HTTP(http.MethodGet, "/api/v1/openapi.json", "", "Authorization", "Bearer "+adminToken)
	request := gjson.Get(document, "components.schemas.ServerRequest")
	harness.Equal(t, "the OpenAPI document", []any{status, request.Get("properties.env.additionalProperties.oneOf.#.type").Raw, request.Get("required").Raw},
		[]any{200, `["string","boolean"]`, ""})
	status, _, _ = g.HTTP(http.MethodPost, "/mcp", "{}", "Authorization", "Bearer "+adminToken)
	harness.Equal(t, "the admin token as an agent's", status, http.StatusUnauthorized)
	g.Sweep(adminToken)
}
