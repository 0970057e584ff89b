package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"patchbay/internal/config"
	"patchbay/internal/netguard"
	"patchbay/internal/secret"
)

const (
	// A token is refreshed in the last fifth of its life, and no earlier than mostEarly before its end.
	mostEarly = 5 * time.Minute
	// retryPause spares an authorization server that has just failed.
	retryPause = 2 * time.Second
	// A replica tries to save new tokens this often. A call, or a replica that is stopping, waits this long for that.
	saveRetry, savePatience = 250 * time.Millisecond, 30 * time.Second
)

// A Vault holds the servers and their logins.
type Vault interface {
	// SavedServer returns the server of that id as it is now, or nil.
	SavedServer(id string) *config.Server
	// ReplaceLogin saves the login that follows old. It does nothing if the server no longer has old.
	ReplaceLogin(server *config.Server, old, next *config.Login) error
	// HoldLogin waits until no other replica is renewing a server's login, and has the latest in force. They wait until release.
	HoldLogin(serverID string) (release func(), err error)
	// LoginCommand returns the command that signs a server in, quoted.
	LoginCommand(server *config.Server) string
}

// A Keeper puts current tokens on requests. Its exported fields must be set. It is safe for concurrent use.
type Keeper struct {
	Vault        Vault
	AllowPrivate bool // for every server
	Replicated   bool // other gateways use the same logins

	mu       sync.Mutex
	watches  map[string]*watch // by server id
	renewals sync.WaitGroup
	closed   bool
}

// A watch is what the keeper knows of one server. The keeper's lock guards it.
type watch struct {
	challenge Challenge
	renewal   *renewal // the latest
}

// A renewal gets and saves the login that follows one. Its other fields may be read once done is closed.
type renewal struct {
	from     *config.Login
	done     chan struct{}
	overdue  chan struct{} // is closed when a replica has long been trying to save next
	err      error
	failedAt time.Time
	next     *config.Login // if it could not be saved it is tried again, since the old refresh token may be spent
}

// A SignInError says that a person has to sign in.
type SignInError struct {
	Command string
	Reason  string // "" if nobody has yet
}

// Error implements the error interface.
func (e *SignInError) Error() string {
	if e.Reason == "" {
		return "it needs a sign-in, which an admin makes with " + e.Command
	}
	return fmt.Sprintf("an admin must sign in again, with %s: %s", e.Command, e.Reason)
}

func (k *Keeper) signIn(server *config.Server, reason string) *SignInError {
	return &SignInError{k.Vault.LoginCommand(server), reason}
}

func (k *Keeper) watch(serverID string) *watch {
	if k.watches == nil {
		k.watches = map[string]*watch{}
	}
	if k.watches[serverID] == nil {
		k.watches[serverID] = new(watch)
	}
	return k.watches[serverID]
}

// Setup returns what a flow for a server starts from.
func (k *Keeper) Setup(server *config.Server) Setup {
	k.mu.Lock()
	defer k.mu.Unlock()
	return Setup{Server: server, AllowPrivate: k.AllowPrivate, Challenge: cmp.Or(k.watches[server.ID], new(watch)).challenge}
}

// Forget drops what a server has asked for, once it is signed in anew or gone.
func (k *Keeper) Forget(serverID string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if w, now := k.watches[serverID], k.Vault.SavedServer(serverID); w != nil && w.renewal != nil && now != nil && w.renewal.from == now.Login {
		w.challenge = Challenge{} // the new login's renewal stays, or a second could start
	} else {
		delete(k.watches, serverID)
	}
}

// Revoke gives up the login that a server had until now. A refresh that was under way has the tokens that work, so it waits for that.
func (k *Keeper) Revoke(ctx context.Context, server *config.Server) error {
	k.mu.Lock()
	r := cmp.Or(k.watches[server.ID], new(watch)).renewal
	k.mu.Unlock()
	if r != nil && r.from == server.Login {
		<-r.done
		server = server.WithLogin(cmp.Or(r.next, r.from))
	}
	return revoke(ctx, k.Setup(server))
}

// Need returns why a person should sign in to a server that has a login, or nil.
func (k *Keeper) Need(server *config.Server) *SignInError {
	switch login, challenge := server.Login, k.Setup(server).Challenge; {
	case login == nil || server.OAuth.Grant != config.GrantSignIn:
	case login.Ended != "":
		return k.signIn(server, login.Ended)
	case challenge.Error == codeScope:
		return k.signIn(server, fmt.Sprintf("the server asks for more scope (%.200s)", challenge.Scopes))
	}
	return nil
}

// Close waits for the renewals under way, so that no rotated token is lost.
func (k *Keeper) Close() {
	k.mu.Lock()
	k.closed = true
	k.mu.Unlock()
	k.renewals.Wait()
}

// Authorize returns a function that sends requests to a server with its current token. Before a token
// leaves, scrubber is set to one for it and for the server's other secrets.
func (k *Keeper) Authorize(server *config.Server, client *netguard.Client, scrubber *atomic.Pointer[secret.Scrubber],
) func(context.Context, *netguard.Request) (*netguard.Response, error) {
	var mu sync.Mutex
	var known atomic.Pointer[config.Server]
	scrubber.Store(server.Scrubber())
	return func(ctx context.Context, request *netguard.Request) (*netguard.Response, error) {
		headers := slices.Clip(request.Headers)
		saved, err := k.current(ctx, server, nil)
		for retried := false; err == nil; retried = true {
			if known.Load() != saved {
				mu.Lock()
				latest := cmp.Or(k.Vault.SavedServer(server.ID), saved) // so that a slow request never puts an older one back
				values := slices.AppendSeq(saved.Login.Secrets(), latest.Values(false))
				if !latest.SameProcess(server) {
					values = slices.AppendSeq(values, server.Values(false))
				}
				scrubber.Store(secret.NewScrubber(values))
				known.Store(saved)
				mu.Unlock()
			}
			if request.Headers = headers; saved.Login != nil {
				request.Add("Authorization", "Bearer "+saved.Login.Access.Reveal())
			}
			response, failed := client.Do(ctx, request)
			if failed != nil || response.Status != http.StatusUnauthorized && response.Status != http.StatusForbidden {
				return response, failed
			}
			challenge := parseChallenge(response.Challenges())
			if response.Status == http.StatusForbidden && challenge.Error != codeScope {
				return response, nil
			}
			response.Close()
			// Either answer says that the request did not run, so it may go again.
			if err = k.refused(saved, challenge, retried); err == nil {
				saved, err = k.current(ctx, server, saved)
			}
		}
		return nil, err
	}
}

// refused notes what a server asks for, and returns an error unless another token may help.
func (k *Keeper) refused(server *config.Server, challenge Challenge, retried bool) error {
	login, machine := server.Login, server.OAuth.Grant == config.GrantMachine
	wantsMore := challenge.Error == codeScope && login != nil
	if wantsMore && union(login.Scopes, challenge.Scopes) == login.Scopes && challenge.Scopes != "" {
		return fmt.Errorf("the server refuses the call for want of a scope that the token already has (%.200s), so a new sign-in would not help", challenge.Scopes)
	}
	k.mu.Lock()
	if w := k.watch(server.ID); w.challenge.Error != codeScope {
		w.challenge = challenge
	} else if wanted := union(w.challenge.Scopes, challenge.Scopes); wantsMore && len(wanted) < maxShown {
		w.challenge.Scopes = wanted
	}
	k.mu.Unlock()
	switch {
	case machine && retried:
		return errors.New("the server refuses the token that its authorization server issued")
	case machine:
		return nil
	case login == nil:
		return k.signIn(server, "")
	case wantsMore || retried:
		return cmp.Or(k.Need(server), k.signIn(server, "the server refuses its token"))
	}
	return nil
}

// current returns the server as it is saved, with a login that works if it can have one. Refused is the one that last did not.
func (k *Keeper) current(ctx context.Context, server, refused *config.Server) (*config.Server, error) {
	for renewed := false; ; renewed = true {
		saved := k.Vault.SavedServer(server.ID)
		if saved == nil || !saved.SharesLogin(server) {
			if refused != nil {
				return nil, k.signIn(server, "")
			}
			return server.WithLogin(nil), nil
		}
		login, now := saved.Login, time.Now()
		spent := refused != nil && refused.Login == login
		switch {
		case login != nil && login.Ended != "":
			return nil, k.Need(saved)
		case renewed, login == nil && saved.OAuth.Grant == config.GrantSignIn:
			return saved, nil
		case login == nil || spent:
		case login.Expires.IsZero() || login.Expires.Sub(now) > min(login.Expires.Sub(login.Issued)/5, mostEarly):
			return saved, nil
		case now.Before(login.Expires):
			if login.Refresh.Reveal() != "" || saved.OAuth.Grant == config.GrantMachine {
				k.renew(saved)
			}
			return saved, nil
		}
		r := k.renew(saved)
		select {
		case <-r.done:
		case <-r.overdue:
			return nil, errors.New("it has no current token, since the new one cannot be saved yet")
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if r.err != nil {
			return nil, r.err
		}
	}
}

// renew returns the one renewal of a server's login, which it starts if need be. That outlives whoever asked.
func (k *Keeper) renew(server *config.Server) *renewal {
	k.mu.Lock()
	defer k.mu.Unlock()
	w, r := k.watch(server.ID), &renewal{from: server.Login, done: make(chan struct{}), overdue: make(chan struct{})}
	if last := w.renewal; last != nil && last.from == server.Login {
		select {
		case <-last.done:
			if last.err != nil && time.Since(last.failedAt) < retryPause {
				return last
			} else if last.err != nil {
				r.next = last.next
			}
		default:
			return last
		}
	}
	// Its caller may have read the server just before another renewal ended.
	if now := k.Vault.SavedServer(server.ID); k.closed || now == nil || now.Login != server.Login {
		close(r.done)
		return r
	}
	w.renewal = r
	k.renewals.Go(func() {
		defer close(r.done)
		r.err = k.replace(server, r)
		if r.failedAt = time.Now(); r.err != nil {
			r.err = fmt.Errorf("it has no current token: %w", r.err)
		}
	})
	return r
}

// replace gets and saves the next login, unless another replica has meanwhile.
func (k *Keeper) replace(server *config.Server, r *renewal) error {
	release, err := k.Vault.HoldLogin(server.ID)
	if err != nil {
		return err
	}
	defer release()
	if now := k.Vault.SavedServer(server.ID); now == nil || now.Login != r.from {
		return nil
	}
	if r.next == nil {
		if r.next, err = k.next(context.Background(), server); err != nil {
			return err
		}
	}
	// The old refresh token may be spent, so the others must not have a turn, however long the store is away.
	defer time.AfterFunc(savePatience, func() { close(r.overdue) }).Stop()
	for began := time.Now(); ; time.Sleep(saveRetry) {
		if err = k.Vault.ReplaceLogin(server, r.from, r.next); err == nil || !k.Replicated || k.isClosed() && time.Since(began) > savePatience {
			return err
		}
	}
}

func (k *Keeper) isClosed() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.closed
}

// next returns the login that follows a server's: a fresh one, or one that says why it has ended.
func (k *Keeper) next(ctx context.Context, server *config.Server) (*config.Login, error) {
	setup, old := k.Setup(server), server.Login
	if server.OAuth.Grant == config.GrantMachine {
		flow := NewFlow(setup)
		if err := flow.Run(ctx); err != nil {
			return nil, err
		}
		login := flow.Login()
		login.Earlier = cmp.Or(old, new(config.Login)).Access
		return login, nil
	}
	ended := *old
	if old.Refresh.Reveal() == "" {
		ended.Ended = "its token no longer works, and came with no refresh token"
		return &ended, nil
	}
	login, err := refresh(ctx, setup, old)
	f, _ := errors.AsType[*Failure](err)
	switch {
	case f == nil || !f.refused:
		return login, err
	// A pre-registered client's secret can be mended, and its grant then works again.
	case f.Code == "invalid_grant" || f.Code == "invalid_client" && old.Registration != config.PreRegistered:
		ended.Ended = f.Cause
		return &ended, nil
	}
	return nil, k.signIn(server, f.Cause)
}
