// Package config is Patchbay's model: agents, servers and grants, the rules that a save must meet,
// and the view that each agent gets. Everything in it is immutable once published, and it does no I/O.
package config

import (
	"crypto/rand"
	"crypto/sha256"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"patchbay/internal/secret"
)

// Limits that hold at every save.
const (
	DefaultMaxServers = 128
	MaxValueSize      = 32 << 10
	MaxLayerSize      = 1 << 20
	MaxNameLength     = 200
	MaxItems          = 10_000 // in one list of one server
)

// TokenPrefix begins every agent token, so that scanners and the audit trail can recognise one.
const TokenPrefix = "pbt_"

// A Token lets its holder act as an agent. Only its hash is kept.
type Token struct {
	ID      string
	AgentID string
	Name    string
	Hash    string
	// SkillsDir is where the gateway keeps the agent's skills current for as long as the token works, or "".
	SkillsDir string
	Created   time.Time
	Expires   time.Time // zero for never
	Revoked   time.Time // zero while it is not
	Claims    *Claims   // of an OIDC token, which is not stored; nil for any other
}

// NewToken returns a token for an agent, and the text to hand out once.
func NewToken(agentID, name string, now, expires time.Time) (*Token, secret.Value) {
	text := NewTokenText().Reveal()
	token := &Token{ID: NewID("tok"), AgentID: agentID, Name: name, Hash: HashToken(text), Created: now, Expires: expires}
	return token, secret.New(text)
}

// NewTokenText returns the text of a new token.
func NewTokenText() secret.Value {
	return secret.New(TokenPrefix + strings.ToLower(rand.Text()+rand.Text()))
}

// IsToken reports whether text has the form of one from NewTokenText.
func IsToken(text string) bool {
	rest, ok := strings.CutPrefix(text, TokenPrefix)
	return ok && len(rest) == 52 && strings.Trim(rest, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

// HashToken returns what is stored of a token. Tokens are random, so a fast hash is enough.
func HashToken(text string) string {
	hash := sha256.Sum256([]byte(text))
	return string(hash[:])
}

// States of a token.
const (
	TokenActive  = "active"
	TokenExpired = "expired"
	TokenRevoked = "revoked"
)

// State says whether the token works now. The clock is read only for one that expires.
func (t *Token) State(now func() time.Time) string {
	switch {
	case !t.Revoked.IsZero():
		return TokenRevoked
	case !t.Expires.IsZero() && !now().Before(t.Expires):
		return TokenExpired
	}
	return TokenActive
}

// NewID returns a random id with a prefix that tells its kind.
func NewID(kind string) string {
	return kind + "_" + strings.ToLower(rand.Text()[:16])
}

// CheckName validates a free-text name, and returns it without the white space around it.
func CheckName(name string) (string, error) {
	name = strings.TrimSpace(name)
	switch {
	case name == "":
		return "", Invalid("name", "must not be empty")
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return "", Invalid("name", "must not hold a NUL byte, a line break or another control character")
	case utf8.RuneCountInString(name) > MaxNameLength:
		return "", Invalid("name", "is longer than the limit of %d characters", MaxNameLength)
	}
	return name, nil
}
