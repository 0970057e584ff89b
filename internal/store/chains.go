package store

import (
	"context"
	"slices"
	"time"

	"patchbay/internal/audit"
	"patchbay/internal/config"
)

// Claim implements [audit.Index].
func (s *Store) Claim(ctx context.Context, name string) (audit.Chain, error) {
	err := s.write(ctx, func(w *writer) {
		shift := int64(-1)
		if !s.shared { // the chains of a restored backup stay as they are, and the files hold one that follows them
			name = audit.FirstChain
			if w.each(`SELECT `+endOfBlocks, nil, []any{&shift}, nil); shift > 0 {
				name = config.NewID("chain")
			}
			w.each(`SELECT name FROM audit_chains WHERE shift >= 0`, nil, []any{&name}, nil)
		}
		w.exec(`INSERT INTO audit_chains (name, replica, shift, floor, settled, seq, mac, head_end, indexed_to, resume_at)
			VALUES ($1, $2, $3, '', 0, 0, $4, 0, 0, 0) ON CONFLICT (name) DO UPDATE SET replica = excluded.replica`, name, s.replica, shift, []byte{})
	})
	if err != nil {
		return audit.Chain{}, err
	}
	chains, err := s.chains(ctx, `name = $2`, name)
	if len(chains) == 0 {
		return audit.Chain{}, err
	}
	return chains[0], err
}

// Chains implements [audit.Index].
func (s *Store) Chains(ctx context.Context) ([]audit.Chain, error) { return s.chains(ctx, `TRUE`) }

func (s *Store) chains(ctx context.Context, where string, args ...any) (chains []audit.Chain, _ error) {
	var c audit.Chain
	var mac []byte
	err := s.each(ctx, `SELECT name, shift, floor, settled, replica <> $1 AND `+isRunning+`, replica NOT IN (SELECT id FROM replicas),
		seq, mac, head_end, indexed_to, resume_at FROM audit_chains WHERE `+where+` ORDER BY name`, slices.Concat([]any{s.replica}, args),
		[]any{&c.Name, &c.Shift, &c.Floor, &c.Settled, &c.Elsewhere, &c.Abandoned, &c.Seq, &mac, &c.End, &c.Indexed, &c.Resume}, func() error {
			c.MAC = audit.MAC{}
			copy(c.MAC[:], mac)
			chains = append(chains, c)
			return nil
		})
	return chains, err
}

// Pieces implements [audit.Index].
func (s *Store) Pieces(ctx context.Context, chain string, from, to int64) (pieces []audit.Piece, _ error) {
	var p audit.Piece
	err := s.each(ctx, `SELECT place, place + block - start, (SELECT data FROM audit_data WHERE block = b.block) FROM audit_blocks b WHERE chain = $1 AND place < $3
		AND place >= COALESCE((SELECT MAX(place) FROM audit_blocks WHERE chain = $1 AND place <= $2), 0) AND place + block - start > $2 ORDER BY place LIMIT 16`,
		[]any{chain, from, to}, []any{&p.Start, &p.End, &p.Data}, func() error {
			pieces = append(pieces, p)
			return nil
		})
	return pieces, err
}

// Expired implements [audit.Index].
func (s *Store) Expired(ctx context.Context, before time.Time) (map[string]int64, error) {
	ends := map[string]int64{}
	var chain string
	var end int64
	// A long backlog goes in steps, so that no transaction holds the turn for long.
	return ends, s.each(ctx, `WITH oldest AS (SELECT * FROM audit_blocks WHERE chain IN (SELECT name FROM audit_chains WHERE shift < 0) ORDER BY block LIMIT 2000)
		SELECT chain, MAX(place + block - start) FROM oldest WHERE block < COALESCE((SELECT MIN(block) FROM oldest WHERE latest >= $1), block + 1) GROUP BY chain`,
		[]any{toMicros(before)}, []any{&chain, &end}, func() error {
			ends[chain] = end
			return nil
		})
}

// Settle implements [audit.Index].
func (s *Store) Settle(ctx context.Context, chain audit.Chain) (settled bool, _ error) {
	err := s.each(ctx, `UPDATE audit_chains SET settled = head_end WHERE name = $1 AND head_end = $2 AND settled < head_end
		AND replica NOT IN (SELECT id FROM replicas) RETURNING TRUE`, []any{chain.Name, chain.End}, []any{&settled}, nil)
	return settled, err
}
