package console

import (
	"crypto/rand"
	"crypto/subtle"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"patchbay/internal/admin"
	"patchbay/internal/audit"
	"patchbay/internal/config"
	"patchbay/internal/home"
)

const (
	sessionLife = 12 * time.Hour
	keyHeader   = "Patchbay-Key"
)

// A session is one signed-in browser. Its cookie lets it read, and a change needs its key too.
//
// Cookies know no ports, so any server on this host that the browser visits gets the cookie, and could
// read a token out of a page. The key is in no page: the sign-in hands it over once, and the browser keeps
// it in storage that only this origin can read.
type session struct {
	key     string
	tokenID string // of the admin whose link began it
	expires time.Time
}

// sent reports whether a request comes from the console's own script. A proxy at the public URL may rewrite Host.
func (s *session) sent(r *http.Request, public string) bool {
	origin, err := url.Parse(r.Header.Get("Origin"))
	return err == nil && (origin.Host == r.Host || origin.String() == public) && subtle.ConstantTimeCompare([]byte(r.Header.Get(keyHeader)), []byte(s.key)) == 1
}

// sessions are held by the hash of their cookie, and only in memory.
type sessions struct {
	mu     sync.Mutex
	byHash map[string]*session
}

// cookieName has the port in it, so that two gateways on one host do not sign each other out.
// Beyond loopback, its prefix has browsers refuse one that a neighbouring domain sets.
func cookieName(r *http.Request) string {
	host := &url.URL{Host: r.Host}
	if home.IsLoopback(host.Hostname()) {
		return "patchbay_" + host.Port()
	}
	return "__Host-patchbay_" + host.Port()
}

func (s *sessions) find(r *http.Request) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cookie := range r.CookiesNamed(cookieName(r)) {
		if found := s.byHash[config.HashToken(cookie.Value)]; found != nil && time.Now().Before(found.expires) {
			return found
		}
	}
	return nil
}

func (s *sessions) begin(who admin.Identity) (cookie, key string) {
	cookie, key = rand.Text()+rand.Text(), rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byHash == nil {
		s.byHash = map[string]*session{}
	}
	maps.DeleteFunc(s.byHash, func(_ string, old *session) bool { return time.Now().After(old.expires) })
	s.byHash[config.HashToken(cookie)] = &session{key, who.TokenID, time.Now().Add(sessionLife)}
	return cookie, key
}

func (s *sessions) end(r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cookie := range r.CookiesNamed(cookieName(r)) {
		delete(s.byHash, config.HashToken(cookie.Value))
	}
}

// signedIn returns the session of a request and its admin, or nil if there is none or its admin's token has ended.
func (c *Console) signedIn(r *http.Request) (*session, admin.Identity) {
	if found := c.sessions.find(r); found != nil {
		if who, holds := c.admin.Holder(found.tokenID); holds {
			return found, who
		}
	}
	return nil, admin.Identity{}
}

// serveAs serves a signed-in admin. A read-only one is refused every POST that is not named here.
func (c *Console) serveAs(who admin.Identity, w http.ResponseWriter, r *http.Request) {
	ctx, release := c.admin.As(r.Context(), who)
	defer release()
	if r = r.WithContext(ctx); who.ReadOnly {
		switch _, route := c.routes().Handler(r); {
		case route == "GET /oauth": // it shows the link of a sign-in under way, which anyone could complete
			c.page(func(*visit) (view, error) { return view{}, c.admin.RefuseReadOnly(who, route) })(w, r)
			return
		case !strings.HasPrefix(route, "GET ") && route != "POST /signout" && route != "POST /audit/verify" && route != "POST /rules/explain":
			status, refusal := c.refuse(c.admin.RefuseReadOnly(who, route))
			answer(w, status, refusal)
			return
		}
	}
	c.routes().ServeHTTP(w, r)
}

func (c *Console) signIn(w http.ResponseWriter, r *http.Request, code string) {
	who, ok := c.admin.UseSignIn(code)
	if !ok {
		render(w, r, http.StatusUnauthorized, signInPage("That link has expired, or has been used."))
		return
	}
	// A full disk does not keep the admin out: the overview is where it shows.
	_ = c.admin.Journal.Record(&audit.Intent{Event: "console.signin", Actor: who.Actor()}, audit.Result{Outcome: audit.OK})
	c.sessions.end(r)
	cookie, key := c.sessions.begin(who)
	// Lax, since a link that is clicked in a web terminal arrives from another site. No GET changes anything.
	http.SetCookie(w, &http.Cookie{
		Name: cookieName(r), Value: cookie, Path: "/", MaxAge: int(sessionLife.Seconds()), HttpOnly: true, Secure: c.admin.IsPublic(), SameSite: http.SameSiteLaxMode,
	})
	w.Header().Set("Location", "/#key="+key)
	w.WriteHeader(http.StatusSeeOther)
}

func (c *Console) signOut(v *visit) (outcome, error) {
	c.sessions.end(v.request)
	return outcome{To: "/"}, nil
}
