package store

import (
	"context"

	"patchbay/internal/config"
)

func (l *loader) loadAdminTokens(ctx context.Context) error {
	var t config.AdminToken
	var created, expires, revoked int64
	return l.each(ctx, `SELECT id, name, hash, read_only, created, expires, revoked FROM admin_tokens ORDER BY created`, nil,
		[]any{&t.ID, &t.Name, &t.Hash, &t.ReadOnly, &created, &expires, &revoked}, func() error {
			t.Created, t.Expires, t.Revoked = fromMicros(created), fromMicros(expires), fromMicros(revoked)
			l.change.AdminTokens = append(l.change.AdminTokens, new(t))
			return nil
		})
}

func (w *writer) saveAdminTokens(change *config.Change) {
	for _, t := range change.AdminTokens {
		w.exec(`INSERT INTO admin_tokens (id, name, hash, read_only, created, expires, revoked) VALUES ($1, $2, $3, $4, $5, $6, $7)
			ON CONFLICT (id) DO UPDATE SET revoked = excluded.revoked`,
			t.ID, t.Name, []byte(t.Hash), t.ReadOnly, toMicros(t.Created), toMicros(t.Expires), toMicros(t.Revoked))
	}
}
