package audit

import (
	"context"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/tidwall/gjson"
)

// TallySpan is how far back a Tally counts.
const TallySpan = 24 * time.Hour

const (
	eventCall = "tool.call"
	// Durations are counted in bins, four to each doubling, so a percentile is within a tenth of the truth.
	binsPerDoubling = 4
	binCount        = 32 * binsPerDoubling
	// tallyPatience is how long a reader waits for the count before it takes what there is.
	tallyPatience = 100 * time.Millisecond
)

// A Tally counts calls by the minute. It reads the journal only when it is asked, and each record
// once, so a call pays nothing for it. The zero Tally is ready.
type Tally struct {
	mu      sync.Mutex
	minutes map[int64]*count
	cursor  int64
	reading chan struct{} // closed when the reading that is under way ends
	failure error
}

type count struct {
	calls, denied, failed int64
	bins                  [binCount]uint32
}

// A Period is the calls that began in one stretch of time.
type Period struct {
	Start  time.Time `json:"start"`
	Calls  int64     `json:"calls"`
	Denied int64     `json:"denied"`
	Failed int64     `json:"failed" doc:"With the outcome error or unknown."`
	Median int64     `json:"medianMicros" doc:"Of the calls that ran, within a tenth."`
	P95    int64     `json:"p95Micros"`
}

// Figures are the calls of some periods in a row.
type Figures struct {
	Total   Period   `json:"total"`
	Periods []Period `json:"periods"`
	Partial bool     `json:"partial" doc:"The journal is still being counted; ask again."`
}

// Figures returns the last so many periods, each of some whole minutes. A long count goes on after it has returned.
func (t *Tally) Figures(j *Journal, periods, minutes int) (figures Figures, _ error) {
	if reading := t.catchUp(j); reading != nil {
		select {
		case <-reading:
		case <-time.After(tallyPatience):
			figures.Partial = true
		}
	}
	width := int64(minutes)
	first := (time.Now().Unix()/60/width - int64(periods) + 1) * width
	t.mu.Lock()
	defer t.mu.Unlock()
	var total count
	for start := first; len(figures.Periods) < periods; start += width {
		var sum count
		for minute := start; minute < start+width; minute++ {
			if c := t.minutes[minute]; c != nil {
				sum.add(c)
				total.add(c)
			}
		}
		figures.Periods = append(figures.Periods, sum.period(start))
	}
	figures.Total = total.period(first)
	return figures, t.failure
}

// catchUp starts to read what is new, and returns what to wait on, or nil if nothing is new.
func (t *Tally) catchUp(j *Journal) <-chan struct{} {
	ctx, cancel := context.WithTimeout(j.life, syncPatience)
	defer cancel()
	end, err := j.End(ctx)
	since := time.Now().Add(-TallySpan)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil || t.cursor >= end {
		t.failure = err
	}
	if t.reading != nil || t.cursor >= end {
		return t.reading
	}
	if t.minutes == nil {
		t.minutes = map[int64]*count{}
	}
	maps.DeleteFunc(t.minutes, func(minute int64, _ *count) bool { return minute < since.Unix()/60 })
	t.reading = make(chan struct{})
	go t.read(j, Query{Filter: Filter{Kind: Kind{Event: eventCall}, Since: since}, After: t.cursor, Before: end + 1})
	return t.reading
}

func (t *Tally) read(j *Journal, q Query) {
	failure := t.scan(j, q)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failure = failure; failure == nil {
		t.cursor = q.Before - 1
	}
	close(t.reading)
	t.reading = nil
}

// scan lets the index find the blocks with calls, and then picks the few fields that count out of each
// line, which costs far less than parsing it.
func (t *Tally) scan(j *Journal, q Query) error {
	sources, err := j.sources(j.life)
	if err != nil {
		return err
	}
	for block, err := range j.blocks(j.life, q) {
		if err == nil {
			err = t.scanBlock(sources(block.Chain), block, q)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *Tally) scanBlock(read source, block *Block, q Query) error {
	began := map[int64]time.Time{} // by the place of an intent; zero for one that is no call
	for l, err := range read(max(block.Start, q.After-block.Shift), min(block.End, q.Before-1-block.Shift)) {
		if err != nil {
			return err
		}
		text, e := string(l.text), Entry{Cursor: l.end() + block.Shift}
		event := gjson.Get(text, "event").Str
		if event == eventCall {
			e.Time = gjson.Get(text, "time").Time()
		}
		if e.Outcome = gjson.Get(text, "outcome").Str; e.Outcome == "" {
			began[l.at] = e.Time
			continue
		}
		if event == "" {
			var known bool
			at := gjson.Get(text, "at").Int()
			if e.Time, known = began[at]; known {
				delete(began, at)
			} else if intent, err := read.record(at); err != nil {
				return err
			} else if intent != nil && intent.Event == eventCall {
				e.Time = intent.Time
			}
		}
		if e.Micros = gjson.Get(text, "durationMicros").Int(); !e.Time.Before(q.Since) {
			t.note(&e)
		}
	}
	return nil
}

func (t *Tally) note(e *Entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	minute := e.Time.Unix() / 60
	if t.minutes[minute] == nil {
		t.minutes[minute] = new(count)
	}
	c := t.minutes[minute]
	c.calls++
	switch e.Outcome {
	case Denied:
		c.denied++
	case Failed, Unknown:
		c.failed++
	}
	if t.cursor = e.Cursor; e.Micros > 0 && e.Outcome != Denied {
		c.bins[min(int(math.Log2(float64(e.Micros))*binsPerDoubling), binCount-1)]++
	}
}

func (c *count) add(other *count) {
	c.calls, c.denied, c.failed = c.calls+other.calls, c.denied+other.denied, c.failed+other.failed
	for i, n := range &other.bins {
		c.bins[i] += n
	}
}

func (c *count) period(minute int64) Period {
	return Period{time.Unix(minute*60, 0).UTC(), c.calls, c.denied, c.failed, c.percentile(0.5), c.percentile(0.95)}
}

func (c *count) percentile(share float64) int64 {
	var all, seen float64
	for _, n := range &c.bins {
		all += float64(n)
	}
	for i, n := range &c.bins {
		if seen += float64(n); n > 0 && seen >= all*share {
			return int64(math.Exp2((float64(i) + 0.5) / binsPerDoubling))
		}
	}
	return 0
}
