// Package shim shows a gateway as a stdio server, for clients that need one. It only carries
// messages between the two transports: every decision is the gateway's.
package shim

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"patchbay/internal/mcp"
	"patchbay/internal/secret"
)

// lastAnswers is how long calls may still take once the input has ended, as it does at once in a pipeline.
const lastAnswers = 30 * time.Second

// Options configure a shim.
type Options struct {
	// URL returns the endpoint. It is asked again when that cannot be reached, since a gateway may restart on another port.
	URL   func() string
	Token secret.Value
	// Start starts a gateway, for a request that has waited in vain for the last one to come back.
	Start func(context.Context) error
	// Renew makes the token known to a gateway that did not know it at some time.
	Renew func(ctx context.Context, since time.Time) error
	In    io.Reader
	Out   io.Writer
}

type shim struct {
	gateway *gateway
	fail    context.CancelCauseFunc
	calls   sync.WaitGroup
	spare   chan func()

	writing sync.Mutex
	out     *bufio.Writer

	mu      sync.Mutex
	pending map[string]*pending // by id
}

// A pending request has been sent and not answered.
type pending struct {
	modern bool
	cancel context.CancelCauseFunc
	done   <-chan struct{}
}

var errCancelled = errors.New("the client cancelled the request")

// Run relays until the input or ctx ends. It fails if the gateway cannot be used at all.
func Run(ctx context.Context, options Options) error {
	life, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s := &shim{fail: fail, spare: make(chan func()), out: bufio.NewWriterSize(options.Out, 64<<10), pending: map[string]*pending{}}
	s.gateway = &gateway{options: options, life: life, deliver: s.write}
	in, restore := polled(options.In)
	defer restore()
	go func() {
		for call := range s.spare {
			s.finish(call)
		}
	}()
	go func() {
		s.read(life, mcp.NewLineReader(bufio.NewReaderSize(in, 64<<10)))
		close(s.spare)
		timer := time.AfterFunc(lastAnswers, func() { fail(nil) })
		defer timer.Stop()
		s.calls.Wait()
		fail(nil)
	}()
	<-life.Done()
	s.gateway.endSession()
	if err := context.Cause(life); ctx.Err() == nil && !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func (s *shim) read(ctx context.Context, lines *mcp.LineReader) {
	for {
		line, err := lines.Next()
		if errors.Is(err, mcp.ErrTooLarge) {
			s.write(mcp.ErrTooLarge.Reply(nil).Append(nil))
		} else if err != nil {
			return
		} else if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff"))); len(line) > 0 {
			s.relay(ctx, line)
		}
	}
}

func (s *shim) write(message []byte) {
	s.writing.Lock()
	defer s.writing.Unlock()
	// A small message leaves in one write with its line's end, and a large one is not copied for it.
	_, _ = s.out.Write(message) // Flush repeats the error
	if _ = s.out.WriteByte('\n'); s.out.Flush() != nil {
		s.fail(nil)
	}
}

// begin runs a call beside the others: in the goroutine that is kept for it if that is free, since its stack has grown already.
func (s *shim) begin(call func()) {
	s.calls.Add(1)
	select {
	case s.spare <- call:
	default:
		go s.finish(call)
	}
}

func (s *shim) finish(call func()) {
	defer s.calls.Done()
	call()
}

// relay sends one line. Only requests overlap, so that the gateway hears all else in the order in which it was said.
func (s *shim) relay(ctx context.Context, line []byte) {
	if line[0] == '[' {
		s.begin(func() { s.send(ctx, &outgoing{Message: new(mcp.Message), body: line}) })
		return
	}
	m, fault := mcp.Parse(line)
	if fault != nil {
		s.write(fault.Reply(m.ID).Append(nil))
		return
	}
	request := &outgoing{Message: m, body: line, revision: mcp.Text(mcp.Lookup(m.Params.Get(mcp.Meta), mcp.MetaRevision))}
	switch {
	case m.Method == mcp.NotifyCancelled:
		s.cancel(ctx, request)
	case !m.IsRequest() || m.Method == mcp.MethodInitialize:
		s.send(ctx, request)
	case m.Method == mcp.MethodListen:
		go s.track(ctx, request)() // it has no last answer to wait for
	default:
		s.begin(s.track(ctx, request))
	}
}

// track makes a request cancellable at once, and returns the function that sends it.
func (s *shim) track(ctx context.Context, request *outgoing) func() {
	ctx, cancel := context.WithCancelCause(ctx)
	id, p := string(request.ID), &pending{request.isModern(), cancel, ctx.Done()}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending[id] = p
	return func() {
		s.send(ctx, request)
		cancel(nil)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.pending[id] == p {
			delete(s.pending, id)
		}
	}
}

func (s *shim) cancel(ctx context.Context, notification *outgoing) {
	s.mu.Lock()
	p := s.pending[string(notification.Params.Get("requestId"))]
	s.mu.Unlock()
	switch {
	case p == nil:
	case p.modern:
		p.cancel(errCancelled) // over HTTP, closing the response says it
	default:
		// It travels on another connection than the request, and could overtake it.
		go func() {
			for wait := 50 * time.Millisecond; wait < time.Second; wait *= 4 {
				s.send(ctx, notification)
				select {
				case <-p.done:
					return
				case <-time.After(wait):
				}
			}
		}()
	}
}

// send posts a message, and sees to it that a request gets an answer.
func (s *shim) send(ctx context.Context, m *outgoing) {
	err := s.gateway.post(ctx, m)
	if err == nil || ctx.Err() != nil {
		return
	}
	if m.IsRequest() || m.body[0] == '[' {
		answer, ok := errors.AsType[*mcp.Error](err)
		if !ok {
			answer = mcp.Errorf(mcp.CodeInternal, "Patchbay: %v", err)
		}
		s.write(answer.Reply(m.ID).Append(nil))
	}
	// A client shows why its server has exited more readily than why a handshake failed.
	if _, unusable := errors.AsType[unusableError](err); unusable && !s.gateway.reached.Load() {
		s.fail(err)
	}
}
