// Package trust lets a CI job or a pod act as an agent with an OIDC token of its own.
package trust

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/go-json-experiment/json"

	"patchbay/internal/config"
)

const (
	maxToken    = 16 << 10
	maxVerified = 10_000
	// verifiedLife bounds how long a token outlives its key. One that was forged with a stolen key may claim any expiry.
	verifiedLife = time.Minute
)

// A Verifier finds the agent of an OIDC token. It is safe for concurrent use, and ready once it has a Log.
type Verifier struct {
	AllowPrivate bool // any issuer may be at a private address
	Log          *slog.Logger

	mu       sync.RWMutex
	verified map[string]verified // by the token's hash
	index    *index
}

// A verified token needs no second look at its signature for verifiedLife, and none at the trusts while the snapshot stays.
type verified struct {
	token   *config.Token
	by      *keyring
	at      time.Time
	version uint64
}

// An index is the trusts of one snapshot, by issuer.
type index struct {
	version  uint64
	trusts   map[string][]held
	keyrings map[source]*keyring
}

type held struct {
	config.Trust
	agentID string
	keyring *keyring
}

// IsToken reports whether a bearer has the form of an OIDC token.
func IsToken(text string) bool { return strings.HasPrefix(text, "ey") && strings.Count(text, ".") == 2 }

func (v *Verifier) source(t config.Trust) source {
	return source{t.Issuer, t.CA, t.AllowPrivate || v.AllowPrivate}
}

// Try says why the keys of a trust's issuer cannot be had, if that is so.
func (v *Verifier) Try(ctx context.Context, t config.Trust) error {
	set, err := v.source(t).fetch(ctx)
	if err == nil && len(set.keys) == 0 {
		return errors.New("it publishes no public key to verify with")
	}
	return err
}

// Knows reports whether the token with that hash has been verified.
func (v *Verifier) Knows(hash string) bool { return v.lookup(hash).token != nil }

func (v *Verifier) lookup(hash string) verified {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.verified[hash]
}

// Verify returns an OIDC token as a token of the one agent that trusts it. Nothing is fetched for one that no trust would admit.
func (v *Verifier) Verify(s *config.Snapshot, text, hash string) (*config.Token, error) {
	known := v.lookup(hash)
	if time.Since(known.at) > verifiedLife {
		known = verified{at: time.Now()}
	}
	if known.token != nil && known.version == s.Version() && known.token.State(time.Now) == config.TokenActive {
		return known.token, nil
	}
	claims, expires, err := readClaims(text)
	if err != nil {
		return nil, err
	}
	var matches []held
	for _, h := range v.indexOf(s).trusts[claims.Issuer] {
		if h.Admits(claims) {
			matches = append(matches, h)
		}
	}
	err = fmt.Errorf("no agent trusts an OIDC token with the subject %.256q, the issuer %.128q and the audience %.128q",
		claims.Subject, claims.Issuer, strings.Join(claims.Audiences, " "))
	var agents []string
	var by *keyring
	for _, h := range matches {
		if h.keyring != known.by && h.keyring != by {
			checks := &oidc.Config{ClientID: h.Audience, SupportedSigningAlgs: algorithms}
			if _, failure := oidc.NewVerifier(h.Issuer, h.keyring, checks).Verify(context.Background(), text); failure != nil {
				err = fmt.Errorf("the OIDC token is not valid: %w", failure)
				continue
			}
		}
		if by = h.keyring; !slices.Contains(agents, h.agentID) {
			agents = append(agents, h.agentID)
		}
	}
	switch {
	case len(agents) == 0:
		return nil, err
	case len(agents) > 1:
		return nil, fmt.Errorf("the OIDC token with the subject %.256q is trusted by both agent %s and agent %s, and so is neither; "+
			"an admin must narrow one trust, or give each its own audience", claims.Subject, s.AgentByID(agents[0]).Name, s.AgentByID(agents[1]).Name)
	}
	token := &config.Token{ID: "oidc:" + s.Secrets().Text(claims.Subject), AgentID: agents[0], Hash: hash, Expires: expires, Claims: claims}
	v.remember(verified{token, by, known.at, s.Version()})
	return token, nil
}

func parse(text string) (*jose.JSONWebSignature, error) {
	var allowed []jose.SignatureAlgorithm
	for _, name := range algorithms {
		allowed = append(allowed, jose.SignatureAlgorithm(name))
	}
	return jose.ParseSignedCompact(text, allowed)
}

// readClaims returns what a token says, which is not yet to be believed.
func readClaims(text string) (_ *config.Claims, expires time.Time, _ error) {
	if len(text) > maxToken {
		return nil, expires, fmt.Errorf("the OIDC token is past the limit of %d KiB", maxToken>>10)
	}
	var said jwt.Claims
	if signed, err := parse(text); err != nil || json.Unmarshal(signed.UnsafePayloadWithoutVerification(), &said) != nil {
		return nil, expires, errors.New("the OIDC token is malformed, or is not signed with a public key")
	}
	if expires = said.Expiry.Time(); !time.Now().Before(expires) {
		return nil, expires, errors.New("the OIDC token is expired, or has no expiry")
	}
	return &config.Claims{Issuer: said.Issuer, Subject: said.Subject, Audiences: said.Audience}, expires, nil
}

// indexOf keeps the keys of the issuers that are still trusted.
func (v *Verifier) indexOf(s *config.Snapshot) *index {
	v.mu.Lock()
	defer v.mu.Unlock()
	old := v.index
	if old == nil {
		old = new(index)
	} else if old.version == s.Version() {
		return old
	}
	v.index = &index{s.Version(), map[string][]held{}, map[source]*keyring{}}
	for agent := range s.Heirs(config.Global) {
		for _, t := range agent.Trusts {
			from := v.source(t)
			v.index.keyrings[from] = cmp.Or(v.index.keyrings[from], old.keyrings[from], &keyring{source: from, log: v.Log})
			v.index.trusts[t.Issuer] = append(v.index.trusts[t.Issuer], held{t, agent.ID, v.index.keyrings[from]})
		}
	}
	return v.index
}

func (v *Verifier) remember(entry verified) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.verified) >= maxVerified {
		maps.DeleteFunc(v.verified, func(_ string, old verified) bool { return old.token.State(time.Now) != config.TokenActive })
		// Any that go are only verified again, and the room keeps this sweep rare.
		maps.DeleteFunc(v.verified, func(string, verified) bool { return len(v.verified) > maxVerified*9/10 })
	} else if v.verified == nil {
		v.verified = map[string]verified{}
	}
	v.verified[entry.token.Hash] = entry
}
