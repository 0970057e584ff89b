// Package launch starts agents' runtimes on a gateway: it holds a run open, mounts the agent's view in
// the runtime for that run alone, and stands between an editor and an ACP agent.
package launch

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"patchbay/internal/api"
	"patchbay/internal/config"
	"patchbay/internal/netguard"
	"patchbay/internal/secret"
)

const (
	// retryInterval is short because a restarted gateway refuses the run's token until it is announced again.
	retryInterval = 50 * time.Millisecond
	slowestRetry  = time.Second
	// handOver is how long it may take one gateway to stop and another to follow, or a launcher to come back to it.
	handOver = 3 * time.Second
)

// Options begin a run.
type Options struct {
	Gateway    Gateway
	Agent      string // may be empty if Gateway has an agent's token
	Skills     bool
	Unconfined bool              // the command is not kept from the data folder
	Note       func(text string) // tells the person
}

// A Run is one launch of an agent. The gateway ends it when this process lets go of it, however that comes about.
type Run struct {
	Info  api.RunInfo
	Token secret.Value

	options Options
	request api.RunRequest
	life    context.Context
	end     context.CancelFunc
	ending  atomic.Bool // the response closes because this side asked

	mu        sync.Mutex
	announced time.Time
}

// Start begins a run in the working folder, and starts the local gateway if need be. The caller must end it.
func Start(ctx context.Context, options Options) (*Run, error) {
	project, _ := os.Getwd() // with none, the gateway says what is withheld
	r := &Run{Token: config.NewTokenText(), options: options}
	r.request = api.RunRequest{Token: r.Token.Reveal(), Project: project, Agent: options.Agent, Skills: options.Skills}
	// A signal that ends ctx later is for the runtime, which may need its tools to finish.
	r.life, r.end = context.WithCancel(context.WithoutCancel(ctx))
	var err error
	for began := time.Now(); ; {
		if err = options.Gateway.Ensure(ctx); err == nil {
			r.mu.Lock()
			r.Info, err = r.announce(ctx)
			r.request.Skills = false
			r.mu.Unlock()
		}
		// The one that was found may have been stopping.
		if !errors.As(err, new(absentError)) || !options.Gateway.startable() || time.Since(began) > 5*handOver || !netguard.Pause(ctx, retryInterval) {
			break
		}
	}
	if err != nil {
		r.end()
		return nil, err
	}
	if r.Info.Joined {
		r.Token = options.Gateway.Token
	}
	for _, note := range r.Info.Notes {
		options.Note(note)
	}
	return r, nil
}

// announce tells the gateway of the run, and holds the response open. The caller has the lock.
func (r *Run) announce(ctx context.Context) (api.RunInfo, error) {
	held, release := context.WithCancel(r.life)
	defer context.AfterFunc(ctx, release)()
	info, body, err := r.options.Gateway.begin(held, r.request)
	if err != nil {
		release()
		return info, err
	}
	at := time.Now()
	r.announced = at
	go func() {
		_, _ = io.Copy(io.Discard, body)
		_ = body.Close()
		if release(); !info.Joined && !r.ending.Load() {
			r.comeBack(at)
		}
	}()
	return info, nil
}

// comeBack announces the run to the next gateway. It never starts one, or `patchbay stop` would not last.
func (r *Run) comeBack(lost time.Time) {
	for began := time.Now(); netguard.Pause(r.life, min(retryInterval+time.Since(began)/100, slowestRetry)); {
		err := r.Renew(r.life, lost)
		if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Status < http.StatusInternalServerError {
			r.options.Note("The run has lost its tools: " + problem.Detail + ".")
			return
		} else if err == nil {
			return
		}
	}
}

// Renew makes the run known again to a gateway that did not know it at some time, unless that has been done since.
func (r *Run) Renew(ctx context.Context, since time.Time) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.announced.After(since) {
		return nil
	}
	_, err := r.announce(ctx)
	// A run that was joined is for its own launcher to announce.
	for err != nil && r.Info.Joined && time.Since(since) < handOver && netguard.Pause(ctx, retryInterval) {
		_, err = r.announce(ctx)
	}
	return err
}

// End ends the run. If the gateway answers, the token no longer works when it returns.
func (r *Run) End() {
	r.ending.Store(true)
	defer r.end()
	if !r.Info.Joined {
		ctx, cancel := context.WithTimeout(r.life, handOver)
		defer cancel()
		r.options.Gateway.finish(ctx, r.Token)
	}
}
