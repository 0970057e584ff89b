package admin

import (
	"cmp"
	"context"
	"strings"
	"time"

	"patchbay/internal/config"
)

// An AdminTokenRequest asks for a new admin token.
type AdminTokenRequest struct { //nolint:revive // it is a token of an admin
	Name     string    `json:"name" doc:"Under which its holder is on record."`
	ReadOnly bool      `json:"readOnly,omitzero" doc:"It may see everything, and change, call or approve nothing."`
	Expires  time.Time `json:"expires,omitzero" doc:"Never, if absent."`
}

// An AdminTokenInfo is an admin token.
type AdminTokenInfo struct { //nolint:revive // it is a token of an admin
	TokenInfo
	ReadOnly bool   `json:"readOnly"`
	Token    string `json:"token,omitzero" doc:"Shown only when it is added."`
}

func describeAdminToken(token *config.AdminToken) AdminTokenInfo {
	return AdminTokenInfo{TokenInfo: describeToken(&token.Token), ReadOnly: token.ReadOnly}
}

// AdminTokens lists the token that the gateway was started with, and then the stored ones, oldest first.
func (a *Admin) AdminTokens() (infos []AdminTokenInfo) {
	s := a.Gateway.Snapshot()
	if a.FirstToken != nil && s.AdminToken(a.FirstToken.Hash) == nil {
		infos = append(infos, describeAdminToken(a.FirstToken))
	}
	for _, token := range s.AdminTokens() {
		infos = append(infos, describeAdminToken(token))
	}
	return infos
}

// AddAdminToken makes a named admin token.
func (a *Admin) AddAdminToken(ctx context.Context, request AdminTokenRequest) (added AdminTokenInfo, err error) {
	_, err = a.save(ctx, func(s *config.Snapshot, p *plan) error {
		expires, past := expiry(request.Expires)
		token, text, err := s.NewAdminToken(request.Name, request.ReadOnly, now(), expires)
		if err = cmp.Or(err, past); err != nil {
			return err
		}
		p.event, p.details, p.AdminTokens = "admin-token.add", describeAdminToken(token), []*config.AdminToken{token}
		added = describeAdminToken(token)
		added.Token = text.Reveal()
		return nil
	})
	return added, err
}

// RevokeAdminToken ends the admin token with that name or id, and the sessions and runs that it has begun.
func (a *Admin) RevokeAdminToken(ctx context.Context, name string) (revoked AdminTokenInfo, err error) {
	_, err = a.save(ctx, func(s *config.Snapshot, p *plan) error {
		found := cmp.Or(s.AdminTokenByID(name), s.AdminTokenNamed(name))
		if first := a.FirstToken; first != nil && (name == first.ID || strings.EqualFold(name, first.Name)) {
			return config.Invalid("", "that token is the gateway's PATCHBAY_ADMIN_TOKEN; to end it, start the gateway without that variable")
		} else if found == nil {
			// The name is not repeated, since it may be the token itself.
			return config.Refusal(config.FaultMissing, "there is no admin token with that name or id; `patchbay admin-token list` shows them")
		}
		token := new(*found)
		if token.Revoked.IsZero() {
			token.Revoked, p.event, p.AdminTokens = now(), "admin-token.revoke", []*config.AdminToken{token}
		}
		revoked = describeAdminToken(token)
		p.details = revoked
		return nil
	})
	return revoked, err
}
