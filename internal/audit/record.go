// Package audit is the record of all that Patchbay does: an append-only journal of JSON lines that
// form a keyed hash chain, and an index behind it that finds the stretches worth reading.
package audit

import (
	"bytes"
	"encoding/hex"
	"hash"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Outcomes of an event.
const (
	OK      = "ok"
	Failed  = "error"
	Denied  = "denied"
	Unknown = "unknown" // the gateway died before the outcome was written
)

// An Intent is what is known of an event before it happens. Its text must already be scrubbed.
type Intent struct {
	Event    string `json:"event" doc:"Such as tool.call or server.add."`
	Actor    string `json:"actor,omitempty" doc:"The id of the agent's token, or which admin."`
	Agent    string `json:"agent"`
	AgentID  string `json:"agentId,omitempty"`
	Template string `json:"template,omitempty" doc:"Whose layer a change is in."`
	Server   string `json:"server" doc:"The server's key."`
	ServerID string `json:"serverId,omitempty"`
	Tool     string `json:"tool" doc:"The tool, prompt or resource, as its server names it."`
	FlowRun  string `json:"flowRun,omitempty" doc:"The id of the run of a flow that it is a part of."`
	// Arguments is the JSON of a call's arguments or, if it was cut or hashed, a JSON string.
	Arguments    jsontext.Value `json:"arguments,omitzero"`
	ArgumentsCut bool           `json:"argumentsCut,omitzero"`
	RequestBytes int64          `json:"requestBytes,omitzero"`
}

// A Result is how an event ended. Its text must already be scrubbed.
type Result struct {
	Outcome     string `json:"outcome" enum:"ok,error,denied,unknown"`
	Detail      string `json:"detail,omitempty"`
	Micros      int64  `json:"durationMicros,omitzero"`
	ResultBytes int64  `json:"resultBytes,omitzero"`
	Redacted    bool   `json:"redacted,omitzero" doc:"A secret was taken out of what the server sent."`
}

// An Entry is one finished event.
type Entry struct {
	Seq  int64     `json:"seq" doc:"The number of its first record, in its chain."`
	Time time.Time `json:"time" doc:"When it began."`
	Intent
	Result
	Chain  string `json:"chain" doc:"That of the gateway which recorded it."`
	Cursor int64  `json:"cursor" doc:"Its place in the journal. Events are in the order in which they ended."`
}

// A record is one line of the journal: an intent, the result of an earlier intent, both at once, or
// the header of a segment.
type record struct {
	Seq  int64     `json:"seq"`
	Time time.Time `json:"time"`
	Intent
	Result
	Of       int64  `json:"of"`       // in a result, the number of its intent
	At       int64  `json:"at"`       // and where that is in the journal; in a header, its own place
	Previous string `json:"previous"` // in a header, the MAC of the record before it
}

func parseRecord(line []byte) (*record, bool) {
	r := new(record)
	err := json.Unmarshal(line, r, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	return r, err == nil && r.Seq > 0
}

// What a record keeps of long input, so that each is shorter than a block however it is escaped.
const (
	maxText      = 2 << 10
	maxArguments = 16 << 10
)

// A line is a record being written. It is built by hand because two are written for every call.
type line []byte

func (l line) text(name, value string) line {
	if value != "" {
		l, _ = jsontext.AppendQuote(l.name(name), value[:min(len(value), maxText)]) // invalid UTF-8 becomes U+FFFD
	}
	return l
}

func (l line) number(name string, value int64) line {
	if value != 0 {
		l = strconv.AppendInt(l.name(name), value, 10)
	}
	return l
}

func (l line) flag(name string, value bool) line {
	if value {
		l = append(l.name(name), "true"...)
	}
	return l
}

func (l line) name(name string) line {
	return append(append(append(l, `,"`...), name...), `":`...)
}

func (l line) begin(seq int64, now time.Time) line {
	l = strconv.AppendInt(append(l, `{"seq":`...), seq, 10)
	return append(now.UTC().Truncate(time.Microsecond).AppendFormat(append(l, `,"time":"`...), time.RFC3339Nano), '"')
}

func (l line) intent(i *Intent) line {
	l = l.text("event", i.Event).text("actor", i.Actor).text("agent", i.Agent).text("agentId", i.AgentID).text("template", i.Template).
		text("server", i.Server).text("serverId", i.ServerID).text("tool", i.Tool).text("flowRun", i.FlowRun)
	cut := len(i.Arguments) > maxArguments
	if cut {
		l, _ = jsontext.AppendQuote(l.name("arguments"), bytes.ToValidUTF8(i.Arguments[:maxArguments], nil))
	} else if len(i.Arguments) > 0 {
		start := len(l)
		l = append(l.name("arguments"), i.Arguments...)
		if bytes.IndexByte(i.Arguments, '\n') >= 0 {
			copy(l[start:], bytes.ReplaceAll(l[start:], []byte("\n"), []byte(" ")))
		}
	}
	return l.flag("argumentsCut", i.ArgumentsCut || cut).number("requestBytes", i.RequestBytes)
}

func (l line) result(r *Result) line {
	return l.text("outcome", r.Outcome).text("detail", r.Detail).number("durationMicros", r.Micros).
		number("resultBytes", r.ResultBytes).flag("redacted", r.Redacted)
}

// A MAC links a record to all before it: HMAC-SHA-256 of the previous MAC and the line up to its
// own, cut to 128 bits and written in hex.
type MAC [32]byte

const (
	macPrefix  = `,"mac":"`
	macSuffix  = "\"}\n"
	macTrailer = len(macPrefix) + len(MAC{}) + len(macSuffix)
)

// A chain computes MACs. It is not safe for concurrent use.
type chain struct {
	hash    hash.Hash
	scratch [32]byte
	last    MAC
}

// extend links body to the chain and returns its MAC.
func (c *chain) extend(body []byte) []byte {
	c.hash.Reset()
	c.hash.Write(c.last[:])
	c.hash.Write(body)
	hex.Encode(c.last[:], c.hash.Sum(c.scratch[:0])[:len(c.last)/2])
	return c.last[:]
}

// splitLine returns the part of a line that its MAC covers, and the MAC.
func splitLine(line []byte) (body []byte, mac MAC, ok bool) {
	if len(line) <= macTrailer {
		return nil, mac, false
	}
	body, trailer := line[:len(line)-macTrailer], line[len(line)-macTrailer:]
	copy(mac[:], trailer[len(macPrefix):])
	return body, mac, bytes.HasPrefix(trailer, []byte(macPrefix)) && bytes.HasSuffix(trailer, []byte(macSuffix))
}
