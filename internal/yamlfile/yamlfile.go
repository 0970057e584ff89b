// Package yamlfile reads YAML that people write into Go values, strictly, and says on which line a fault is.
// A scalar is read as the field's type asks, so no text turns into a number, a date or a boolean by accident.
package yamlfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"patchbay/internal/config"
)

// MaxSize is the largest file that is read.
const MaxSize = 16 << 20

// An Error is a fault at one place of a file. It never repeats a value.
type Error struct {
	Line    int // 0 if it is not known
	Field   string
	Message string
}

// Error implements the error interface.
func (e *Error) Error() string {
	text := (&config.Error{Field: e.Field, Message: e.Message}).Error()
	if e.Line > 0 {
		return fmt.Sprintf("line %d: %s", e.Line, text)
	}
	return text
}

// Lines has the line of each field of a file, by its dotted path.
type Lines map[string]int

// Locate returns an Error on the line of a field, or of the nearest one around it that the file has.
func (l Lines) Locate(field, message string) *Error {
	for path := field; path != ""; path = path[:max(strings.LastIndexAny(path, ".["), 0)] {
		if line := l[path]; line > 0 {
			return &Error{line, field, message}
		}
	}
	return &Error{0, field, message}
}

// Names is a mapping that may also be written as a list of its keys.
type Names map[string]string

// Text is a string that may have several lines.
type Text string

// MarshalYAML implements [yaml.Marshaler].
func (t Text) MarshalYAML() (any, error) { return textNode(string(t)), nil }

// Decode reads one YAML or JSON document into a struct, by the names in its yaml tags.
func Decode(text string, into any) (Lines, error) {
	var document, another yaml.Node
	parser := yaml.NewDecoder(strings.NewReader(text))
	err := parser.Decode(&document)
	if errors.Is(err, io.EOF) || err == nil && isNull(document.Content[0]) {
		return nil, &Error{Message: "the file is empty"}
	}
	for err == nil {
		if err = parser.Decode(&another); err == nil && !isNull(another.Content[0]) {
			return nil, &Error{Line: another.Line, Message: "a second document begins here; a file holds one"}
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, syntaxError(text, err)
	}
	d := decoder{lines: Lines{}, budget: 10*len(text) + 1<<20, bareTags: bareTags(text)}
	return d.lines, d.value(document.Content[0], reflect.ValueOf(into).Elem(), "")
}

var parserError = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)

// usualCauses name what pasted text often has, and what the parser's own words do not show.
var usualCauses = []struct {
	pattern *regexp.Regexp
	message string
}{
	{regexp.MustCompile("(?m)^```"), "this line is a Markdown fence; take it out"},
	{regexp.MustCompile(`(?m)^ *\t`), "this line is indented with a tab, and YAML allows only spaces"},
	{regexp.MustCompile("(?m)^ *\u00a0|:\u00a0"), noBreakSpaces},
	{regexp.MustCompile(`(?m)^[ -]*\w+: +![\w(]`), quoteTheBang},
	{regexp.MustCompile(`(?m)^[^'"#\n]*?([{\[].*: \$\{|\[\$\{|\$\{.*: )`), "put quotes around a ${…} that holds a colon, or that stands inside { } or [ ]"},
}

const noBreakSpaces = "this line has no-break spaces, as in text pasted from a page; use plain spaces"

func syntaxError(text string, err error) error {
	match := append(parserError.FindStringSubmatch(err.Error()), "", "", "")
	line, _ := strconv.Atoi(match[1])
	lineOf := func(at int) int { return 1 + strings.Count(text[:max(at, 0)], "\n") }
	switch {
	case strings.Contains(match[2], "anchor"): // the parser quotes it, and it may be a password that begins with *
		return &Error{Line: line, Message: "this is not valid YAML: an alias has no anchor; put quotes around a value that begins with *"}
	case strings.Contains(match[2], "UTF-8"):
		return &Error{Line: lineOf(strings.IndexRune(text, '\uFFFD')), Message: "the file is not in UTF-8; save it so"}
	}
	for _, cause := range usualCauses {
		// The parser's line is at most that of the fault. One before it is inside some valid text.
		if at := cause.pattern.FindStringIndex(text); at != nil && lineOf(at[0]) >= line-1 {
			return &Error{Line: lineOf(at[0]), Message: cause.message}
		}
	}
	switch lines := strings.SplitAfter(text, "\n"); match[2] {
	case "did not find expected key", "did not find expected '-' indicator":
		// The parser names the line where the block began, which may be far above the fault.
		line = 1 + sort.Search(len(lines), func(i int) bool {
			partial := yaml.Unmarshal([]byte(strings.Join(lines[:i+1], "")), new(yaml.Node))
			return partial != nil && partial.Error() == err.Error()
		})
		return &Error{Line: min(line, len(lines)), Message: "this is not valid YAML: the line does not fit those above it; check its indentation and quotes"}
	case "did not find expected ',' or ']'", "did not find expected ',' or '}'", "did not find expected node content":
		line++ // for these the parser counts from 0
	}
	return &Error{Line: line, Message: "this is not valid YAML: " + match[2]}
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

type decoder struct {
	lines    Lines
	budget   int // bounds what aliases can expand to
	bareTags map[[2]int]bool
}

const quoteTheBang = "put quotes around a value that begins with !"

// bareTags returns the line and column of each ! before a space. The parser drops one that begins a
// value and leaves no trace of it, which would turn the condition "! has(args.force)" into its opposite.
func bareTags(text string) map[[2]int]bool {
	found, line, column, last := map[[2]int]bool{}, 1, 0, ' '
	for _, r := range strings.TrimPrefix(text, "\uFEFF") {
		if last == '!' && unicode.IsSpace(r) {
			found[[2]int{line, column}] = true
		}
		switch column++; {
		case r == '\n' && last == '\r':
			column = 0
		case strings.ContainsRune("\r\n\u0085\u2028\u2029", r): // the parser's line breaks
			line, column = line+1, 0
		}
		last = r
	}
	return found
}

func fault(n *yaml.Node, path, format string, args ...any) error {
	return &Error{n.Line, path, fmt.Sprintf(format, args...)}
}

// follow resolves an alias, and charges the node to the budget.
func (d *decoder) follow(n *yaml.Node, path string) (*yaml.Node, error) {
	n = cmp.Or(n.Alias, n)
	if d.budget -= 8 + len(n.Value); d.budget < 0 {
		return nil, fault(n, path, "the file's aliases expand to too much")
	}
	if !strings.HasPrefix(n.Tag, "!!") || d.bareTags[[2]int{n.Line, n.Column}] {
		return nil, fault(n, path, quoteTheBang)
	}
	return n, nil
}

func (d *decoder) value(n *yaml.Node, v reflect.Value, path string) (err error) {
	if n, err = d.follow(n, path); err != nil {
		return err
	} else if len(path) > 100*maxDepth { // an alias may lead to itself
		return fault(n, "", "this is nested too deep")
	}
	if v.Kind() == reflect.Pointer && !isNull(n) {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch kind := v.Kind(); {
	case kind == reflect.String:
		return text(n, v, path)
	case isNull(n):
		return nil
	case v.Type() == reflect.TypeFor[Value]():
		data, err := d.data(n, path, 0)
		v.SetBytes(data)
		return err
	case v.Type() == reflect.TypeFor[Names]() && n.Kind == yaml.SequenceNode:
		return d.names(n, v, path)
	case kind == reflect.Struct || kind == reflect.Map:
		return d.mapping(n, v, path)
	case kind == reflect.Slice:
		return d.sequence(n, v, path)
	case kind == reflect.Bool:
		truth, known := map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}[strings.ToLower(n.Value)]
		if v.SetBool(truth); !known {
			return fault(n, path, "must be true or false")
		}
		return nil
	}
	number, err := strconv.ParseInt(n.Value, 10, 64)
	if v.SetInt(number); err != nil {
		return fault(n, path, "must be a whole number")
	}
	return nil
}

func text(n *yaml.Node, v reflect.Value, path string) error {
	switch {
	case n.Kind == yaml.MappingNode && n.Style == yaml.FlowStyle:
		return fault(n, path, "must be text; put quotes around a value that begins with {")
	case n.Kind != yaml.ScalarNode:
		return fault(n, path, "must be text, not a list or a mapping; put quotes around a value that holds a colon")
	case !isNull(n) || strings.HasSuffix(path, "]"): // in a list, ~ is a folder
		v.SetString(n.Value)
	}
	return checkQuotes(n, path)
}

func checkQuotes(n *yaml.Node, path string) error {
	if n.Style == 0 && strings.IndexAny(n.Value, "“”‘’") == 0 {
		return fault(n, path, `begins with a curly quote, which YAML takes for text; use " or '`)
	}
	return nil
}

func (d *decoder) sequence(n *yaml.Node, v reflect.Value, path string) error {
	if n.Kind != yaml.SequenceNode {
		return fault(n, path, "must be a list, such as [a, b]")
	}
	v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
	for i, element := range n.Content {
		place := fmt.Sprintf("%s[%d]", path, i)
		d.lines[place] = element.Line
		if err := d.value(element, v.Index(i), place); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) names(n *yaml.Node, v reflect.Value, path string) error {
	var list []string
	if err := d.sequence(n, reflect.ValueOf(&list).Elem(), path); err != nil {
		return err
	}
	names := make(Names, len(list))
	for i, name := range list {
		names[name], d.lines[path+"."+name] = "", n.Content[i].Line
	}
	v.Set(reflect.ValueOf(names))
	return nil
}

// A pair is one key of a mapping, with its value.
type pair struct{ key, value *yaml.Node }

// pairs returns those of a mapping, followed by the merged ones that it does not replace.
func (d *decoder) pairs(n *yaml.Node, path string, depth int) (own []pair, err error) {
	if n, err = d.follow(n, path); err != nil {
		return nil, err
	}
	if n.Kind != yaml.MappingNode || depth > 16 {
		return nil, fault(n, path, "must be a mapping, with lines such as NAME: VALUE")
	}
	var merged []pair
	seen := map[string]int{}
	for both := range slices.Chunk(n.Content, 2) {
		key, sources := cmp.Or(both[0].Alias, both[0]), both[1:]
		if key.Kind != yaml.ScalarNode {
			return nil, fault(key, path, "a key must be text; put quotes around one that begins with { or [")
		}
		if first, twice := seen[key.Value]; twice {
			return nil, fault(key, join(path, key.Value), "is given twice; the first is on line %d", first)
		}
		if seen[key.Value] = key.Line; key.Tag != "!!merge" {
			own = append(own, pair{key, both[1]})
			continue
		}
		if both[1].Kind == yaml.SequenceNode {
			sources = both[1].Content
		}
		for _, source := range sources {
			more, err := d.pairs(source, path, depth+1)
			if err != nil {
				return nil, err
			}
			merged = append(merged, more...)
		}
	}
	for _, p := range merged {
		if _, replaced := seen[p.key.Value]; !replaced {
			own, seen[p.key.Value] = append(own, p), p.key.Line
		}
	}
	return own, nil
}

// join adds a key to a path, less any value that was pasted in with it.
func join(path, key string) string {
	if at := strings.IndexAny(key, "=:"); at >= 0 {
		key = key[:at+1] + "…"
	}
	return strings.TrimPrefix(path+"."+key, ".")
}

func (d *decoder) mapping(n *yaml.Node, v reflect.Value, path string) error {
	pairs, err := d.pairs(n, path, 0)
	if err != nil {
		return err
	}
	fields := map[string]reflect.Value{}
	if v.Kind() == reflect.Map {
		v.Set(reflect.MakeMapWithSize(v.Type(), len(pairs)))
	} else {
		addFields(fields, v)
	}
	for _, p := range pairs {
		name, place := p.key.Value, join(path, p.key.Value)
		field, known := fields[name]
		switch d.lines[place] = p.key.Line; {
		case strings.HasPrefix(name, "\u00a0"):
			return fault(p.key, "", noBreakSpaces)
		case v.Kind() == reflect.Map:
			field = reflect.New(v.Type().Elem()).Elem()
		case !known:
			return fault(p.key, place, "there is no such field%s", config.Nearest(name, maps.Keys(fields)))
		}
		if err := d.value(p.value, field, place); err != nil {
			return err
		}
		if v.Kind() == reflect.Map {
			v.SetMapIndex(reflect.ValueOf(name), field)
		}
	}
	return nil
}

func addFields(fields map[string]reflect.Value, v reflect.Value) {
	for i := range v.NumField() {
		if name, options, _ := strings.Cut(v.Type().Field(i).Tag.Get("yaml"), ","); options == "inline" {
			addFields(fields, v.Field(i))
		} else {
			fields[name] = v.Field(i)
		}
	}
}

// Encode writes a value as YAML that Decode reads back.
func Encode(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := encoder.Encode(value)
	return text.Bytes(), errors.Join(err, encoder.Close())
}
