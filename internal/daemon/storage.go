package daemon

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"patchbay/internal/audit"
	"patchbay/internal/home"
	"patchbay/internal/secret"
	"patchbay/internal/store"
)

// Storage says where a gateway's state is.
type Storage struct {
	Home      home.Dir
	Database  secret.Value // the URL of PostgreSQL; empty for SQLite in the data folder
	MasterKey secret.Value // in base64; empty for the key file
}

// locate returns the store's location and its keyring. It refuses a mix that would quietly serve other data.
func (s Storage) locate() (string, *keyring, error) {
	location, keys := s.Database.Reveal(), &keyring{dir: s.Home, given: s.MasterKey}
	_, wasReplica := os.Stat(s.Home.ReplicaFile())
	switch {
	case location == "" && wasReplica == nil && !s.Home.Used():
		return "", nil, fmt.Errorf("the data folder %s is that of a replica on PostgreSQL; give --database or %s, or choose another folder with %s",
			s.Home, home.EnvDatabase, home.EnvHome)
	case location == "":
		return s.Home.Database(), keys, nil
	case !store.IsPostgres(location):
		return "", nil, errors.New("the database must be a URL that begins with postgres://; with none, the store is SQLite in the data folder")
	case s.MasterKey.Reveal() == "":
		return "", nil, fmt.Errorf("on PostgreSQL every replica needs the same master key in %s; `openssl rand -base64 32` makes one for a new store", home.EnvKey)
	}
	return location, keys, nil
}

func (k *keyring) blame(err error) error {
	if errors.Is(err, store.ErrWrongKey) {
		return fmt.Errorf("%w; %s is not the key that it was made with", err, k.source())
	}
	return err
}

// checkNoJournal refuses to begin a store beside the journal of another.
func (s Storage) checkNoJournal() error {
	if segments, _ := os.ReadDir(s.Home.Journal()); len(segments) > 0 && s.Database.Reveal() == "" {
		return fmt.Errorf("the store is missing, and the audit journal in %s cannot be verified without it; "+
			"restore %s, or move the journal away to start afresh", s.Home.Journal(), s.Home.Database())
	}
	return nil
}

func (s Storage) open(ctx context.Context) (*store.Store, *keyring, error) {
	location, keys, err := s.locate()
	if err != nil {
		return nil, nil, err
	}
	db, err := store.Open(ctx, location, func(isNew bool) ([]secret.Key, error) {
		if err := s.checkNoJournal(); isNew && err != nil {
			return nil, err
		}
		return keys.keys(isNew)
	})
	if err != nil {
		return nil, nil, keys.blame(err)
	}
	if err := keys.settle(db.Keys.Master); err != nil {
		return nil, nil, errors.Join(err, db.Close())
	}
	return db, keys, nil
}

// journal says where this gateway's audit chain is. A replica has a name that stays with its data folder,
// and a journal for each store that it has served.
func (s Storage) journal(db *store.Store) (audit.Options, error) {
	options := audit.Options{Dir: s.Home.Journal(), Key: db.Keys.Audit, Index: db}
	if !db.Shared() {
		return options, nil
	}
	name, err := os.ReadFile(s.Home.ReplicaFile())
	if len(name) == 0 && (err == nil || errors.Is(err, fs.ErrNotExist)) {
		host, _ := os.Hostname() // it only helps a person to tell chains apart
		name = fmt.Appendf(nil, "%.20s-%.8s", cmp.Or(host, "replica"), strings.ToLower(rand.Text()))
		err = os.WriteFile(s.Home.ReplicaFile(), name, 0o600)
	}
	options.Chain = strings.TrimSpace(string(name))
	options.Dir = filepath.Clean(fmt.Sprintf("%s-%s-%.4x", options.Dir, options.Chain, db.Keys.Audit.MAC().Sum(nil)))
	return options, err
}

// Restore fills an empty store from a backup. No gateway may be running on it.
func (s Storage) Restore(ctx context.Context, backup io.ReadSeeker) (_ store.Contents, err error) {
	location, keys, err := s.locate()
	if err != nil {
		return store.Contents{}, err
	}
	if _, err := os.Stat(keys.source()); s.MasterKey.Reveal() == "" && err != nil {
		return store.Contents{}, fmt.Errorf("a backup does not hold the master key; put the key file at %s, or set %s", keys.source(), home.EnvKey)
	}
	masters, err := keys.keys(false)
	if err != nil {
		return store.Contents{}, err
	}
	checked, err := store.CheckBackup(backup, masters)
	if err != nil {
		return store.Contents{}, keys.blame(err)
	}
	if !store.IsPostgres(location) {
		release, err := s.Home.Claim()
		if err != nil {
			return store.Contents{}, err
		}
		defer release() //nolint:errcheck // the lock ends with the process
		if segments, _ := os.ReadDir(s.Home.Journal()); len(segments) > 0 {
			return store.Contents{}, fmt.Errorf("the data folder %s is in use, and a backup fills only an empty store; choose another folder with %s", s.Home, home.EnvHome)
		}
	}
	return checked.Contents, checked.Restore(ctx, location)
}
