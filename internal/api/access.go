package api

import (
	"context"
	"net/http"

	"patchbay/internal/admin"
	"patchbay/internal/config"
)

// reading has the routes besides GET that change nothing, reach no server and compare no secret.
// A read-only admin is refused every other, so a new route is closed to them until it is named here.
var reading = map[string]bool{
	"POST " + Path + "/console/links":               true, // the session has the token's own right
	"POST " + Path + "/audit/verify":                true,
	"POST " + Path + "/agents/{agent}/explanations": true,
}

func (r router) accessRoutes() {
	route(r, operation("listAdminTokens", http.MethodGet, "/admin-tokens", "List the admin tokens"),
		func(context.Context, *struct{}) ([]admin.AdminTokenInfo, error) { return r.admin.AdminTokens(), nil })
	route(r, creating(operation("addAdminToken", http.MethodPost, "/admin-tokens", "Add a named admin token")),
		func(ctx context.Context, in *struct{ Body admin.AdminTokenRequest }) (admin.AdminTokenInfo, error) {
			return r.admin.AddAdminToken(ctx, in.Body)
		})
	type named struct {
		Name string `path:"name" doc:"Its name or id."`
	}
	route(r, operation("revokeAdminToken", http.MethodDelete, "/admin-tokens/{name}", "Revoke an admin token, with its sessions and runs"),
		func(ctx context.Context, in *named) (admin.AdminTokenInfo, error) {
			return r.admin.RevokeAdminToken(ctx, in.Name)
		})

	route(r, operation("listTrusts", http.MethodGet, "/agents/{agent}/trusts", "List whose OIDC tokens may act as an agent"),
		func(_ context.Context, in *AgentPath) ([]admin.TrustInfo, error) { return r.admin.Trusts(in.Agent) })
	type addTrust struct {
		AgentPath
		Body config.Trust
	}
	route(r, creating(operation("addTrust", http.MethodPost, "/agents/{agent}/trusts", "Let some OIDC tokens act as an agent")),
		func(ctx context.Context, in *addTrust) (admin.TrustInfo, error) {
			return r.admin.AddTrust(ctx, in.Agent, in.Body)
		})
	type removeTrust struct {
		AgentPath
		ID string `path:"id"`
	}
	route(r, operation("removeTrust", http.MethodDelete, "/agents/{agent}/trusts/{id}", "Remove a trust"),
		func(ctx context.Context, in *removeTrust) (admin.TrustInfo, error) {
			return r.admin.RemoveTrust(ctx, in.Agent, in.ID)
		})
}
