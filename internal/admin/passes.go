package admin

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"maps"
	"sync"
	"time"

	"patchbay/internal/config"
)

// passes are the random codes that stand for a sign-in link or a session, each with a text. Replicas share
// them through the store. One gateway keeps them in memory, so that a full disk does not keep the admin out.
type passes struct {
	mu     sync.Mutex
	byHash map[string]pass
}

type pass struct {
	text    []byte
	expires time.Time
}

const passNote = "pass"

func passID(kind, code string) string {
	return hex.EncodeToString([]byte(config.HashToken(kind + " " + code)))
}

func (a *Admin) replicated() bool { return a.Store != nil && a.Store.Shared() }

// NewPass returns a code that stands for a text for some time.
func (a *Admin) NewPass(ctx context.Context, kind, text string, life time.Duration) (code string, err error) {
	if code = rand.Text() + rand.Text(); a.replicated() {
		_, err = a.Store.Post(ctx, passNote, passID(kind, code), []byte(text), life)
		return code, err
	}
	a.passes.mu.Lock()
	defer a.passes.mu.Unlock()
	if a.passes.byHash == nil {
		a.passes.byHash = map[string]pass{}
	}
	maps.DeleteFunc(a.passes.byHash, func(_ string, p pass) bool { return time.Now().After(p.expires) })
	a.passes.byHash[passID(kind, code)] = pass{[]byte(text), time.Now().Add(life)}
	return code, nil
}

// Pass returns the text of a code that works, and with spend ends that.
func (a *Admin) Pass(ctx context.Context, kind, code string, spend bool) (text string, works bool) {
	id := passID(kind, code)
	if a.replicated() {
		find := a.Store.Read
		if spend {
			find = a.Store.Take
		}
		note, err := find(ctx, passNote, id)
		return string(note), note != nil && err == nil
	}
	a.passes.mu.Lock()
	defer a.passes.mu.Unlock()
	p := a.passes.byHash[id]
	if spend {
		delete(a.passes.byHash, id)
	}
	return string(p.text), time.Now().Before(p.expires)
}
