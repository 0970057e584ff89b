package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"patchbay/internal/config"
	"patchbay/internal/webhook"
)

const (
	alertInterval = time.Second
	// alertQuiet is how long a server must be healthy before its next failure is news.
	alertQuiet = 10 * time.Minute
	// alertsAtOnce bounds the messages under way. The rest wait for the next look.
	alertsAtOnce = 4
)

// alerts finds what needs a person by looking at the gateway's state, so no call waits for a receiver and no queue can overflow.
type alerts struct {
	*Admin
	hook     *config.Webhook
	sending  errgroup.Group
	asked    map[string]bool      // the approvals that were told of
	degraded map[string]time.Time // when each server that was told of was last seen so, by its id and the type
	drifted  map[string][]string  // the tools that were told of, by server
	version  uint64               // of the snapshot all of whose drift was told of
}

// KeepAlerting posts to the webhook, while there is one, until ctx ends.
func (a *Admin) KeepAlerting(ctx context.Context) {
	w, ticker := &alerts{Admin: a}, time.NewTicker(alertInterval)
	w.sending.SetLimit(alertsAtOnce)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			_ = w.sending.Wait() // each logs its own failure
			return
		case <-ticker.C:
		}
		s := a.Gateway.Snapshot()
		if hook := s.Webhook(); hook != w.hook { // a new receiver has been told nothing
			w.hook, w.asked, w.degraded, w.drifted, w.version = hook, nil, map[string]time.Time{}, nil, 0
		}
		if w.hook != nil {
			w.approvals(ctx)
			w.health(ctx, s)
			w.drift(ctx, s)
		}
	}
}

func (a *Admin) stamp(event webhook.Event) webhook.Event {
	values := a.Gateway.Snapshot().Values()
	event.ID, event.Time, event.Text = config.NewID("msg"), now(), values.Text(event.Text)
	return event
}

// tell begins to send an event, and reports whether there was room to.
func (w *alerts) tell(ctx context.Context, event webhook.Event) bool {
	hook := w.hook
	return w.sending.TryGo(func() error {
		if w.replicated() && !w.isFirstToTell(ctx, hook, event) {
			return nil
		}
		if err := webhook.Deliver(ctx, hook, w.AllowPrivate, w.stamp(event)); err != nil && ctx.Err() == nil {
			w.Log.Warn("cannot post to the webhook", "origin", hook.Origin(), "type", event.Type, "error", err)
		}
		return nil
	})
}

// isFirstToTell keeps replicas that notice the same thing from each posting it.
func (w *alerts) isFirstToTell(ctx context.Context, hook *config.Webhook, event webhook.Event) bool {
	first, err := w.Store.Post(ctx, "alert", passID(hook.Secret.Reveal(), event.Text), nil, alertQuiet)
	return first || err != nil // twice is better than never
}

// approvals leaves the arguments out: they are for an admin's eyes, not a channel's.
func (w *alerts) approvals(ctx context.Context) {
	asked := map[string]bool{}
	for _, r := range w.Approvals() {
		asked[r.ID] = w.asked[r.ID] || w.tell(ctx, webhook.Event{
			Type: "approval.waiting", Agent: r.Agent, Server: r.Server, Tools: []string{r.Tool}, Approval: r.ID,
			Text: fmt.Sprintf("Agent %s waits for approval %s, to call %.100q of server %s. See its arguments with: patchbay approval list", r.Agent, r.ID, r.Tool, r.Server),
		})
	}
	w.asked = asked
}

func (w *alerts) health(ctx context.Context, s *config.Snapshot) {
	now := time.Now()
	maps.DeleteFunc(w.degraded, func(_ string, seen time.Time) bool { return now.Sub(seen) > alertQuiet })
	for server := range s.AllServers() {
		failure := w.Gateway.Pool().Health(server.ID).Failure
		signIn := w.status(s, server).NeedsSignIn
		if failure == nil && !signIn || !server.Enabled {
			continue
		}
		place := placeOf(s, server.Layer)
		// The cause is left out too, since it may quote the server.
		event := webhook.Event{Agent: place.Agent, Server: server.Key}
		if signIn {
			event.Type, event.Text = "login.needed", fmt.Sprintf("Server %s needs a sign-in. Make it with: patchbay server login %[1]s%s", server.Key, place.Option())
		} else {
			event.Type = "server.degraded"
			event.Text = fmt.Sprintf("Server %s is degraded: it failed at the %s step. See why with: patchbay server show %[1]s%[3]s", server.Key, failure.Step, place.Option())
		}
		if _, told := w.degraded[server.ID+event.Type]; told || w.tell(ctx, event) {
			w.degraded[server.ID+event.Type] = now
		}
	}
}

func (w *alerts) drift(ctx context.Context, s *config.Snapshot) {
	if w.version == s.Version() {
		return
	}
	w.version = s.Version()
	told := map[string][]string{}
	for server := range s.AllServers() {
		if !s.Catalog(server.ID).Exists() {
			continue
		}
		tools, place := driftedOn(s, server, s.Catalog(server.ID)), placeOf(s, server.Layer)
		news := slices.DeleteFunc(slices.Clone(tools), func(tool string) bool { return slices.Contains(w.drifted[server.ID], tool) })
		if len(news) > 0 && !w.tell(ctx, webhook.Event{
			Type: "tool.drifted", Agent: place.Agent, Server: server.Key, Tools: news,
			Text: fmt.Sprintf("Tools of server %s have drifted, and are withheld: %.500s. See how with: patchbay server diff %[1]s%[3]s", server.Key, some(news), place.Option()),
		}) {
			tools, w.version = w.drifted[server.ID], 0
		}
		if len(tools) > 0 {
			told[server.ID] = tools
		}
	}
	w.drifted = told
}
