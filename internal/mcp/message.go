// Package mcp is the Model Context Protocol on the wire: JSON-RPC envelopes around payloads that
// stay raw, the revisions and their names, and the framing of stdio and server-sent events.
// It opens nothing and decides nothing.
package mcp

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"
)

// A Message is a request, a notification or a response. Exactly one of Method, Result and Error is set.
type Message struct {
	ID     Raw // nil in a notification, and in an error that answers no request
	Method string
	Params Object
	Result Object
	Error  Object

	// Redacted notes that a secret was taken out. It is not part of the wire form.
	Redacted bool
}

// IsRequest reports whether m expects an answer.
func (m *Message) IsRequest() bool { return m.Method != "" && m.ID != nil }

// IsResponse reports whether m is an answer.
func (m *Message) IsResponse() bool { return m.Method == "" }

// Reply returns a successful answer to the request with that id.
func Reply(id Raw, result Object) *Message {
	if result == nil {
		result = Object{}
	}
	return &Message{ID: id, Result: result}
}

var (
	envelopeNames = []string{"jsonrpc", "id", "method", "params", "result", "error"}
	// decidingNames are the params that a gateway acts on. Some parsers ignore case or take the
	// first of two, so these must be unambiguous, or a server could read another value than we did.
	decidingNames = []string{"name", "uri", "arguments", "ref", "taskId", "requestState", "inputResponses", Meta}
)

// Parse reads one message. It takes data over: the message shares its memory, and line breaks
// between tokens become spaces so that any part fits on one line.
//
// On failure the message is not nil, and has its ID if that could be read.
func Parse(data []byte) (*Message, *Error) {
	m := new(Message)
	if len(data) > MaxMessageSize {
		return m, ErrTooLarge
	}
	d := newDecoder(data)
	defer d.release()
	d.untrusted = true
	if d.tokens.PeekKind() != '{' {
		if _, err := d.value(); err != nil || d.end() != nil {
			return m, syntaxError(cmp.Or(err, d.end()))
		}
		return m, Errorf(CodeInvalidRequest, "a message is a JSON object")
	}
	reader := envelopeReader{decoder: d, message: m}
	if err := d.members(reader.field); err != nil {
		return m, syntaxError(err)
	}
	if err := d.end(); err != nil {
		return m, syntaxError(err)
	}
	flatten(data)
	return m, reader.finish()
}

// Arguments reads the arguments of a call that come by themselves, under the limits of a message. It takes
// data over, as Parse does. Nothing at all is an empty object.
func Arguments(data []byte) (Raw, error) {
	if data = bytes.TrimSpace(bytes.TrimPrefix(data, byteOrderMark)); len(data) == 0 {
		return EmptyObject, nil
	}
	d := newDecoder(data)
	defer d.release()
	d.untrusted = true
	d.tokens.Reset(&d.source) // strictly, so that a schema and a server cannot read different values
	if _, err := d.value(); err != nil || d.end() != nil {
		return nil, syntaxError(cmp.Or(err, d.end()))
	}
	if flatten(data); data[0] != '{' {
		return nil, errors.New(`must be a JSON object, such as {"path": "a.txt"}`)
	}
	return data, nil
}

// SplitBatch returns the members of data if it is a JSON array, and nil if it is anything else.
func SplitBatch(data []byte) ([]Raw, *Error) {
	if Raw(data).Kind() != '[' {
		return nil, nil
	}
	d := newDecoder(data)
	defer d.release()
	d.untrusted = true
	members, err := d.array(MaxBatch)
	if err == nil {
		err = d.end()
	}
	switch {
	case err != nil:
		return nil, syntaxError(err)
	case len(members) == 0:
		return nil, Errorf(CodeInvalidRequest, "the batch is empty")
	}
	return members, nil
}

// An envelopeReader reads on past a fault of form, so that the error can still carry the id.
type envelopeReader struct {
	*decoder
	message *Message
	seen    [6]bool // by envelopeNames
	version string
	fault   *Error
}

func (r *envelopeReader) field(name string) (err error) {
	if fault := checkName(name, envelopeNames, r.seen[:]); fault != nil {
		r.fault = fault
	}
	switch name {
	case "params":
		r.message.Params, err = r.payload(name)
		return err
	case "result":
		r.message.Result, err = r.payload(name)
		return err
	case "error":
		r.message.Error, err = r.payload(name)
		return err
	}
	value, err := r.value()
	switch {
	case err != nil:
		return err
	case name == "jsonrpc":
		r.version = intern(value)
	case name == "method" && value.Kind() != 'n':
		if r.message.Method = intern(value); r.message.Method == "" {
			r.fault = Errorf(CodeInvalidRequest, "method must be a string that is not empty")
		}
	case name == "id" && (value.Kind() == '"' || value.Kind() == '0'):
		r.message.ID = value
	case name == "id" && value.Kind() != 'n':
		r.fault = Errorf(CodeInvalidRequest, "id must be a string or a number")
	}
	return nil
}

// payload reads an object. Null counts as absent, since some libraries write it for unset fields.
func (r *envelopeReader) payload(name string) (Object, error) {
	if r.tokens.PeekKind() == '{' {
		return r.object()
	}
	value, err := r.value()
	if err == nil && value.Kind() != 'n' {
		r.fault = Errorf(CodeInvalidRequest, "%s must be an object", name)
	}
	return nil, err
}

func (r *envelopeReader) finish() *Error {
	m := r.message
	saw := func(name string) bool { return r.seen[slices.Index(envelopeNames, name)] }
	if m.IsResponse() && m.Error == nil && m.Result == nil && saw("result") {
		m.Result = Object{}
	}
	switch {
	case r.fault != nil:
		return r.fault
	case r.version != "2.0":
		return Errorf(CodeInvalidRequest, `jsonrpc must be "2.0"`)
	case m.IsResponse() && (m.Result == nil) == (m.Error == nil), !m.IsResponse() && (m.Result != nil || m.Error != nil):
		return Errorf(CodeInvalidRequest, "a message has exactly one of method, result and error")
	case m.ID == nil && m.Error == nil && (m.IsResponse() || saw("id")):
		return Errorf(CodeInvalidRequest, "id must be a string or a number")
	}
	return m.Params.Unambiguous(decidingNames...)
}

// Unambiguous fails if one of names (at most 8) occurs twice in o, or in another case.
func (o Object) Unambiguous(names ...string) *Error {
	var seen [8]bool
	for _, member := range o {
		if err := checkName(member.Name, names, seen[:]); err != nil {
			return err
		}
	}
	return nil
}

func checkName(name string, guarded []string, seen []bool) *Error {
	if i := slices.Index(guarded, name); i >= 0 {
		if seen[i] {
			return Errorf(CodeInvalidRequest, "the key %q occurs twice", name)
		}
		seen[i] = true
		return nil
	}
	for _, known := range guarded {
		if strings.EqualFold(name, known) {
			return Errorf(CodeInvalidRequest, "the key %q must be written %q", name, known)
		}
	}
	return nil
}

func syntaxError(err error) *Error {
	if limit, ok := errors.AsType[*Error](err); ok {
		return limit
	}
	return Errorf(CodeParse, "the message is not valid JSON: %.200s", strings.TrimPrefix(err.Error(), "jsontext: "))
}

// flatten removes the line breaks from valid JSON, where they can only be white space.
func flatten(data []byte) {
	for _, lineBreak := range []byte{'\n', '\r'} {
		for rest := data; ; {
			at := bytes.IndexByte(rest, lineBreak)
			if at < 0 {
				break
			}
			rest[at], rest = ' ', rest[at+1:]
		}
	}
}
