package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

var postgres = engine{shared: true, now: `(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000)::bigint`}

const (
	maxConnections = 8 // of one replica, besides the one that listens
	// Patience bounds a small query, so that a network that drops packets is an error and no hang.
	Patience = 5 * time.Second
	// longPatience bounds a change, however large.
	longPatience = time.Minute
	channel      = "patchbay"
)

// IsPostgres reports whether a location is the URL of a PostgreSQL database, and not the path of a SQLite file.
func IsPostgres(location string) bool {
	return strings.HasPrefix(location, "postgres://") || strings.HasPrefix(location, "postgresql://")
}

func parsePostgres(url string) (*pgx.ConnConfig, error) {
	settings, err := pgx.ParseConfig(url)
	if err != nil { // it may quote a part of the password
		return nil, errors.New("the database's URL must be like postgres://USER:PASSWORD@HOST:5432/NAME?sslmode=verify-full, " +
			"with each of @ : / ? # % in the password percent-encoded, and any file that it names readable")
	}
	settings.ConnectTimeout = cmp.Or(settings.ConnectTimeout, Patience)
	settings.RuntimeParams["application_name"] = cmp.Or(settings.RuntimeParams["application_name"], "patchbay")
	return settings, nil
}

func openPostgres(url string) (*sql.DB, error) {
	settings, err := parsePostgres(url)
	if err != nil {
		return nil, err
	}
	db := stdlib.OpenDB(*settings)
	db.SetMaxOpenConns(maxConnections)
	db.SetMaxIdleConns(maxConnections)
	return db, nil
}

// A turn is something that only one replica does at a time. Its value is that of an advisory lock.
type turn int64

const (
	turnToMigrate turn = 0x7061746368000000 + iota
	turnToChange
	turnToIndex
)

// take waits for a turn, which lasts until the transaction ends. SQLite has one writer, and needs none.
func (w *writer) take(t turn) {
	if t != turnToMigrate {
		w.neverLinger()
	}
	if w.shared {
		w.exec(`SELECT pg_advisory_xact_lock($1)`, int64(t))
	}
}

// neverLinger has the database end the transaction if this replica freezes, so that its locks stop no other.
func (w *writer) neverLinger() {
	if w.shared {
		w.exec(`SET LOCAL idle_in_transaction_session_timeout = '3s'`)
	}
}

// inTurn runs work, which has transactions of its own, while no other replica has the turn.
func (s *Store) inTurn(ctx context.Context, t turn, work func() error) error {
	if !s.shared {
		return work()
	}
	var worked bool
	var outcome error
	err := s.write(ctx, func(w *writer) {
		w.take(t)
		if w.send(); w.err == nil {
			worked, outcome = true, work()
		}
	})
	if worked {
		return outcome // a turn that was lost meanwhile is for the work to notice
	}
	return err
}

// notify wakes every replica once the transaction is committed.
func (w *writer) notify() {
	if w.shared {
		w.exec(`NOTIFY ` + channel)
	}
}

// Listen calls wake whenever a replica has saved a change or a note, until ctx ends or the connection breaks.
func (s *Store) Listen(ctx context.Context, wake func()) error {
	settings, err := parsePostgres(s.location.Reveal())
	if err != nil {
		return err
	}
	conn, err := pgx.ConnectConfig(ctx, settings)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, err = conn.Exec(ctx, `LISTEN `+channel); err == nil; _, err = conn.WaitForNotification(ctx) {
		wake()
	}
	return err
}

// mayBeLost lets the commit return before it is on disk, so a crash of the database can lose its last moment.
func (w *writer) mayBeLost() {
	if w.shared {
		w.exec(`SET LOCAL synchronous_commit = off`)
	}
}
