package console

import (
	"errors"
	"slices"
	"strings"

	"patchbay/internal/admin"
	"patchbay/internal/approval"
	"patchbay/internal/config"
)

const (
	// shownHeader has the ids of the calls that a page shows already, so that their arguments are sent once.
	shownHeader = "Patchbay-Shown"
	// A page has at most maxQueued calls, and gets no more in one answer once their arguments pass maxQueuedBytes.
	maxQueued      = 200
	maxQueuedBytes = 4 << 20
)

// A queue is the calls that wait, as one answer has them.
type queue struct {
	shown []string // the ids of those that the page has
	added []approval.Request
	more  int
}

func approvals(v *visit) (view, error) { //nolint:unparam // the shape of every page
	var q queue
	known, size := strings.Fields(v.request.Header.Get(shownHeader)), 0
	for _, call := range v.Approvals() {
		switch {
		case slices.Contains(known, call.ID):
			q.shown = append(q.shown, call.ID)
		case len(known)+len(q.added) < maxQueued && size < maxQueuedBytes:
			q.added, size = append(q.added, call), size+len(call.Arguments)
		default:
			q.more++
		}
	}
	return view{"Approvals", "Approvals", approvalsPage(q)}, nil
}

func allowCall(v *visit) (outcome, error) {
	_, err := v.Allow(v.ctx, v.get("id"))
	return decided(v, "Allowed", "good", err)
}

func denyCall(v *visit) (outcome, error) {
	_, err := v.Deny(v.ctx, v.get("id"), admin.DenyRequest{Reason: v.get("reason")})
	return decided(v, "Denied", "bad", err)
}

// decided leaves the call where it is, so that a second click cannot land on the next one.
func decided(v *visit, text, tone string, err error) (outcome, error) {
	if refusal, ok := errors.AsType[*config.Error](err); ok && refusal.Fault == config.FaultMissing {
		err = config.Refusal(config.FaultMissing, "your decision came too late: the call was decided by someone else, cancelled or timed out")
	}
	return outcome{Stay: true, Into: "end-" + v.get("id"), part: badge(text, tone)}, err
}

func webhookSettings(v *visit) (view, error) { //nolint:unparam // the shape of every page
	return view{"Webhook", "Approvals", webhookPage(v.Webhook())}, nil
}

func setWebhook(v *visit) (outcome, error) {
	hook, err := v.SetWebhook(v.ctx, admin.WebhookRequest{URL: strings.TrimSpace(v.get("url")), AllowPrivate: v.on("allowPrivate")})
	return outcome{Into: "reveal", part: shownOnce("signing secret", hook.Secret)}, err
}

func testWebhook(v *visit) (outcome, error) {
	hook, err := v.TestWebhook(v.ctx)
	return outcome{Stay: true, Notes: []string{hook.Origin + " accepted a test message."}}, err
}

func removeWebhook(v *visit) (outcome, error) {
	_, err := v.RemoveWebhook(v.ctx)
	return done("Removed the webhook."), err
}
