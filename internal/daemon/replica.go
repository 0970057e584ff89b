package daemon

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"patchbay/internal/admin"
	"patchbay/internal/store"
)

// DefaultMaxStale is how long a replica serves without confirming that its configuration is the latest.
const DefaultMaxStale = 5 * time.Second

const (
	// pollInterval is what a change takes at most when its notification is lost.
	pollInterval = 500 * time.Millisecond
	beatInterval = time.Second
	// tidyBeats in a row come before any tidying, so that after an outage the others have had time to show themselves.
	tidyBeats = 60
	// followPatience is enough to load a large configuration whole.
	followPatience = time.Minute
)

// A replica keeps a gateway in step with the others on its database. It implements [gateway.Replicas].
type replica struct {
	*store.Store
	admin    *admin.Admin
	log      *slog.Logger
	maxStale time.Duration
	began    time.Time
	until    atomic.Int64 // how long after began the snapshot stops being current

	catching sync.Mutex
	tried    time.Time // when the last try to catch up began
	failure  error
}

// Current implements [gateway.Replicas].
func (r *replica) Current() bool { return time.Since(r.began) < time.Duration(r.until.Load()) }

// CatchUp implements [gateway.Replicas]. Those who wait together share one look at the database.
func (r *replica) CatchUp() error {
	asked := time.Now()
	r.catching.Lock()
	defer r.catching.Unlock()
	if r.tried.After(asked) {
		return r.failure
	}
	ctx, cancel := context.WithTimeout(context.Background(), followPatience)
	defer cancel()
	r.tried = time.Now()
	err := r.admin.Follow(ctx)
	if err == nil {
		err = r.admin.Gateway.Follow(ctx)
	}
	switch {
	case err != nil && r.failure == nil:
		r.log.Error("cannot confirm the configuration; calls are refused if this lasts", "limit", r.maxStale, "error", err)
	case err == nil && r.failure != nil:
		r.log.Info("the configuration is confirmed again")
	}
	if r.failure = err; err == nil {
		r.until.Store(int64(r.tried.Sub(r.began) + r.maxStale))
	}
	return err
}

// start keeps the replica current, and seen by the others, until stop.
func (r *replica) start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	r.began = time.Now()
	_ = r.CatchUp() // it logs a failure, and the gateway is then unready
	woken := make(chan struct{}, 1)
	var running sync.WaitGroup
	running.Go(func() {
		every(ctx, min(pollInterval, r.maxStale/4), woken, func() { _ = r.CatchUp() })
	})
	running.Go(func() {
		every(ctx, pollInterval, nil, func() {
			_ = r.Listen(ctx, func() { // the poll reports an outage, and stands in meanwhile
				select {
				case woken <- struct{}{}:
				default:
				}
			})
		})
	})
	beats := 0
	running.Go(func() {
		every(ctx, beatInterval, nil, func() {
			ctx, cancel := context.WithTimeout(ctx, store.Patience)
			defer cancel()
			if beats++; r.Beat(ctx) != nil || r.FinishDropping(ctx) != nil {
				beats = 0
			} else if beats%tidyBeats == 0 {
				_ = r.Tidy(ctx) // it is tried again
			}
		})
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// every does work now, and again at each interval or when it is woken, until ctx ends.
func every(ctx context.Context, interval time.Duration, woken <-chan struct{}, work func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		work()
		select {
		case <-ticker.C:
		case <-woken:
		case <-ctx.Done():
		}
	}
}

const staleMessage = "This replica cannot confirm its configuration with the database, so it refuses calls. Its log says why."

// caughtUp has an admin see their last change, whichever replica made it. With strict, it refuses them while
// the replica is stale, since their token may have been revoked. A nil replica changes nothing.
func (r *replica) caughtUp(strict bool, next http.Handler) http.Handler {
	if r == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if isProbe(request.URL.Path) { // metrics matter most in an outage
			next.ServeHTTP(w, request)
			return
		}
		if r.Current() {
			_ = r.CatchUp() // what it has is good for a while yet
		} else if strict {
			http.Error(w, staleMessage, http.StatusServiceUnavailable)
			return
		}
		next.ServeHTTP(w, request)
	})
}
