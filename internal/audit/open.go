package audit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"time"
)

// Open takes up the journal in a folder where it ended. Events that a crash left without a result
// get the outcome Unknown. Damage is left in place, for Verify to find.
func Open(ctx context.Context, options Options) (*Journal, error) {
	options.SegmentSize = cmp.Or(options.SegmentSize, DefaultSegmentSize)
	if err := os.MkdirAll(options.Dir, 0o700); err != nil {
		return nil, err
	}
	claimed, err := options.Index.Claim(ctx, options.Chain)
	if err != nil {
		return nil, err
	}
	checkpoint := claimed.Checkpoint
	j := &Journal{
		options: options, name: claimed.Name, shift: claimed.Shift, saved: checkpoint,
		written: checkpoint.Head, chain: chain{hash: options.Key.MAC()}, batch: new(batch), open: map[*Ticket]struct{}{},
		summary: summary{open: newBlock(checkpoint.Indexed)}, indexed: checkpoint.Indexed,
	}
	if checkpoint.Seq == 0 {
		j.written.MAC = seed(j.name)
	}
	unfinished, err := j.recover(checkpoint)
	if err != nil {
		return nil, fmt.Errorf("opening the audit journal: %w", err)
	}
	unfinished = slices.DeleteFunc(unfinished, func(t *Ticket) bool { return t.at < claimed.Settled })
	for _, t := range unfinished {
		j.open[t] = struct{}{}
	}
	for _, t := range unfinished {
		if err := j.finish(t, Result{Outcome: Unknown}); err != nil {
			options.Log.Error("cannot close an interrupted audit record", "error", err)
			break
		}
	}
	j.life, j.stop = context.WithCancel(context.Background())
	j.upkeep.Go(j.maintain)
	j.upkeep.Go(j.tidy)
	return j, nil
}

// recover finds the head and opens the file to append to.
func (j *Journal) recover(checkpoint Checkpoint) (unfinished []*Ticket, err error) {
	segments, err := listSegments(j.options.Dir)
	if err != nil {
		return nil, err
	}
	if j.shared() && !agrees(segments, checkpoint.Head) {
		return nil, j.errForked()
	}
	unfinished, last, err := j.replay(segments, checkpoint)
	if err != nil {
		return nil, err
	}
	// If records are missing the chain goes on from the checkpoint, so that the gap stays evident.
	intact := last.Seq >= checkpoint.Seq && last.End >= checkpoint.End && len(segments) > 0
	if last.Seq >= checkpoint.Seq && last.Seq > 0 {
		j.written.Seq, j.written.MAC = last.Seq, last.MAC
	}
	j.seq, j.chain.last = j.written.Seq, j.written.MAC
	if !intact {
		if len(segments) > 0 {
			j.written.End = max(j.written.End, segments[len(segments)-1].end)
		}
		if checkpoint.Seq > 0 && !j.shared() {
			j.options.Log.Error("the audit journal is shorter than it was; run `patchbay audit verify`")
		}
		return unfinished, j.startSegment()
	}
	current := segments[len(segments)-1]
	j.written.End = max(last.End, current.start)
	if j.written.End == current.start {
		return unfinished, j.startSegment()
	}
	// Anything past the last whole line is a write that the crash cut, and that nobody was told of.
	j.fileStart, j.torn = current.start, current.end > last.End
	if first, _ := filesOf(segments).record(current.start); first != nil {
		j.fileBegun = first.Time // or a gateway that restarts often would never retire a segment
	}
	if j.file, err = os.OpenFile(current.path, os.O_WRONLY, 0); err == nil && j.torn {
		err = j.file.Truncate(last.End - current.start)
	}
	return unfinished, err
}

// replay reads what the index does not cover. It returns the intents with no result, and the last record.
func (j *Journal) replay(segments []segment, checkpoint Checkpoint) (unfinished []*Ticket, last Head, err error) {
	tickets := map[int64]*Ticket{}
	// From at least one record before the checkpoint, to see that it is still there.
	from := min(checkpoint.Resume, max(checkpoint.End-BlockSize, 0))
	for l, err := range readLines(segments, from, math.MaxInt64) {
		if err != nil {
			return nil, last, err
		}
		if !bytes.HasSuffix(l.text, []byte("\n")) {
			continue
		}
		last.End = l.end()
		r, parsed := parseRecord(l.text)
		_, mac, sealed := splitLine(l.text)
		if !parsed || !sealed {
			continue
		}
		last.Seq, last.MAC = r.Seq, mac
		t := tickets[r.Of]
		if r.Event != "" {
			t = newTicket(&r.Intent, r.Time)
			t.seq, t.at, tickets[r.Seq] = r.Seq, l.at, t
		}
		if t != nil && r.Outcome != "" {
			if delete(tickets, t.seq); l.at >= checkpoint.Indexed {
				j.summary.add(t, r.Outcome, l.end())
			}
		}
	}
	return slices.SortedFunc(maps.Values(tickets), func(a, b *Ticket) int { return cmp.Compare(a.seq, b.seq) }), last, nil
}

// startSegment goes on in a new file. Its header repeats the last MAC and the file's place, so that
// it can be verified after the files before it have been removed.
func (j *Journal) startSegment() error {
	path := segmentPath(j.options.Dir, j.written.End)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	previous, previousStart := j.file, j.fileStart
	j.file, j.fileStart = file, j.written.End
	if b := j.batch; j.written.Seq > 0 {
		j.seal(j.buffer.begin(j.seq+1, time.Now()).text("previous", string(j.written.MAC[:])).number("at", j.fileStart))
		if j.flush(); b.err != nil {
			j.file, j.fileStart = previous, previousStart
			_, _ = file.Close(), os.Remove(path)
			return b.err
		}
	}
	if j.fileBegun = time.Now(); previous != nil {
		j.retired = append(j.retired, previous)
	}
	return nil
}

// Close syncs and closes the journal.
func (j *Journal) Close() error {
	if j.life.Err() == nil {
		j.stop()
		j.upkeep.Wait()
		err := j.keepUp()
		if err == nil {
			err = j.resend(context.Background())
		}
		if err != nil {
			j.options.Log.Error("the store lacks the latest audit records until this gateway runs again", "error", err)
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	file := j.file
	if j.file = nil; file == nil {
		return nil
	}
	return errors.Join(file.Sync(), file.Close())
}
