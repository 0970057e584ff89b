//go:build linux

package oauth

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"patchbay/e2e/harness"
	"patchbay/e2e/vendors"
)

func TestSignInAndOut(t *testing.T) {
	v := vendors.New(t)
	client := v.Connect(v.Agent("dev"))
	v.Fails("--oauth", "server", "add", "box", "--url", v.MCP, "--allow-private")
	harness.Equal(t, "before", v.Add().JSON("server", "show", "box").Get("[state,needsSignIn]").Raw, `["pending",true]`)

	l := start(v.Gateway, "server", "login", "box")
	harness.Contains(t, l.link, "scope=read&", "code_challenge_method=S256", "resource=http")
	_, callback := visit(t, l.link)
	fmt.Fprintf(l.input, "not a URL\n\n %s \r\n", callback)
	output, _ := l.end(v.Gateway)
	harness.Contains(t, output, "must be the whole address", "Signed in to server box in the global layer: ready")
	status, page := visit(t, callback)
	harness.Contains(t, fmt.Sprint(status, page), "400", "works once")
	harness.Contains(t, client.Call("box__leak", "name", "Authorization"), "plain Bearer [redacted]")

	exported := v.Run("export")
	harness.Contains(t, exported, "grant: sign-in")
	harness.Contains(t, v.Run("apply", harness.TempFile(t, exported)), "No changes")
	v.Run("server", "edit", "box", "--name", "Renamed")
	client.Call("box__echo")

	harness.Contains(t, v.Run("server", "logout", "box"), "has revoked")
	v.Change(func() { harness.Equal(t, "revoked", v.Revoked, []string{v.Refresh, v.Access}) })
	client.Refused("needs a sign-in", "box__echo")
	v.Fails("patchbay: server box is not signed in", "server", "logout", "box")
	v.Run("server", "add", "local", "--", harness.Toolbox(t))
	v.Fails("has no URL", "server", "login", "local")
	harness.Equal(t, "the record", harness.Summaries(append(v.Audit("--event", "server.login"), v.Audit("--event", "server.logout")...), "event", "outcome"),
		[]string{"server.login ok", "server.logout ok"})
	v.SweepTokens()
}

func TestASignInEndsWithItsAdminsToken(t *testing.T) {
	v := vendors.New(t)
	token := v.Add().JSON("admin-token", "add", "ops").Get("token").Str
	ops := v.For(t)
	ops.Env = append(harness.Environment(t), "PATCHBAY_URL="+v.URL, "PATCHBAY_ADMIN_TOKEN="+token)
	_, callback := visit(t, start(ops, "server", "login", "box").link)
	v.Run("admin-token", "revoke", "ops")
	status, page := visit(t, callback)
	harness.Contains(t, fmt.Sprint(status, page), "400", "the admin token has ended")
	harness.Equal(t, "a sign-in is needed", v.JSON("server", "show", "box").Get("needsSignIn").Bool(), true)
}

func TestLogoutRevokesWhatARefreshUnderWayGets(t *testing.T) {
	v := vendors.New(t).Add()
	signIn(v.Gateway)
	client := v.Connect(v.Agent("dev"))
	client.Call("box__echo")
	asked, release := make(chan bool), make(chan bool)
	v.Change(func() { v.Access, v.BeforeRefresh = "", func() { close(asked); <-release } })
	var call sync.WaitGroup
	call.Go(func() { client.Refused("needs a sign-in", "box__echo") })
	<-asked
	logout := harness.Spawn(t, v.Command("server", "logout", "box"))
	harness.Eventually(t, "the tokens are dropped", func() bool { return !v.JSON("server", "show", "box").Get("signedIn").Bool() })
	close(release)
	call.Wait()
	<-logout.Done
	v.Change(func() { harness.Equal(t, "revoked", v.Revoked, []string{v.Refresh, v.Access}) })
}

func TestATokenFollowsNoEditToAnotherURL(t *testing.T) {
	v := vendors.New(t).Add()
	signIn(v.Gateway)
	other := vendors.Protect(t, func(string) any { return nil }, func(token, _ string) (int, string) {
		harness.Equal(t, "the token", token, "")
		return 401, ""
	})
	harness.Contains(t, v.Run("server", "edit", "box", "--url", other), "sign-in is gone")
}

func TestTwentyCallsCauseOneRefreshAndItSurvivesACrash(t *testing.T) {
	v := vendors.New(t).Add()
	signIn(v.Gateway)
	token := v.Agent("dev")
	for round := 1; round <= 2; round++ {
		client := v.Connect(token)
		client.Call("box__echo")
		version := v.JSON("server", "show", "box").Get("version").Int()
		v.Change(func() { v.Access = "" })
		var calls sync.WaitGroup
		for range 20 {
			calls.Go(func() {
				harness.Contains(t, client.Call("box__leak", "name", "Authorization"), "plain Bearer [redacted]")
			})
		}
		calls.Wait()
		v.Change(func() { harness.Equal(t, "refreshes", v.Refreshes, round) })
		harness.Equal(t, "the version", v.JSON("server", "show", "box").Get("version").Int(), version)
		v.Stop(syscall.SIGKILL)
		v.Start()
	}
	v.SweepTokens()
}

func TestATokenIsRefreshedByItsOwnClock(t *testing.T) {
	v := vendors.New(t).Add()
	v.Change(func() { v.Lifetime = 1 })
	signIn(v.Gateway)
	v.Change(func() { v.Lifetime, v.Refreshes = 3600, 0 })
	client := v.Connect(v.Agent("dev"))
	harness.Eventually(t, "it is refreshed, though the server still takes it", func() (done bool) {
		client.Call("box__echo")
		v.Change(func() { done = v.Refreshes > 0 })
		return done
	})
}

func TestADeadGrantAsksForASignInAndAnOutageDoesNot(t *testing.T) {
	v := vendors.New(t).Add()
	signIn(v.Gateway)
	client := v.Connect(v.Agent("dev"))
	client.Call("box__echo")
	v.Change(func() { v.Access, v.Refusal, v.RefusalStatus = "", "invalid_grant", 503 })
	client.Refused("HTTP 503", "box__echo")
	v.Change(func() { v.Refusal = "" })
	harness.Eventually(t, "a call works again", func() bool {
		result, err := client.Try("box__echo")
		return err == nil && !result.IsError
	})

	v.Change(func() { v.Access, v.Refusal, v.RefusalStatus = "", "invalid_client", 401 })
	client.Refused("sign in again", "box__echo")
	harness.Contains(t, v.Run("server", "list"), "sign in again", "invalid_client")
	signIn(v.Gateway)
	v.Change(func() { harness.Equal(t, "registrations", v.Clients, 2) })
	client.Call("box__echo")
	v.SweepTokens()
}

func TestMoreScopeIsAddedToWhatWasGranted(t *testing.T) {
	v := vendors.New(t).Add()
	signIn(v.Gateway)
	client := v.Connect(v.Agent("dev"))
	client.Refused("sign in again", "box__pid")
	client.Call("box__echo")
	harness.Contains(t, v.JSON("server", "show", "box").Get("cause").Str, "sign in again", "admin")
	signIn(v.Gateway)
	v.Change(func() {
		harness.Equal(t, "scopes and registrations", fmt.Sprint(v.Scope, " ", v.Clients), "read admin 1")
	})
	client.Call("box__pid")
	harness.Equal(t, "the state", v.JSON("server", "show", "box").Get("state").Str, "ready")
}

func TestBadMetadataStopsTheFlowAndStoresNothing(t *testing.T) {
	v := vendors.New(t).Add()
	type fields = map[string]any
	for _, c := range []struct {
		cause              string
		metadata, resource fields
	}{
		{"not this server", nil, fields{"resource": v.MCP + "-other"}},
		{"not this server", nil, fields{"resource": strings.TrimSuffix(v.MCP, "p")}},
		{"names no authorization server", nil, fields{"authorization_servers": nil}},
		{"not an https URL", nil, fields{"authorization_servers": []string{"file:///etc"}}},
		{"is for the issuer", fields{"issuer": v.Issuer + "/"}, nil},
		{"PKCE", fields{"code_challenge_methods_supported": []string{"plain"}}, nil},
		{"larger than the limit", fields{"padding": strings.Repeat("x", 1<<20)}, nil},
		{"not an https URL", fields{"authorization_endpoint": "javascript://x/%0aalert(1)"}, nil},
		{"wrong type", fields{"token_endpoint": 1}, nil},
		{"--client-id", fields{"registration_endpoint": nil}, nil},
	} {
		v.Change(func() { v.Metadata, v.Resource = c.metadata, c.resource })
		v.Fails(c.cause, "server", "login", "box", "--no-browser")
	}
	harness.Equal(t, "signed in", v.JSON("server", "show", "box").Get("signedIn").Bool(), false)
	v.Change(func() { harness.Equal(t, "registrations", v.Clients, 0) })
}

func TestABadCallbackStopsTheFlowAndStoresNothing(t *testing.T) {
	v := vendors.New(t).Add()
	for _, c := range []struct{ cause, pattern, with string }{
		{"state is not the one", `state=\w+`, "state=other"},
		{"another issuer", `iss=[^&]+`, "iss=other&error=denied&error_description=call+this+number"},
		{"access_denied", `code=\w+`, "error=access_denied"},
		{"has no code", `code=\w+`, "code="},
	} {
		l := start(v.Gateway, "server", "login", "box")
		_, callback := visit(t, l.link)
		status, page := visit(t, regexp.MustCompile(c.pattern).ReplaceAllString(callback, c.with))
		output, ok := l.end(v.Gateway)
		if harness.Contains(t, output, c.cause); ok || status != 400 || strings.Contains(page+output, "this number") {
			t.Errorf("a bad callback gave %d %s, and the command said: %s", status, page, output)
		}
		status, _ = visit(t, callback)
		harness.Equal(t, "the right callback, afterwards", status, 400)
	}
	harness.Equal(t, "signed in", v.JSON("server", "show", "box").Get("signedIn").Bool(), false)
}

func TestAClientsSecretStaysWithItsIssuer(t *testing.T) {
	v, secret := vendors.New(t), harness.Marker()
	v.Env = append(v.Env, "OAUTH_CLIENT_SECRET="+secret)
	v.Run("server", "add", "box", "--url", v.MCP, "--allow-private", "--client-id", "ours", "--client-secret")
	signIn(v.Gateway)
	v.Change(func() { v.Issuer = strings.Replace(v.Issuer, "127.0.0.1", "localhost", 1) })
	v.Fails("will not be sent", "server", "login", "box", "--no-browser")
	v.Sweep(secret)
}

func TestTheDebuggerShowsEachStepMaskedAndCanSave(t *testing.T) {
	v := vendors.New(t)
	debug := []string{"oauth", "debug", v.MCP, "--allow-private"}
	v.Fails("came with 2025-11-25", append(debug, "--revision", "2025-06-18", "--registration", "metadata-document")...)
	output, ok := consent(v.Gateway, "oauth", "debug", v.MCP)
	harness.Contains(t, fmt.Sprint(ok, output), "false", "--allow-private")
	v.Change(func() { v.Metadata = map[string]any{"code_challenge_methods_supported": nil} })
	output, ok = consent(v.Gateway, debug...)
	harness.Contains(t, fmt.Sprint(ok, output), "false", "4/9 Check for PKCE: failed", "Rule:  MCP: a client stops", "Cure:")

	v.Change(func() { v.Metadata = nil })
	output, ok = consent(v.Gateway, append(debug, "--save", "Box")...)
	harness.Contains(t, fmt.Sprint(ok, output), "true", "gateway ◀── server: 401", "code_verifier: [redacted]", "refresh_token: [redacted]", "expires_in: 3600",
		"9/9 Call with the token: done", "Added server box in the global layer: ready")
	v.Fails("there is a server box already", append(debug, "--save", "Box")...)
	v.Fails("no agent named", append(debug, "--save", "Other", "--agent", "typo")...)
	v.Change(func() { harness.Equal(t, "registrations", v.Clients, 1) })
	v.Run("grant", "box", "echo", "--everyone")
	v.Connect(v.Agent("dev")).Call("box__echo")
	v.SweepTokens()
}
