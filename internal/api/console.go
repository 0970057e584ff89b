package api

import (
	"context"
	"net/http"

	"patchbay/internal/admin"
	"patchbay/internal/audit"
)

// consoleRoutes serves the way into the console, and what its pages ask that a script may want too.
func (r router) consoleRoutes() {
	route(r, creating(operation("addSignIn", http.MethodPost, "/console/links", "Make a link that opens the console once")),
		func(ctx context.Context, _ *struct{}) (admin.SignInLink, error) { return r.admin.NewSignIn(ctx) })

	type draft struct {
		admin.Place
		Key  string `query:"key" doc:"The server that it would change. It is a new one, if absent."`
		Body admin.ServerRequest
	}
	route(r, operation("checkServer", http.MethodPost, "/drafts", "Validate a save of a server, and start and save nothing"),
		func(_ context.Context, in *draft) (admin.DraftCheck, error) {
			return r.admin.CheckServer(admin.Ref{Place: in.Place, Key: in.Key}, in.Body)
		})

	type access struct {
		admin.Window
		Server string `query:"server" doc:"Only the keys that hold this text or, with a tool, this key."`
		Tool   string `query:"tool" doc:"Only the agents that may call it."`
	}
	route(r, operation("showAccess", http.MethodGet, "/access", "Show agents against servers, or who may call a tool"),
		func(_ context.Context, in *access) (admin.Access, error) {
			if in.Tool != "" {
				return r.admin.Callers(in.Server, in.Tool, in.Window), nil
			}
			return r.admin.Access(in.Window, admin.Window{Search: in.Server, Limit: r.admin.MaxServers}), nil
		})

	type span struct {
		Span string `query:"span" enum:"hour,day" default:"hour"`
	}
	route(r, operation("showFigures", http.MethodGet, "/audit/figures", "Count recent calls, denials and errors, with their latency"),
		func(_ context.Context, in *span) (audit.Figures, error) { return r.admin.Figures(in.Span) })
}
