package oauth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/netguard"
	"patchbay/internal/secret"
)

// The ways in which a client proves itself at the token endpoint.
const (
	authNone  = "none"
	authBasic = "client_secret_basic"
	authPost  = "client_secret_post"
)

// secretMethod returns how the authorization server takes a client's secret.
func (m *serverMetadata) secretMethod() string {
	if slices.Contains(m.AuthMethods, authPost) && !slices.Contains(m.AuthMethods, authBasic) {
		return authPost
	}
	return authBasic
}

func (s *state) identify(ctx context.Context) error {
	o, l, old := s.Server.OAuth, &s.login, s.Server.Login
	l.RedirectURL, l.AuthMethod = s.RedirectURL, authNone
	switch {
	case o.ClientID != "" && old != nil && old.Issuer != l.Issuer:
		return failure("If you trust the new one, give the server a client that is registered there, or sign out first.",
			"the client is registered with %s, but the server now names %s, to which its credentials will not be sent", old.Issuer, l.Issuer)
	case o.ClientID != "":
		if l.Registration, l.ClientID = config.PreRegistered, o.ClientID; clientSecret(s.Server, l) != "" {
			l.AuthMethod = s.server.secretMethod()
		}
	case o.MetadataURL != "" && s.server.Documents && o.Registration != config.Dynamic:
		l.Registration, l.ClientID = config.MetadataDocument, o.MetadataURL
	case o.Registration == config.MetadataDocument:
		return failure("Choose another way of registration.", "the authorization server does not take client ID metadata documents")
	// One whose sign-in has ended may be forgotten, and the person would see only the authorization server's error page.
	case old != nil && old.Registration == config.Dynamic && old.Issuer == l.Issuer && old.RedirectURL == l.RedirectURL && old.Ended == "" && !s.FreshClient:
		l.Registration, l.ClientID, l.ClientSecret, l.AuthMethod = old.Registration, old.ClientID, old.ClientSecret, old.AuthMethod
	case s.server.Registration == "":
		return failure(s.registerByHand(), "the authorization server has no registration endpoint, so a client id is needed")
	default:
		if err := s.register(ctx); err != nil {
			return err
		}
	}
	s.note = "The client is " + l.ClientID + " (" + l.Registration + ")."
	return nil
}

func (s *state) registerByHand() string {
	return "Register a client there with the redirect URL " + s.RedirectURL + ", and give it with --client-id and any --client-secret."
}

func (s *state) register(ctx context.Context) error {
	method := authNone
	if len(s.server.AuthMethods) > 0 && !slices.Contains(s.server.AuthMethods, authNone) {
		method = s.server.secretMethod()
	}
	kind := "native"
	if strings.HasPrefix(s.RedirectURL, "https:") { // an OpenID provider lets a native client redirect only to loopback
		kind = "web"
	}
	wanted := map[string]any{
		"client_name": "Patchbay", "application_type": kind, "redirect_uris": []string{s.RedirectURL},
		"grant_types": []string{"authorization_code", "refresh_token"}, "response_types": []string{"code"}, "token_endpoint_auth_method": method,
	}
	body, _ := json.Marshal(wanted, json.Deterministic(true)) // plain data always encodes
	answer, err := s.send(ctx, s.server.Registration, &netguard.Request{
		Method: http.MethodPost, Headers: []netguard.Header{acceptJSON, {Name: "Content-Type", Value: "application/json"}}, Body: body,
	})
	if err != nil {
		return err
	}
	given, l := answer.fields(), &s.login
	l.Registration, l.ClientID, l.ClientSecret = config.Dynamic, given.Text("client_id"), secret.New(given.Text("client_secret"))
	if answer.status/100 != 2 || l.ClientID == "" {
		return answer.refusal("registration", s.registerByHand())
	}
	if l.AuthMethod = cmp.Or(given.Text("token_endpoint_auth_method"), method); l.ClientSecret.Reveal() == "" {
		l.AuthMethod = authNone
	}
	return nil
}

// scopes returns those to ask for. A request for more is added to what the last sign-in had.
func (s *state) scopes() string {
	scopes := cmp.Or(s.Server.OAuth.Scopes, s.Challenge.Scopes, union(s.resource.Scopes...))
	if s.Challenge.Error == codeScope {
		if scopes = union(scopes, s.Challenge.Scopes); s.Server.Login != nil {
			scopes = union(s.Server.Login.Scopes, scopes)
		}
	}
	return scopes
}

func (s *state) authorize(context.Context) error {
	u, err := s.endpoint(s.server.Authorization)
	if err != nil {
		return err
	}
	s.verifier, s.nonce, s.login.Scopes = secret.New(rand.Text()+rand.Text()), secret.New(rand.Text()), s.scopes()
	hash, query := sha256.Sum256([]byte(s.verifier.Reveal())), u.Query()
	// Alone, it would take the place of the authorization server's default scopes.
	if s.login.Scopes != "" && slices.Contains(s.server.Scopes, "offline_access") {
		s.login.Scopes = union(s.login.Scopes, "offline_access")
		query.Set("prompt", "consent") // without which OpenID Connect ignores it
	}
	for name, value := range map[string]string{
		"response_type": "code", "client_id": s.login.ClientID, "redirect_uri": s.RedirectURL, "resource": s.login.Resource, "scope": s.login.Scopes,
		"state": s.nonce.Reveal(), "code_challenge": base64.RawURLEncoding.EncodeToString(hash[:]), "code_challenge_method": "S256",
	} {
		if value != "" {
			query.Set(name, value)
		}
	}
	u.RawQuery = ""
	s.exchanges = append(s.exchanges, Exchange{From: Browser, To: AuthorizationServer, Method: http.MethodGet, URL: u.String(), Request: showForm(query)})
	u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	s.link = secret.New(u.String())
	return nil
}

func (s *state) isOwn(nonce string) bool {
	return nonce != "" && subtle.ConstantTimeCompare([]byte(nonce), []byte(s.nonce.Reveal())) == 1
}

// checkCallback reads nothing else of a callback until it is known to come from the right party.
func (s *state) checkCallback(context.Context) error {
	const again = "Start again, and use only the newest link."
	query := s.callback
	switch {
	case len(query["state"]) != 1 || !s.isOwn(query.Get("state")):
		return failure(again, "the callback's state is not the one that this sign-in sent")
	case query.Has("iss") && !slices.Equal(query["iss"], []string{s.login.Issuer}):
		return failure(tellOperator, "the callback comes from another issuer than %s", s.login.Issuer)
	case !query.Has("iss") && s.server.SendsIssuer:
		return failure(tellOperator, "the callback names no issuer, though the metadata says that it will")
	}
	s.code = secret.New(query.Get("code"))
	s.exchanges = append(s.exchanges, Exchange{From: Browser, To: Gateway, Method: http.MethodGet, URL: s.RedirectURL, Request: showForm(query)})
	switch {
	case query.Has("error"):
		return refusal("the sign-in", "", mcp.Object{}.WithText("error", query.Get("error")).WithText("error_description", query.Get("error_description")))
	case len(query["code"]) != 1 || s.code.Reveal() == "":
		return failure(again, "the callback has no code")
	}
	return nil
}
