package store

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"fmt"
	"math"
	"strings"

	"patchbay/internal/audit"
)

// Advance implements [audit.Index].
func (s *Store) Advance(ctx context.Context, chain string, blocks []*audit.Block, c audit.Checkpoint) error {
	return s.write(ctx, func(w *writer) {
		var writer string
		var shift, indexed, end int64
		w.take(turnToIndex) // so that cursors appear in order
		w.each(`SELECT replica, shift, indexed_to, `+endOfBlocks+` FROM audit_chains WHERE name = $1`, []any{chain}, []any{&writer, &shift, &indexed, &end}, nil)
		if writer != s.replica || len(blocks) > 0 && blocks[0].Start != indexed {
			w.fail(audit.ErrOutOfStep)
		}
		ids := map[audit.Kind]int64{}
		for _, b := range blocks {
			start := end
			if shift >= 0 {
				start = b.Start + shift
			}
			end = start + b.End - b.Start
			w.exec(`INSERT INTO audit_blocks (block, start, earliest, latest, chain, place) VALUES ($1, $2, $3, $4, $5, $6)`,
				end, start, toMicros(b.Earliest), toMicros(b.Latest), chain, b.Start)
			if shift < 0 {
				w.exec(`INSERT INTO audit_data (block, data) VALUES ($1, $2)`, end, b.Data)
			}
			for k := range b.Kinds {
				if _, known := ids[k]; !known {
					ids[k] = kindID(k)
					w.exec(`INSERT INTO audit_kinds (id, event, agent, server, tool, outcome) VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING`,
						ids[k], k.Event, plain(k.Agent), plain(k.Server), plain(k.Tool), k.Outcome)
				}
				w.exec(`INSERT INTO audit_postings (kind, block) VALUES ($1, $2) ON CONFLICT DO NOTHING`, ids[k], end)
			}
		}
		w.exec(`UPDATE audit_chains SET seq = $2, mac = $3, head_end = $4, indexed_to = $5, resume_at = $6 WHERE name = $1`,
			chain, c.Seq, c.MAC[:], c.End, c.Indexed, c.Resume)
	})
}

// endOfBlocks is the last cursor that was given out. Retention does not move it back.
const endOfBlocks = `(SELECT CAST(COALESCE(SUM(indexed_to), 0) AS BIGINT) FROM audit_chains)`

// End implements [audit.Index].
func (s *Store) End(ctx context.Context) (end int64, _ error) {
	err := s.each(ctx, `SELECT `+endOfBlocks, nil, []any{&end}, nil)
	return end, err
}

func kindID(k audit.Kind) int64 {
	hash := sha256.Sum256(fmt.Appendf(nil, "%q%q%q%q%q", k.Event, k.Agent, k.Server, k.Tool, k.Outcome))
	return int64(binary.BigEndian.Uint64(hash[:]) >> 1)
}

// Blocks implements [audit.Index]. Its cost depends on how many kinds match, not on how many records there are.
func (s *Store) Blocks(ctx context.Context, filter audit.Filter, from, to int64, backward bool, limit int) (blocks []*audit.Block, _ error) {
	low, high, err := s.blockRange(ctx, filter, from, to)
	span := high - low
	if s.shared && filter.Kind != (audit.Kind{}) { // PostgreSQL reads every posting in the range that matches, so that begins small
		span = int64(limit) * audit.BlockSize
	}
	for ; err == nil && len(blocks) == 0 && low <= high; span *= 16 {
		if span = min(span, high-low); backward {
			blocks, err = s.blocksBetween(ctx, filter, high-span, high, backward, limit)
			high -= span + 1
		} else {
			blocks, err = s.blocksBetween(ctx, filter, low, low+span, backward, limit)
			low += span + 1
		}
	}
	return blocks, err
}

func (s *Store) blocksBetween(ctx context.Context, filter audit.Filter, low, high int64, backward bool, limit int) ([]*audit.Block, error) {
	order := fmt.Sprintf(" ORDER BY block LIMIT %d", limit)
	if backward {
		order = fmt.Sprintf(" ORDER BY block DESC LIMIT %d", limit)
	}
	args, conditions := []any{low, high}, []string{}
	for _, field := range [][2]string{
		{"event", filter.Event}, {"agent", filter.Agent}, {"server", filter.Server}, {"tool", filter.Tool}, {"outcome", filter.Outcome},
	} {
		if field[1] != "" {
			args = append(args, plain(field[1]))
			conditions = append(conditions, fmt.Sprintf("%s = $%d", field[0], len(args)))
		}
	}
	where := "block BETWEEN $1 AND $2"
	if filter.Chain != "" {
		args = append(args, filter.Chain)
		where += fmt.Sprintf(" AND block IN (SELECT block FROM audit_blocks WHERE chain = $%d AND block BETWEEN $1 AND $2)", len(args))
	}
	if len(conditions) > 0 {
		where = "block BETWEEN $1 AND $2 AND block IN (SELECT block FROM audit_postings WHERE kind IN (SELECT id FROM audit_kinds WHERE " +
			strings.Join(conditions, " AND ") + ") AND " + where + order + ")"
	}
	var blocks []*audit.Block
	var b audit.Block
	err := s.each(ctx, "SELECT chain, place, place + block - start, start - place FROM audit_blocks WHERE "+where+order, args, []any{&b.Chain, &b.Start, &b.End, &b.Shift}, func() error {
		blocks = append(blocks, new(b))
		return nil
	})
	return blocks, err
}

// blockRange returns the first and the last block that overlap both a range of places and the filter's times.
func (s *Store) blockRange(ctx context.Context, filter audit.Filter, from, to int64) (low, high int64, err error) {
	bound := func(query string, arg, otherwise int64) int64 {
		var block sql.NullInt64
		if err == nil {
			err = s.db.QueryRowContext(ctx, query, arg).Scan(&block)
		}
		if !block.Valid {
			return otherwise
		}
		return block.Int64
	}
	// The first block that ends past the range counts only if it begins inside it.
	const straddling = `SELECT (SELECT CASE WHEN start < $1 THEN block END FROM audit_blocks WHERE block >= $1 ORDER BY block LIMIT 1)`
	low, high = from+1, bound(straddling, to, to)
	// "+ 0" makes the planner use the index on time, and not walk the blocks from one end.
	if !filter.Since.IsZero() {
		low = max(low, bound(`SELECT MIN(block + 0) FROM audit_blocks WHERE latest >= $1`, toMicros(filter.Since), math.MaxInt64))
	}
	if !filter.Until.IsZero() {
		high = min(high, bound(`SELECT MAX(block + 0) FROM audit_blocks WHERE earliest <= $1`, toMicros(filter.Until), 0))
	}
	return low, high, err
}

// Forget implements [audit.Index].
func (s *Store) Forget(ctx context.Context, chain string, before int64, floor string) error {
	return s.write(ctx, func(w *writer) {
		const old = `SELECT block FROM audit_blocks WHERE chain = $1 AND place < $2 AND place + block - start <= $2`
		w.take(turnToIndex)
		w.exec(`UPDATE audit_chains SET floor = $3 WHERE name = $1 AND EXISTS (`+old+`)`, chain, before, floor) // another replica may have gone further
		// Postings have no index by block. With a bound that the planner can see, it goes by kind and does not read them all.
		var last int64
		w.each(`SELECT COALESCE(MAX(block + 0), 0) FROM (`+old+`) b`, []any{chain, before}, []any{&last}, nil)
		w.exec(`DELETE FROM audit_postings WHERE kind IN (SELECT id FROM audit_kinds) AND block <= $3 AND block + 0 IN (`+old+`)`, chain, before, last)
		for _, table := range []string{"audit_data", "audit_blocks"} {
			w.exec(`DELETE FROM `+table+` WHERE block IN (`+old+`)`, chain, before)
		}
		// A block that begins in a file that is removed keeps the rest, which is what a backup will find.
		w.exec(`UPDATE audit_blocks SET start = start + $2 - place, place = $2 WHERE chain = $1 AND place < $2`, chain, before)
		w.exec(`DELETE FROM audit_kinds WHERE NOT EXISTS (SELECT 1 FROM audit_postings WHERE kind = id)`)
	})
}
