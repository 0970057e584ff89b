package daemon

import (
	"io"
	"net/http"
	"net/http/pprof"
	"strings"

	"patchbay/internal/admin"
	"patchbay/internal/api"
	"patchbay/internal/config"
	"patchbay/internal/endpoint"
	"patchbay/internal/telemetry"
)

// A router serves the TCP port. It matches prefixes itself, so that no path is cleaned or redirected before authentication.
type router struct {
	port                          *port
	callback                      http.HandlerFunc
	admin                         *admin.Admin
	agents, admins, rest, console http.Handler
}

// ServeHTTP implements [http.Handler].
func (rt *router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch path := r.URL.Path; {
	case !rt.port.admits(r):
		http.Error(w, rt.port.refusal(), http.StatusForbidden)
	case within(path, endpoint.Path):
		rt.agents.ServeHTTP(w, telemetry.WithParent(r))
	case within(path, api.Path) || path == api.MetricsPath:
		rt.admins.ServeHTTP(w, r)
	case within(path, api.AgentPrefix):
		rt.rest.ServeHTTP(w, telemetry.WithParent(r))
	case path == admin.CallbackPath:
		rt.callback(w, r)
	case path == "/readyz" && !rt.admin.Gateway.Current():
		http.Error(w, staleMessage, http.StatusServiceUnavailable)
	case path == "/readyz" && !rt.admin.Journal.Writable():
		http.Error(w, "The audit journal cannot be written, so calls are refused.", http.StatusServiceUnavailable)
	case path == "/healthz" || path == "/readyz":
		_, _ = io.WriteString(w, "ok\n")
	default:
		rt.console.ServeHTTP(w, r)
	}
}

func isProbe(path string) bool {
	return path == "/healthz" || path == "/readyz" || path == api.MetricsPath
}

// withProfiles adds Go's profiles to the socket, and only to that. They hold stacks and sizes, never data.
func withProfiles(admins http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", admins)
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	return mux
}

func within(path, prefix string) bool {
	rest, ok := strings.CutPrefix(path, prefix)
	return ok && (rest == "" || rest[0] == '/')
}

// bySocket admits whoever can open the socket, which the data folder's mode decides. One who sends a token has only its right.
func bySocket(a *admin.Admin) api.Authenticator {
	return func(r *http.Request) (admin.Identity, error) {
		if sent := api.Bearer(r); sent != "" {
			return a.Authenticate(sent)
		}
		return admin.Identity{Name: config.AdminSocket}, nil
	}
}

// byToken admits the holders of admin tokens.
func byToken(a *admin.Admin) api.Authenticator {
	return func(r *http.Request) (admin.Identity, error) { return a.Authenticate(api.Bearer(r)) }
}
