// Package console is the admin's pages. It turns forms into calls of package admin, and leaves
// validation, and what may be shown of a server, to that.
//
// A page is HTML from templ. A change is a POST that static/app.js sends, whose answer says where to go
// or what is wrong. A refused form is never rendered again, so nothing that was typed comes back.
package console

//go:generate go run github.com/a-h/templ/cmd/templ@v0.3.1118 generate -log-level warn

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"github.com/a-h/templ"

	"patchbay/internal/admin"
	"patchbay/internal/config"
)

//go:embed static
var static embed.FS

// policy allows the console's own files, and images that a tool has returned.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// maxForm has room for a whole layer's definitions, however they are escaped.
const maxForm = 4 * config.MaxLayerSize

// A Console serves the pages of one gateway.
type Console struct {
	admin *admin.Admin
	// The routes are built on first use, which keeps them out of the start and of an idle gateway's memory.
	routes func() *http.ServeMux
}

// New returns the console of an Admin.
func New(a *admin.Admin) *Console {
	c := &Console{admin: a}
	c.routes = sync.OnceValue(c.build)
	return c
}

func (c *Console) build() *http.ServeMux {
	mux := http.NewServeMux()
	for path, show := range map[string]func(*visit) (view, error){
		"/{$}": overview, "/servers": layerEditor, "/servers/new": gallery, "/servers/{id}": server,
		"/agents": agents, "/agents/{agent}": agent, "/templates": templates, "/grants": grants, "/access": access,
		"/playground": playground, "/audit": auditList, "/audit/{cursor}": auditEntry,
		"/rules": rules, "/rules/explain": explainer, "/approvals": approvals, "/approvals/webhook": webhookSettings,
		"/oauth":      debugger,
		"/connectors": connectors, "/flows": flows, "/flows/edit": flowEditor, "/flows/runs/{id}": flowRun,
		"/": missing,
	} {
		mux.Handle("GET "+path, c.page(show))
	}
	for path, do := range map[string]func(*visit) (outcome, error){
		"/pause": pause, "/signout": c.signOut,
		"/servers/check": checkRow, "/servers/save": saveRow, "/servers/toggle": toggleRow, "/servers/mask": maskRow, "/servers/remove": removeRow,
		"/servers/preset/check": checkPreset, "/servers/preset": addPreset,
		"/servers/paste": paste, "/servers/sync": syncServer, "/servers/rotate": rotate, "/servers/accept": accept,
		"/agents/add": addAgent, "/agents/edit": editAgent, "/agents/remove": removeAgent, "/tokens/add": addToken, "/tokens/revoke": revokeToken,
		"/templates/save": saveTemplate, "/templates/remove": removeTemplate, "/grants/change": changeGrant,
		"/servers/login": startLogin, "/servers/logout": logout, "/oauth/callback/pasted": pasteCallback,
		"/oauth/steer": steerDebugger, "/oauth/profile": saveProfile, "/oauth/server": saveDebugged, "/oauth/watch": watchDebugger, "/oauth/tool": pageTool,
		"/rules/save": saveRule, "/rules/remove": removeRule, "/rules/explain": explain, "/approvals/allow": allowCall, "/approvals/deny": denyCall,
		"/webhook/set": setWebhook, "/webhook/test": testWebhook, "/webhook/remove": removeWebhook,
		"/playground/call": call, "/audit/verify": verify,
		"/flows/check": checkFlow, "/flows/save": saveFlow, "/flows/remove": removeFlow, "/flows/run": runFlow,
	} {
		mux.Handle("POST "+path, c.action(do))
	}
	mux.HandleFunc("GET /audit/export", c.export)
	return mux
}

// ServeHTTP implements [http.Handler]. Only the static files and the sign-in come before authentication.
func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Frame-Options", "DENY")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	code, isLink := strings.CutPrefix(r.URL.Path, admin.SignInPath)
	switch session, who := c.signedIn(r); {
	case strings.HasPrefix(r.URL.Path, "/static/") && !strings.HasSuffix(r.URL.Path, "/"):
		serveStatic(w, r)
	case isLink && r.Method == http.MethodGet:
		c.signIn(w, r, code)
	case session == nil && !strings.Contains(r.Header.Get("Accept"), "html") && r.URL.Path != "/" && r.Header.Get(keyHeader) == "":
		// An MCP client that looks for OAuth metadata must learn that there is none.
		http.Error(w, "Not found. Agents connect to /mcp, admins to /api/v1, and `patchbay console` opens the console.", http.StatusNotFound)
	case session == nil && r.Method == http.MethodPost:
		answer(w, http.StatusUnauthorized, outcome{Error: "You are signed out. Open the link from `patchbay console` in another tab, and try again."})
	case session == nil:
		render(w, r, http.StatusUnauthorized, signInPage(""))
	case r.Method != http.MethodGet && r.Method != http.MethodHead && !session.sent(r, c.admin.URL):
		answer(w, http.StatusForbidden, outcome{Error: "Nothing was changed. A change needs scripts, in the browser that opened the link from `patchbay console`."})
	default:
		c.serveAs(who, w, r)
	}
}

func serveStatic(w http.ResponseWriter, r *http.Request) {
	// Windows takes types from its registry, where a script may be plain text.
	if strings.HasSuffix(r.URL.Path, ".js") {
		w.Header().Set("Content-Type", "text/javascript; charset=utf-8")
	}
	http.FileServerFS(static).ServeHTTP(w, r)
}

// A visit is one request of a signed-in admin.
type visit struct {
	*admin.Admin
	ctx     context.Context
	request *http.Request
	form    url.Values // the query of a page, or the body of a change
}

func (v *visit) get(name string) string { return v.form.Get(name) }
func (v *visit) on(name string) bool    { return v.get(name) != "" }

func (v *visit) number(name string) int64 {
	n, _ := strconv.ParseInt(v.get(name), 10, 64) // what is no number counts as absent
	return max(n, 0)
}

func (v *visit) place() admin.Place {
	return admin.Place{Agent: v.get("agent"), Template: v.get("template")}
}

func (v *visit) ref() admin.Ref { return admin.Ref{Place: v.place(), Key: v.get("server")} }

// window returns the stretch of a list that the URL asks for.
func (v *visit) window() admin.Window {
	return admin.Window{Search: v.get("q"), Offset: int(min(v.number("from"), 1<<30)), Limit: pageSize}
}

// with returns the page's own URL with some parameters changed, each a name and then its value.
func (v *visit) with(pairs ...string) string {
	var all []string
	for name := range v.form {
		all = append(all, name, v.get(name))
	}
	return link(v.request.URL.EscapedPath(), append(all, pairs...)...)
}

func missing(*visit) (view, error) { //nolint:unparam // the shape of every page
	return view{}, config.Refusal(config.FaultMissing, "there is no such page")
}

// A view is a page inside the frame that all share.
type view struct {
	title, section string
	body           templ.Component
}

func (c *Console) page(show func(*visit) (view, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		page, err := show(&visit{c.admin, r.Context(), r, r.URL.Query()})
		status := http.StatusOK
		if err != nil {
			var refusal outcome
			status, refusal = c.refuse(err)
			page = view{title: http.StatusText(status), body: errorPage(status, refusal.Error)}
		}
		render(w, r, status, frame(page, c.admin.Gateway.Snapshot().Paused(), len(c.admin.Approvals())))
	}
}

func render(w http.ResponseWriter, r *http.Request, status int, page templ.Component) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_ = page.Render(r.Context(), w) // the reader has gone
}

// An outcome is the answer to a change.
type outcome struct {
	To     string          `json:"to,omitempty"`   // the page to show next; "" shows the same one anew
	Stay   bool            `json:"stay,omitempty"` // nothing was saved, so the page and its form stay as they are
	Notes  []string        `json:"notes,omitempty"`
	Into   string          `json:"into,omitempty"` // the id of the element that gets HTML
	HTML   string          `json:"html,omitempty"`
	Error  string          `json:"error,omitempty"`
	Field  string          `json:"field,omitempty"`
	Line   int             `json:"line,omitempty"`
	Open   string          `json:"open,omitempty"`   // a page of another site, for a window of its own
	Result json.RawMessage `json:"result,omitempty"` // of a tool

	part templ.Component // becomes HTML
}

func done(note string, more ...string) outcome {
	return outcome{Notes: append([]string{note}, more...)}
}

func (c *Console) action(do func(*visit) (outcome, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxForm)
		if r.ParseForm() != nil {
			answer(w, http.StatusBadRequest, outcome{Error: "The form cannot be read, or is past the limit of 4 MiB."})
			return
		}
		result, err := outcome{}, c.admin.Confirm(r.Context())
		if err == nil {
			result, err = do(&visit{c.admin, r.Context(), r, r.PostForm})
		}
		if err == nil && result.part != nil {
			var html bytes.Buffer
			err = result.part.Render(r.Context(), &html)
			result.HTML = html.String()
		}
		status := http.StatusOK
		if err != nil {
			status, result = c.refuse(err)
		}
		for i, note := range result.Notes {
			result.Notes[i] = c.admin.Gateway.Snapshot().Secrets().Text(forPage(note))
		}
		answer(w, status, result)
	}
}

func answer(w http.ResponseWriter, status int, result outcome) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(result) // the reader has gone
}

func (c *Console) refuse(err error) (status int, result outcome) {
	status, message := http.StatusInternalServerError, err.Error()
	if refusal, ok := errors.AsType[*config.Error](err); ok {
		status = cmp.Or(map[config.Fault]int{
			config.FaultMissing: http.StatusNotFound, config.FaultStale: http.StatusPreconditionFailed, config.FaultUnreachable: http.StatusBadGateway,
			config.FaultForbidden: http.StatusForbidden,
		}[refusal.Fault], http.StatusBadRequest)
		result.Field, result.Line = refusal.Field, lineOf(err)
		if refusal.Fault == config.FaultStale {
			message = "someone else has changed this meanwhile, so nothing was saved. What you typed is still here; Cancel shows the newer version"
		}
	}
	result.Error = sentence(forPage(c.admin.Gateway.Snapshot().Values().Text(message)))
	return status, result
}
