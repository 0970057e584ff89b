package mcp

import (
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// Raw is one JSON value, exactly as its sender wrote it. It is never changed in place.
type Raw = jsontext.Value

// An Object is a JSON object whose values are still raw. Its methods never change the receiver.
// A nil Object is absent, and reads as empty.
type Object []Member

// A Member is one name and value of an Object.
type Member struct {
	Name  string
	Value Raw
}

// Values that messages often hold.
var (
	True        = Raw("true")
	EmptyObject = Raw("{}")
	EmptyArray  = Raw("[]")
)

// Members splits a valid JSON object. For any other value it returns nil.
func Members(value Raw) Object {
	if value.Kind() != '{' {
		return nil
	}
	d := newDecoder(value)
	defer d.release()
	object, _ := d.object()
	return object
}

// Elements splits a valid JSON array. For any other value it returns nil.
func Elements(value Raw) (elements []Raw) {
	if value.Kind() != '[' {
		return nil
	}
	d := newDecoder(value)
	defer d.release()
	elements, _ = d.array(len(value))
	return elements
}

// Lookup follows a path of names into a valid JSON value, and returns nil where it leads nowhere.
func Lookup(value Raw, path ...string) Raw {
	for _, name := range path {
		if value.Kind() != '{' {
			return nil
		}
		d := newDecoder(value)
		value = d.member(name)
		d.release()
	}
	return value
}

// Text returns the text of a JSON string. For any other value it returns "".
func Text(value Raw) string {
	if value.Kind() != '"' {
		return ""
	}
	return unquote(value)
}

// IsTrue reports whether value is the literal true.
func IsTrue(value Raw) bool { return string(value) == "true" }

// Quote returns text as a JSON string.
func Quote(text string) Raw {
	return AppendQuote(make(Raw, 0, len(text)+2), text)
}

// AppendQuote appends text as a JSON string.
func AppendQuote(dst []byte, text string) []byte {
	dst, _ = jsontext.AppendQuote(dst, text) // invalid UTF-8 becomes U+FFFD
	return dst
}

// Array joins elements into a JSON array.
func Array(elements []Raw) Raw { return AppendArray(nil, elements) }

// AppendArray appends elements as a JSON array.
func AppendArray(dst []byte, elements []Raw) []byte {
	size := 2
	for _, element := range elements {
		size += len(element) + 1
	}
	array := append(slices.Grow(dst, size), '[')
	for i, element := range elements {
		if i > 0 {
			array = append(array, ',')
		}
		array = append(array, element...)
	}
	return append(array, ']')
}

// Strings returns texts as a JSON array.
func Strings(texts []string) Raw {
	elements := make([]Raw, len(texts))
	for i, text := range texts {
		elements[i] = Quote(text)
	}
	return Array(elements)
}

// Canonical returns a valid value with sorted members and no white space. Numbers stay as they are.
func Canonical(value Raw) Raw {
	value = value.Clone()
	_ = value.Format(lenient, jsontext.ReorderRawObjects(true), jsontext.PreserveRawStrings(false)) // fails only on invalid JSON
	return value
}

// Get returns the value of a member, or nil. Of repeated names the last counts, as in JSON.parse.
func (o Object) Get(name string) Raw {
	for i := len(o) - 1; i >= 0; i-- {
		if o[i].Name == name {
			return o[i].Value
		}
	}
	return nil
}

// Has reports whether a member is present and not null.
func (o Object) Has(name string) bool {
	value := o.Get(name)
	return value != nil && value.Kind() != 'n'
}

// Text returns a member's text, or "" if it is no string.
func (o Object) Text(name string) string { return Text(o.Get(name)) }

// Object returns a member's own members, or nil if it is no object.
func (o Object) Object(name string) Object { return Members(o.Get(name)) }

// With returns o with a member set, in its old place if it had one. A nil value removes the member.
func (o Object) With(name string, value Raw) Object {
	next := make(Object, 0, len(o)+1)
	for _, member := range o {
		if member.Name != name {
			next = append(next, member)
		} else if value != nil {
			next, value = append(next, Member{name, value}), nil
		}
	}
	if value != nil {
		next = append(next, Member{name, value})
	}
	return next
}

// WithText returns o with a member set to a string.
func (o Object) WithText(name, text string) Object { return o.With(name, Quote(text)) }

// WithMeta returns o with one member of its _meta set.
func (o Object) WithMeta(name string, value Raw) Object {
	return o.With(Meta, o.Object(Meta).With(name, value).Raw())
}

// Without returns o less the named members.
func (o Object) Without(names ...string) Object {
	return slices.DeleteFunc(slices.Clone(o), func(member Member) bool { return slices.Contains(names, member.Name) })
}

// Edit returns o with edit applied to the values at a path. The step "*" stands for each element of
// an array or each member of an object. Where the path leads nowhere, nothing changes.
func (o Object) Edit(edit func(Raw) Raw, path ...string) Object {
	next, _ := o.edit(edit, path)
	return next
}

func (o Object) edit(edit func(Raw) Raw, path []string) (next Object, changed bool) {
	next = o
	for i, member := range o {
		if path[0] != "*" && path[0] != member.Name {
			continue
		}
		if value, ok := editValue(member.Value, edit, path[1:]); ok {
			if !changed {
				next, changed = slices.Clone(o), true
			}
			next[i].Value = value
		}
	}
	return next, changed
}

func editValue(value Raw, edit func(Raw) Raw, path []string) (next Raw, changed bool) {
	switch {
	case len(path) == 0:
		next = edit(value)
		return next, string(next) != string(value)
	case value.Kind() == '[' && path[0] == "*":
		elements := Elements(value)
		for i, element := range elements {
			if edited, ok := editValue(element, edit, path[1:]); ok {
				elements[i], changed = edited, true
			}
		}
		if changed {
			return Array(elements), true
		}
	default:
		if object, ok := Members(value).edit(edit, path); ok {
			return object.Raw(), true
		}
	}
	return value, false
}

// Size returns the length of o as JSON, not counting escapes in its names.
func (o Object) Size() int {
	size := 2 + max(len(o)-1, 0)
	for _, member := range o {
		size += len(member.Name) + 3 + len(member.Value)
	}
	return size
}

// Raw returns o as JSON.
func (o Object) Raw() Raw {
	e := encoder{buffer: make([]byte, 0, o.Size())}
	e.object(o)
	return e.buffer
}
