package config

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"sync"

	"patchbay/internal/secret"
)

// scrubbers are built on first use, and shared by snapshots until a value changes. In a large
// fleet a change adds to the last whole ones, which then also scrub the values that it replaced.
type scrubbers struct {
	secrets, values func() *secret.Scrubber
	whole           *scrubbers // nil in those that are whole
	added           []*Server
	own             []secret.Value // of the gateway itself
}

const (
	// fewServers is as many as whole scrubbers are built for in about a millisecond.
	fewServers = 64
	maxAdded   = 32
)

func newScrubbers(whole *scrubbers, own []secret.Value, servers iter.Seq[*Server]) *scrubbers {
	build := func(settings bool, base func(*scrubbers) *secret.Scrubber) func() *secret.Scrubber {
		return sync.OnceValue(func() *secret.Scrubber {
			values := slices.Clone(own)
			for server := range servers {
				values = slices.AppendSeq(values, server.Values(settings))
			}
			return base(whole).Plus(values)
		})
	}
	return &scrubbers{secrets: build(false, (*scrubbers).ofSecrets), values: build(true, (*scrubbers).ofValues), whole: whole, own: own}
}

// onlyOwn returns the scrubbers for a snapshot with no servers.
func (s *scrubbers) onlyOwn() *scrubbers {
	if s == nil {
		return nil
	}
	return newScrubbers(nil, s.own, slices.Values([]*Server(nil)))
}

// next returns the scrubbers that follow s, once some of the servers have other values.
func (s *scrubbers) next(servers table[*Server], changed []*Server) *scrubbers {
	overruled := slices.ContainsFunc(changed, func(server *Server) bool {
		return slices.ContainsFunc(server.Variables[:], func(variables Variables) bool {
			return slices.ContainsFunc(slices.Collect(maps.Values(variables)), func(v Variable) bool { return v.Overruled && v.Setting })
		})
	})
	if s == nil || overruled || servers.size() <= fewServers || len(s.added)+len(changed) > maxAdded {
		return newScrubbers(nil, cmp.Or(s, new(scrubbers)).own, servers.values())
	}
	added := slices.Concat(s.added, changed)
	next := newScrubbers(cmp.Or(s.whole, s), s.own, slices.Values(added))
	next.added = added
	return next
}

func (s *scrubbers) ofSecrets() *secret.Scrubber {
	if s == nil {
		return nil
	}
	return s.secrets()
}

func (s *scrubbers) ofValues() *secret.Scrubber {
	if s == nil {
		return nil
	}
	return s.values()
}

// Secrets returns the scrubber of every server's secrets, for the arguments of a call.
func (s *Snapshot) Secrets() *secret.Scrubber { return s.scrubbers.ofSecrets() }

// Values returns the scrubber of every stored value, settings too, for errors, logs and records.
func (s *Snapshot) Values() *secret.Scrubber { return s.scrubbers.ofValues() }

// sameValues reports whether two versions of a server, either of which may be nil, need the same scrubbers.
func sameValues(a, b *Server) bool {
	a, b = cmp.Or(a, new(Server)), cmp.Or(b, new(Server))
	return a.Login == b.Login && slices.EqualFunc(a.Variables[:], b.Variables[:], func(a, b Variables) bool {
		return maps.EqualFunc(a, b, func(a, b Variable) bool { return a.Setting == b.Setting && a.Value.Reveal() == b.Value.Reveal() })
	})
}
