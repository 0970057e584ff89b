package admin

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"patchbay/internal/config"
	"patchbay/internal/oauth"
)

// CallbackPath is where an authorization server sends the person back to.
const CallbackPath = "/oauth/callback"

// Limits of OAuth flows, which live in memory.
const (
	AttemptLife = 30 * time.Minute
	maxAttempts = 64
)

// An attempt is one OAuth flow: a sign-in, or one that is stepped through.
type attempt struct {
	id, actor string
	admin     Identity // who has begun it
	server    *config.Server
	flow      *oauth.Flow
	stepped   bool
	expires   time.Time

	finished chan struct{} // of a sign-in; what follows may be read once it is closed
	result   *ServerDetail
	err      error
}

type attempts struct {
	mu   sync.Mutex
	open []*attempt // oldest first
}

func (all *attempts) list() []*attempt {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.open = slices.DeleteFunc(all.open, func(t *attempt) bool { return time.Now().After(t.expires) })
	return slices.Clone(all.open)
}

func (all *attempts) find(id string) (*attempt, error) {
	for _, t := range all.list() {
		if t.id == id {
			return t, nil
		}
	}
	return nil, config.Refusal(config.FaultMissing, "there is no such OAuth flow; one lasts %.0f minutes, and ends with the gateway", AttemptLife.Minutes())
}

// An Attempt is an OAuth flow as it stands.
type Attempt struct {
	ID string `json:"id"`
	oauth.Trace
	Server *ServerDetail `json:"server,omitzero" doc:"Once a sign-in is saved."`
}

func (t *attempt) describe() Attempt { return Attempt{ID: t.id, Trace: t.flow.Trace()} }

func (a *Admin) begin(ctx context.Context, server *config.Server, stepped bool) *attempt {
	setup := a.Logins.Setup(server)
	setup.RedirectURL = a.URL + CallbackPath
	// The last try may have stuck at the authorization server because that has forgotten the client.
	setup.FreshClient = slices.ContainsFunc(a.attempts.list(), func(t *attempt) bool { return t.server.ID == server.ID && t.flow.Login() == nil })
	t := &attempt{
		id: config.NewID("oa"), actor: Actor(ctx), admin: IdentityOf(ctx), server: server, flow: oauth.NewFlow(setup), stepped: stepped,
		expires: time.Now().Add(AttemptLife), finished: make(chan struct{}),
	}
	a.attempts.mu.Lock()
	defer a.attempts.mu.Unlock()
	a.attempts.open = append(a.attempts.open[max(len(a.attempts.open)+1-maxAttempts, 0):], t)
	return t
}

// AwaitAttempt returns a sign-in once it is over, or a stepped flow once it has its callback. A failed sign-in is an error.
func (a *Admin) AwaitAttempt(ctx context.Context, id string) (Attempt, error) {
	t, err := a.attempts.find(id)
	if err != nil {
		return Attempt{}, err
	}
	ctx, cancel := context.WithDeadline(ctx, t.expires)
	defer cancel()
	if t.stepped {
		if t.flow.Await(ctx); ctx.Err() == nil {
			return t.describe(), nil
		}
	}
	select {
	case <-t.finished:
	case <-ctx.Done():
		return Attempt{}, config.Refusal(config.FaultUnreachable, "the sign-in was not completed: one lasts %.0f minutes, and ends with the gateway", AttemptLife.Minutes())
	}
	if f, ok := errors.AsType[*oauth.Failure](t.err); ok {
		return Attempt{}, config.Refusal(config.FaultUnreachable, "the sign-in to %s failed, and nothing was stored: %s\n%s", t.server.Key, f.Cause, f.Cure)
	}
	over := t.describe()
	over.Server = t.result
	return over, t.err
}

// Callback takes the request with which a person's browser comes back, and says what to tell the person.
// It needs no admin: its state is the proof.
func (a *Admin) Callback(ctx context.Context, query url.Values) (string, error) {
	var waiting []*attempt
	for _, t := range a.attempts.list() {
		if t.flow.Sent(query.Get("state")) {
			return a.receive(ctx, t, query)
		} else if t.flow.Trace().State == oauth.Waiting {
			waiting = append(waiting, t)
		}
	}
	// It fails the one sign-in that it can be meant for, which would otherwise wait with no word of the cause.
	if len(waiting) == 1 && (query.Has("code") || query.Has("error")) {
		_, _ = a.receive(ctx, waiting[0], query)
	}
	return "", config.Invalid("", "the callback's state is not that of any sign-in under way; start again, and use only the newest link")
}

// PasteCallback takes the URL at which a person's browser ended, where that cannot reach the gateway.
func (a *Admin) PasteCallback(ctx context.Context, id, address string) (Attempt, error) {
	t, err := a.attempts.find(id)
	if err != nil {
		return Attempt{}, err
	}
	u, err := url.Parse(strings.Trim(address, " \t\r\n\"'<>"))
	if err != nil || !u.Query().Has("code") && !u.Query().Has("error") {
		return Attempt{}, config.Invalid("url", "must be the whole address at which the browser ended, with its ?code=")
	}
	_, err = a.receive(ctx, t, u.Query())
	return t.describe(), err
}

func (a *Admin) receive(ctx context.Context, t *attempt, query url.Values) (string, error) {
	if err := t.flow.Receive(query); err != nil {
		return "", config.Invalid("", "%v", err)
	} else if t.stepped {
		a.debugger.change(func() {})
		return "The callback has arrived. Close this window, and continue in the debugger.", nil
	}
	a.finish(ctx, t)
	_, err := a.AwaitAttempt(ctx, t.id)
	return "Patchbay is signed in to " + t.server.Key + ". You can close this window.", err
}

// StartDebugging returns a flow, before its first step, for a server that is not saved.
func (a *Admin) StartDebugging(ctx context.Context, patch config.ServerPatch) (Attempt, error) {
	server, err := debugged(nil, patch)
	if err != nil {
		return Attempt{}, err
	}
	return a.begin(ctx, server, true).describe(), nil
}

// debugged returns a server to step through a flow with: a changed profile, or with none a new one.
func debugged(old *config.Server, patch config.ServerPatch) (*config.Server, error) {
	if patch.URL == nil || strings.TrimSpace(*patch.URL) == "" {
		return nil, config.Invalid("url", "is needed")
	}
	settings := *cmp.Or(patch.OAuth, new(config.OAuth))
	settings.Grant = cmp.Or(settings.Grant, config.GrantSignIn)
	old, patch.OAuth = cmp.Or(old, &config.Server{ID: config.NewID("srv"), Key: "debugged", Name: "debugged", Enabled: true}), &settings
	for name := range old.Variables[config.Secrets] {
		if _, given := patch.Secrets[name]; !given && patch.Secrets != nil {
			patch.Secrets[name] = config.Input{Keep: true}
		}
	}
	draft, err := patch.Apply(old, pathExists)
	if err != nil {
		return nil, err
	}
	return draft.Server, nil
}

func (a *Admin) stepped(id string) (*attempt, error) {
	t, err := a.attempts.find(id)
	if err == nil && !t.stepped {
		return nil, config.Invalid("id", "this is a sign-in, which runs by itself")
	}
	return t, err
}

// StepAttempt runs exactly one step of a flow. A step that fails is no error; an error, which wraps the
// flow's own, means that none ran.
func (a *Admin) StepAttempt(ctx context.Context, id string) (Attempt, error) {
	t, err := a.stepped(id)
	if err != nil {
		return Attempt{}, err
	}
	if err := t.flow.Step(ctx); err != nil {
		if _, ran := errors.AsType[*oauth.Failure](err); !ran {
			return t.describe(), &config.Error{Fault: config.FaultConflict, Message: err.Error(), Cause: err}
		}
	}
	return t.describe(), nil
}

// DropAttempt forgets a flow, with all that it has got.
func (a *Admin) DropAttempt(id string) {
	a.attempts.mu.Lock()
	defer a.attempts.mu.Unlock()
	a.attempts.open = slices.DeleteFunc(a.attempts.open, func(t *attempt) bool { return t.id == id })
}

// SaveAttempt adds the server of a complete flow, signed in. The flow is then gone, since a refresh token has one owner.
func (a *Admin) SaveAttempt(ctx context.Context, id string, place Place, name string) (ServerDetail, error) {
	t, err := a.stepped(id)
	if err != nil {
		return ServerDetail{}, err
	}
	var server *config.Server
	_, err = a.save(ctx, func(s *config.Snapshot, p *plan) error {
		layer, err := place.layer(s)
		if err != nil {
			return err
		} else if t.flow.Login() == nil || s.ServerByID(t.server.ID) != nil {
			return config.Invalid("id", "only a complete flow can be saved as a server, and only once")
		}
		server = t.server.WithLogin(t.flow.Login())
		if server.Name, err = config.CheckName(name); err == nil {
			server.Key, err = config.FoldKey(server.Name)
		}
		p.event, server.Layer = "server.add", layer
		return cmp.Or(err, p.put(s, server, ServerRequest{}, new(Notes)))
	})
	if err != nil {
		return ServerDetail{}, err
	}
	a.debugger.change(func() { a.DropAttempt(id) })
	return a.listed(ctx, server, nil), nil
}
