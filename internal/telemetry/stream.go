package telemetry

import (
	"context"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"patchbay/internal/audit"
)

const (
	maxBatch  = 512
	lastRetry = 30 * time.Second
	// gatherInterval lets a busy journal's entries gather, since each look at it reads a whole block.
	gatherInterval = 200 * time.Millisecond
	// overlap is how far before its mark a stream begins again where the journal no longer has that.
	overlap = time.Hour
)

// A Stream sends each entry of this gateway's own chain on, at least once and in order. The journal is its queue, so no call waits for it.
type Stream struct {
	journal  *audit.Journal
	markFile string
	send     sink
	trouble

	sent    atomic.Int64 // the cursor before which nothing is left to send
	shift   atomic.Int64 // from the end of this gateway's chain to that of all cursors, at the last try
	closing chan struct{}
	done    chan struct{}
	cancel  context.CancelFunc
}

// A mark is the last entry that was sent.
type mark struct {
	Cursor int64     `json:"cursor"`
	Time   time.Time `json:"time"`
}

// StartStream streams a journal to a file, ToStdout or ToCollector, from where the mark in a file says, or else from its beginning.
func StartStream(journal *audit.Journal, target, markFile string, log *slog.Logger) (*Stream, error) {
	send, err := openSink(target, log)
	if err != nil {
		return nil, err
	}
	s := &Stream{
		journal: journal, markFile: markFile, send: send, trouble: trouble{log: log, what: "audit records"},
		closing: make(chan struct{}), done: make(chan struct{}),
	}
	if err := s.resume(); err != nil {
		return nil, err
	}
	var ctx context.Context
	ctx, s.cancel = context.WithCancel(context.Background())
	go s.run(ctx)
	return s, nil
}

// resume trusts the mark only if the journal has that very entry. After a power cut or a restore, its place may hold others.
func (s *Stream) resume() error {
	var last mark
	if text, err := os.ReadFile(s.markFile); err != nil || json.Unmarshal(text, &last) != nil || last.Cursor < 1 {
		return nil //nolint:nilerr // with no mark, all is sent
	}
	end, err := s.journal.End(context.Background())
	if err != nil {
		return err
	}
	found, err := s.journal.Take(context.Background(), audit.Query{After: last.Cursor - 1, Before: min(last.Cursor, end) + 1}, 1)
	if err != nil || len(found) == 1 && found[0].Time.Equal(last.Time) {
		s.sent.Store(last.Cursor)
		return err
	}
	s.log.Warn("the journal no longer has the last record that was streamed, so some may be sent again", "since", last.Time.Add(-overlap))
	s.sent.Store(end)
	if found, err = s.journal.Take(context.Background(), audit.Query{Filter: audit.Filter{Chain: s.journal.Name(), Since: last.Time.Add(-overlap)}}, 1); len(found) == 1 {
		s.sent.Store(found[0].Cursor - 1)
	}
	return err
}

func (s *Stream) run(ctx context.Context) {
	defer close(s.done)
	limit, retry := maxBatch, firstRetry
	for closing := false; ; {
		more, err := s.step(ctx, limit)
		pause, grown := gatherInterval, s.journal.Grown(s.sent.Load())
		switch s.note(err); {
		case closing && !more:
			return
		case err != nil: // a batch may be too large for its collector
			limit, pause, retry = max(limit/2, 1), retry, min(2*retry, lastRetry)
		case more:
			limit, retry = min(2*limit, maxBatch), firstRetry
			continue
		default:
			retry = firstRetry
		}
		select {
		case <-grown:
		case <-s.closing:
		}
		select {
		case <-time.After(pause):
		case <-s.closing:
			closing = true
		}
	}
}

// step sends one batch, and reports whether another may be waiting.
func (s *Stream) step(ctx context.Context, limit int) (more bool, _ error) {
	own := s.journal.Head().End
	end, err := s.journal.End(ctx)
	if err != nil {
		return false, err
	}
	s.shift.Store(end - own)
	entries, err := s.journal.Take(ctx, audit.Query{Filter: audit.Filter{Chain: s.journal.Name()}, After: s.sent.Load(), Before: end + 1}, limit)
	if err == nil && len(entries) > 0 {
		err = s.send(ctx, entries)
	}
	if err != nil {
		return false, err
	}
	if more = len(entries) == limit; more {
		end = entries[limit-1].Cursor
	}
	if s.sent.Store(end); len(entries) == 0 {
		return false, nil
	}
	last, draft := entries[len(entries)-1], s.markFile+".new"
	text, _ := json.Marshal(mark{last.Cursor, last.Time}) // plain data always encodes
	if err = os.WriteFile(draft, text, 0o600); err == nil {
		err = os.Rename(draft, s.markFile)
	}
	return more && err == nil, err
}

// Lag returns how many bytes of the journal wait to be sent. It asks no database, and grows while a reader stalls. A nil Stream has none.
func (s *Stream) Lag() int64 {
	if s == nil {
		return 0
	}
	return max(s.journal.Head().End+s.shift.Load()-s.sent.Load(), 0)
}

// Close sends what is left if that can be done soon. The next start sends the rest.
func (s *Stream) Close() {
	defer s.cancel()
	close(s.closing)
	select {
	case <-s.done:
	case <-time.After(lastWords):
	}
}
