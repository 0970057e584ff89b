package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"patchbay/internal/audit"
	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/secret"
)

// recheckInterval is how soon an open request notices that its admin's token has ended.
const recheckInterval = 500 * time.Millisecond

// An Identity is who an admin is, and what they may do.
type Identity struct {
	Name string
	// TokenID names the admin token that the right comes from, and is "" where it comes from the socket.
	// It is all that a sign-in link or a session keeps: [Admin.Holder] gives the rest, as it is at each request.
	TokenID  string
	ReadOnly bool
}

// Actor returns the admin's name on record.
func (i Identity) Actor() string { return "admin:" + i.Name }

type identityKey struct{}

// IdentityOf returns the admin who makes a request, or the zero Identity for the gateway's own work.
func IdentityOf(ctx context.Context) Identity {
	who, _ := ctx.Value(identityKey{}).(Identity)
	return who
}

// FirstToken returns the token that a gateway is started with, or nil for none. It is not stored, since a
// person chose it. Its id is keyed, so that it tells nothing of the text and changes with that.
func FirstToken(text secret.Value, key secret.Key) *config.AdminToken {
	if text.Reveal() == "" {
		return nil
	}
	id := fmt.Sprintf("adm_%.8x", config.HashToken(key.Encode().Reveal()+text.Reveal()))
	return &config.AdminToken{Token: config.Token{ID: id, Name: config.AdminFirst, Hash: config.HashToken(text.Reveal()), Created: now()}}
}

func identify(token *config.AdminToken) Identity {
	return Identity{token.Name, token.ID, token.ReadOnly}
}

// Authenticate returns the holder of an admin token that works now.
func (a *Admin) Authenticate(text string) (Identity, error) {
	hash := config.HashToken(text)
	// A stored token comes first, so that starting a gateway with one neither revives nor widens it.
	token := a.Gateway.Snapshot().AdminToken(hash)
	if token == nil && a.FirstToken != nil && a.FirstToken.Hash == hash {
		token = a.FirstToken
	}
	switch {
	case strings.HasPrefix(text, config.TokenPrefix):
		return Identity{}, errors.New("an agent's token administers nothing")
	case token == nil:
		if text != "" {
			a.Gateway.RecordRefusal(audit.Intent{Event: "admin.authenticate"}, "the admin token is not known")
		}
		return Identity{}, errors.New("send an admin token as `Authorization: Bearer TOKEN`: one from `patchbay admin-token add`, " +
			"or the PATCHBAY_ADMIN_TOKEN that the gateway was started with")
	case token.State(time.Now) != config.TokenActive:
		problem := "the admin token is " + token.State(time.Now)
		a.Gateway.RecordRefusal(audit.Intent{Event: "admin.authenticate", Actor: identify(token).Actor()}, problem)
		return Identity{}, errors.New(problem)
	}
	return identify(token), nil
}

// Holder returns who stands behind a sign-in link or a session that was made with an [Identity.TokenID],
// and reports whether that right still holds.
func (a *Admin) Holder(tokenID string) (Identity, bool) {
	if tokenID == "" {
		return Identity{Name: config.AdminConsole}, true
	}
	if a.FirstToken != nil && a.FirstToken.ID == tokenID {
		return identify(a.FirstToken), true
	}
	if token := a.Gateway.Snapshot().AdminTokenByID(tokenID); token != nil && token.State(time.Now) == config.TokenActive {
		return identify(token), true
	}
	return Identity{}, false
}

// Holds reports whether an admin who was authenticated still has the right.
func (a *Admin) Holds(who Identity) bool {
	_, holds := a.Holder(who.TokenID)
	return holds
}

// Confirm refuses a request whose admin's token has ended since it was authenticated. Its sender
// decides when its body arrives, and so could keep one open across a revocation.
func (a *Admin) Confirm(ctx context.Context) error {
	if !a.Holds(IdentityOf(ctx)) {
		return config.Refusal(config.FaultForbidden, "the admin token has ended meanwhile, so nothing was done")
	}
	return nil
}

// As returns the context of an admin's request, which ends when their token does. The caller must release it.
func (a *Admin) As(ctx context.Context, who Identity) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(WithActor(context.WithValue(ctx, identityKey{}, who), who.Actor()))
	var recheck func()
	recheck = func() {
		if !a.Holds(who) {
			cancel()
		} else if ctx.Err() == nil {
			time.AfterFunc(recheckInterval, recheck)
		}
	}
	if who.TokenID != "" {
		recheck()
	}
	return ctx, cancel
}

// RefuseReadOnly puts on record that a read-only admin has asked for more, and returns the refusal.
// The route must be the gateway's own text, such as a pattern.
func (a *Admin) RefuseReadOnly(who Identity, route string) error {
	details := mcp.Object{}.WithText("route", route)
	a.Gateway.RecordRefusal(audit.Intent{Event: "admin.authorize", Actor: who.Actor(), Arguments: details.Raw()}, "the admin token is read-only")
	return config.Refusal(config.FaultForbidden, "the admin token %s is read-only, so nothing was done", who.Name)
}
