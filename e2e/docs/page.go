//go:build linux

// Package docs follows the manual as a reader would, against the built binary.
package docs

import (
	"path/filepath"
	"strings"
	"testing"

	"patchbay/e2e/harness"
)

// A Page is a Markdown file of the repository.
type Page struct {
	Name   string // its path from the root
	Prose  string // all but the fenced blocks
	Blocks []Block
}

// A Block is a fenced block of a page.
type Block struct {
	Heading, Language, Text string
}

// Read returns the page at a path from the repository's root.
func Read(t testing.TB, name string) Page {
	page, heading := Page{Name: name}, ""
	var open *Block
	for line := range strings.Lines(harness.Read(t, filepath.Join(harness.Root(), name))) {
		language, fence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case fence && open == nil:
			open = &Block{Heading: heading, Language: language}
		case fence:
			page.Blocks, open = append(page.Blocks, *open), nil
		case open != nil:
			open.Text += line
		default:
			if page.Prose += line; strings.HasPrefix(line, "#") {
				heading = strings.Trim(line, "# \n")
			}
		}
	}
	return page
}

// commands splits a script at the ends of lines that are not continued.
func commands(script string) (all []string) {
	for line := range strings.Lines(strings.ReplaceAll(script, "\\\n", "")) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") {
			all = append(all, line)
		}
	}
	return all
}
