// Package api is the admin API under /api/v1, described by OpenAPI. It turns requests into calls
// of package admin, and leaves validation to that.
package api

import (
	"context"
	"encoding/json"
	"net/http"
	"reflect"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"patchbay/internal/admin"
	"patchbay/internal/buildinfo"
	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/yamlfile"
)

// Path is what every route begins with.
const Path = "/api/v1"

// MetricsPath is where the API's handler also serves Prometheus, which expects it there.
const MetricsPath = "/metrics"

// An Authenticator returns who sent a request, or why that is no admin.
type Authenticator func(*http.Request) (admin.Identity, error)

// Bearer returns the token that a request carries, or "".
func Bearer(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// An API serves admins.
type API struct {
	admin   *admin.Admin
	closing context.Context // ends the responses that follow the journal
	stop    func()
	room    sync.Map // by agent, the semaphore of the bytes that its actions may hold
	// The routes are built on first use, which keeps them out of the start and of an idle gateway's memory.
	routes func() *http.ServeMux
}

// New returns the API of an Admin. Responses that would stay open for ever end with closing, which stop begins.
func New(closing context.Context, a *admin.Admin, stop func()) *API {
	api := &API{admin: a, closing: closing, stop: stop}
	api.routes = sync.OnceValue(api.build)
	return api
}

// Handler returns the API behind an Authenticator, which is asked before any routing.
func (api *API) Handler(authenticate Authenticator) http.Handler {
	return api.guard(authenticate, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == MetricsPath {
			api.admin.Metrics.ServeHTTP(w, r)
			return
		}
		if who := admin.IdentityOf(r.Context()); who.ReadOnly && r.Method != http.MethodGet && r.Method != http.MethodHead {
			if _, route := api.routes().Handler(r); !reading[route] {
				writeProblem(w, api.problem(api.admin.RefuseReadOnly(who, route)))
				return
			}
		}
		// Every body is JSON, whatever curl labels it.
		r.Header.Set("Content-Type", "application/json")
		api.routes().ServeHTTP(w, r)
	}))
}

// guard returns a handler that only admins reach, whether or not they are read-only.
func (api *API) guard(authenticate Authenticator, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		who, err := authenticate(r)
		if err != nil {
			w.Header().Set("WWW-Authenticate", `Bearer realm="patchbay-admin"`)
			writeProblem(w, newProblem(http.StatusUnauthorized, err.Error()))
			return
		}
		ctx, release := api.admin.As(r.Context(), who)
		defer release()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

func (api *API) build() *http.ServeMux {
	settings := huma.DefaultConfig("Patchbay admin API", buildinfo.Version())
	settings.Info.Description = "Reach it through the socket in the data folder, or over TCP with an admin token."
	settings.OpenAPIPath, settings.DocsPath, settings.SchemasPath, settings.CreateHooks = Path+"/openapi", "", "", nil
	settings.Formats = map[string]huma.Format{"application/json": strictJSON, "json": strictJSON}
	settings.RejectUnknownQueryParameters = true
	settings.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"adminToken": {Type: "http", Scheme: "bearer"}}
	settings.Security = []map[string][]string{{"adminToken": {}}}
	settings.Components.Schemas.RegisterTypeAlias(reflect.TypeFor[mcp.Raw](), reflect.TypeFor[json.RawMessage]())
	settings.Components.Schemas.RegisterTypeAlias(reflect.TypeFor[yamlfile.Value](), reflect.TypeFor[json.RawMessage]())
	settings.Components.Schemas.RegisterTypeAlias(reflect.TypeFor[config.Input](), reflect.TypeFor[inputSchema]())

	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		writeProblem(w, newProblem(http.StatusNotFound, "there is no such route for "+r.Method+"; "+Path+"/openapi.json lists them"))
	})
	r := router{api, humago.New(mux, settings)}
	r.agentRoutes()
	r.serverRoutes()
	r.oauthRoutes()
	r.grantRoutes()
	r.ruleRoutes()
	r.webhookRoutes()
	r.templateRoutes()
	r.configRoutes()
	r.runRoutes()
	r.flowRoutes()
	r.auditRoutes()
	r.storageRoutes()
	r.consoleRoutes()
	r.accessRoutes()
	return mux
}

// inputSchema describes a [config.Input].
type inputSchema struct{}

// Schema implements [huma.SchemaProvider].
func (inputSchema) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{OneOf: []*huma.Schema{
		{Type: huma.TypeString, Description: "A new value."},
		{Type: huma.TypeBoolean, Enum: []any{true}, Description: "Keeps the stored value."},
	}}
}

type router struct {
	*API
	huma huma.API
}

type reply[T any] struct{ Body T }

func operation(id, method, path, summary string) huma.Operation {
	return huma.Operation{
		OperationID: id, Method: method, Path: Path + path, Summary: summary,
		MaxBodyBytes: mcp.MaxMessageSize, BodyReadTimeout: -1, SkipValidateBody: true, // strictJSON checks the shape
	}
}

func creating(op huma.Operation) huma.Operation {
	op.DefaultStatus = http.StatusCreated
	return op
}

// route registers an operation whose reply is one JSON value.
func route[In, Out any](r router, op huma.Operation, handle func(context.Context, *In) (Out, error)) {
	register(r, op, func(ctx context.Context, in *In) (*reply[Out], error) {
		out, err := handle(ctx, in)
		return &reply[Out]{out}, err
	})
}

func register[In, Out any](r router, op huma.Operation, handle func(context.Context, *In) (*Out, error)) {
	huma.Register(r.huma, op, func(ctx context.Context, in *In) (*Out, error) {
		if err := r.admin.Confirm(ctx); err != nil {
			return nil, r.problem(err)
		}
		out, err := handle(ctx, in)
		if err != nil {
			return nil, r.problem(err)
		}
		return out, nil
	})
}
