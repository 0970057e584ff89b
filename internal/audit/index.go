package audit

import (
	"context"
	"errors"
	"time"
)

// BlockSize is how much of the journal one row of the index covers. A row for each record would
// cost more than the call that it records, and a block is read in about a millisecond.
const BlockSize = 128 << 10

// An Index finds the blocks of the journal that hold matching entries. The store provides it.
//
// Each gateway writes one chain. A place counts the bytes of one chain, and a cursor those of all.
// A store that gateways share also keeps the records themselves.
type Index interface {
	// Claim makes this gateway the writer of a chain, which it starts if need be. A store that is not shared chooses the name.
	Claim(ctx context.Context, name string) (Chain, error)
	// Chains returns them all, by name.
	Chains(ctx context.Context) ([]Chain, error)
	// Advance saves new blocks and a checkpoint together, or fails with ErrOutOfStep.
	Advance(ctx context.Context, chain string, blocks []*Block, checkpoint Checkpoint) error
	// End returns the cursor at which the last block ends.
	End(ctx context.Context) (int64, error)
	// Blocks returns up to limit of the blocks that overlap a range of cursors and may match a filter,
	// with no gap, from the low end of the range or from the high one. Only where they are is set.
	Blocks(ctx context.Context, filter Filter, from, to int64, backward bool, limit int) ([]*Block, error)
	// Pieces returns the first few blocks of a chain in the store that overlap a range of places.
	Pieces(ctx context.Context, chain string, from, to int64) ([]Piece, error)
	// Expired returns, for chains in the store, places before which every entry began before a time.
	Expired(ctx context.Context, before time.Time) (map[string]int64, error)
	// Forget drops what the blocks of a chain cover before a place, and sets its floor if a whole one goes.
	Forget(ctx context.Context, chain string, before int64, floor string) error
	// Settle marks the open events of an abandoned chain as closed, and reports whether this call has.
	Settle(ctx context.Context, chain Chain) (bool, error)
}

// ErrOutOfStep means that the index does not end where new blocks begin, or has another writer.
var ErrOutOfStep = errors.New("the store's copy of the audit chain is not where this gateway left it")

// FirstChain names the chain of a gateway on a new store of its own.
const FirstChain = "main"

// seed returns what the first record of a chain follows, so that no chain can pass for another.
func seed(chain string) (mac MAC) {
	if chain != FirstChain {
		copy(mac[:], chain)
	}
	return mac
}

// A Chain is what the index knows of one.
type Chain struct {
	Name string
	Checkpoint
	Shift     int64  // from a place to its cursor, for a chain in files; negative for one in the store
	Floor     string // see Journal.floor
	Settled   int64  // another gateway has closed the events that were open before this place
	Elsewhere bool   // another gateway writes it, and is running
	Abandoned bool   // its writer has stopped, or has not been seen for long
}

// A Piece is the records of one block in the store.
type Piece struct {
	Start, End int64
	Data       []byte
}

// A Head is the end of the chain at one moment.
type Head struct {
	Seq int64
	MAC MAC
	End int64 // the place after the last record
}

// A Checkpoint is a head that was on disk, and where to take up the work after a restart.
type Checkpoint struct {
	Head
	Indexed int64 // the end of the last block
	Resume  int64 // no intent before this place lacks a result that is in a block
}

// A Block is a stretch of the journal, with a summary of the entries that end in it.
type Block struct {
	Chain            string
	Start, End       int64
	Shift            int64  // from a place to its cursor
	Data             []byte // its records, on their way to a shared store
	Earliest, Latest time.Time
	Kinds            map[Kind]struct{}

	oldestIntent int64
}

// A Kind is what entries can be filtered by, besides time.
type Kind struct {
	Event, Agent, Server, Tool, Outcome string
}

// A Filter selects entries. A field that is left empty matches all.
type Filter struct {
	Kind
	Chain        string
	Since, Until time.Time
}

func (f Filter) matches(e *Entry) bool {
	is := func(want, have string) bool { return want == "" || want == have }
	return is(f.Event, e.Event) && is(f.Agent, e.Agent) && is(f.Server, e.Server) && is(f.Tool, e.Tool) && is(f.Outcome, e.Outcome) &&
		!e.Time.Before(f.Since) && (f.Until.IsZero() || e.Time.Before(f.Until))
}

// A summary gathers the blocks that the index does not have yet.
type summary struct {
	full []*Block
	open *Block
}

func newBlock(start int64) *Block {
	return &Block{Start: start, End: start, Kinds: map[Kind]struct{}{}, oldestIntent: start}
}

// add notes the entry of a ticket, whose last record ends at a place.
func (s *summary) add(t *Ticket, outcome string, end int64) {
	b, kind := s.open, t.kind
	if len(b.Kinds) == 0 || t.began.Before(b.Earliest) {
		b.Earliest = t.began
	}
	if t.began.After(b.Latest) {
		b.Latest = t.began
	}
	kind.Outcome = outcome
	b.Kinds[kind], b.End, b.oldestIntent = struct{}{}, end, min(b.oldestIntent, t.at)
	if b.End-b.Start >= BlockSize {
		s.cut(end)
	}
}

// cut ends the growing block at a place, unless it would be empty.
func (s *summary) cut(end int64) {
	if b := s.open; end > b.Start {
		if b.End = end; len(b.Kinds) == 0 {
			b.Earliest, b.Latest = time.Now(), time.Now()
		}
		s.full, s.open = append(s.full, b), newBlock(end)
	}
}
