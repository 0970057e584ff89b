//go:build linux

package access

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"patchbay/e2e/harness"
	"patchbay/e2e/postgres"
)

func TestAccessHoldsOnEveryReplica(t *testing.T) {
	t.Parallel()
	t.Cleanup(postgres.Stop)
	database, key, i := postgres.Database(t), harness.NewKey(), newIssuer(t)
	a, b := harness.Replica(t, database, key), harness.Replica(t, database, key)
	for _, g := range []*harness.Gateway{a, b} {
		g.Start("--audit-stream", filepath.Join(g.Dir, "stream"))
	}
	withToolbox(a)
	_, admin := holder(a, "ops")
	ops, token := remote(b, b.URL, "PATCHBAY_ADMIN_TOKEN="+admin), i.token(nil)
	ops.Run("agent", "list")
	id := a.JSON(i.trust("dev", mainBranch)...).Get("id").Str
	harness.Eventually(t, "the other replica has the trust", func() bool { return strings.HasPrefix(answer(b, token), "200 ") })
	b.Connect(token).Call("box__echo")
	a.Run("agent", "trust", "remove", "dev", id)
	a.Run("admin-token", "revoke", "ops")
	harness.Eventually(t, "it has lost the trust", func() bool { return strings.HasPrefix(answer(b, token), "401 ") })
	ops.Fails("is revoked", "agent", "list")

	renewRun(a, b)

	streamed := func(g *harness.Gateway, event string) int {
		return strings.Count(harness.Read(t, filepath.Join(g.Dir, "stream")), `"event":"`+event+`"`)
	}
	harness.Eventually(t, "both have streamed", func() bool { return streamed(a, "admin-token.revoke") > 0 && streamed(b, "admin.authenticate") > 0 })
	harness.Equal(t, "each streams its own events", []int{streamed(a, "agent.add"), streamed(b, "agent.add"), streamed(a, "tool.call"), streamed(b, "tool.call")}, []int{1, 0, 0, 1})
}

// renewRun does as `patchbay stdio --token-file` does once the token that has begun its run has expired.
func renewRun(a, b *harness.Gateway) {
	runToken := "pbt_" + strings.Repeat("a", 52)
	announce := func(g *harness.Gateway, flags ...string) {
		request := must(http.NewRequest(http.MethodPost, g.URL+"/v1/runs", strings.NewReader(`{"token":"`+runToken+`"}`)))
		request.Header.Set("Authorization", "Bearer "+g.JSON(append([]string{"token", "add", "dev"}, flags...)...).Get("token").Str)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			g.T.Fatal(err)
		}
		g.T.Cleanup(func() { _ = response.Body.Close() })
		harness.Equal(g.T, "announcing", response.StatusCode, http.StatusOK)
	}
	announce(a, "--expires", time.Now().Add(4*time.Second).Format(time.RFC3339))
	harness.Eventually(a.T, "the run's time is up", func() bool { return strings.HasPrefix(answer(a, runToken), "401 ") })
	announce(b)
	harness.Contains(a.T, answer(a, runToken), "200 ")
	harness.Contains(a.T, answer(b, runToken), "200 ")
}
