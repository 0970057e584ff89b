package store

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/internal/audit"
	"patchbay/internal/secret"
)

// A backup is gzip of JSON Lines: a header, then each table as a heading and its rows, and last a MAC of
// all the lines before. A row is an array, with the bytes of text and blobs in base64.
const backupFormat = "patchbay-backup"

type backupHeader struct {
	Format  string            `json:"format"`
	Version int64             `json:"version"` // of the store's schema
	Made    time.Time         `json:"made"`
	Keys    map[string][]byte `json:"keys"` // wrapped by the master key
}

// A backupMark is a table's heading, or the end.
type backupMark struct {
	Table   string   `json:"table,omitzero"`
	Columns []string `json:"columns,omitzero"`
	Types   []string `json:"types,omitzero"`
	MAC     []byte   `json:"mac,omitzero"`
}

// Types of columns in a backup.
const (
	typeText    = "text"
	typeBytes   = "bytes"
	typeInteger = "integer"
	typeBoolean = "boolean"
)

var columnTypes = map[string]string{
	"TEXT": typeText, "BYTEA": typeBytes, "BOOL": typeBoolean, "BOOLEAN": typeBoolean, "INTEGER": typeInteger, "BIGINT": typeInteger, "INT4": typeInteger, "INT8": typeInteger,
}

// backedUp lists the tables in an order that their references allow. The others hold only what ends with the gateways.
var backedUp = []string{
	"keys", "pause", "templates", "agents", "tokens", "admin_tokens", "servers", "variables", "catalogs", "grants", "rules", "webhook", "definitions",
	"oauth_profiles", "flows", "flow_runs", "audit_chains", "audit_blocks", "audit_kinds", "audit_postings", "audit_data",
}

// Backup writes the store and the journal as they are at one moment. Calls and changes go on meanwhile.
func (s *Store) Backup(ctx context.Context, out io.Writer, journal *audit.Journal) error {
	version, _, err := s.versions(ctx)
	if err != nil {
		return err
	}
	db, err := s.open() // SQLite's one connection must stay free
	if err != nil {
		return err
	}
	defer db.Close()
	return s.consistently(ctx, db, func(r reader) error {
		header := backupHeader{Format: backupFormat, Version: version, Made: time.Now().UTC().Truncate(time.Second)}
		read, release, err := journal.Frozen(func() (err error) {
			header.Keys, err = r.wrappedKeys(ctx)
			return err
		})
		defer release()
		if err != nil {
			return err
		}
		packed, _ := gzip.NewWriterLevel(out, gzip.BestSpeed) // the level is valid
		mac := backupKey(s.Keys.Audit).MAC()
		lines := jsontext.NewEncoder(io.MultiWriter(packed, mac))
		if err := json.MarshalEncode(lines, header); err != nil {
			return err
		}
		for _, table := range backedUp {
			if err := r.dump(ctx, lines, table); err != nil {
				return fmt.Errorf("the table %s: %w", table, err)
			}
		}
		// The chain that is in files goes on as rows of the last table.
		var block, start, place int64
		if err := r.each(ctx, `SELECT block, start, place FROM audit_blocks WHERE chain IN (SELECT name FROM audit_chains WHERE shift >= 0) ORDER BY block`,
			nil, []any{&block, &start, &place}, func() error {
				data, err := read(place, place+block-start)
				if err != nil {
					return err
				}
				return json.MarshalEncode(lines, []any{block, data})
			}); err != nil {
			return err
		}
		if err := json.MarshalEncode(lines, backupMark{MAC: mac.Sum(nil)}); err != nil {
			return err
		}
		return packed.Close()
	})
}

// backupKey is derived, so that no MAC of a backup can pass for one of the chain.
func backupKey(chains secret.Key) secret.Key { return chains.Derive("backup") }

func (r reader) dump(ctx context.Context, lines *jsontext.Encoder, table string) error {
	rows, err := r.source.QueryContext(ctx, `SELECT * FROM `+table)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.ColumnTypes()
	if err != nil {
		return err
	}
	heading := backupMark{Table: table}
	for _, column := range columns {
		heading.Columns = append(heading.Columns, column.Name())
		heading.Types = append(heading.Types, columnTypes[strings.ToUpper(column.DatabaseTypeName())])
	}
	if slices.Contains(heading.Types, "") {
		return fmt.Errorf("a column of %q has a type that a backup cannot hold", heading.Columns)
	}
	fields := newRow(heading.Types)
	for err = json.MarshalEncode(lines, heading); err == nil && rows.Next(); {
		if err = rows.Scan(fields...); err == nil {
			err = json.MarshalEncode(lines, fields, json.FormatNilSliceAsNull(true))
		}
	}
	if err != nil {
		return err
	}
	return rows.Err()
}

// newRow returns somewhere to put each value of a row. Text is bytes too, since SQLite's need not be UTF-8.
func newRow(types []string) (fields []any) {
	for _, name := range types {
		switch name {
		case typeInteger:
			fields = append(fields, new(int64))
		case typeBoolean:
			fields = append(fields, new(bool))
		default:
			fields = append(fields, new(*[]byte))
		}
	}
	return fields
}
