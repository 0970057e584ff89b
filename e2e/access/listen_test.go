//go:build linux

package access

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"patchbay/e2e/harness"
	"patchbay/e2e/vendors"
)

const firstToken = "Ad9mN4kT7xQ2vB8rW5zLc3Hs"

func TestServeRefusesAnUnsafePort(t *testing.T) {
	t.Parallel()
	g, one, other := harness.New(t), harness.NewCertificate(t, t.TempDir()), harness.NewCertificate(t, t.TempDir())
	for _, c := range [][]string{
		{"--public-url https://NAME", "--listen", "0.0.0.0:0"},
		{"must be like https", "--public-url", "http://gateway.test"},
		{"no user, path or query", "--public-url", "https://gateway.test/patchbay"},
		{"together", "--tls-cert", one.Cert},
		{"no such file", "--tls-cert", "absent", "--tls-key", one.Key},
		{"does not match", "--tls-cert", one.Cert, "--tls-key", other.Key},
	} {
		g.Fails(c[0], append([]string{"serve", "--listen", "127.0.0.1:0"}, c[1:]...)...)
	}
}

func TestNoTokenOverPlainHTTP(t *testing.T) {
	t.Parallel()
	g := harness.New(t)
	admin, agent := remote(g, "http://gateway.test:7433", "PATCHBAY_ADMIN_TOKEN="+firstToken), remote(g, "http://gateway.test", "PATCHBAY_TOKEN=pbt_x")
	admin.Fails("unencrypted", "agent", "list")
	admin.Fails("unencrypted", "connect", "dev", "cursor")
	admin.Fails("unencrypted", "run", "dev", "--", "true")
	agent.Fails("unencrypted", "run", "dev", "--", "true")
	agent.Fails("unencrypted", "stdio")
}

// usesEveryWay does what a team does from another machine.
func usesEveryWay(t *testing.T, g *harness.Gateway, public string, p harness.Certificate) {
	t.Helper()
	remote(g, public, "PATCHBAY_ADMIN_TOKEN="+firstToken).Fails("SSL_CERT_FILE", "agent", "list")
	admin := remote(g, public, "PATCHBAY_ADMIN_TOKEN="+firstToken, "SSL_CERT_FILE="+p.Cert)
	admin.TLS = p.Trust
	token := withToolbox(admin)
	harness.Contains(t, g.Run("token", "add", "dev"), public+"/mcp")
	harness.Contains(t, g.Run("console", "--no-browser"), public+"/signin/")
	harness.Contains(t, admin.Run("connect", "dev", "cursor", "--print"), public, p.Cert)
	harness.Equal(t, "over HTTP", admin.Connect(token).Call("box__echo", "text", "hi"), "hi")
	harness.Equal(t, "through stdio", admin.ConnectWith(admin.OverStdio(token), harness.Modern, nil).Call("box__echo", "text", "hi"), "hi")
	harness.Equal(t, "a run", admin.Run("run", "dev", "--", "printenv", "PATCHBAY_URL"), public+"\n")
	remote(g, public, "PATCHBAY_TOKEN="+token).Fails("is not trusted", "stdio")
	_, _, document := admin.HTTP(http.MethodGet, "/v1/openapi.json", "", "Authorization", "Bearer "+token)
	harness.Contains(t, document, `"`+public)

	follow := harness.Spawn(t, admin.Command("audit", "list", "--follow"))
	harness.Eventually(t, "the record is followed", func() bool { return strings.Contains(follow.Output.String(), "tool.call") })
	cookie, own := signIn(admin, public)
	harness.Contains(t, cookie, "; Secure")
	harness.Equal(t, "a change in the console", status(admin, http.MethodPost, "/pause", "", own...), http.StatusOK)
	_, _, page := admin.HTTP(http.MethodGet, "/agents/dev?tab=connect", "", own...)
	harness.Contains(t, page, public+"/mcp")
	g.Sweep(firstToken)
}

func TestOwnTLS(t *testing.T) {
	t.Parallel()
	g := harness.New(t)
	p := harness.NewCertificate(t, g.Dir, "gateway.test")
	g.Env, g.TLS = append(g.Env, "PATCHBAY_ADMIN_TOKEN="+firstToken, "SSL_CERT_FILE="+p.Cert), p.Trust
	g.Start("--tls-cert", p.Cert, "--tls-key", p.Key)
	usesEveryWay(t, g, g.URL, p)
	harness.Equal(t, "a local run", g.Run("run", "dev", "--", "printenv", "PATCHBAY_URL"), g.URL+"\n")
	harness.Equal(t, "a name in the certificate, and another", []int{
		status(g, http.MethodPost, "/mcp", ping, "Host", "gateway.test", "Origin", "https://gateway.test"), status(g, http.MethodPost, "/mcp", ping, "Host", "other.test"),
	}, []int{401, 403})

	serves := func(p harness.Certificate) bool {
		conn, err := tls.Dial("tcp", strings.TrimPrefix(g.URL, "https://"), p.Trust)
		return err == nil && conn.Close() == nil
	}
	harness.Write(t, p.Key, "half")
	harness.Eventually(t, "the broken pair is noticed", func() bool {
		harness.Equal(t, "the earlier certificate stays", serves(p), true)
		return strings.Contains(g.Output.String(), "the earlier certificate stays")
	})
	renewed := harness.NewCertificate(t, g.Dir)
	harness.Eventually(t, "the renewed certificate is served", func() bool { return serves(renewed) })

	g.Stop(syscall.SIGTERM)
	t.Cleanup(func() { g.Run("stop") })
	harness.Equal(t, "started again by a run", g.Run("run", "dev", "--", "printenv", "PATCHBAY_URL"), g.URL+"\n")
}

// Its defaults buffer replies and rewrite Host.
const nginxSettings = `daemon off; master_process off; pid %[1]s/nginx.pid; error_log stderr; events {}
http {
	access_log off; client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
	server { listen %[2]s ssl; ssl_certificate %[3]s; ssl_certificate_key %[4]s; location / { proxy_pass %[5]s; proxy_http_version 1.1; } }
}`

func TestBehindNginx(t *testing.T) {
	t.Parallel()
	g, dir, address := harness.New(t), t.TempDir(), harness.FreeAddress(t)
	p := harness.NewCertificate(t, dir)
	g.Env = append(g.Env, "PATCHBAY_ADMIN_TOKEN="+firstToken)
	g.Start("--public-url", "https://"+address+"/")
	settings := harness.Write(t, filepath.Join(dir, "nginx.conf"), fmt.Sprintf(nginxSettings, dir, address, p.Cert, p.Key, g.URL))
	harness.Serve(t, address, exec.Command("nginx", "-e", "stderr", "-c", settings))
	usesEveryWay(t, g, "https://"+address, p)
}

func TestHostAndOriginFollowThePublicName(t *testing.T) {
	t.Parallel()
	const public = "https://gateway.test"
	listen := "127.0.0.1:0"
	if len(must(net.Interfaces())) == 1 { // only in the tests' own namespace
		listen = "0.0.0.0:0"
	}
	g := harness.Start(t, "--listen", listen, "--public-url", "https://Gateway.test:443")
	g.URL = "http://127.0.0.1:" + must(url.Parse(g.URL)).Port()
	agent := "Bearer " + withToolbox(g)
	harness.Equal(t, "a local run", g.Run("run", "dev", "--", "printenv", "PATCHBAY_URL"), g.URL+"\n")
	for _, c := range []struct {
		path, host, origin string
		want               int
	}{
		{"/mcp", "gateway.test", "", 200},
		{"/mcp", "GATEWAY.test:443", public, 200},
		{"/mcp", "gateway.test", "http://gateway.test", 403},
		{"/mcp", "gateway.test", "https://gateway.test:8443", 403},
		{"/mcp", "gateway.test", "https://other.test", 403},
		{"/mcp", "gateway.test.other.test", "", 403},
		{"/mcp", "10.1.2.3:7433", "", 403},
		{"/", "10.1.2.3:7433", "", 403},
		{"/healthz", "10.1.2.3:7433", "", 200},
		{"/readyz", "[fd00::1]:7433", "", 200},
		{"/readyz", "10.1.2.3:7433", "https://other.test", 403},
	} {
		headers := []string{"Authorization", agent, "Host", c.host}
		if c.origin != "" {
			headers = append(headers, "Origin", c.origin)
		}
		harness.Equal(t, fmt.Sprint(c), status(g, http.MethodPost, c.path, ping, headers...), c.want)
	}
	cookie, own := signIn(g, public, "Host", "gateway.test")
	harness.Contains(t, cookie, "__Host-", "; Secure", "Path=/")
	harness.Equal(t, "a change in the console", status(g, http.MethodPost, "/pause", "", own...), http.StatusOK)
}

func TestOAuthCallbackIsPublic(t *testing.T) {
	v := vendors.New(t).Add()
	v.Stop(syscall.SIGTERM)
	v.Start("--public-url", "https://gateway.test")
	_, attempt := v.API(http.MethodPost, "/servers/box/login", "")
	response, err := http.DefaultTransport.RoundTrip(must(http.NewRequest(http.MethodGet, attempt.Get("authorizationUrl").Str, nil)))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	callback := regexp.MustCompile(`^https://gateway\.test(/oauth/callback\?.*)`).FindStringSubmatch(response.Header.Get("Location"))
	if callback == nil {
		t.Fatal(response.Header, attempt)
	}
	harness.Equal(t, "the callback", status(v.Gateway, http.MethodGet, callback[1], "", "Host", "gateway.test"), http.StatusOK)
	harness.Eventually(t, "it is signed in", func() bool { return v.JSON("server", "show", "box").Get("state").Str == "ready" })
}
