package replicas

import (
	"compress/gzip"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"patchbay/e2e/harness"
	"patchbay/e2e/postgres"
	"patchbay/internal/home"
)

// single starts a gateway on SQLite whose agent dev has box, with a secret.
func single(t *testing.T) (g *harness.Gateway, token, secret string) {
	t.Parallel()
	g, secret = harness.Start(t), harness.Marker()
	token = g.Agent("dev")
	g.Run("server", "add", "box", "--grant-all", "--env", "KEY="+secret, "--", harness.Toolbox(t))
	return g, token, secret
}

func keyFile(g *harness.Gateway) string { return filepath.Join(g.Home, "master.key") }

func hasSecret(g *harness.Gateway, token, secret string) bool {
	return text(call(g.URL, token, "has", harness.Marshal(map[string]string{"name": "KEY", "text": secret}))) == "true"
}

func TestABackupUnderLoadGoesToPostgreSQLAndBack(t *testing.T) {
	g, token, secret := single(t)
	file, key := filepath.Join(t.TempDir(), "backup"), strings.TrimSpace(harness.Read(t, keyFile(g)))
	var answered atomic.Int64
	var done atomic.Bool
	var before int64
	var heads string
	busy := func() {
		for !done.Load() && echoes(g, token) {
			answered.Add(1)
		}
	}
	together(busy, busy, busy, func() {
		defer done.Store(true)
		harness.Eventually(t, "there is load", func() bool { return answered.Load() > 500 })
		before, heads = answered.Load(), harness.TempFile(t, strings.Repeat(g.Run("audit", "checkpoint"), 3))
		harness.Contains(t, g.Run("backup", file), "does not hold the master key")
	})
	packed, err := gzip.NewReader(strings.NewReader(harness.Read(t, file)))
	check(t, err)
	_, err = io.Copy(g.Seen, packed)
	check(t, err)
	harness.Equal(t, "the key is in the backup", strings.Contains(g.Seen.String(), key), false)
	g.Sweep(secret)
	g.Fails("is not a backup", "backup", keyFile(g))

	shared := harness.Replica(t, postgres.Database(t), key)
	harness.Contains(t, shared.Run("restore", file), "1 agent, 1 server")
	harness.Equal(t, "the secret on PostgreSQL", hasSecret(shared.Start(), token, secret), true)
	shared.Fails("fills only an empty", "restore", file)
	shared.Run("backup", file)

	back := harness.New(t)
	back.Fails("does not hold the master key", "restore", file)
	harness.Write(t, keyFile(back), key)
	back.Run("restore", file)
	harness.Equal(t, "the secret on SQLite again", hasSecret(back.Start(), token, secret), true)
	harness.Equal(t, "the configuration", back.Run("export"), g.Run("export"))
	if got := len(back.Audit("--tool", "echo", "--outcome", "ok")); int64(got) < before || len(back.Audit("--tool", "has")) != 2 {
		t.Errorf("%d calls are on record, of %d that were answered before the backup, or a later one is not", got, before)
	}
	harness.Contains(t, back.Run("audit", "verify", "--checkpoint", heads), "All 3 chains are intact", "Found 1 head")
	back.Fails("is missing", "audit", "verify", "--checkpoint", harness.TempFile(t, g.Run("audit", "checkpoint")))
	back.Fails("would prove nothing", "audit", "verify", "--checkpoint", harness.TempFile(t, ""))
	back.Fails("already running", "restore", file)
}

func TestABadBackupChangesNothing(t *testing.T) {
	g, _, _ := single(t)
	file, key := filepath.Join(t.TempDir(), "backup"), harness.Read(t, keyFile(g))
	g.Run("backup", file)
	whole := harness.Read(t, file)
	for _, database := range []string{"", postgres.Database(t)} {
		empty := harness.Replica(t, database, key)
		empty.Fails("cut short", "restore", harness.TempFile(t, whole[:len(whole)-20]))
		empty.Fails("not a file from", "restore", keyFile(g))
		harness.Replica(t, database, harness.NewKey()).Fails("is not the key that it was made with", "restore", file)
		if _, err := os.Stat(empty.Home); err == nil {
			t.Error("the data folder was made")
		}
		empty.Run("restore", file)
	}
}

func TestKeyRotationSurvivesACrashAtAnyPoint(t *testing.T) {
	g, token, secret := single(t)
	next := keyFile(g) + ".next"
	restart := func(meanwhile func()) {
		g.Stop(syscall.SIGKILL)
		meanwhile()
		if !hasSecret(g.Start(), token, secret) {
			t.Fatal("the secret is lost")
		} else if _, err := os.Stat(next); err == nil {
			t.Error("the rotation is not settled")
		}
	}
	old := harness.Read(t, keyFile(g))
	for _, written := range []string{"", harness.NewKey()[:20], harness.NewKey()} { // before the commit
		restart(func() { harness.Write(t, next, written) })
		harness.Equal(t, "the key", harness.Read(t, keyFile(g)), old)
	}
	harness.Contains(t, g.Run("key", "rotate"), keyFile(g))
	rotated := harness.Read(t, keyFile(g))
	restart(func() { // after the commit
		check(t, os.Rename(keyFile(g), next))
		harness.Write(t, keyFile(g), old)
	})
	harness.Equal(t, "the key is the new one", harness.Read(t, keyFile(g)) == rotated && rotated != old, true)

	random := rand.New(rand.NewPCG(1, 1))
	for range 8 {
		together(func() {
			socket := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return home.Dir(g.Home).Dial(ctx) }}}
			for {
				response, err := socket.Post("http://localhost/api/v1/key/rotate", "", strings.NewReader("{}"))
				if err != nil {
					return
				}
				if response.Body.Close(); response.StatusCode != http.StatusOK {
					t.Errorf("a rotation gave %s", response.Status)
				}
			}
		}, func() {
			time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
			g.End(syscall.SIGKILL)
		})
		restart(func() {})
	}
	g.Run("audit", "verify")
	g.Sweep(secret)
}

func TestKeyRotationLeavesReplicasServing(t *testing.T) {
	p, next := startPair(t), harness.NewKey()
	p.a.Fails("PATCHBAY_NEW_KEY", "key", "rotate")
	p.a.Env = append(p.a.Env, "PATCHBAY_NEW_KEY="+next)
	harness.Contains(t, p.a.Run("key", "rotate"), "only with the new key", "Other replicas are running")
	p.b.Run("server", "edit", "box", "--agent", "dev", "--name", "Box")
	p.b.Stop(syscall.SIGTERM)
	p.b.Fails("is not the key", "serve", "--listen", "127.0.0.1:0")
	p.b.Env = append(slices.Clone(p.b.Env), "PATCHBAY_KEY="+next)
	harness.Equal(t, "both have the secret", hasSecret(p.a, p.token, p.secret) && hasSecret(p.b.Start(), p.token, p.secret), true)
	p.a.Sweep(next)
}
