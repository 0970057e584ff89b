// Package replicas tests gateways that share a real PostgreSQL database, and backups, against the built binary.
package replicas

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"patchbay/e2e/harness"
	"patchbay/e2e/postgres"
)

func TestMain(m *testing.M) {
	defer postgres.Stop()
	m.Run()
}

// A pair is two replicas whose agent dev has all of the server box, with a secret in KEY.
type pair struct {
	a, b                         *harness.Gateway
	database, key, token, secret string
}

func startPair(t *testing.T, flags ...string) pair {
	t.Helper()
	t.Parallel()
	return pairOn(t, postgres.Database(t), flags...)
}

func pairOn(t *testing.T, database string, flags ...string) pair {
	p := pair{database: database, key: harness.NewKey(), secret: harness.Marker()}
	p.a, p.b = harness.Replica(t, database, p.key), harness.Replica(t, database, p.key)
	together(func() { p.a.Start(flags...) }, func() { p.b.Start(flags...) })
	p.token = p.a.Agent("dev")
	p.b.Run("server", "add", "box", "--agent", "dev", "--grant-all", "--env", "KEY="+p.secret, "--", harness.Toolbox(t))
	p.a.Run("agent", "show", "dev") // an admin's request brings a replica up to date
	return p
}

func together(work ...func()) {
	var running sync.WaitGroup
	for _, do := range work {
		running.Go(do)
	}
	running.Wait()
}

var client = &http.Client{Timeout: harness.Patience, Transport: &http.Transport{MaxIdleConnsPerHost: 32}}

// post returns the reply, or the error as JSON. Headers come as a name and then its value.
func post(ctx context.Context, url, token, body string, headers ...string) (gjson.Result, http.Header) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}, "Accept": {"application/json"}}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := client.Do(request)
	var reply []byte
	if err == nil {
		defer response.Body.Close()
		reply, err = io.ReadAll(response.Body)
	}
	if err != nil || !gjson.ValidBytes(reply) {
		return gjson.Parse(harness.Marshal(map[string]string{"failure": fmt.Sprint(err, string(reply))})), nil
	}
	return gjson.ParseBytes(reply), response.Header
}

// call calls a tool of box in the modern era.
func call(url, token, tool, arguments string) gjson.Result {
	reply, _ := post(context.Background(), url+"/mcp/box", token, fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":%s,`+
		`"_meta":{"io.modelcontextprotocol/protocolVersion":%q,"io.modelcontextprotocol/clientCapabilities":{}}}}`, tool, arguments, harness.Modern),
		"MCP-Protocol-Version", harness.Modern, "Mcp-Method", "tools/call", "Mcp-Name", tool)
	return reply
}

func text(reply gjson.Result) string { return reply.Get("result.content.0.text").Str }

func echoes(g *harness.Gateway, token string) bool {
	return text(call(g.URL, token, "echo", `{"text":"hello"}`)) == "hello"
}

func holds(file, want string) bool {
	text, _ := os.ReadFile(file)
	return string(text) == want
}

func ready(g *harness.Gateway) bool {
	status, _, _ := g.HTTP(http.MethodGet, "/readyz", "")
	return status == http.StatusOK
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
