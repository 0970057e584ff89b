package oauth

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"patchbay/internal/config"
)

// An absentVault cannot save until some time.
type absentVault struct {
	Vault
	server atomic.Pointer[config.Server]
	back   time.Time
	held   atomic.Bool
}

func (v *absentVault) SavedServer(string) *config.Server { return v.server.Load() }

func (v *absentVault) HoldLogin(string) (func(), error) {
	v.held.Store(true)
	return func() { v.held.Store(false) }, nil
}

func (v *absentVault) ReplaceLogin(server *config.Server, _, next *config.Login) error {
	if time.Now().Before(v.back) {
		return errors.New("the store is away")
	}
	v.server.Store(server.WithLogin(next))
	return nil
}

func TestAReplicaKeepsItsTurnUntilTheNextLoginIsSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		vault, server := &absentVault{back: time.Now().Add(10 * time.Minute)}, &config.Server{ID: "s", Login: new(config.Login)}
		vault.server.Store(server)
		k := &Keeper{Vault: vault, Replicated: true}
		r := k.renew(server)
		if <-r.overdue; !vault.held.Load() {
			t.Error("another replica may use the spent token")
		}
		if <-r.done; r.err != nil || vault.held.Load() || vault.server.Load().Login != r.next {
			t.Errorf("it is not saved, or still held: %v", r.err)
		}
	})
}
