//go:build linux

package oauth

import (
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"patchbay/e2e/harness"
	"patchbay/e2e/postgres"
	"patchbay/e2e/vendors"
)

func TestReplicasShareOneRefresh(t *testing.T) {
	v := vendors.New(t).Add()
	signIn(v.Gateway)
	token, backup := v.Agent("dev"), filepath.Join(t.TempDir(), "backup")
	v.Run("backup", backup)
	v.Stop(syscall.SIGTERM)
	server, err := postgres.Start("fsync=off")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	replica := func() *harness.Gateway {
		return harness.Replica(t, server.URL("postgres"), harness.Read(t, filepath.Join(v.Home, "master.key")))
	}
	replica().Run("restore", backup)
	clients := []*harness.Client{replica().Start().Connect(token), replica().Start().Connect(token), replica().Start().Connect(token)}
	v.Change(func() { v.BeforeRefresh = func() { time.Sleep(200 * time.Millisecond) } })
	for round := 1; round <= 3; round++ {
		v.Change(func() { v.Access = "" })
		var calls sync.WaitGroup
		for i := range 21 {
			calls.Go(func() {
				harness.Contains(t, clients[i%len(clients)].Call("box__leak", "name", "Authorization"), "plain Bearer [redacted]")
			})
		}
		calls.Wait()
		v.Change(func() { harness.Equal(t, "refreshes", v.Refreshes, round) })
	}
}
