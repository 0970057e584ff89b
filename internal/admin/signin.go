package admin

import (
	"context"
	"strings"
	"time"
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

const signInPass = "link"

// NewSignIn returns a link to the console, which gives the right of the admin who asks.
func (a *Admin) NewSignIn(ctx context.Context) (SignInLink, error) {
	code, err := a.NewPass(ctx, signInPass, IdentityOf(ctx).TokenID, SignInLife)
	return SignInLink{SignInPath + code, time.Now().Add(SignInLife).UTC().Truncate(time.Second)}, err
}

// UseSignIn spends the code of a link, and returns whose it is if it was good.
func (a *Admin) UseSignIn(ctx context.Context, code string) (Identity, bool) {
	if tokenID, works := a.Pass(ctx, signInPass, code, true); works {
		return a.Holder(tokenID)
	}
	return Identity{}, false
}
