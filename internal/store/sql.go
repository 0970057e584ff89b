package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// An engine is all that differs between the two databases.
type engine struct {
	shared bool   // several gateways may use it at once
	now    string // the expression for its clock in microseconds, which a query writes as {now}
}

func (e engine) expand(query string) string { return strings.ReplaceAll(query, "{now}", e.now) }

// bound keeps a connection that has gone silent from holding up its caller, and their locks, for as long as TCP would.
func (e engine) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if !e.shared {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, longPatience)
}

// A reader runs queries, on the database or in one transaction.
type reader struct {
	engine
	source interface {
		QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	}
}

// each runs a query, and calls row, if there is one, after scanning each row into fields.
func (r reader) each(ctx context.Context, query string, args, fields []any, row func() error) error {
	ctx, cancel := r.bound(ctx)
	defer cancel()
	rows, err := r.source.QueryContext(ctx, r.expand(query), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(fields...); err != nil {
			return err
		}
		if row == nil {
			continue
		}
		if err := row(); err != nil {
			return err
		}
	}
	return rows.Err()
}

// consistently runs queries that all see the store as it was at the first.
func (s *Store) consistently(ctx context.Context, db *sql.DB, read func(reader) error) error {
	options := &sql.TxOptions{ReadOnly: true}
	if s.shared {
		options.Isolation = sql.LevelRepeatableRead
	}
	tx, err := db.BeginTx(ctx, options)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it has written nothing
	return read(reader{s.engine, tx})
}

// ErrUncertain means that the database's answer to a commit was lost.
var ErrUncertain = errors.New("the database did not say whether it has saved this")

// A writer runs the statements of one transaction, and does nothing more after the first failure.
type writer struct {
	engine
	ctx        context.Context
	conn       *sql.Conn
	tx         *sql.Tx
	statements map[string]*sql.Stmt
	batch      pgx.Batch // what waits to cross the network in one trip
	err        error
}

func (s *Store) write(ctx context.Context, statements func(*writer)) error {
	ctx, cancel := s.bound(ctx)
	defer cancel()
	return s.writeAtLength(ctx, statements)
}

// writeAtLength is write for what takes as long as the store is large.
func (s *Store) writeAtLength(ctx context.Context, statements func(*writer)) error {
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	options := new(sql.TxOptions)
	if s.shared { // whatever the database's default, a statement must see what the last holder of a lock wrote
		options.Isolation = sql.LevelReadCommitted
	}
	tx, err := conn.BeginTx(ctx, options)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // the first error is the cause
	w := &writer{engine: s.engine, ctx: ctx, conn: conn, tx: tx, statements: map[string]*sql.Stmt{}}
	w.neverLinger()
	statements(w)
	if w.send(); w.err != nil {
		return w.err
	}
	if err = tx.Commit(); err != nil && s.shared {
		return fmt.Errorf("%w: %w", ErrUncertain, err)
	}
	return err
}

func (w *writer) exec(query string, args ...any) {
	const batchSize = 256
	if w.err != nil {
		return
	}
	if w.shared {
		if w.batch.Queue(w.expand(query), args...); w.batch.Len() == batchSize {
			w.send()
		}
		return
	}
	if w.statements[query] == nil {
		w.statements[query], w.err = w.tx.PrepareContext(w.ctx, w.expand(query))
	}
	if w.err == nil {
		_, w.err = w.statements[query].Exec(args...) //nolint:noctx // the transaction has the context
	}
}

func (w *writer) send() {
	if w.err == nil && w.batch.Len() > 0 {
		w.err = w.conn.Raw(func(conn any) error { return conn.(*stdlib.Conn).Conn().SendBatch(w.ctx, &w.batch).Close() })
	}
	w.batch = pgx.Batch{}
}

// each is a reader's, inside the transaction.
func (w *writer) each(query string, args, fields []any, row func() error) {
	if w.send(); w.err == nil {
		w.err = reader{w.engine, w.tx}.each(w.ctx, query, args, fields, row)
	}
}

func (w *writer) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}

// plain makes a caller's text one that both engines take: PostgreSQL refuses NUL and broken UTF-8.
func plain(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\ufffd"), "\x00", "\ufffd")
}

func toMicros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

func fromMicros(micros int64) time.Time {
	if micros == 0 {
		return time.Time{}
	}
	return time.UnixMicro(micros).UTC()
}
