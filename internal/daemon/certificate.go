package daemon

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A certificate is the gateway's own, and follows its files as they are renewed.
type certificate struct {
	certFile, keyFile string
	log               *slog.Logger
	loaded            atomic.Pointer[tls.Certificate]

	mu      sync.Mutex
	checked time.Time
	failure string // of the last check, so that it is logged once
}

func loadCertificate(certFile, keyFile string, log *slog.Logger) (*certificate, error) {
	c := &certificate{certFile: certFile, keyFile: keyFile, log: log}
	if err := c.load(); err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	return c, nil
}

// load compares the content, since a mounted secret is renewed by swapping links, and a copy may keep its time.
func (c *certificate) load() error {
	chain, err := os.ReadFile(c.certFile)
	if err != nil {
		return err
	}
	key, err := os.ReadFile(c.keyFile)
	if err != nil {
		return err
	}
	next, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return err
	}
	switch old, expires := c.loaded.Swap(&next), next.Leaf.NotAfter; {
	case old != nil && bytes.Equal(old.Leaf.Raw, next.Leaf.Raw):
	case time.Now().After(expires):
		c.log.Warn("the TLS certificate has expired, so clients will refuse it", "file", c.certFile, "expired", expires)
	case old != nil:
		c.log.Info("the renewed TLS certificate is in use", "expires", expires)
	}
	return nil
}

// current looks at the files at most once a second. A pair that is half written leaves the last good one in use.
func (c *certificate) current() *tls.Certificate {
	if !c.mu.TryLock() {
		return c.loaded.Load()
	}
	defer c.mu.Unlock()
	if time.Since(c.checked) >= time.Second {
		last := c.failure
		c.checked, c.failure = time.Now(), ""
		if err := c.load(); err != nil {
			if c.failure = err.Error(); c.failure != last {
				c.log.Warn("the TLS files cannot be used, so the earlier certificate stays", "error", err)
			}
		}
	}
	return c.loaded.Load()
}

// name returns a host that the certificate is for, which is the preferred one if it can be, or "".
func (c *certificate) name(preferred string) string {
	leaf := c.loaded.Load().Leaf
	if leaf.VerifyHostname(preferred) == nil {
		return preferred
	}
	for _, name := range leaf.DNSNames {
		if !strings.Contains(name, "*") {
			return name
		}
	}
	if len(leaf.IPAddresses) > 0 {
		return leaf.IPAddresses[0].String()
	}
	return ""
}
