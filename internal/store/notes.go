package store

import (
	"context"
	"time"

	"patchbay/internal/netguard"
	"patchbay/internal/secret"
)

// isLive holds of a note that has not expired, or whose replica runs.
const isLive = `(expires > {now} OR expires = 0 AND ` + isRunning + `)`

// Post puts up a note for every replica, unless there is one of that kind and id. With no life it lasts while this replica runs.
func (s *Store) Post(ctx context.Context, kind, id string, text []byte, life time.Duration) (posted bool, _ error) {
	return s.post(ctx, kind, id, text, life, `NOT `+isLive)
}

// Put is Post, with no life, in place of any note of that kind and id.
func (s *Store) Put(ctx context.Context, kind, id string, text []byte) error {
	_, err := s.post(ctx, kind, id, text, 0, `$1 <> ''`)
	return err
}

func (s *Store) post(ctx context.Context, kind, id string, text []byte, life time.Duration, replaceable string) (posted bool, _ error) {
	defer s.withValuesKey()()
	if err := s.FinishDropping(ctx); err != nil { // an earlier note with this id may be among them
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	err := s.write(ctx, func(w *writer) {
		w.exec(`DELETE FROM notes WHERE kind = $2 AND id = $3 AND `+replaceable, s.replica, kind, id)
		w.each(`INSERT INTO notes (kind, id, replica, expires, sealed) VALUES ($1, $2, $3, CASE WHEN $4 THEN {now} + $5 ELSE 0 END, $6) ON CONFLICT DO NOTHING RETURNING TRUE`,
			[]any{kind, id, s.replica, life > 0, life.Microseconds(), s.Keys.values.Seal(secret.New(string(text)), "note", kind, id)}, []any{&posted}, nil)
		if posted {
			w.notify()
		}
	})
	if err != nil && posted { // the commit may have arrived
		s.dropping.Store([2]string{kind, id}, true)
	}
	return posted && err == nil, err
}

// Read returns the text of a note, or nil if there is none.
func (s *Store) Read(ctx context.Context, kind, id string) ([]byte, error) {
	return s.findNote(ctx, `SELECT sealed FROM notes WHERE kind = $2 AND id = $3 AND `+isLive, kind, id)
}

// Take is Read, and takes the note down. Of several who race, one gets it.
func (s *Store) Take(ctx context.Context, kind, id string) ([]byte, error) {
	return s.findNote(ctx, `DELETE FROM notes WHERE kind = $2 AND id = $3 AND `+isLive+` RETURNING sealed`, kind, id)
}

func (s *Store) findNote(ctx context.Context, query, kind, id string) (text []byte, _ error) {
	defer s.withValuesKey()()
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	var sealed []byte
	if err := s.each(ctx, query, []any{s.replica, kind, plain(id)}, []any{&sealed}, nil); err != nil || sealed == nil {
		return nil, err
	}
	value, err := s.Keys.values.Open(sealed, "note", kind, id)
	return append([]byte{}, value.Reveal()...), err
}

// Posted returns the ids of the notes of one kind, each with whether this replica has posted it.
func (s *Store) Posted(ctx context.Context, kind string) (map[string]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	ids := map[string]bool{}
	var id string
	var own bool
	return ids, s.each(ctx, `SELECT id, replica = $1 FROM notes WHERE kind = $2 AND `+isLive, []any{s.replica, kind}, []any{&id, &own}, func() error {
		ids[id] = own
		return nil
	})
}

// Drop takes down a note that this replica has posted: now, or else at a later FinishDropping.
func (s *Store) Drop(kind, id string) {
	s.dropping.Store([2]string{kind, id}, true)
	_ = s.FinishDropping(context.Background()) // it stays noted
}

// FinishDropping takes down the notes that Drop could not.
func (s *Store) FinishDropping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for note := range s.dropping.Range {
		if _, mine := s.dropping.LoadAndDelete(note); !mine {
			continue
		}
		kind, id := note.([2]string)[0], note.([2]string)[1]
		if err := s.write(ctx, func(w *writer) {
			w.exec(`DELETE FROM notes WHERE replica = $1 AND kind = $2 AND id = $3`, s.replica, kind, id)
			w.notify()
		}); err != nil {
			s.dropping.Store(note, true)
			return err
		}
	}
	return nil
}

// Hold waits until no other replica holds a name, and holds it until release or this replica's end.
// With one gateway it holds nothing, so those who ask for a name in one process must take turns.
func (s *Store) Hold(ctx context.Context, name string) (release func(), _ error) {
	const kind, retry = "hold", 50 * time.Millisecond
	if !s.shared {
		return func() {}, nil
	}
	for {
		if posted, err := s.Post(ctx, kind, name, nil, 0); posted || err != nil {
			return func() { s.Drop(kind, name) }, err
		}
		if !netguard.Pause(ctx, retry) {
			return nil, context.Cause(ctx)
		}
	}
}
