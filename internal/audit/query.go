package audit

import (
	"bytes"
	"context"
	"iter"
	"slices"
)

// A Query asks for the entries that match a filter, within a range of cursors.
type Query struct {
	Filter
	After    int64 // only cursors above this
	Before   int64 // only cursors below this, unless 0
	Backward bool  // newest first
}

// Entries yields the entries that a query asks for, holding one block in memory at a time.
func (j *Journal) Entries(ctx context.Context, q Query) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		sources, err := j.prepare(ctx, &q)
		if err != nil {
			yield(nil, err)
			return
		}
		for block, err := range j.blocks(ctx, q) {
			var entries []*Entry
			if err == nil {
				entries, err = readBlock(sources(block.Chain), block, q)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			for _, entry := range entries {
				if !yield(entry, nil) {
					return
				}
			}
		}
	}
}

// prepare gives a query an end, if it has none, and returns sources that reach that far.
func (j *Journal) prepare(ctx context.Context, q *Query) (func(chain string) source, error) {
	if q.Before == 0 {
		end, err := j.End(ctx)
		if err != nil {
			return nil, err
		}
		q.Before = end + 1
	}
	return j.sources(ctx)
}

// blocks yields the blocks to read for a query, in its order.
func (j *Journal) blocks(ctx context.Context, q Query) iter.Seq2[*Block, error] {
	return func(yield func(*Block, error) bool) {
		indexed, recent := j.unindexed(q)
		each := func(blocks []*Block) bool {
			return !slices.ContainsFunc(blocks, func(b *Block) bool {
				return b.End+b.Shift > q.After && b.Start+b.Shift < q.Before && !yield(b, ctx.Err())
			})
		}
		if q.Backward {
			if slices.Reverse(recent); !each(recent) {
				return
			}
		}
		// A query costs as much as there are kinds that match, so a reader who goes on gets ever more at once.
		const fewest, most = 32, 8192
		dense := false
		for from, to, limit := q.After, min(q.Before, indexed), fewest; from < to; limit = min(4*limit, most) {
			filter := q.Filter
			if dense { // reading the few that do not match costs less than asking which do
				filter.Kind = Kind{}
			}
			blocks, err := j.options.Index.Blocks(ctx, filter, from, to, q.Backward, limit)
			if err != nil {
				yield(nil, err)
				return
			}
			if len(blocks) == 0 {
				break
			}
			if !each(blocks) {
				return
			}
			dense = !dense && limit > fewest && areDense(blocks)
			if last := blocks[len(blocks)-1]; q.Backward {
				to = last.Start + last.Shift
			} else {
				from = last.End + last.Shift
			}
		}
		if !q.Backward {
			each(recent)
		}
	}
}

// areDense reports whether several blocks make up most of the stretch that they lie in.
func areDense(blocks []*Block) bool {
	var size int64
	for _, b := range blocks {
		size += b.End - b.Start
	}
	first, last := blocks[0], blocks[len(blocks)-1]
	return len(blocks) > 1 && 4*size > 3*max(last.End+last.Shift-first.Start-first.Shift, first.End+first.Shift-last.Start-last.Shift)
}

// unindexed returns the cursor at which the index ends, and the blocks that it lacks: those that wait for the next
// sync, and the one that is still growing. In a shared store they have no cursors yet.
func (j *Journal) unindexed(q Query) (indexed int64, recent []*Block) {
	if j.shared() {
		return q.Before, nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if q.Chain == "" || q.Chain == j.name {
		for _, b := range append(slices.Clip(j.summary.full), &Block{Start: j.summary.open.Start, End: j.written.End}) {
			recent = append(recent, &Block{Chain: j.name, Start: b.Start, End: b.End, Shift: j.shift})
		}
	}
	return j.indexed + j.shift, recent
}

// readBlock returns the matching entries that end in a block. It passes over damaged lines, which are Verify's to report.
func readBlock(read source, block *Block, q Query) ([]*Entry, error) {
	var entries []*Entry
	intents := map[int64]*record{} // by place; nil for one that cannot match
	sieve := newSieve(q.Filter)
	for l, err := range read(block.Start, min(block.End, q.Before-block.Shift)) {
		if err != nil {
			return nil, err
		}
		if sieve.rejects(l.text) {
			intents[l.at] = nil
			continue
		}
		r, ok := parseRecord(l.text)
		if ok && r.Outcome == "" {
			intents[l.at] = r
		}
		cursor := l.end() + block.Shift
		if !ok || r.Outcome == "" || cursor <= q.After || cursor >= q.Before {
			continue
		}
		intent := r
		if r.Of != 0 {
			if intent, ok = intents[r.At]; !ok {
				if intent, err = read.record(r.At); err != nil {
					return nil, err
				}
			}
			if intent == nil || intent.Seq != r.Of {
				continue
			}
		}
		if entry := (&Entry{intent.Seq, intent.Time, intent.Intent, r.Result, block.Chain, cursor}); q.matches(entry) {
			entries = append(entries, entry)
		}
	}
	if q.Backward {
		slices.Reverse(entries)
	}
	return entries, nil
}

// record returns the one at a place, or nil.
func (read source) record(at int64) (*record, error) {
	for l, err := range read(at, at+1) {
		if r, ok := parseRecord(l.text); ok || err != nil {
			return r, err
		}
	}
	return nil, nil
}

// A sieve turns away most lines that cannot match a filter, at far less than the cost of parsing them.
type sieve struct {
	intent  [][]byte
	outcome []byte
}

func newSieve(f Filter) sieve {
	var empty line
	return sieve{
		intent:  [][]byte{empty.text("event", f.Event), empty.text("agent", f.Agent), empty.text("server", f.Server), empty.text("tool", f.Tool)},
		outcome: empty.text("outcome", f.Outcome),
	}
}

func (s sieve) rejects(text []byte) bool {
	const head = 80 // the number, the time and the name after them
	if bytes.Contains(text[:min(len(text), head)], []byte(`,"of":`)) {
		return !bytes.Contains(text, s.outcome)
	}
	return slices.ContainsFunc(s.intent, func(want []byte) bool { return !bytes.Contains(text, want) })
}
