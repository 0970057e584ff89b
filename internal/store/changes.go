package store

import (
	"context"
	"errors"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/internal/config"
	"patchbay/internal/secret"
)

// A revision is one state of the configuration. Its id tells it from another with the same number,
// which a database that has lost its latest commits will make.
type revision struct {
	number int64
	id     string
}

// ErrOvertaken refuses a change that was planned without the latest one of another replica.
var ErrOvertaken = errors.New("another replica has changed the configuration meanwhile; try again")

// Revision returns the id of the configuration that was last loaded, followed or saved.
func (s *Store) Revision() string { return s.revision.Load().id }

// Latest returns the id of the configuration in the database.
func (s *Store) Latest(ctx context.Context) (id string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	err := s.each(ctx, `SELECT id FROM changes ORDER BY revision DESC LIMIT 1`, nil, []any{&id}, nil)
	return id, err
}

// Changing runs work while no other replica changes the configuration.
func (s *Store) Changing(ctx context.Context, work func() error) error {
	ctx, cancel := s.bound(ctx)
	defer cancel()
	return s.inTurn(ctx, turnToChange, work)
}

// logChange puts a change where the other replicas find it, and fails unless it follows the latest.
func (s *Store) logChange(w *writer, key secret.Key, change *config.Change) *revision {
	if !s.shared {
		return nil
	}
	last, logged := s.revision.Load(), *change
	next := &revision{last.number + 1, config.NewID("rev")}
	logged.Definitions = nil // no snapshot holds them
	encoded, err := json.Marshal(&logged, changeCodec())
	w.fail(err)
	var follows bool
	w.each(`INSERT INTO changes (revision, id, saved, sealed) SELECT $1, $2, {now}, $3
		WHERE $4 = COALESCE((SELECT id FROM changes ORDER BY revision DESC LIMIT 1), '') ON CONFLICT DO NOTHING RETURNING TRUE`,
		[]any{next.number, next.id, key.Seal(secret.New(string(encoded)), "change", next.id), last.id}, []any{&follows}, nil)
	if !follows {
		w.fail(ErrOvertaken)
	}
	w.notify()
	return next
}

// Follow returns what other replicas have saved since this one last loaded, followed or saved, oldest
// first. Where the log does not reach back so far, that is one change that holds everything.
// It must not overlap with Save.
func (s *Store) Follow(ctx context.Context) (changes []*config.Change, _ error) {
	if !s.shared {
		return nil, nil
	}
	defer s.withValuesKey()()
	ctx, cancel := s.bound(ctx)
	defer cancel()
	last := *s.revision.Load()
	anchored, readable := last.number == 0, true
	var row revision
	var sealed []byte
	err := s.each(ctx, `SELECT revision, id, CASE WHEN revision > $1 THEN sealed END FROM changes WHERE revision >= $1 ORDER BY revision`,
		[]any{last.number}, []any{&row.number, &row.id, &sealed}, func() error {
			if row == last {
				anchored = true
				return nil
			}
			change := new(config.Change)
			text, err := s.Keys.values.Open(sealed, "change", row.id)
			readable = readable && row.number == last.number+1 && err == nil && json.Unmarshal([]byte(text.Reveal()), change, changeCodec()) == nil
			last, changes = row, append(changes, change)
			return nil
		})
	if err != nil {
		return nil, err
	} else if anchored && readable {
		s.revision.Store(&last)
		return changes, nil
	}
	if err := s.checkStillOurs(ctx); err != nil {
		return nil, err
	}
	everything, err := s.load(ctx)
	return []*config.Change{everything}, err
}

// checkStillOurs refuses a store that has been migrated past this program, or sealed under another key.
func (s *Store) checkStillOurs(ctx context.Context) error {
	if _, _, err := s.versions(ctx); err != nil {
		return err
	}
	wrapped, err := s.wrappedKeys(ctx)
	if err != nil {
		return err
	}
	if keys, err := unwrap(wrapped, []secret.Key{s.Keys.Master}); err == nil && keys.values.Equal(s.Keys.values) {
		return nil
	}
	// A rotation may have kept the values key, which the latest change then shows.
	var id string
	var sealed []byte
	if err := s.each(ctx, `SELECT id, sealed FROM changes ORDER BY revision DESC LIMIT 1`, nil, []any{&id, &sealed}, nil); err != nil {
		return err
	} else if _, err := s.Keys.values.Open(sealed, "change", id); err != nil {
		return errors.New("the store's keys have changed; start this replica again, with the current master key")
	}
	return nil
}

// changeCodec writes a change whole, with its secrets, so it must be sealed. A field that this
// program does not know makes it unreadable, rather than a weaker change.
func changeCodec() json.Options {
	type catalog struct {
		Key     string
		Listing jsontext.Value
	}
	type rule struct {
		Layer config.Layer
		Terms config.Terms
	}
	return json.JoinOptions(verbatim, json.OmitZeroStructFields(true), json.RejectUnknownMembers(true),
		json.WithMarshalers(json.JoinMarshalers(
			// Hashes and paths need not be UTF-8.
			json.MarshalToFunc(func(e *jsontext.Encoder, text string) error {
				return e.WriteToken(jsontext.String(strconv.Quote(text)))
			}),
			json.MarshalToFunc(func(e *jsontext.Encoder, v secret.Value) error { return json.MarshalEncode(e, v.Reveal()) }),
			json.MarshalToFunc(func(e *jsontext.Encoder, r *config.Rule) error { return json.MarshalEncode(e, rule{r.Layer, r.Terms}) }),
			json.MarshalToFunc(func(e *jsontext.Encoder, c *config.Catalog) error {
				listing, err := json.Marshal(c.Listing, verbatim)
				return errors.Join(err, json.MarshalEncode(e, catalog{c.Key(), listing}))
			}),
		)),
		json.WithUnmarshalers(json.JoinUnmarshalers(
			json.UnmarshalFromFunc(func(d *jsontext.Decoder, text *string) error {
				token, err := d.ReadToken()
				if err == nil {
					*text, err = strconv.Unquote(token.String())
				}
				return err
			}),
			decodeAs(func(text string) (secret.Value, error) { return secret.New(text), nil }),
			decodeAs(func(r rule) (*config.Rule, error) { return config.NewRule(r.Layer, r.Terms) }),
			decodeAs(func(c catalog) (*config.Catalog, error) {
				var listing config.Listing
				err := json.Unmarshal(c.Listing, &listing, verbatim)
				return config.NewCatalog(c.Key, listing), err
			}),
		)))
}

func decodeAs[Plain, T any](build func(Plain) (T, error)) *json.Unmarshalers {
	return json.UnmarshalFromFunc(func(d *jsontext.Decoder, into *T) (err error) {
		var plain Plain
		if err = json.UnmarshalDecode(d, &plain); err == nil {
			*into, err = build(plain)
		}
		return err
	})
}
