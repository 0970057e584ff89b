//go:build linux

package access

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"patchbay/e2e/harness"
)

const (
	audience   = "https://gateway.test"
	mainBranch = "repo:acme@123456/site@456789:ref:refs/heads/main"
)

// An issuer stands for GitHub's or a cluster's: private, with its own authority.
type issuer struct {
	*httptest.Server
	ca      string
	key     atomic.Pointer[jose.JSONWebKey]
	fetches atomic.Int64
	refusal atomic.Int64 // the status of every answer, unless 0

	beforeKeys atomic.Pointer[func()]
}

func newKey() *jose.JSONWebKey {
	return &jose.JSONWebKey{Key: must(rsa.GenerateKey(rand.Reader, 2048)), KeyID: rand.Text(), Use: "sig"}
}

func newIssuer(t *testing.T) *issuer {
	i := new(issuer)
	i.key.Store(newKey())
	i.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status := i.refusal.Load(); status != 0 {
			w.WriteHeader(int(status))
		} else if r.URL.Path == "/openid/v1/jwks" {
			if do := i.beforeKeys.Load(); do != nil {
				(*do)()
			}
			_ = json.NewEncoder(w).Encode(map[string]any{"keys": []any{map[string]string{"kty": "future"}, i.key.Load().Public()}})
		} else if i.fetches.Add(1); r.URL.Path == "/.well-known/openid-configuration" {
			_ = json.NewEncoder(w).Encode(map[string]string{"issuer": i.URL, "jwks_uri": i.URL + "/openid/v1/jwks"})
		}
	}))
	t.Cleanup(i.Close)
	i.ca = harness.TempFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: i.Certificate().Raw})))
	return i
}

type claims = map[string]any

func (i *issuer) sign(key jose.SigningKey, changes claims) string {
	all := claims{"iss": i.URL, "aud": audience, "sub": mainBranch, "jti": rand.Text(), "nbf": time.Now().Unix(), "exp": time.Now().Add(5 * time.Minute).Unix()}
	maps.Copy(all, changes)
	return must(must(must(jose.NewSigner(key, nil)).Sign([]byte(harness.Marshal(all)))).CompactSerialize())
}

func (i *issuer) token(changes claims) string {
	return i.sign(jose.SigningKey{Algorithm: jose.RS256, Key: i.key.Load()}, changes)
}

func (i *issuer) trust(agent, subject string) []string {
	return []string{"agent", "trust", agent, "--issuer", i.URL, "--audience", audience, "--subject", subject, "--allow-private", "--ca-file", i.ca}
}

// answer returns the status and the reply to a ping with a token.
func answer(g *harness.Gateway, token string) string {
	g.T.Helper()
	status, _, reply := g.HTTP(http.MethodPost, "/mcp", ping, "Authorization", "Bearer "+token)
	return fmt.Sprint(status, " ", reply)
}

func trusting(t *testing.T) (*harness.Gateway, *issuer, string) {
	t.Parallel()
	g, i := harness.Start(t), newIssuer(t)
	withToolbox(g)
	return g, i, g.JSON(i.trust("dev", "repo:acme@123456/*:ref:refs/heads/main")...).Get("id").Str
}

func TestAJobActsAsAnAgent(t *testing.T) {
	g, i, id := trusting(t)
	g.Stop(syscall.SIGTERM)
	g.Start()
	harness.Contains(t, g.Run("agent", "show", "dev")+g.Run("agent", "trust", "list", "dev"), id, i.URL, "repo:acme@123456/*")
	_, own := signIn(g, g.URL)
	_, _, page := g.HTTP(http.MethodGet, "/agents/dev?tab=connect", "", own...)
	harness.Contains(t, page, id, "repo:acme@123456/*")
	token := i.token(nil)
	harness.Equal(t, "a call", g.Connect(token).Call("box__has", "name", "X", "text", token), "false")
	harness.Equal(t, "through stdio", g.ConnectWith(g.OverStdio(token), harness.Modern, nil).Call("box__echo", "text", "hi"), "hi")
	harness.Equal(t, "an action, and the admin API", []int{
		status(g, http.MethodPost, "/v1/connectors/box/actions/echo", "{}", "Authorization", "Bearer "+token), status(g, http.MethodGet, "/api/v1/agents", "", "Authorization", "Bearer "+token),
	}, []int{200, 401})
	g.Run(i.trust("dev", "system:serviceaccount:jobs:*")...)
	g.Connect(i.token(claims{"sub": "system:serviceaccount:jobs:runner", "aud": []string{"other", audience}})).Call("box__pid")
	harness.Contains(t, fmt.Sprint(harness.Summaries(g.Audit(), "event", "agent", "actor")),
		"tool.call dev oidc:"+mainBranch, "run.start dev oidc:"+mainBranch, "tool.call dev oidc:system:serviceaccount:jobs:runner")
	harness.Equal(t, "fetches: one for each trust, and one for all tokens", i.fetches.Load(), 3)

	exported, other := harness.TempFile(t, g.Run("export")), harness.Start(t)
	harness.Contains(t, g.Run("apply", exported), "No changes")
	harness.Contains(t, other.Run("apply", exported), "system:serviceaccount:jobs:*")
	harness.Contains(t, answer(other, token), "200 ")
	other.Fails("would match strangers", "apply", harness.TempFile(t, strings.Replace(harness.Read(t, exported), "jobs:*", "*", 1)))
	other.Run("apply", "--prune", harness.TempFile(t, "agents:\n  dev:\n"))
	harness.Contains(t, answer(other, token), "401 ", "no agent trusts")
	g.Sweep(token[len(token)-64:])
}

func TestBadTrustsAreRefused(t *testing.T) {
	t.Parallel()
	g, i := harness.Start(t), newIssuer(t)
	g.Agent("dev")
	good := i.trust("dev", mainBranch)
	g.Fails("would match strangers", i.trust("dev", "repo:*")...)
	g.Fails("no agent named", i.trust("absent", mainBranch)...)
	g.Fails("audience: must be given", append(good, "--audience", "")...)
	g.Fails("must be an https URL", append(good, "--issuer", strings.Replace(i.URL, "https", "http", 1))...)
	g.Fails("--allow-private", append(good, "--allow-private=false")...)
	g.Fails("--ca-file", append(good, "--ca-file", "")...)
	harness.Equal(t, "fetches", i.fetches.Load(), 0)
	g.Fails("must match exactly", append(good, "--issuer", i.URL+"/")...)
	i.refusal.Store(http.StatusForbidden)
	g.Fails("system:service-account-issuer-discovery", good...)
	g.Fails("no trust with that id", "agent", "trust", "remove", "dev", "tru_0")
	harness.Equal(t, "trusts", g.JSON("agent", "trust", "list", "dev").Raw, "[]\n")
}

func TestBadTokensAreRefused(t *testing.T) {
	g, i, _ := trusting(t)
	stranger, good := newIssuer(t), strings.Split(i.token(nil), ".")
	for _, c := range [][2]string{
		{"no agent trusts", stranger.token(nil)},
		{"no agent trusts", i.token(claims{"aud": "https://github.com/acme"})},
		{"no agent trusts", i.token(claims{"sub": "repo:acme@123456/site@456789:pull_request"})},
		{"no agent trusts", i.token(claims{"sub": mainBranch + "-fork"})},
		{"is expired", i.token(claims{"exp": time.Now().Unix() - 1})},
		{"has no expiry", i.token(claims{"exp": nil})},
		{"public key", i.sign(jose.SigningKey{Algorithm: jose.HS256, Key: make([]byte, 32)}, nil)},
		{"public key", base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + good[1] + "."},
		{"past the limit", i.token(claims{"more": strings.Repeat("x", 16<<10)})},
	} {
		harness.Contains(t, answer(g, c[1]), "401 ", c[0])
	}
	harness.Equal(t, "fetches beyond that of the save", []int64{i.fetches.Load() - 1, stranger.fetches.Load()}, []int64{0, 0})
	harness.Contains(t, g.Audit("--event", "agent.authenticate")[0].Get("detail").Str, mainBranch)
	harness.Contains(t, answer(g, i.token(claims{"nbf": time.Now().Add(time.Hour).Unix(), "exp": time.Now().Add(2 * time.Hour).Unix()})), "401 ", "not before")
	harness.Contains(t, answer(g, good[0]+"."+strings.Split(i.token(nil), ".")[1]+"."+good[2]), "401 ", "has signed it")

	began, before := time.Now(), i.fetches.Load()
	var senders sync.WaitGroup
	for range 50 {
		senders.Go(func() { harness.Contains(t, answer(g, stranger.token(claims{"iss": i.URL})), "401 ", "has signed it") })
	}
	senders.Wait()
	if fetches := i.fetches.Load() - before; fetches > 1+int64(time.Since(began)/(5*time.Second)) {
		t.Errorf("tokens of an unknown key have caused %d fetches", fetches)
	}

	g.Agent("other")
	harness.Contains(t, answer(g, strings.Join(good, ".")), "200 ")
	harness.Contains(t, g.Run(i.trust("other", mainBranch)...), "Agent dev trusts some of the same tokens")
	harness.Contains(t, answer(g, strings.Join(good, ".")), "401 ", "trusted by both", "agent dev", "agent other")
}

func TestKeysRotate(t *testing.T) {
	g, i, _ := trusting(t)
	used, unused := i.token(nil), i.token(nil)
	harness.Contains(t, answer(g, used), "200 ")
	i.key.Store(newKey())
	next := i.token(nil)
	harness.Eventually(t, "the new key is known", func() bool { return strings.HasPrefix(answer(g, next), "200 ") })
	harness.Contains(t, answer(g, unused), "401 ")
	i.refusal.Store(http.StatusServiceUnavailable)
	harness.Contains(t, answer(g, i.token(nil)), "200 ")
}

func TestRemovingATrustEndsItsStreamsAndRuns(t *testing.T) {
	g, i, id := trusting(t)
	token, brief := i.token(nil), i.token(claims{"exp": time.Now().Add(5 * time.Second).Unix()})
	run := harness.Spawn(t, remote(g, g.URL, "PATCHBAY_TOKEN="+brief).Command("run", "dev", "--", "sh", "-c", "echo $PATCHBAY_TOKEN; exec sleep 600"))
	runToken := regexp.MustCompile(`pbt_\w{52}`)
	harness.Eventually(t, "the run has begun", func() bool { return runToken.MatchString(run.Output.String()) })
	harness.Eventually(t, "its OIDC token has expired", func() bool { return strings.Contains(answer(g, brief), "is expired") })
	harness.Contains(t, answer(g, runToken.FindString(run.Output.String())), "200 ")

	request := must(http.NewRequest(http.MethodGet, g.URL+"/mcp", nil))
	_, header, _ := g.HTTP(http.MethodPost, "/mcp", `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"n","version":"1"}}}`,
		"Authorization", "Bearer "+token)
	request.Header = http.Header{"Authorization": {"Bearer " + token}, "Mcp-Session-Id": {header.Get("Mcp-Session-Id")}, "Accept": {"text/event-stream"}}
	stream, err := (&http.Client{Timeout: harness.Patience}).Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Body.Close()
	harness.Equal(t, "the stream", stream.StatusCode, 200)

	g.Run("agent", "trust", "remove", "dev", id)
	harness.Contains(t, answer(g, token), "401 ", "no agent trusts")
	harness.Contains(t, answer(g, runToken.FindString(run.Output.String())), "401 ")
	if _, err := io.ReadAll(stream.Body); err != nil {
		t.Errorf("the stream has not ended: %v", err)
	}
}
