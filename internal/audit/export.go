package audit

import (
	"bufio"
	"cmp"
	"context"
	"encoding/csv"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Take returns the first entries of a query, up to a limit.
func (j *Journal) Take(ctx context.Context, q Query, limit int) (entries []*Entry, _ error) {
	for entry, err := range j.Entries(ctx, q) {
		if err != nil {
			return nil, err
		}
		if entries = append(entries, entry); len(entries) == limit {
			break
		}
	}
	return entries, nil
}

var asRecorded = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsontext.PreserveRawStrings(true))

// Line returns an entry as WriteLines writes it.
func (e *Entry) Line() ([]byte, error) {
	line, err := json.Marshal(e, asRecorded)
	return append(line, '\n'), err
}

// WriteLines writes the entries of a query as JSON Lines.
func (j *Journal) WriteLines(ctx context.Context, w io.Writer, q Query) error {
	buffer := bufio.NewWriterSize(w, 32<<10)
	encoder := jsontext.NewEncoder(buffer, asRecorded)
	for entry, err := range j.Entries(ctx, q) {
		if err == nil {
			err = json.MarshalEncode(encoder, entry)
		}
		if err != nil {
			return err
		}
	}
	return buffer.Flush()
}

// WriteCSV writes the entries of a query as CSV in which a spreadsheet finds no formula.
func (j *Journal) WriteCSV(ctx context.Context, w io.Writer, q Query) error {
	out := csv.NewWriter(w)
	err := out.Write([]string{"seq", "time", "event", "actor", "agent", "template", "server", "tool", "outcome", "durationMicros", "redacted", "detail", "arguments", "chain"})
	for e, failure := range j.Entries(ctx, q) {
		if err = cmp.Or(err, failure); err != nil {
			return err
		}
		row := []string{
			strconv.FormatInt(e.Seq, 10), e.Time.Format(time.RFC3339Nano), e.Event, e.Actor, e.Agent, e.Template, e.Server, e.Tool, e.Outcome,
			strconv.FormatInt(e.Micros, 10), strconv.FormatBool(e.Redacted), e.Detail, string(e.Arguments), e.Chain,
		}
		for i, cell := range row {
			row[i] = inert(cell)
		}
		err = out.Write(row)
	}
	out.Flush()
	return cmp.Or(err, out.Error())
}

// inert puts an apostrophe before whatever could begin a formula. Where a spreadsheet splits at
// semicolons or tabs, a cell also begins after each of those, and after a line break.
func inert(cell string) string {
	const signs = "=+-@＝＋－＠"
	if !strings.ContainsAny(cell, signs) {
		return cell
	}
	var safe strings.Builder
	atStart := true
	for _, r := range cell {
		if atStart && strings.ContainsRune(signs, r) {
			safe.WriteByte('\'')
		}
		safe.WriteRune(r)
		atStart = strings.ContainsRune(";\t\r\n", r) || atStart && (r == '"' || unicode.IsSpace(r) || !unicode.IsPrint(r))
	}
	return safe.String()
}
