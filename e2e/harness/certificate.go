package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"path/filepath"
	"testing"
	"time"
)

// A Certificate is the files of one that is its own authority.
type Certificate struct {
	Cert, Key string
	Trust     *tls.Config
}

// NewCertificate writes tls.crt and tls.key into a folder, for 127.0.0.1 and some names.
func NewCertificate(t testing.TB, dir string, names ...string) Certificate {
	t.Helper()
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader) // neither can fail on this curve
	private, _ := x509.MarshalPKCS8PrivateKey(key)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(time.Now().UnixNano()), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
		Subject: pkix.Name{Organization: []string{"e2e"}}, DNSNames: names, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	public, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	write := func(name, kind string, der []byte) string {
		return Write(t, filepath.Join(dir, name), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	c := Certificate{write("tls.crt", "CERTIFICATE", public), write("tls.key", "PRIVATE KEY", private), &tls.Config{RootCAs: x509.NewCertPool()}}
	c.Trust.RootCAs.AppendCertsFromPEM([]byte(Read(t, c.Cert)))
	return c
}
