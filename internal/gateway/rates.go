package gateway

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"patchbay/internal/config"
)

// rates counts one agent's calls, across its tokens and runs, by the generic cell rate algorithm.
type rates struct {
	mu sync.Mutex
	// full has, by rule, when its whole allowance is back. Each call puts that off by its share of the period.
	full  map[string]time.Time
	sweep int // the size at which the entries that say nothing are dropped

	queue   sync.Mutex
	waiting []*rateChange // for the database
}

// ratePatience is how long a call waits for the database to count it.
const ratePatience = 2 * time.Second

// count makes each finding deny whose rate is used up. If none is, spend counts the call against them all.
func (c *call) count(findings []Finding, spend bool) {
	var due []*Finding
	for i, f := range findings {
		if f.Rule.Calls > 0 && f.Effect != Denies && !slices.Contains(c.counted, f.Rule.ID) {
			due = append(due, &findings[i])
		}
	}
	if due == nil {
		return
	}
	err := c.state(c.from.AgentID).rates.update(c.options.Replicas, c.from.AgentID, func(now time.Time, full map[string]time.Time) {
		for _, f := range due {
			if wait := after(full, f.Rule, now).Sub(now) - f.Rule.Period; wait > 0 {
				*f, spend = Finding{Rule: f.Rule, Effect: Denies, Reason: "its rate is used up", Retry: (wait + time.Second - 1).Truncate(time.Second)}, false
			}
		}
		for _, f := range due {
			if spend {
				full[f.Rule.ID], c.counted = after(full, f.Rule, now), append(c.counted, f.Rule.ID)
			}
		}
	})
	if err != nil {
		*due[0] = Finding{Rule: due[0].Rule, Effect: Denies, Reason: "its rate cannot be counted, since the database does not answer", Retry: time.Second}
	}
}

// A rateChange alters an agent's rates.
type rateChange struct {
	apply func(now time.Time, full map[string]time.Time)
	done  bool
	err   error
}

// update lets apply alter the rates, which are in the database if there are replicas. Calls that wait together share one transaction.
func (r *rates) update(replicas Replicas, agentID string, apply func(now time.Time, full map[string]time.Time)) error {
	if replicas == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.full == nil {
			r.full = map[string]time.Time{}
		}
		now := time.Now()
		r.tidy(now, r.full)
		apply(now, r.full)
		return nil
	}
	mine := &rateChange{apply: apply}
	r.queue.Lock()
	r.waiting = append(r.waiting, mine)
	r.queue.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	if mine.done {
		return mine.err
	}
	r.queue.Lock()
	batch := r.waiting
	r.waiting = nil
	r.queue.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), ratePatience)
	defer cancel()
	err := replicas.UpdateRates(ctx, agentID, func(now time.Time, full map[string]time.Time) {
		r.tidy(now, full)
		for _, change := range batch {
			change.apply(now, full)
		}
	})
	for _, change := range batch {
		change.done, change.err = true, err
	}
	return err
}

func (r *rates) tidy(now time.Time, full map[string]time.Time) {
	if len(full) > r.sweep {
		maps.DeleteFunc(full, func(_ string, full time.Time) bool { return full.Before(now) })
		r.sweep = 2*len(full) + 16
	}
}

// after returns when a rule's whole allowance would be back, after one more call.
func after(full map[string]time.Time, rule *config.Rule, now time.Time) time.Time {
	if full := full[rule.ID]; full.After(now) {
		now = full
	}
	return now.Add(rule.Period / time.Duration(rule.Calls))
}
