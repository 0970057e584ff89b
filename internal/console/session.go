package console

import (
	"crypto/rand"
	"crypto/subtle"
	"maps"
	"net/http"
	"net/url"
	"sync"
	"time"

	"patchbay/internal/audit"
	"patchbay/internal/config"
	"patchbay/internal/home"
)

const (
	actor       = "admin:console"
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

func (s *sessions) begin() (cookie, key string) {
	cookie, key = rand.Text()+rand.Text(), rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byHash == nil {
		s.byHash = map[string]*session{}
	}
	maps.DeleteFunc(s.byHash, func(_ string, old *session) bool { return time.Now().After(old.expires) })
	s.byHash[config.HashToken(cookie)] = &session{key, time.Now().Add(sessionLife)}
	return cookie, key
}

func (s *sessions) end(r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cookie := range r.CookiesNamed(cookieName(r)) {
		delete(s.byHash, config.HashToken(cookie.Value))
	}
}

func (c *Console) signIn(w http.ResponseWriter, r *http.Request, code string) {
	if !c.admin.UseSignIn(code) {
		render(w, r, http.StatusUnauthorized, signInPage("That link has expired, or has been used."))
		return
	}
	// A full disk does not keep the admin out: the overview is where it shows.
	_ = c.admin.Journal.Record(&audit.Intent{Event: "console.signin", Actor: actor}, audit.Result{Outcome: audit.OK})
	c.sessions.end(r)
	cookie, key := c.sessions.begin()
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
