package approval

import (
	"context"
	"sync"
	"time"
)

// A clock is a time-out that stands still while any call under it waits for a person.
type clock struct {
	outer *clock
	timer *time.Timer

	mu      sync.Mutex
	waiting int
	ends    time.Time
	stopped time.Time // zero unless a wait has stopped the timer
}

type clockKey struct{}

func clockOf(ctx context.Context) *clock {
	c, _ := ctx.Value(clockKey{}).(*clock)
	return c
}

// WithTimeout is [context.WithTimeoutCause] for work that may wait for a person, which is not counted: that wait has a limit of its own.
func WithTimeout(ctx context.Context, timeout time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	c := &clock{outer: clockOf(ctx), ends: time.Now().Add(timeout), timer: time.AfterFunc(timeout, func() { cancel(cause) })}
	return context.WithValue(ctx, clockKey{}, c), func() {
		c.timer.Stop()
		cancel(nil)
	}
}

// StopClocks stops each time-out that WithTimeout has put on ctx, until resume.
func StopClocks(ctx context.Context) (resume func()) {
	clockOf(ctx).count(1)
	return func() { clockOf(ctx).count(-1) }
}

// count tells a clock, and those around it, that a wait begins or ends.
func (c *clock) count(change int) {
	for ; c != nil; c = c.outer {
		c.mu.Lock()
		if c.waiting += change; c.waiting > 0 && c.timer.Stop() {
			c.stopped = time.Now()
		} else if c.waiting == 0 && !c.stopped.IsZero() {
			c.ends, c.stopped = c.ends.Add(time.Since(c.stopped)), time.Time{}
			c.timer.Reset(time.Until(c.ends))
		}
		c.mu.Unlock()
	}
}
