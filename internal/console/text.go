package console

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/internal/admin"
	"patchbay/internal/config"
)

// link returns a path with a query, given as names and values in turn. An empty value takes its name out.
func link(path string, pairs ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		if query.Set(pair[0], pair[1]); pair[1] == "" {
			query.Del(pair[0])
		}
	}
	return strings.TrimSuffix(path+"?"+query.Encode(), "?")
}

// linkIn is link for a page of one layer.
func linkIn(place admin.Place, path string, pairs ...string) string {
	return link(path, append([]string{"agent", place.Agent, "template", place.Template}, pairs...)...)
}

func agentLink(name, tab string) string { return link("/agents/"+url.PathEscape(name), "tab", tab) }

func layerName(place admin.Place) string {
	switch {
	case place.Agent != "":
		return "agent " + place.Agent
	case place.Template != "":
		return "template " + place.Template
	}
	return config.KindGlobal
}

// forPage puts the names of the form's fields where a message has the command line's options.
func forPage(message string) string {
	for pair := range slices.Chunk([]string{
		"give --key", "give a key", "give one with --key", "give one", " (after --) or a --url", " or a URL", "give it with --url", "choose Remote URL",
		"give it with --env", "add it as a variable", "give --allow-private", "turn on Allow a private address", "needs --allow-private", "needs Allow a private address",
		"--disabled saves a server without trying it", "with Enabled off, a server is saved without trying it", " after --.", ".", " in --url", " in the URL", "its --url", "its URL",
		"with --bearer or --header", "as a header", "--env values", "variables", "; write NAME=VALUE", "", "give one with --secret ", "add a placeholder named ",
	}, 2) {
		message = strings.ReplaceAll(message, pair[0], pair[1])
	}
	return message
}

// sentence gives a message a capital and a full stop.
func sentence(message string) string {
	first, size := utf8.DecodeRuneInString(message)
	if message == "" {
		return ""
	}
	return string(unicode.ToUpper(first)) + strings.TrimSuffix(message[size:], ".") + "."
}

func visible(text string) string { return config.Visible(text) }

// clip cuts text to at most so many bytes.
func clip(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}

// maxShown is as much of one text as a page takes.
const maxShown = 256 << 10

// indented returns JSON for reading, with its numbers as they are.
func indented(raw []byte) string {
	if len(raw) > maxShown {
		return clip(string(raw), maxShown)
	}
	value := jsontext.Value(slices.Clone(raw))
	_ = value.Indent(jsontext.WithIndent("  ")) // what is not valid stays as it is
	return clip(string(value), maxShown)
}

// commandLine returns what a server runs or where it is.
func commandLine(d admin.Definition) string {
	if d.Command == "" {
		return d.URL
	}
	words := []string{admin.ShellWord(d.Command)}
	for _, arg := range d.Args {
		words = append(words, admin.ShellWord(arg))
	}
	return visible(strings.Join(words, " "))
}

// count writes a number with commas between its thousands.
func count[N int | int64](n N) string {
	text := strconv.FormatInt(int64(n), 10)
	for at := len(text) - 3; at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

func plural[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return count(n) + " " + noun + "s"
}

func duration(micros int64) string {
	switch ms := float64(micros) / 1000; {
	case micros == 0:
		return "–"
	case ms < 10:
		return fmt.Sprintf("%.1f ms", ms)
	case ms < 1000:
		return fmt.Sprintf("%.0f ms", ms)
	default:
		return fmt.Sprintf("%.1f s", ms/1000)
	}
}

func itoa[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// when returns one of two values.
func when[T any](holds bool, yes, no T) T {
	if holds {
		return yes
	}
	return no
}

// tone returns the colour of a state or an outcome.
func tone(state string) string {
	switch state {
	case "ready", "ok", "active", "succeeded", "done":
		return "good"
	case "degraded", "error", "failed", "down":
		return "bad"
	case "pending", "denied", "unknown", "drifted", "paused", "interrupted", "running":
		return "warn"
	}
	return ""
}
