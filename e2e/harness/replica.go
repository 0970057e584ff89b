package harness

import (
	"strings"
	"testing"

	"patchbay/internal/secret"
)

// NewKey returns a master key.
func NewKey() string { return secret.NewKey().Encode().Reveal() }

// Replica returns a gateway on a PostgreSQL database, which has not been started.
func Replica(t testing.TB, database, key string) *Gateway {
	g := New(t)
	g.Env = append(g.Env, "PATCHBAY_DATABASE="+database, "PATCHBAY_KEY="+strings.TrimSpace(key))
	return g
}
