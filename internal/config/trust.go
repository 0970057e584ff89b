package config

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits of trusts.
const (
	MaxTrusts     = 100 // of one agent
	maxTrustField = 1 << 10
)

// A Trust lets the holders of some OIDC tokens act as an agent.
type Trust struct {
	Issuer       string `json:"issuer" yaml:"issuer" doc:"The https URL in the tokens' iss, exactly."`
	Audience     string `json:"audience" yaml:"audience" doc:"What their aud must hold."`
	Subject      string `json:"subject" yaml:"subject" doc:"What their sub must be. A * stands for any text, after a whole owner or namespace."`
	AllowPrivate bool   `json:"allowPrivate,omitzero" yaml:"allowPrivate,omitempty" doc:"Lets the issuer be at a private or loopback address."`
	CA           string `json:"ca,omitzero" yaml:"ca,omitempty" doc:"More certificate authorities to trust for the issuer, as PEM."`
}

// Claims are what an OIDC token says of its holder.
type Claims struct {
	Issuer, Subject string
	Audiences       []string
}

// ID follows from whom the trust admits, so that it is the same on every gateway and after an export.
func (t Trust) ID() string {
	hash := sha256.Sum256(fmt.Appendf(nil, "%q", []string{t.Issuer, t.Audience, t.Subject}))
	return fmt.Sprintf("tru_%x", hash[:6])
}

// Admits reports whether the trust covers a token's claims.
func (t Trust) Admits(c *Claims) bool {
	return c.Issuer == t.Issuer && slices.Contains(c.Audiences, t.Audience) && matchesSubject(t.Subject, c.Subject)
}

// Admits reports whether one of the agent's trusts covers a token's claims.
func (a *Agent) Admits(c *Claims) bool {
	return slices.ContainsFunc(a.Trusts, func(t Trust) bool { return t.Admits(c) })
}

// Overlaps reports whether one of two trusts covers all that the other does.
func (t Trust) Overlaps(other Trust) bool {
	return t.Issuer == other.Issuer && t.Audience == other.Audience && (matchesSubject(t.Subject, other.Subject) || matchesSubject(other.Subject, t.Subject))
}

// matchesSubject is not path.Match, whose * stops at a slash and in which more characters are special.
func matchesSubject(pattern, subject string) bool {
	head, pattern, wild := strings.Cut(pattern, "*")
	subject, ok := strings.CutPrefix(subject, head)
	for ok && wild {
		var part string
		if part, pattern, wild = strings.Cut(pattern, "*"); !wild {
			return strings.HasSuffix(subject, part)
		}
		_, subject, ok = strings.Cut(subject, part)
	}
	return ok && subject == ""
}

// namesOwner reports whether a pattern spells out a whole owner or namespace before any *. A public issuer
// signs for anyone who asks, so repo:* is everyone, and repo:acme* is whoever registers acme-too.
// An @ ends only GitHub's owners: elsewhere it is an address, whose owner comes after it.
func namesOwner(pattern string) bool {
	fixed, _, wild := strings.Cut(pattern, "*")
	ends := ":/"
	if strings.HasPrefix(fixed, "repo:") {
		ends += "@"
	}
	if rest, ok := strings.CutPrefix(fixed, "system:serviceaccount:"); ok {
		fixed = rest
	} else if _, rest, labelled := strings.Cut(fixed, ":"); labelled {
		fixed = rest
	}
	return !wild || strings.IndexAny(strings.TrimLeft(fixed, "/"), ends) > 0
}

// Check validates a trust.
func (t Trust) Check() error {
	for _, field := range [][2]string{{"issuer", t.Issuer}, {"audience", t.Audience}, {"subject", t.Subject}} {
		switch name, text := field[0], field[1]; {
		case text == "":
			return Invalid(name, "must be given")
		case len(text) > maxTrustField:
			return Invalid(name, "is longer than the limit of %d bytes", maxTrustField)
		case !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) || text != strings.TrimSpace(text):
			return Invalid(name, "must not hold a control character, or begin or end with a space")
		}
	}
	switch {
	case checkURL(t.Issuer) != nil || !strings.HasPrefix(t.Issuer, "https://") || strings.ContainsAny(t.Issuer, "?*"):
		return Invalid("issuer", "must be an https URL such as https://token.actions.githubusercontent.com, with no user or query")
	case strings.Contains(t.Audience, "*"):
		return Invalid("audience", "is compared exactly, and so cannot hold a *")
	case !namesOwner(t.Subject):
		return Invalid("subject", "would match strangers; name a whole owner or namespace before the first *, as in repo:acme/* or system:serviceaccount:ci:*")
	}
	return cmp.Or(checkText("ca", t.CA), checkCA(t.CA))
}

// checkTrusts puts trusts in order. Of two that admit the same tokens, the later stays.
func checkTrusts(trusts []Trust) (checked []Trust, _ error) {
	for _, t := range slices.Backward(trusts) {
		if err := t.Check(); err != nil {
			return nil, err
		}
		if at, found := slices.BinarySearchFunc(checked, t, compareTrusts); !found {
			checked = slices.Insert(checked, at, t)
		}
		if len(checked) > MaxTrusts {
			return nil, Invalid("trusts", "an agent may have %d", MaxTrusts)
		}
	}
	return checked, nil
}

func compareTrusts(a, b Trust) int {
	return cmp.Or(cmp.Compare(a.Issuer, b.Issuer), cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Audience, b.Audience))
}

// String describes the trust for a person.
func (t Trust) String() string {
	text := t.Subject + " of " + t.Issuer + ", for the audience " + t.Audience
	if t.AllowPrivate {
		text += " (private allowed)"
	}
	if t.CA != "" {
		text += " (own CA " + shortHash(t.CA) + ")"
	}
	return text
}
