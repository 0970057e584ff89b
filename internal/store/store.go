// Package store keeps the configuration, the audit index and what replicas share in SQL, with one set
// of queries for SQLite and PostgreSQL. Secrets enter and leave it only sealed.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/pressly/goose/v3"

	"patchbay/internal/config"
	"patchbay/internal/secret"
)

//go:embed migrations/*.sql
var migrations embed.FS

// A Store is an open database.
type Store struct {
	reader
	db       *sql.DB
	location secret.Value
	replica  string // the id of this process among those that use the store
	// Keys are the store's own keys, unsealed.
	Keys Keys

	// sealing is held for writing while the key that seals values is replaced.
	sealing  sync.RWMutex
	revision atomic.Pointer[revision] // of the configuration that was last loaded, followed or saved
	dropping sync.Map                 // the notes, as a kind and an id, that could not be removed yet
}

// A MasterKey returns the key to open a store with, once it is known whether that is new. It may offer more than one.
type MasterKey func(isNew bool) ([]secret.Key, error)

// Open opens the SQLite file or the PostgreSQL database at a location, and migrates it. A store that it
// refuses is left as it was.
func Open(ctx context.Context, location string, masterKey MasterKey) (*Store, error) {
	s, err := connect(ctx, location)
	if err != nil {
		return nil, err
	}
	if err := s.inTurn(ctx, turnToMigrate, func() error { return s.prepare(ctx, masterKey) }); err != nil {
		return nil, errors.Join(err, s.db.Close())
	}
	return s, nil
}

func connect(ctx context.Context, location string) (_ *Store, err error) {
	s := &Store{location: secret.New(location), replica: config.NewID("rep")}
	s.revision.Store(new(revision))
	if s.engine = sqlite; IsPostgres(location) {
		s.engine = postgres
	}
	if s.db, err = s.open(); err != nil {
		return nil, err
	}
	s.source = s.db
	if err := s.db.PingContext(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("the database cannot be opened: %w", err), s.db.Close())
	}
	return s, nil
}

func (s *Store) open() (*sql.DB, error) {
	if s.shared {
		return openPostgres(s.location.Reveal())
	}
	return openSQLite(s.location.Reveal())
}

// Shared reports whether other gateways may use the store too.
func (s *Store) Shared() bool { return s.shared }

func (s *Store) migrator() (*goose.Provider, error) {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return nil, err
	}
	if s.shared {
		return goose.NewProvider(goose.DialectPostgres, s.db, files)
	}
	return goose.NewProvider(goose.DialectSQLite3, s.db, files)
}

// versions returns that of the store, and the latest that this program knows. It refuses a store that is newer.
func (s *Store) versions(ctx context.Context) (stored, known int64, _ error) {
	migrator, err := s.migrator()
	if err != nil {
		return 0, 0, err
	}
	if stored, known, err = migrator.GetVersions(ctx); err != nil {
		return 0, 0, fmt.Errorf("the database cannot be read: %w", err)
	} else if stored > known {
		return 0, 0, fmt.Errorf("the store is at version %d, from a newer Patchbay than this one, which knows up to %d; upgrade Patchbay", stored, known)
	}
	return stored, known, nil
}

func (s *Store) migrate(ctx context.Context, to int64) error {
	migrator, err := s.migrator()
	if err == nil {
		_, err = migrator.UpTo(ctx, to)
	}
	if err != nil {
		return fmt.Errorf("migrating the store: %w", err)
	}
	return nil
}

func (s *Store) prepare(ctx context.Context, masterKey MasterKey) error {
	stored, known, err := s.versions(ctx)
	if err != nil {
		return err
	}
	var wrapped map[string][]byte
	if stored > 0 {
		if wrapped, err = s.wrappedKeys(ctx); err != nil {
			return err
		}
	}
	offered, err := masterKey(len(wrapped) == 0)
	if err != nil {
		return err
	}
	if len(wrapped) == 0 {
		s.Keys = Keys{Master: offered[0], Audit: secret.NewKey(), Handles: secret.NewKey(), values: secret.NewKey()}
	} else if s.Keys, err = unwrap(wrapped, offered); err != nil {
		return err
	}
	if err := s.migrate(ctx, known); err != nil {
		return err
	}
	return s.write(ctx, func(w *writer) {
		if len(wrapped) == 0 {
			w.putKeys(s.Keys)
		}
		if !s.shared { // what an earlier gateway left has ended with it
			w.exec(`DELETE FROM replicas`)
			w.exec(`DELETE FROM notes`)
		}
		w.exec(seenQuery, s.replica)
	})
}

// Close tells the other replicas that this one has gone, and closes the database.
func (s *Store) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	if s.shared {
		_ = s.write(ctx, func(w *writer) { // or they notice that it is no longer seen
			w.exec(`DELETE FROM replicas WHERE id = $1`, s.replica)
			w.exec(`UPDATE notes SET expires = {now} + 10000000 WHERE replica = $1 AND expires = 0`, s.replica) // time for a launcher to move its run
		})
	}
	return s.db.Close()
}
