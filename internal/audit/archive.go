package audit

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"math"
	"time"
)

// A source yields the lines of one chain that begin at or after from and before to.
type source func(from, to int64) iter.Seq2[placedLine, error]

func filesOf(segments []segment) source {
	return func(from, to int64) iter.Seq2[placedLine, error] { return readLines(segments, from, to) }
}

// sources returns, for the name of a chain, its source as it is now.
func (j *Journal) sources(ctx context.Context) (func(chain string) source, error) {
	segments, err := listSegments(j.options.Dir)
	return func(chain string) source {
		if chain == j.name && !j.shared() {
			return filesOf(segments)
		}
		return j.archive(ctx, chain)
	}, err
}

// archive reads a chain whose records are in the store.
func (j *Journal) archive(ctx context.Context, chain string) source {
	return func(from, to int64) iter.Seq2[placedLine, error] {
		return func(yield func(placedLine, error) bool) {
			for next := from; next < to; {
				pieces, err := j.options.Index.Pieces(ctx, chain, next, to)
				if err != nil {
					yield(placedLine{}, err)
				}
				if err != nil || len(pieces) == 0 {
					return
				}
				for _, piece := range pieces {
					at := piece.Start
					for text := range bytes.Lines(piece.Data) {
						if at >= from && at < to && !yield(placedLine{text, at}, nil) {
							return
						}
						at += int64(len(text))
					}
					next = piece.End
				}
			}
		}
	}
}

// bytes returns a stretch of a chain.
func (read source) bytes(from, to int64) ([]byte, error) {
	data := make([]byte, 0, min(to-from, 2*BlockSize))
	for l, err := range read(from, to) {
		if err != nil {
			return nil, err
		}
		data = append(data, l.text...)
	}
	return data, nil
}

// headAt returns the record that ends a stretch, which ends at a place.
func headAt(data []byte, end int64) (Head, bool) {
	last := data[bytes.LastIndexByte(bytes.TrimSuffix(data, []byte("\n")), '\n')+1:]
	r, parsed := parseRecord(last)
	_, mac, sealed := splitLine(last)
	return Head{r.Seq, mac, end}, parsed && sealed
}

const floorFormat = "%d %d %s"

// floor returns the record after which a chain begins in the store. Only a holder of the key can move it.
func (j *Journal) floor(chain Chain) Head {
	floor := Head{MAC: seed(chain.Name)}
	if text, ok := j.options.Key.Verify(chain.Floor, "floor", chain.Name); ok {
		var mac string
		_, _ = fmt.Sscanf(text, floorFormat, &floor.Seq, &floor.End, &mac) // what is signed is well formed
		copy(floor.MAC[:], mac)
	}
	return floor
}

// pruneArchive removes the oldest blocks of the chains in the store, once all in them is past the retention.
func (j *Journal) pruneArchive(ctx context.Context) error {
	for {
		ends, err := j.options.Index.Expired(ctx, time.Now().Add(-j.options.Retention))
		if err != nil || len(ends) == 0 {
			return err
		}
		for chain, end := range ends {
			pieces, err := j.options.Index.Pieces(ctx, chain, end-1, end)
			if err != nil || len(pieces) == 0 { // another replica is at it
				return err
			}
			head, ok := headAt(pieces[0].Data, end)
			if !ok {
				return fmt.Errorf("the chain %s is damaged, so retention leaves it; run `patchbay audit verify`", chain)
			}
			if err := j.recordPruning(pruning{Chain: chain, To: end}); err != nil {
				return err
			}
			floor := j.options.Key.Sign(fmt.Sprintf(floorFormat, head.Seq, head.End, head.MAC[:]), "floor", chain)
			if err := j.options.Index.Forget(ctx, chain, end, floor); err != nil {
				return err
			}
		}
	}
}

// adopt gives the outcome Unknown, in this chain, to the events that a gateway left open and never came back to.
func (j *Journal) adopt(ctx context.Context) error {
	chains, err := j.options.Index.Chains(ctx)
	for _, chain := range chains {
		if chain.Name == j.name || !chain.Abandoned || max(chain.Resume, chain.Settled) >= chain.End {
			continue
		}
		var open []*record
		at := map[int64]int{} // in open, by the number of the record
		for l, err := range j.archive(ctx, chain.Name)(max(chain.Resume, chain.Settled), math.MaxInt64) {
			if err != nil {
				return err
			}
			if r, ok := parseRecord(l.text); ok && r.Event != "" && r.Outcome == "" {
				at[r.Seq], open = len(open), append(open, r)
			} else if i, found := at[r.Of]; ok && found {
				open[i] = nil
			}
		}
		if settled, err := j.options.Index.Settle(ctx, chain); !settled {
			return err
		}
		for _, r := range open {
			if r == nil {
				continue
			}
			if err := j.record(&r.Intent, Result{Outcome: Unknown, Detail: fmt.Sprintf("record %d of the chain %s, whose gateway has gone", r.Seq, chain.Name)}, r.Time); err != nil {
				return err
			}
		}
	}
	return err
}
