package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// blocksAtOnce bounds one transaction, and its memory, when a backlog is sent.
	blocksAtOnce = 64
	syncPatience = 5 * time.Second
)

// shared reports whether the store gets the records themselves, among those of other gateways.
func (j *Journal) shared() bool { return j.shift < 0 }

// Sync returns once all that was written before is on disk, and its head in the store. Those who wait together share one commit.
func (j *Journal) Sync() error {
	asked := time.Now()
	j.syncing.Lock()
	defer j.syncing.Unlock()
	if !j.tried.After(asked) { // a coarse clock gives both the same time
		j.tried, j.syncFailure = time.Now(), j.sync(j.shared())
	}
	return j.syncFailure
}

// Frozen calls look while the index covers the whole of this gateway's chain, and retention removes nothing
// from it until release. Read returns a stretch of that chain.
func (j *Journal) Frozen(look func() error) (read func(from, to int64) ([]byte, error), release func(), _ error) {
	j.verifying.RLock()
	j.syncing.Lock()
	defer j.syncing.Unlock()
	err := j.sync(true)
	segments, listErr := listSegments(j.options.Dir)
	if err = errors.Join(err, listErr); err == nil {
		err = look()
	}
	return filesOf(segments).bytes, j.verifying.RUnlock, err
}

// sync puts the journal on disk and only then moves the checkpoint, so that a power cut never looks like a cut tail.
// With whole, it first ends the block that is growing. The caller holds the syncing lock.
func (j *Journal) sync(whole bool) error {
	j.mu.Lock()
	if whole {
		j.summary.cut(j.written.End)
	}
	file, retired, blocks := j.file, j.retired, slices.Clone(j.summary.full)
	next := Checkpoint{Head: j.written, Indexed: j.summary.open.Start, Resume: j.summary.open.oldestIntent}
	for t := range j.open {
		next.Resume = min(next.Resume, t.at)
	}
	j.retired = nil
	j.mu.Unlock()
	if next == j.saved {
		return nil
	}

	var err error
	for _, old := range retired {
		err = errors.Join(err, old.Sync(), old.Close())
	}
	if len(retired) > 0 || j.saved.Seq == 0 {
		syncDir(j.options.Dir)
	}
	if err = errors.Join(err, file.Sync()); err != nil {
		return err
	}
	for err == nil && next != j.saved {
		blocks, err = j.advance(blocks, next)
	}
	if errors.Is(err, ErrOutOfStep) && !j.realigning {
		j.realigning = true
		defer func() { j.realigning = false }()
		if err = j.realign(); err == nil {
			return j.sync(whole)
		}
	}
	return err
}

// advance gives the index the first of some blocks, which lead up to a checkpoint, and returns the rest.
func (j *Journal) advance(blocks []*Block, next Checkpoint) (rest []*Block, err error) {
	if j.shared() {
		blocks, rest = blocks[:min(len(blocks), blocksAtOnce)], blocks[min(len(blocks), blocksAtOnce):]
		if blocks, err = j.withData(blocks); err != nil {
			return nil, err
		}
	}
	if len(rest) > 0 {
		last := blocks[len(blocks)-1]
		next.Head, _ = headAt(last.Data, last.End) // damage is Verify's to report
		next.Indexed = last.End
		for _, b := range rest {
			next.Resume = min(next.Resume, b.oldestIntent)
		}
	}
	ctx := context.Background()
	if j.shared() {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, syncPatience)
		defer cancel()
	}
	if err := j.options.Index.Advance(ctx, j.name, blocks, next); err != nil {
		return nil, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.summary.full, j.indexed, j.saved = slices.Delete(j.summary.full, 0, len(blocks)), next.Indexed, next
	return rest, nil
}

// withData returns copies of blocks that hold their records.
func (j *Journal) withData(blocks []*Block) (filled []*Block, _ error) {
	segments, err := listSegments(j.options.Dir)
	for _, b := range blocks {
		if err != nil {
			break
		}
		b = new(*b)
		b.Data, err = filesOf(segments).bytes(b.Start, b.End)
		filled = append(filled, b)
	}
	return filled, err
}

// resend gives the store what a failover has lost of this chain, which would else wait for the next record.
func (j *Journal) resend(ctx context.Context) error {
	if !j.shared() {
		return nil
	}
	j.syncing.Lock()
	defer j.syncing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, syncPatience)
	defer cancel()
	chains, err := j.options.Index.Chains(ctx)
	if err != nil || slices.ContainsFunc(chains, func(c Chain) bool { return c.Name == j.name && c.End >= j.saved.End }) {
		return err
	}
	if err := j.realign(); err != nil {
		return err
	}
	return j.sync(true)
}

// realign takes up the index where the store has it: its answer to a commit may have been lost, or its latest commits.
func (j *Journal) realign() error {
	ctx, cancel := context.WithTimeout(context.Background(), syncPatience)
	defer cancel()
	chains, err := j.options.Index.Chains(ctx)
	if err != nil {
		return err
	}
	j.mu.Lock()
	if slices.ContainsFunc(chains, func(c Chain) bool { return c.Name == j.name && c.Elsewhere }) {
		j.forked, j.failure = j.errForked(), j.errForked()
	}
	err = j.forked
	j.mu.Unlock()
	if err != nil {
		return err
	}
	chain, err := j.options.Index.Claim(ctx, j.name)
	if err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	segments, err := listSegments(j.options.Dir)
	if err != nil {
		return err
	}
	if chain.End > j.written.End || !agrees(segments, chain.Head) {
		j.forked, j.failure = j.errForked(), j.errForked()
		return j.forked
	}
	before := j.summary
	j.summary = summary{open: newBlock(chain.Indexed)}
	if _, _, err := j.replay(segments, chain.Checkpoint); err != nil {
		j.summary = before
		return err
	}
	j.saved, j.indexed = chain.Checkpoint, chain.Indexed
	return nil
}

func (j *Journal) errForked() error {
	return fmt.Errorf("another replica has written to the audit chain %s, so its data folder and this one are copies of each other; "+
		"keep %s, which may hold records that the store lacks, and start this replica on an empty data folder", j.name, j.options.Dir)
}

// agrees reports whether the files have a head, or else end before it.
func agrees(segments []segment, head Head) bool {
	for l := range readLines(segments, max(head.End-BlockSize, 0), head.End) {
		if _, mac, _ := splitLine(l.text); l.end() >= head.End {
			return l.end() == head.End && mac == head.MAC
		}
	}
	return true
}
