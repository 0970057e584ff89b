package audit

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
)

const (
	// syncInterval leaves half of the promised second for the sync itself.
	syncInterval  = 500 * time.Millisecond
	pruneInterval = time.Minute
	// spareSegments stay after the store has them, for a database that fails over and loses its latest commits.
	spareSegments = 2

	eventPrune  = "audit.prune"
	eventResume = "audit.resume"
)

// pruning is the arguments of an eventPrune. From tells Verify where this chain's files may begin.
// The others say how much of a chain in the store is removed.
type pruning struct {
	From  int64  `json:"from,omitzero"`
	Chain string `json:"chain,omitzero"`
	To    int64  `json:"to,omitzero"`
}

// interval is shorter where a record has to cross the network too.
func (j *Journal) interval() time.Duration {
	if j.shared() {
		return syncInterval / 2
	}
	return syncInterval
}

// maintain keeps the disk and the index up with the journal until Close.
func (j *Journal) maintain() {
	select {
	case <-time.After(j.interval()): // a start has next to nothing to sync
		j.repeat(j.interval(), "cannot maintain the audit journal", func(context.Context) error { return j.keepUp() })
	case <-j.life.Done():
	}
}

func (j *Journal) keepUp() error {
	j.resume()
	j.syncing.Lock()
	err := j.rotate()
	j.syncing.Unlock()
	return errors.Join(err, j.Sync())
}

// tidy removes what is old and closes what others have left, apart from maintain since it can take long.
func (j *Journal) tidy() {
	interval := pruneInterval
	if j.options.Retention > 0 {
		interval = min(interval, max(j.options.Retention, syncInterval))
	}
	j.repeat(interval, "cannot tidy the audit journal", j.Tidy)
}

// repeat does work now and at each interval until Close, and logs the first of its failures in a row.
func (j *Journal) repeat(interval time.Duration, complaint string, work func(context.Context) error) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for failing := false; ; {
		err := work(j.life)
		if err != nil && !failing && j.life.Err() == nil {
			j.options.Log.Error(complaint, "error", err)
		}
		failing = err != nil
		select {
		case <-ticker.C:
		case <-j.life.Done():
			return
		}
	}
}

// Tidy applies the retention, sends again what the store has lost, and closes the events of gateways that have gone. It runs by itself each minute.
func (j *Journal) Tidy(ctx context.Context) error {
	j.tidying.Lock()
	defer j.tidying.Unlock()
	err := errors.Join(j.resend(ctx), j.adopt(ctx), j.pruneFiles(ctx))
	if err == nil && j.options.Retention > 0 {
		err = j.pruneArchive(ctx)
	}
	return err
}

// resume writes the results that are owed, with a record that marks the end of a time in which writes failed.
func (j *Journal) resume() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.failure == nil && len(j.owed) == 0 {
		return
	}
	owed := j.owed
	j.owed = nil
	for _, ended := range owed {
		j.sealResult(ended.ticket, ended.result, time.Now())
	}
	j.sealWhole(&Intent{Event: eventResume}, Result{Outcome: OK}, time.Now())
	j.flush()
}

// rotate starts a new segment when the current one is full or, under retention, old.
func (j *Journal) rotate() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	const header = 256 // a segment with no more than this has no event
	size, retention := j.written.End-j.fileStart, j.options.Retention
	old := retention > 0 && size > header && time.Since(j.fileBegun) > min(retention/4, 24*time.Hour)
	if size < j.options.SegmentSize && !old {
		return nil
	}
	if len(j.buffer) > 0 {
		j.flush()
	}
	if j.torn {
		return nil // the next write mends this file first
	}
	return j.startSegment()
}

// pruneFiles removes the oldest segments: those that the store has, or those in which all is past the retention.
func (j *Journal) pruneFiles(ctx context.Context) error {
	if !j.shared() && j.options.Retention == 0 || !j.verifying.TryLock() {
		return nil
	}
	defer j.verifying.Unlock()
	segments, err := listSegments(j.options.Dir)
	if err != nil {
		return err
	}
	j.mu.Lock()
	needed := j.fileStart
	for t := range j.open {
		needed = min(needed, t.at)
	}
	if j.shared() {
		needed = min(needed, j.saved.Resume)
	}
	j.mu.Unlock()
	keep := 0
	if j.options.Retention > 0 {
		keep = slices.IndexFunc(segments, func(s segment) bool { return s.end > needed || time.Since(s.modified) < j.options.Retention })
	}
	if j.shared() {
		keep = max(keep, slices.IndexFunc(segments, func(s segment) bool { return s.end > needed })-spareSegments)
	}
	if keep <= 0 {
		return nil
	}
	from := segments[keep].start
	if !j.shared() {
		if err := j.recordPruning(pruning{From: from}); err != nil {
			return err
		}
		if err := j.options.Index.Forget(ctx, j.name, from, ""); err != nil { // first, so that no block is left without its records
			return err
		}
	}
	for _, s := range segments[:keep] {
		if err := os.Remove(s.path); err != nil {
			return err
		}
	}
	return nil
}

// recordPruning has a removal on record, and on disk, before it is made.
func (j *Journal) recordPruning(p pruning) error {
	arguments, err := json.Marshal(p)
	if err == nil {
		err = j.Record(&Intent{Event: eventPrune, Arguments: arguments}, Result{Outcome: OK})
	}
	if err != nil {
		return err
	}
	j.syncing.Lock()
	defer j.syncing.Unlock()
	return j.sync(true) // the growing block may begin in what is removed
}
