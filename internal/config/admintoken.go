package config

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"patchbay/internal/secret"
)

// AdminTokenPrefix begins every admin token that a gateway makes.
const AdminTokenPrefix = "pba_"

// The admins that are on record under a name which no stored token may take.
const (
	AdminSocket  = "socket"  // whoever can open the socket in the data folder
	AdminConsole = "console" // a browser that one of those has signed in
	AdminFirst   = "token"   // the holder of the token that the gateway was started with
)

// An AdminToken lets its holder administer the gateway under a name. It has no agent.
type AdminToken struct {
	Token
	ReadOnly bool
}

var adminName = regexp.MustCompile(`^[A-Za-z0-9][\w.@-]{0,63}$`)

// NewAdminToken returns a token whose name is free, and the text to hand out once.
func (s *Snapshot) NewAdminToken(name string, readOnly bool, now, expires time.Time) (*AdminToken, secret.Value, error) {
	switch old := s.AdminTokenNamed(name); {
	case !adminName.MatchString(name) || strings.HasPrefix(name, AdminTokenPrefix) || strings.HasPrefix(name, TokenPrefix):
		return nil, secret.Value{}, Invalid("name", "must be 1 to 64 letters, digits and . _ @ -, begin with a letter or a digit, and be no token")
	case slices.Contains([]string{AdminSocket, AdminConsole, AdminFirst}, strings.ToLower(name)):
		return nil, secret.Value{}, Invalid("name", "%q is reserved, since the record has an admin of that name already", name)
	case old != nil && old.State(time.Now) == TokenActive:
		return nil, secret.Value{}, Invalid("name", "a working admin token is named %q; revoke it, or choose another name", old.Name)
	}
	text := AdminTokenPrefix + strings.TrimPrefix(NewTokenText().Reveal(), TokenPrefix)
	return &AdminToken{Token{ID: NewID("adm"), Name: name, Hash: HashToken(text), Created: now, Expires: expires}, readOnly}, secret.New(text), nil
}

// AdminTokens returns the admin tokens in every state, oldest first.
func (s *Snapshot) AdminTokens() []*AdminToken { return s.adminTokens }

// AdminToken returns the admin token with that hash, whatever its state, or nil.
func (s *Snapshot) AdminToken(hash string) *AdminToken {
	return s.lastAdminToken(func(t *AdminToken) bool { return t.Hash == hash })
}

// AdminTokenByID returns the admin token with that id, or nil.
func (s *Snapshot) AdminTokenByID(id string) *AdminToken {
	return s.lastAdminToken(func(t *AdminToken) bool { return t.ID == id })
}

// AdminTokenNamed returns the newest admin token of a name, in any case, or nil. No older one of that name works.
func (s *Snapshot) AdminTokenNamed(name string) *AdminToken {
	return s.lastAdminToken(func(t *AdminToken) bool { return strings.EqualFold(t.Name, name) })
}

func (s *Snapshot) lastAdminToken(matches func(*AdminToken) bool) *AdminToken {
	for _, token := range slices.Backward(s.adminTokens) {
		if matches(token) {
			return token
		}
	}
	return nil
}

// withAdminTokens returns a list with tokens added, or in place of those with their ids.
func withAdminTokens(list, tokens []*AdminToken) []*AdminToken {
	if len(tokens) > 0 {
		list = slices.Clone(list)
	}
	for _, token := range tokens {
		if at := slices.IndexFunc(list, func(old *AdminToken) bool { return old.ID == token.ID }); at >= 0 {
			list[at] = token
		} else {
			list = append(list, token)
		}
	}
	return list
}
