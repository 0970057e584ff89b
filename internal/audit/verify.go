package audit

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
)

// A Report is the result of verifying the chains, or of the part done so far.
type Report struct {
	Records  int64  `json:"records" doc:"How many were found good."`
	Bytes    int64  `json:"bytes" doc:"How much of the journal was read."`
	Total    int64  `json:"total" doc:"How much there is to read."`
	Chains   int    `json:"chains" doc:"One for each gateway that has written."`
	Matched  int    `json:"matched,omitzero" doc:"How many heads of the checkpoint were found."`
	Outlived int    `json:"outlived,omitzero" doc:"How many are of records that retention has removed."`
	Done     bool   `json:"done"`
	OK       bool   `json:"ok"`
	Chain    string `json:"chain,omitzero" doc:"That of the first bad record."`
	Bad      int64  `json:"bad,omitzero" doc:"The number of the first bad record."`
	Problem  string `json:"problem,omitempty"`
}

// A Mark is the head of one chain at some time. Kept out of reach of the gateway, it shows later whether history was rewritten.
type Mark struct {
	Chain string    `json:"chain"`
	Seq   int64     `json:"seq"`
	MAC   string    `json:"mac"`
	Time  time.Time `json:"time,omitzero" doc:"When it was taken."`
}

// Marks returns the head of each chain.
func (j *Journal) Marks(ctx context.Context) (marks []Mark, _ error) {
	if err := j.Sync(); err != nil { // so that no power cut can take back what a mark vouches for
		return nil, err
	}
	chains, err := j.options.Index.Chains(ctx)
	for _, chain := range chains {
		if chain.Seq > 0 {
			marks = append(marks, Mark{chain.Name, chain.Seq, string(chain.MAC[:]), time.Now().UTC().Truncate(time.Second)})
		}
	}
	return marks, err
}

const progressInterval = 4 << 20

// Verify checks every record of every chain, and the marks that were kept of them, in constant memory.
// It reports on the way to progress, which may be nil.
func (j *Journal) Verify(ctx context.Context, progress func(Report), kept ...Mark) (Report, error) {
	j.verifying.RLock()
	defer j.verifying.RUnlock()
	if j.shared() {
		if err := j.Sync(); err != nil {
			return Report{}, err
		}
	}
	for {
		report, chains, err := j.verifyAll(ctx, progress, kept)
		if err != nil || report.OK {
			return report, err
		}
		// Retention, perhaps on another replica, may have removed what was still to be read.
		now, err := j.options.Index.Chains(ctx)
		floor := func(chains []Chain) string {
			if at := slices.IndexFunc(chains, func(c Chain) bool { return c.Name == report.Chain }); at >= 0 {
				return chains[at].Floor
			}
			return ""
		}
		if err != nil || floor(now) == floor(chains) {
			return report, err
		}
	}
}

func (j *Journal) verifyAll(ctx context.Context, progress func(Report), kept []Mark) (report Report, chains []Chain, err error) {
	if chains, err = j.options.Index.Chains(ctx); err != nil {
		return report, nil, err
	}
	head := j.Head()
	segments, err := listSegments(j.options.Dir)
	if err != nil {
		return report, nil, err
	}
	files, stored, err := j.Size(ctx)
	if report.Total, report.Chains = stored, len(chains); !j.shared() {
		report.Total += files
	}
	marks := map[string][]Mark{}
	for _, mark := range slices.SortedFunc(slices.Values(kept), func(a, b Mark) int { return cmp.Compare(a.Seq, b.Seq) }) {
		marks[mark.Chain] = append(marks[mark.Chain], mark)
	}
	for _, c := range chains {
		if err != nil || report.Done {
			return report, chains, err
		}
		floor := j.floor(c)
		v := verifier{Report: &report, name: c.Name, chain: chain{hash: j.options.Key.MAC(), last: floor.MAC}, seq: floor.Seq, place: floor.End, marks: marks[c.Name]}
		delete(marks, c.Name)
		if c.Shift >= 0 {
			err = v.run(ctx, readLines(segments, 0, math.MaxInt64), head, segments, progress)
		} else {
			err = v.run(ctx, j.archive(ctx, c.Name)(floor.End, c.End), c.Head, nil, progress)
		}
	}
	for name := range marks {
		if !report.Done {
			(&verifier{Report: &report, name: name}).fail(1, "is missing: the checkpoint has a chain of this name, and the store has none")
		}
	}
	if !report.Done {
		report.Done, report.OK, report.Bytes = true, true, report.Total
	}
	return report, chains, err
}

// A verifier checks one chain, and adds to the report on all.
type verifier struct {
	*Report
	name          string
	marks         []Mark // that are still to come, in order
	chain         chain
	seq           int64 // of the last good record
	begun         bool
	first         int64 // the first record, if it is not number 1
	start, pruned int64 // its place, and the latest place that retention says the journal may begin at
	place         int64 // where the next record belongs
	expected      []byte
}

// run checks the lines of a chain up to its head. Segments are its files, if it is in files.
func (v *verifier) run(ctx context.Context, lines iter.Seq2[placedLine, error], head Head, segments []segment, progress func(Report)) error {
	number := 0
	for l, err := range lines {
		if err != nil {
			return err
		}
		if v.seq >= head.Seq && l.at >= head.End {
			break // the rest was written since we began
		}
		for len(segments) > 1 && l.at >= segments[1].start {
			segments, number = segments[1:], 0
		}
		number++
		if problem := v.check(l); problem != "" {
			if len(segments) > 0 {
				problem += fmt.Sprintf(" (line %d of %s)", number, filepath.Base(segments[0].path))
			}
			v.fail(v.seq+1, "%s", problem)
			return nil
		} else if !v.matchesMarks() {
			return nil
		}
		before := v.Bytes
		if v.Bytes += int64(len(l.text)); v.Bytes/progressInterval > before/progressInterval {
			if progress != nil {
				progress(*v.Report)
			}
			if ctx.Err() != nil {
				return ctx.Err()
			}
		}
	}
	switch {
	case !v.matchesMarks():
	case v.start > v.pruned:
		v.Records = 0
		v.fail(1, "is missing: the journal begins at record %d, and retention did not remove those before", v.first)
	case v.seq < head.Seq:
		v.fail(v.seq+1, "is missing: the journal was cut, and had %d records", head.Seq)
	case v.chain.last != head.MAC && head.Seq > 0:
		v.fail(v.seq, "is not the one that was written")
	case len(v.marks) > 0:
		v.fail(v.seq+1, "is missing: the journal was cut, and had %d records at the checkpoint", v.marks[len(v.marks)-1].Seq)
	}
	return nil
}

// matchesMarks compares the last good record with the marks of it. Earlier ones are of records that retention has removed.
func (v *verifier) matchesMarks() bool {
	for ; len(v.marks) > 0 && v.marks[0].Seq <= v.seq; v.marks = v.marks[1:] {
		switch {
		case v.marks[0].Seq < v.seq:
			v.Outlived++
		case v.marks[0].MAC == string(v.chain.last[:]):
			v.Matched++
		default:
			v.fail(v.seq, "is not the one that the checkpoint has: it, or one before it, was rewritten")
			return false
		}
	}
	return true
}

func (v *verifier) fail(seq int64, format string, args ...any) {
	record := fmt.Sprintf("record %d ", seq)
	if v.name != FirstChain || v.Chains > 1 {
		record += fmt.Sprintf("of the chain %.64q ", v.name)
	}
	v.Done, v.Chain, v.Bad, v.Problem = true, v.name, seq, record+fmt.Sprintf(format, args...)
}

var pruneMark = line(nil).text("event", eventPrune)

// check returns what is wrong with the next record, or "".
func (v *verifier) check(l placedLine) string {
	if !v.begun {
		v.begun = true
		if r, ok := parseRecord(l.text); ok && r.Previous != "" && v.seq == 0 {
			v.seq, v.first, v.start, v.place = r.Seq-1, r.Seq, r.At, r.At
			copy(v.chain.last[:], r.Previous)
		}
	}
	body, mac, sealed := splitLine(l.text)
	v.expected = append(strconv.AppendInt(append(v.expected[:0], `{"seq":`...), v.seq+1, 10), ',')
	if !sealed || !bytes.HasPrefix(body, v.expected) {
		if r, ok := parseRecord(l.text); ok && r.Seq != v.seq+1 {
			return fmt.Sprintf("is missing or out of order: record %d stands in its place", r.Seq)
		}
		return "is damaged"
	}
	if v.chain.extend(body); v.chain.last != mac {
		return "was altered: its MAC does not match"
	}
	if l.at != v.place {
		return "was moved: its file has another name than it was given"
	}
	if bytes.Contains(body[:min(len(body), 96)], pruneMark) {
		var p pruning
		if r, ok := parseRecord(l.text); ok && r.Event == eventPrune && json.Unmarshal(r.Arguments, &p) == nil {
			v.pruned = max(v.pruned, p.From)
		}
	}
	v.seq, v.Records, v.place = v.seq+1, v.Records+1, l.end()
	return ""
}
