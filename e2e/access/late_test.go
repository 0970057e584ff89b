//go:build linux

package access

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"patchbay/e2e/harness"
)

// A lateBody is sent only once it is let go.
type lateBody struct {
	io.Reader
	asked, letGo chan struct{}
}

func (b *lateBody) Read(p []byte) (int, error) {
	if b.asked != nil {
		close(b.asked)
		b.asked = nil
	}
	<-b.letGo
	return b.Reader.Read(p)
}

// begin sends a POST's headers, and returns once the gateway has accepted them. Finish sends its body.
func begin(g *harness.Gateway, path, body string, headers ...string) (finish func() (status int)) {
	asked, letGo, answered := make(chan struct{}), make(chan struct{}), make(chan int, 1)
	request := must(http.NewRequest(http.MethodPost, g.URL+path, &lateBody{strings.NewReader(body), asked, letGo}))
	request.ContentLength = int64(len(body))
	for headers = append(headers, "Expect", "100-continue"); len(headers) > 0; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	go func() {
		defer close(answered)
		if response, err := (&http.Transport{ExpectContinueTimeout: harness.Patience, DisableKeepAlives: true}).RoundTrip(request); err == nil {
			_, _ = io.Copy(io.Discard, response.Body)
			answered <- response.StatusCode
			_ = response.Body.Close()
		}
	}()
	select {
	case <-asked:
	case status := <-answered:
		g.T.Fatalf("%s was answered with %d before its body", path, status)
	}
	return func() int {
		close(letGo)
		return <-answered
	}
}

func TestARequestWhoseBodyComesAfterARevocationIsRefused(t *testing.T) {
	t.Parallel()
	g := harness.Start(t)
	agent := []string{"Authorization", "Bearer " + withToolbox(g)}
	ops, token := holder(g, "ops")
	admin := []string{"Authorization", "Bearer " + token}
	_, own := signIn(ops, g.URL)
	begun := []func() int{
		begin(g, "/api/v1/admin-tokens", `{"name":"heir"}`, admin...),
		begin(g, "/api/v1/agents/dev/calls", `{"server":"box","tool":"echo"}`, admin...),
		begin(g, "/agents/add", "name=heir", own...),
		begin(g, "/mcp", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"box__echo"}}`, agent...),
		begin(g, "/v1/connectors/box/actions/echo", "{}", agent...),
		begin(g, "/v1/runs", `{"token":"pbt_`+strings.Repeat("a", 52)+`"}`, agent...),
	}
	g.Run("admin-token", "revoke", "ops")
	g.Run("token", "revoke", "dev", g.JSON("token", "list", "dev").Get("0.id").Str)
	recorded := harness.Summaries(g.Audit(), "event")
	var statuses []int
	for _, finish := range begun {
		statuses = append(statuses, finish())
	}
	harness.Equal(t, "the answers", statuses, []int{403, 403, 403, 401, 401, 401})
	harness.Equal(t, "the record", harness.Summaries(g.Audit(), "event"), recorded)
}

func TestARevocationEndsABatch(t *testing.T) {
	t.Parallel()
	g := harness.Start(t)
	token := withToolbox(g)
	g.Run("rule", "add", "box", "pid", "--approve", "--agent", "dev")
	const call = `{"jsonrpc":"2.0","id":"%[1]s","method":"tools/call","params":{"name":"box__%[1]s"}}`
	finish, answered := begin(g, "/mcp", "["+fmt.Sprintf(call, "pid")+","+fmt.Sprintf(call, "echo")+"]", "Authorization", "Bearer "+token), make(chan int, 1)
	go func() { answered <- finish() }()
	harness.Eventually(t, "the first call waits", func() bool { return len(g.Audit("--event", "approval.request")) == 1 })
	g.Run("token", "revoke", "dev", g.JSON("token", "list", "dev").Get("0.id").Str)
	<-answered
	harness.Equal(t, "the calls", harness.Summaries(g.Audit("--event", "tool.call"), "tool", "outcome"), []string{"pid denied", "echo denied"})
}

func TestASaveThatOutlastsItsTokenIsRefused(t *testing.T) {
	t.Parallel()
	g, i := harness.Start(t), newIssuer(t)
	g.Agent("dev")
	ops, _ := holder(g, "ops")
	i.beforeKeys.Store(new(func() { g.Run("admin-token", "revoke", "ops") }))
	ops.Fails("has ended", i.trust("dev", mainBranch)...)
	harness.Equal(t, "trusts", g.JSON("agent", "trust", "list", "dev").Raw, "[]\n")
}
