package admin

import (
	"crypto/rand"
	"maps"
	"strings"
	"sync"
	"time"

	"patchbay/internal/config"
)

// SignInPath begins the path of a sign-in link.
const SignInPath = "/signin/"

// SignInLife is how long a sign-in link works.
const SignInLife = 10 * time.Minute

// A SignInLink opens the console once.
type SignInLink struct {
	Path    string    `json:"path" doc:"To put behind the gateway's URL."`
	Expires time.Time `json:"expires"`
}

// IsPublic reports whether the gateway is reached with https, whether it ends that itself or a proxy does.
func (a *Admin) IsPublic() bool { return strings.HasPrefix(a.URL, "https:") }

// Origin returns the gateway's URL for the sender of a request with that Host, which a proxy may have rewritten.
func (a *Admin) Origin(host string) string {
	if a.IsPublic() {
		return a.URL
	}
	return "http://" + host
}

// signIns holds when each unused link expires, by its hash. A restart ends them all.
type signIns struct {
	mu    sync.Mutex
	links map[string]time.Time
}

// NewSignIn returns a link to the console.
func (a *Admin) NewSignIn() SignInLink {
	code, expires := rand.Text()+rand.Text(), time.Now().Add(SignInLife)
	a.signIns.mu.Lock()
	defer a.signIns.mu.Unlock()
	if a.signIns.links == nil {
		a.signIns.links = map[string]time.Time{}
	}
	maps.DeleteFunc(a.signIns.links, func(_ string, expires time.Time) bool { return time.Now().After(expires) })
	a.signIns.links[config.HashToken(code)] = expires
	return SignInLink{SignInPath + code, expires.UTC().Truncate(time.Second)}
}

// UseSignIn spends the code of a link, and reports whether it was good.
func (a *Admin) UseSignIn(code string) bool {
	hash := config.HashToken(code)
	a.signIns.mu.Lock()
	defer a.signIns.mu.Unlock()
	expires := a.signIns.links[hash]
	delete(a.signIns.links, hash)
	return time.Now().Before(expires)
}
