package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

var postgres = engine{shared: true, now: `(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000)::bigint`}

const (
	maxConnections = 8 // of one replica, besides the one that listens
	// Patience bounds a small query, so that a network that drops packets is an error and no hang.
	Patience = 5 * time.Second
	// longPatience bounds any other, and a change however large.
	longPatience = time.Minute
	channel      = "patchbay"
)

// IsPostgres reports whether a location is the URL of a PostgreSQL database, and not the path of a SQLite file.
func IsPostgres(location string) bool {
	return strings.HasPrefix(location, "postgres://") || strings.HasPrefix(location, "postgresql://")
}

func parsePostgres(url string) (*pgx.ConnConfig, error) {
	settings, err := pgx.ParseConfig(url)
	// The error may quote a part of the password, and so would a later one where a slash in it has ended the host.
	if err != nil || hasStrayAt(url) {
		return nil, errors.New("the database's URL must be like postgres://USER:PASSWORD@HOST:5432/NAME?sslmode=verify-full, " +
			"with each of @ : / ? # % in the password percent-encoded, and any file that it names readable")
	}
	settings.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite // a standby could vouch for an old configuration
	settings.ConnectTimeout = cmp.Or(settings.ConnectTimeout, Patience)
	settings.RuntimeParams["application_name"] = cmp.Or(settings.RuntimeParams["application_name"], "patchbay")
	return settings, nil
}

// hasStrayAt reports whether a URL has an @ past its host, and none before.
func hasStrayAt(url string) bool {
	_, rest, _ := strings.Cut(url, "://")
	end := strings.IndexAny(rest, "/?#")
	first, _, found := strings.Cut(rest, "@")
	return found && end >= 0 && end < len(first) && !strings.Contains(first, "user=") && !strings.Contains(first, "password=")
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

// keepAlive shows that this replica has not frozen, until stop. The writer has no other use meanwhile.
func (w *writer) keepAlive() (stop func()) {
	stopped := make(chan struct{})
	var pinging sync.WaitGroup
	pinging.Go(func() {
		for w.err == nil {
			select {
			case <-time.After(time.Second):
				w.exec(`SELECT 1`)
				w.send()
			case <-stopped:
				return
			}
		}
	})
	return func() {
		close(stopped)
		pinging.Wait()
	}
}

// evictStalled ends each transaction that keeps a replica waiting while its own client has stopped in the
// middle of a batch. The database has no timeout for that, so a machine that dies there would keep its locks for hours.
func (s *Store) evictStalled(ctx context.Context) error {
	return s.each(ctx, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE usename = current_user AND state = 'active' AND wait_event = 'ClientRead' AND query_start < clock_timestamp() - INTERVAL '3s'
		AND pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity
			WHERE wait_event_type = 'Lock' AND datname = current_database() AND application_name = current_setting('application_name'))`,
		nil, []any{new(bool)}, nil)
}

// inTurn runs work, which has transactions of its own, while no other replica has the turn.
func (s *Store) inTurn(ctx context.Context, t turn, work func() error) error {
	if !s.shared {
		return work()
	}
	var worked bool
	var outcome error
	err := s.writeAtLength(ctx, func(w *writer) {
		w.take(t)
		if w.send(); w.err == nil {
			defer w.keepAlive()()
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
