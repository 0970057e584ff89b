package admin

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"patchbay/internal/config"
	"patchbay/internal/oauth"
	"patchbay/internal/upstream"
)

// SavedServer implements [oauth.Vault].
func (a *Admin) SavedServer(id string) *config.Server { return a.Gateway.Snapshot().ServerByID(id) }

// ReplaceLogin implements [oauth.Vault].
func (a *Admin) ReplaceLogin(server *config.Server, old, next *config.Login) error {
	_, err := a.save(context.Background(), func(s *config.Snapshot, p *plan) error {
		if now := s.ServerByID(server.ID); now != nil && now.Login == old && now.SharesLogin(server) {
			p.putLogin("server.refresh", now, next)
		}
		return nil
	})
	return err
}

func (p *plan) putLogin(event string, server *config.Server, login *config.Login) {
	p.event, p.server, p.Servers = event, server, []*config.Server{server.WithLogin(login)}
	if login != nil {
		p.details = login.LoginTerms
	}
}

// StartLogin begins a sign-in, and turns OAuth on for a server that had it off. It returns once a person is
// needed, or for client credentials once it is over.
func (a *Admin) StartLogin(ctx context.Context, ref Ref) (Attempt, error) {
	server, err := ref.findInherited(a.Gateway.Snapshot())
	if err != nil {
		return Attempt{}, err
	} else if server.URL == "" {
		return Attempt{}, config.Invalid("", "server %s has no URL, and only a remote server has an OAuth sign-in", server.Key)
	}
	if !server.OAuth.On() {
		draft, err := (&config.ServerPatch{OAuth: &config.OAuth{Grant: config.GrantSignIn}}).Apply(server, pathExists)
		if err != nil {
			return Attempt{}, err
		}
		server = draft.Server
	}
	t := a.begin(ctx, server, false)
	if err := t.flow.Run(ctx); !errors.Is(err, oauth.ErrWaiting) {
		a.finish(ctx, t)
		return a.AwaitAttempt(ctx, t.id)
	}
	return t.describe(), nil
}

// finish runs a sign-in to its end, and saves what it has got.
func (a *Admin) finish(ctx context.Context, t *attempt) {
	defer close(t.finished)
	ctx = WithActor(context.WithValue(context.WithoutCancel(ctx), identityKey{}, t.admin), t.actor) // a code works once, whoever is still waiting
	if t.err = t.flow.Run(ctx); t.err != nil {
		a.recordFailure(ctx, eventLogin, t.server, t.err.Error())
		return
	}
	var saved *config.Server
	_, t.err = a.save(ctx, func(s *config.Snapshot, p *plan) error {
		now := s.ServerByID(t.server.ID)
		if now != nil && !now.OAuth.On() && now.Version+1 == t.server.Version {
			now = t.server
		}
		if now == nil || !now.SharesLogin(t.server) {
			return config.Refusal(config.FaultStale, "server %s was changed or removed meanwhile; sign in again", t.server.Key)
		}
		p.putLogin(eventLogin, now, t.flow.Login())
		saved = p.Servers[0]
		return nil
	})
	if t.err == nil {
		a.Logins.Forget(saved.ID)
		t.result = new(a.listed(ctx, saved, nil))
	}
}

const eventLogin = "server.login"

// listed lists a server that has just been given a way in, and shows it.
func (a *Admin) listed(ctx context.Context, server *config.Server, notes Notes) ServerDetail {
	if server.Enabled {
		if _, err := a.relist(ctx, server, false); err != nil {
			notes.add("It is saved, but %v", err)
		}
	}
	s := a.Gateway.Snapshot()
	return a.detail(s, cmp.Or(s.ServerByID(server.ID), server), append(notes, catalogNotes(s.Catalog(server.ID))...))
}

// Logout drops a server's tokens, and then revokes them.
func (a *Admin) Logout(ctx context.Context, ref Ref) (ServerDetail, error) {
	var old *config.Server
	next, err := a.save(ctx, func(s *config.Snapshot, p *plan) (err error) {
		if old, err = ref.findInherited(s); err != nil {
			return err
		} else if old.Login == nil {
			return config.Invalid("", "server %s is not signed in", old.Key)
		}
		p.putLogin("server.logout", old, nil)
		return nil
	})
	if err != nil {
		return ServerDetail{}, err
	}
	notes := Notes{"The authorization server has revoked its tokens."}
	if err := a.Logins.Revoke(context.WithoutCancel(ctx), old); err != nil && old.Login.Ended == "" {
		notes = Notes{"Its tokens are deleted here, but were not revoked: " + err.Error() + ". You may be able to end the access at " + old.Login.Issuer + "."}
	} else if err != nil {
		notes = nil
	}
	a.Logins.Forget(old.ID)
	return a.detail(next, next.ServerByID(old.ID), notes), nil
}

// LoginCommand implements [oauth.Vault].
func (a *Admin) LoginCommand(server *config.Server) string {
	return loginCommand(a.Gateway.Snapshot(), server)
}

// loginCommand returns the command that signs a server in.
func loginCommand(s *config.Snapshot, server *config.Server) string {
	return "`patchbay server login " + server.Key + placeOf(s, server.Layer).Option() + "`"
}

// signInNeed says why a person has to sign in to a server, or "". Its last failure may be nil.
func (a *Admin) signInNeed(s *config.Snapshot, server *config.Server, failure *upstream.Failure) string {
	if need := a.Logins.Need(server); need != nil {
		return "sign in again, with " + loginCommand(s, server) + ": " + need.Reason
	} else if server.OAuth.Grant == config.GrantSignIn && server.Login == nil {
		return "it needs a sign-in, with " + loginCommand(s, server)
	} else if failure != nil && offersOAuth(server, failure.Evidence) {
		return "it asks for an OAuth sign-in, with " + loginCommand(s, server)
	}
	return ""
}

// offersOAuth reports whether the evidence of a refusal has a challenge that points to OAuth.
func offersOAuth(server *config.Server, evidence string) bool {
	challenge, _, _ := strings.Cut(strings.ToLower(evidence), "\n")
	return !server.OAuth.On() && len(server.Variables[config.Headers]) == 0 && strings.HasPrefix(challenge, "www-authenticate:") &&
		(strings.Contains(challenge, "resource_metadata") || strings.Contains(challenge, "oauth"))
}
