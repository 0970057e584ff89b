//go:build linux

// Package access tests who may reach a shared gateway: over TLS or a proxy, with admin tokens, and with OIDC tokens.
package access

import (
	"net/http"
	"strings"
	"testing"

	"patchbay/e2e/harness"
)

// A gateway here listens on every interface.
func TestMain(m *testing.M) { harness.Isolate(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// remote returns the gateway as a machine with no data folder of it has it.
func remote(g *harness.Gateway, url string, env ...string) *harness.Gateway {
	far := g.For(g.T)
	far.URL, far.Env = url, append(append(harness.Environment(g.T), "PATCHBAY_URL="+url), env...)
	return far
}

func withToolbox(g *harness.Gateway) (token string) {
	token = g.Agent("dev")
	g.Run("server", "add", "box", "--grant-all", "--", harness.Toolbox(g.T))
	return token
}

// signIn opens a new link, and returns the cookie as it was set, and the headers of the console's script.
func signIn(g *harness.Gateway, origin string, headers ...string) (cookie string, own []string) {
	g.T.Helper()
	link, found := strings.CutPrefix(g.JSON("console", "--no-browser").Get("url").Str, origin)
	status, header, _ := g.HTTP(http.MethodGet, link, "", headers...)
	if !found || status != http.StatusSeeOther {
		g.T.Fatalf("the link %s gave %d", link, status)
	}
	sent, _, _ := strings.Cut(header.Get("Set-Cookie"), ";")
	return header.Get("Set-Cookie"), append(headers, "Cookie", sent, "Origin", origin, "Patchbay-Key", strings.TrimPrefix(header.Get("Location"), "/#key="),
		"Accept", "text/html", "Content-Type", "application/x-www-form-urlencoded")
}

func status(g *harness.Gateway, method, path, body string, headers ...string) int {
	g.T.Helper()
	status, _, _ := g.HTTP(method, path, body, headers...)
	return status
}

const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`
