package admin

import (
	"context"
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

// signIns holds the unused links, by their hashes. A restart ends them all.
type signIns struct {
	mu    sync.Mutex
	links map[string]signIn
}

type signIn struct {
	tokenID string // of the admin who asked for it
	expires time.Time
}

// NewSignIn returns a link to the console, which gives the right of the admin who asks.
func (a *Admin) NewSignIn(ctx context.Context) SignInLink {
	code, expires := rand.Text()+rand.Text(), time.Now().Add(SignInLife)
	a.signIns.mu.Lock()
	defer a.signIns.mu.Unlock()
	if a.signIns.links == nil {
		a.signIns.links = map[string]signIn{}
	}
	maps.DeleteFunc(a.signIns.links, func(_ string, link signIn) bool { return time.Now().After(link.expires) })
	a.signIns.links[config.HashToken(code)] = signIn{IdentityOf(ctx).TokenID, expires}
	return SignInLink{SignInPath + code, expires.UTC().Truncate(time.Second)}
}

// UseSignIn spends the code of a link, and returns whose it is if it was good.
func (a *Admin) UseSignIn(code string) (Identity, bool) {
	hash := config.HashToken(code)
	a.signIns.mu.Lock()
	defer a.signIns.mu.Unlock()
	link := a.signIns.links[hash]
	delete(a.signIns.links, hash)
	if !time.Now().Before(link.expires) {
		return Identity{}, false
	}
	return a.Holder(link.tokenID)
}
