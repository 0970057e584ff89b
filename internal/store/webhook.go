package store

import (
	"context"
	"errors"

	"patchbay/internal/config"
)

func (l *loader) loadWebhook(ctx context.Context) error {
	var hook config.Webhook
	var url, key []byte
	return l.each(ctx, `SELECT url, secret, allow_private FROM webhook`, nil, []any{&url, &key, &hook.AllowPrivate}, func() (err error) {
		if hook.URL, err = l.Keys.values.Open(url, "webhook", "url"); err == nil {
			hook.Secret, err = l.Keys.values.Open(key, "webhook", "secret")
		}
		if l.change.Webhook = &hook; err != nil {
			return errors.New("the webhook's URL or secret was altered")
		}
		return nil
	})
}

func (s *Store) saveWebhook(w *writer, hook *config.Webhook) {
	if hook == nil {
		return
	}
	if w.exec(`DELETE FROM webhook`); hook.URL.Reveal() != "" {
		w.exec(`INSERT INTO webhook (id, url, secret, allow_private) VALUES (1, $1, $2, $3)`,
			s.Keys.values.Seal(hook.URL, "webhook", "url"), s.Keys.values.Seal(hook.Secret, "webhook", "secret"), hook.AllowPrivate)
	}
}
