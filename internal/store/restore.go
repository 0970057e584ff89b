package store

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/hmac"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/internal/secret"
)

// maxBackupLine is above any row that the store can hold, and bounds what a foreign file can cost.
const maxBackupLine = 512 << 20

var (
	errNoBackup  = errors.New("this is not a file from `patchbay backup`")
	errCutBackup = errors.New("the backup is cut short or damaged")
	errNotEmpty  = errors.New("the store is in use, and a backup fills only an empty one")
)

// Contents say what a backup holds.
type Contents struct {
	Made    time.Time `json:"made"`
	Agents  int       `json:"agents"`
	Servers int       `json:"servers"`
}

// A CheckedBackup is one that was read to its end, and found whole.
type CheckedBackup struct {
	Contents
	file    io.ReadSeeker
	masters []secret.Key
	version int64
}

// CheckBackup reads a backup, and refuses one that is cut, altered or not of any of the master keys.
func CheckBackup(file io.ReadSeeker, masters []secret.Key) (*CheckedBackup, error) {
	b := &CheckedBackup{file: file, masters: masters}
	rows := map[string]int{}
	header, err := b.read(func(table *backupMark, _ []byte) error {
		rows[table.Table]++
		return nil
	})
	b.Contents, b.version = Contents{header.Made, rows["agents"], rows["servers"]}, header.Version
	return b, err
}

// read calls use with each row. Only its result says that they can be trusted.
func (b *CheckedBackup) read(use func(table *backupMark, row []byte) error) (header backupHeader, _ error) {
	if _, err := b.file.Seek(0, io.SeekStart); err != nil {
		return header, fmt.Errorf("a backup is read twice, so it must be a file: %w", err)
	}
	packed, err := gzip.NewReader(b.file)
	if err != nil {
		return header, errNoBackup
	}
	lines := bufio.NewScanner(packed)
	if lines.Buffer(nil, maxBackupLine); !lines.Scan() || json.Unmarshal(lines.Bytes(), &header) != nil || header.Format != backupFormat {
		if errors.Is(lines.Err(), io.ErrUnexpectedEOF) {
			return header, errCutBackup
		}
		return header, errNoBackup
	}
	keys, err := unwrap(header.Keys, b.masters)
	if err != nil {
		return header, err
	}
	mac, table := backupKey(keys.Audit).MAC(), new(backupMark)
	for table.MAC == nil {
		mac.Write(lines.Bytes())
		if mac.Write([]byte("\n")); !lines.Scan() {
			return header, errCutBackup
		}
		if line := lines.Bytes(); len(line) > 0 && line[0] == '[' {
			if err := use(table, line); err != nil {
				return header, err
			}
		} else if table = new(backupMark); json.Unmarshal(line, table) != nil {
			return header, errCutBackup
		}
	}
	if !hmac.Equal(table.MAC, mac.Sum(nil)) || lines.Scan() || lines.Err() != nil {
		return header, errCutBackup
	}
	return header, nil
}

// Restore fills the empty store at a location, whole or not at all. The next Open migrates it.
func (b *CheckedBackup) Restore(ctx context.Context, location string) (err error) {
	s, err := connect(ctx, location)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.db.Close()) }()
	return s.inTurn(ctx, turnToMigrate, func() error {
		stored, known, err := s.versions(ctx)
		var wrapped map[string][]byte
		if err == nil && stored > 0 {
			wrapped, err = s.wrappedKeys(ctx)
		}
		switch {
		case err != nil:
			return err
		case len(wrapped) > 0 || stored > b.version:
			return errNotEmpty
		case b.version > known:
			return fmt.Errorf("the backup is at version %d, from a newer Patchbay than this one, which knows up to %d; upgrade Patchbay", b.version, known)
		}
		if err := s.migrate(ctx, b.version); err != nil {
			return err
		}
		return s.writeAtLength(ctx, func(w *writer) {
			if w.shared { // the file may be slow to read, and no replica waits
				w.exec(`SET LOCAL idle_in_transaction_session_timeout = 0`)
			}
			_, err := b.read(w.insert)
			w.fail(err)
			w.exec(`UPDATE audit_chains SET shift = -1, replica = ''`) // all their records are in the store now
		})
	})
}

func (w *writer) insert(table *backupMark, line []byte) error {
	var values []jsontext.Value
	fields := newRow(table.Types)
	if json.Unmarshal(line, &values) != nil || len(values) != len(fields) {
		return errCutBackup
	}
	args, marks := make([]any, len(fields)), make([]string, len(fields))
	for i, field := range fields {
		if json.Unmarshal(values[i], field) != nil {
			return errCutBackup
		}
		switch marks[i] = fmt.Sprint("$", i+1); field := field.(type) {
		case *int64:
			args[i] = *field
		case *bool:
			args[i] = *field
		case **[]byte:
			if *field != nil && table.Types[i] == typeText {
				args[i] = plain(string(**field))
			} else if *field != nil {
				args[i] = **field
			}
		}
	}
	w.exec(fmt.Sprintf(`INSERT INTO %s (%s) VALUES (%s)`, quoted(table.Table), quoted(table.Columns...), strings.Join(marks, ", ")), args...)
	return cmp.Or(w.err, w.ctx.Err())
}

func quoted(names ...string) string {
	var parts []string
	for _, name := range names {
		parts = append(parts, `"`+strings.ReplaceAll(name, `"`, `""`)+`"`)
	}
	return strings.Join(parts, ", ")
}
