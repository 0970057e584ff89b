package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"patchbay/internal/admin"
	"patchbay/internal/config"
	"patchbay/internal/home"
	"patchbay/internal/secret"
	"patchbay/internal/store"
)

// A keyring knows where the master key is: in the environment, or in a file of the data folder.
type keyring struct {
	dir      home.Dir
	given    secret.Value // by the environment
	rotating sync.Mutex
}

func (k *keyring) source() string {
	if k.given.Reveal() != "" {
		return home.EnvKey
	}
	return k.dir.KeyFile()
}

// nextFile holds the new key from before a rotation commits until after.
func (k *keyring) nextFile() string { return k.dir.KeyFile() + ".next" }

// keys returns the master key, and the next one if a rotation was cut short. It makes a key only for a store that is new.
func (k *keyring) keys(isNew bool) ([]secret.Key, error) {
	if k.given.Reveal() != "" {
		key, err := parseKey(k.given.Reveal(), k.source())
		return []secret.Key{key}, err
	}
	stored, err := os.ReadFile(k.source())
	switch {
	case isNew && len(stored) == 0 && (err == nil || errors.Is(err, fs.ErrNotExist)):
		key := secret.NewKey()
		return []secret.Key{key}, writeKey(k.source(), key)
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("the master key is missing; restore %s, or set %s to the key that the store was made with", k.source(), home.EnvKey)
	case err != nil:
		return nil, err
	}
	key, err := parseKey(string(stored), k.source())
	stored, _ = os.ReadFile(k.nextFile()) // one that is missing or cut was never used
	if next, cut := secret.ParseKey(string(stored)); cut == nil {
		return []secret.Key{key, next}, err
	}
	return []secret.Key{key}, err
}

func parseKey(text, source string) (secret.Key, error) {
	key, err := secret.ParseKey(strings.TrimPrefix(text, "\ufeff"))
	if err != nil {
		return key, fmt.Errorf("%s holds no master key: %w", source, err)
	}
	return key, nil
}

// writeKey has the key on disk before anything is sealed under it.
func writeKey(path string, key secret.Key) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(key.Encode().Reveal() + "\n")
	err = errors.Join(err, file.Sync(), file.Close())
	if folder, openErr := os.Open(filepath.Dir(path)); openErr == nil {
		_, _ = folder.Sync(), folder.Close() // not every system can
	}
	return err
}

// settle ends a rotation, one way or the other, so that the key file holds the key that opens the store.
func (k *keyring) settle(inUse secret.Key) error {
	text, err := os.ReadFile(k.nextFile())
	if errors.Is(err, fs.ErrNotExist) || k.given.Reveal() != "" {
		return nil
	}
	if next, cut := secret.ParseKey(string(text)); cut == nil && next.Equal(inUse) {
		return os.Rename(k.nextFile(), k.source())
	}
	return cmp.Or(err, os.Remove(k.nextFile()))
}

// rotate replaces the master key with the given one or, in the key file, with a new one. A crash at any
// point leaves a store that either the old key or the new one opens whole, and both keys on disk.
func (k *keyring) rotate(ctx context.Context, db *store.Store, text secret.Value) (rotation admin.Rotation, err error) {
	k.rotating.Lock()
	defer k.rotating.Unlock()
	next, inFile := secret.NewKey(), k.given.Reveal() == ""
	if text.Reveal() != "" {
		if next, err = parseKey(text.Reveal(), "the new key"); err != nil {
			return rotation, config.Invalid("", "%v", err)
		} else if next.Equal(db.Keys.Master) {
			return rotation, config.Invalid("", "the new key is the one in use")
		}
	} else if !inFile {
		return rotation, config.Invalid("", "the gateway has its key from %s, so the new one is yours to make and keep: give it in %s, as from `openssl rand -base64 32`",
			home.EnvKey, home.EnvNewKey)
	}
	if inFile {
		// After a commit that failed, only the next start can tell which key opens the store.
		if _, err := os.Stat(k.nextFile()); err == nil {
			return rotation, config.Refusal(config.FaultConflict, "an earlier rotation was cut short; restart the gateway, which settles it")
		}
		if rotation.KeyFile, err = k.source(), writeKey(k.nextFile(), next); err != nil {
			return rotation, errors.Join(err, os.Remove(k.nextFile()))
		}
	}
	if rotation.Resealed, err = db.Rotate(ctx, next); err != nil {
		return rotation, err
	}
	return rotation, k.settle(next)
}
