package console

import (
	"crypto/rand"
	"crypto/subtle"
	"net/http"
	"net/url"
	"strings"
	"time"

	"patchbay/internal/admin"
	"patchbay/internal/audit"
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
	key string
}

// sent reports whether a request comes from the console's own script. A proxy at the public URL may rewrite Host.
func (s *session) sent(r *http.Request, public string) bool {
	origin, err := url.Parse(r.Header.Get("Origin"))
	return err == nil && (origin.Host == r.Host || origin.String() == public) && subtle.ConstantTimeCompare([]byte(r.Header.Get(keyHeader)), []byte(s.key)) == 1
}

const sessionPass = "session"

// cookieName has the port in it, so that two gateways on one host do not sign each other out.
// Beyond loopback, its prefix has browsers refuse one that a neighbouring domain sets.
func cookieName(r *http.Request) string {
	host := &url.URL{Host: r.Host}
	if home.IsLoopback(host.Hostname()) {
		return "patchbay_" + host.Port()
	}
	return "__Host-patchbay_" + host.Port()
}

func (c *Console) endSession(r *http.Request) {
	for _, cookie := range r.CookiesNamed(cookieName(r)) {
		c.admin.Pass(r.Context(), sessionPass, cookie.Value, true)
	}
}

// signedIn returns the session of a request and its admin, or nil if there is none or its admin's token has ended.
func (c *Console) signedIn(r *http.Request) (*session, admin.Identity) {
	const mostCookies = 8 // each may cost a query
	cookies := r.CookiesNamed(cookieName(r))
	for _, cookie := range cookies[:min(len(cookies), mostCookies)] {
		text, works := c.admin.Pass(r.Context(), sessionPass, cookie.Value, false)
		key, tokenID, _ := strings.Cut(text, " ")
		if who, holds := c.admin.Holder(tokenID); works && holds {
			return &session{key}, who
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
	who, ok := c.admin.UseSignIn(r.Context(), code)
	if !ok {
		render(w, r, http.StatusUnauthorized, signInPage("That link has expired, or has been used."))
		return
	}
	// A full disk does not keep the admin out: the overview is where it shows.
	_ = c.admin.Journal.Record(&audit.Intent{Event: "console.signin", Actor: who.Actor()}, audit.Result{Outcome: audit.OK})
	c.endSession(r)
	key := rand.Text()
	cookie, err := c.admin.NewPass(r.Context(), sessionPass, key+" "+who.TokenID, sessionLife)
	if err != nil {
		render(w, r, http.StatusServiceUnavailable, signInPage("The database cannot be reached. Try a new link shortly."))
		return
	}
	// Lax, since a link that is clicked in a web terminal arrives from another site. No GET changes anything.
	http.SetCookie(w, &http.Cookie{
		Name: cookieName(r), Value: cookie, Path: "/", MaxAge: int(sessionLife.Seconds()), HttpOnly: true, Secure: c.admin.IsPublic(), SameSite: http.SameSiteLaxMode,
	})
	w.Header().Set("Location", "/#key="+key)
	w.WriteHeader(http.StatusSeeOther)
}

func (c *Console) signOut(v *visit) (outcome, error) {
	c.endSession(v.request)
	return outcome{To: "/"}, nil
}
