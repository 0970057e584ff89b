//go:build linux

package docs

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"patchbay/e2e/harness"
	"patchbay/e2e/vendors"
)

// vendorTools are those that the manual names on hosted servers.
var vendorTools = []string{"list_pull_requests", "pull_request_read", "get_issue", "create_issue", "create_refund"}

// standInForVendors answers for every https host of the manual and the presets, as the reader's proxy.
// It returns the reader's variables, and the certificate.
func standInForVendors(t *testing.T) (variables []string, pair harness.Certificate) {
	text, hosts := harness.Read(t, filepath.Join(harness.Root(), "internal/preset/presets.yaml")), []string{"*.example.com"}
	for _, page := range pages(t) {
		text += fmt.Sprint(page.Blocks)
	}
	for _, match := range regexp.MustCompile(`https://([a-z0-9.-]+)`).FindAllStringSubmatch(text, -1) {
		hosts = append(hosts, match[1])
	}
	pair = harness.NewCertificate(t, t.TempDir(), hosts...)
	certificate, err := tls.LoadX509KeyPair(pair.Cert, pair.Key)
	if err != nil {
		t.Fatal(err)
	}
	site := httptest.NewUnstartedServer(vendorSites(jose.JSONWebKey{Key: certificate.Leaf.PublicKey, KeyID: "1", Use: "sig"}))
	site.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	site.StartTLS()
	t.Cleanup(site.Close)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		near, _, _ := http.NewResponseController(w).Hijack()
		defer near.Close()
		if far, err := net.Dial("tcp", site.Listener.Addr().String()); err == nil {
			fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
			go func() {
				_, _ = io.Copy(far, near)
				far.Close()
			}()
			_, _ = io.Copy(near, far)
		}
	}))
	t.Cleanup(proxy.Close)
	return []string{"HTTPS_PROXY=" + proxy.URL, "SSL_CERT_FILE=" + pair.Cert}, pair
}

func vendorSites(key jose.JSONWebKey) http.Handler {
	server := mcp.NewServer(&mcp.Implementation{Name: "vendor", Version: "1"}, nil)
	for _, name := range vendorTools {
		tool := &mcp.Tool{Name: name, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: !strings.HasPrefix(name, "create")}}
		mcp.AddTool(server, tool, func(context.Context, *mcp.CallToolRequest, map[string]any) (*mcp.CallToolResult, any, error) {
			return &mcp.CallToolResult{}, nil, nil
		})
	}
	tools := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{DisableLocalhostProtection: true})
	const issuer = "https://login.example.com"
	sites := http.NewServeMux()
	sites.Handle("patchbay.example.com/", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "127.0.0.1:7433"}))
	sites.Handle("login.example.com/", &vendors.Vendor{Issuer: issuer, Lifetime: 3600})
	sites.HandleFunc("hooks.example.com/", func(http.ResponseWriter, *http.Request) {})
	sites.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"issuer": "https://%[1]s", "jwks_uri": "https://%[1]s/keys", "id_token_signing_alg_values_supported": ["ES256"]}`, r.Host)
	})
	sites.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"keys": [%s]}`, harness.Marshal(key)) })
	sites.HandleFunc("/.well-known/oauth-protected-resource/mcp", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"resource": "https://%s/mcp", "authorization_servers": [%q]}`, r.Host, issuer)
	})
	sites.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if r.Host == "mcp.example.com" && r.Header.Get("Authorization")+r.Header.Get("X-Api-Key") == "" {
			w.Header().Set("WWW-Authenticate", `Bearer resource_metadata="https://mcp.example.com/.well-known/oauth-protected-resource/mcp"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		tools.ServeHTTP(w, r)
	})
	return sites
}
