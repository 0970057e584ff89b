package store

import (
	"context"
	"errors"
	"fmt"

	"patchbay/internal/config"
	"patchbay/internal/secret"
)

// ErrWrongKey means that the store was made with another master key.
var ErrWrongKey = errors.New("the master key does not open this store")

// Keys each serve one purpose, so that the master key can change without touching what they protect.
type Keys struct {
	Master  secret.Key // that opened the others
	Audit   secret.Key // chains the journal
	Handles secret.Key // signs what clients hold and hand back
	values  secret.Key // seals all that is secret in the store
}

func (k *Keys) byPurpose() map[string]*secret.Key {
	return map[string]*secret.Key{"values": &k.values, "audit": &k.Audit, "handles": &k.Handles}
}

func (r reader) wrappedKeys(ctx context.Context) (map[string][]byte, error) {
	wrapped := map[string][]byte{}
	var purpose string
	var key []byte
	return wrapped, r.each(ctx, `SELECT purpose, sealed FROM keys`, nil, []any{&purpose, &key}, func() error {
		wrapped[purpose] = key
		return nil
	})
}

// unwrap opens the store's keys with whichever of the master keys can.
func unwrap(wrapped map[string][]byte, masters []secret.Key) (Keys, error) {
next:
	for _, master := range masters {
		keys := Keys{Master: master}
		for purpose, key := range keys.byPurpose() {
			encoded, err := master.Open(wrapped[purpose], "key", purpose)
			if err != nil {
				continue next
			}
			if *key, err = secret.ParseKey(encoded.Reveal()); err != nil {
				return Keys{}, err
			}
		}
		return keys, nil
	}
	return Keys{}, ErrWrongKey
}

// putKeys fails where the store has keys, as when a replica has lost its turn to make them.
func (w *writer) putKeys(keys Keys) {
	for purpose, key := range keys.byPurpose() {
		w.exec(`INSERT INTO keys (purpose, sealed) VALUES ($1, $2)`, purpose, keys.Master.Seal(key.Encode(), "key", purpose))
	}
}

// withValuesKey keeps the key that seals values from being replaced, until its result is called.
func (s *Store) withValuesKey() (done func()) {
	s.sealing.RLock()
	return s.sealing.RUnlock
}

// sealedColumns names all that the values key seals. The place of a value is given as SQL.
var sealedColumns = []struct {
	table, column string
	place         []string
}{
	{"variables", "sealed", []string{"server_id", "kind", "name"}},
	{"webhook", "url", []string{"'webhook'", "'url'"}},
	{"webhook", "secret", []string{"'webhook'", "'secret'"}},
	{"oauth_profiles", "sealed", []string{"'profile'", "name"}},
	{"flow_runs", "sealed", []string{"'run'", "id"}},
	{"notes", "sealed", []string{"'note'", "kind", "id"}},
}

// Rotate wraps the store's keys under another master key, in one transaction. Unless other replicas are
// running, which could not learn it, it also seals every value under a new key, and reports that it has.
func (s *Store) Rotate(ctx context.Context, master secret.Key) (resealed bool, _ error) {
	s.sealing.Lock()
	defer s.sealing.Unlock()
	next := s.Keys
	next.Master = master
	var saved *revision
	err := s.inTurn(ctx, turnToMigrate, func() error { // so that no replica starts meanwhile
		return s.writeAtLength(ctx, func(w *writer) {
			w.each(`SELECT COUNT(*) = 0 FROM replicas WHERE id <> $1 AND `+isSeen, []any{s.replica}, []any{&resealed}, nil)
			if resealed {
				next.values = secret.NewKey()
				w.exec(`UPDATE flow_runs SET replica = '' WHERE replica <> $1`, s.replica) // or one that was only cut off would go on under the old key
				w.reseal(s.Keys.values, next.values)
				w.exec(`UPDATE changes SET sealed = $1`, []byte{})
				saved = s.logChange(w, next.values, new(config.Change)) // a replica that was only cut off cannot open it, and so stops
			}
			w.exec(`DELETE FROM keys`)
			w.putKeys(next)
		})
	})
	if err != nil {
		return false, err
	}
	if s.Keys.Master, s.Keys.values = next.Master, next.values; saved != nil {
		s.revision.Store(saved)
	}
	return resealed, nil
}

func (w *writer) reseal(from, to secret.Key) {
	for _, c := range sealedColumns {
		where, columns, fields := "TRUE", "", []any{}
		for i, part := range c.place {
			where, columns, fields = fmt.Sprintf("%s AND %s = $%d", where, part, i+1), columns+", "+part, append(fields, new(string))
		}
		var rows [][]any
		w.each(`SELECT `+columns[2:]+` FROM `+c.table, nil, fields, func() error {
			row := make([]any, len(fields))
			for i, field := range fields {
				row[i] = *field.(*string)
			}
			rows = append(rows, row)
			return nil
		})
		// One at a time, since the outputs of flows can be large.
		for _, row := range rows {
			var sealed []byte
			var place []string
			for _, part := range row {
				place = append(place, part.(string))
			}
			w.each(`SELECT `+c.column+` FROM `+c.table+` WHERE `+where, row, []any{&sealed}, nil)
			value, err := from.Open(sealed, place...)
			if err != nil {
				w.fail(fmt.Errorf("a value in the table %s was altered", c.table))
				return
			}
			w.exec(fmt.Sprintf(`UPDATE %s SET %s = $%d WHERE %s`, c.table, c.column, len(row)+1, where), append(row, to.Seal(value, place...))...)
		}
	}
}
