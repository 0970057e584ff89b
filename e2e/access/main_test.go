//go:build linux

// Package access tests who may reach a shared gateway: over TLS or a proxy, with admin tokens, and with OIDC tokens.
package access

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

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

// A pair is the files of a certificate that is its own authority.
type pair struct {
	cert, key string
	trust     *tls.Config
}

func newPair(t *testing.T, dir string, names ...string) pair {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		SerialNumber: big.NewInt(time.Now().UnixNano()), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
		DNSNames: names, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	write := func(name, kind string, der []byte) string {
		return harness.Write(t, filepath.Join(dir, name), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	der, roots := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)), x509.NewCertPool()
	roots.AddCert(must(x509.ParseCertificate(der)))
	return pair{write("tls.crt", "CERTIFICATE", der), write("tls.key", "PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))), &tls.Config{RootCAs: roots}}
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
