//go:build linux

package docs

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"patchbay/e2e/harness"
	"patchbay/internal/cli"
)

var (
	codeSpan = regexp.MustCompile("`([^`]+)`")
	quoted   = regexp.MustCompile(`'[^']*'|"[^"]*"|\s#.*`)
	mention  = regexp.MustCompile(`(?:^|[|;&(] ?|=\S* |sudo |exec \S+ |-- )patchbay ([^|;&)]*)`)
	link     = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading  = regexp.MustCompile(`(?m)^#+ (.*)`)
	noSlug   = regexp.MustCompile(`[^\pL\pN _-]`)
)

func child(parent *cobra.Command, name string) *cobra.Command {
	for _, cmd := range parent.Commands() {
		if cmd.Name() == name {
			return cmd
		}
	}
	return nil
}

// misnamed says which command or flag of a command line does not exist.
func misnamed(cmd *cobra.Command, line string) error {
	for word := range strings.FieldsSeq(line) {
		word = strings.Trim(word, "[].")
		flag, isFlag := strings.CutPrefix(word, "--")
		flag, _, _ = strings.Cut(flag, "=")
		switch {
		case word == "--":
			return nil
		case isFlag && flag != "help" && cmd.Flag(flag) == nil:
			return fmt.Errorf("`%s` has no --%s", cmd.CommandPath(), flag)
		case child(cmd, word) != nil:
			cmd = child(cmd, word)
		case !isFlag && cmd.HasSubCommands() && cmd.Args == nil && word != strings.ToUpper(word):
			return fmt.Errorf("`%s` has no command %s", cmd.CommandPath(), word)
		}
	}
	return nil
}

func TestCommandsAndFlagsExist(t *testing.T) {
	root := cli.Commands()
	for line, want := range map[string]string{"server ad x": "no command ad", "serve --lisen :1": "no --lisen", "run dev -- claude --print": "<nil>"} {
		harness.Contains(t, fmt.Sprint(misnamed(root, line)), want)
	}
	for _, page := range pages(t) {
		var lines []string
		for _, span := range codeSpan.FindAllStringSubmatch(page.Prose, -1) {
			line := strings.Join(strings.Fields(span[1]), " ")
			if first, _, more := strings.Cut(line, " "); more && child(root, first) != nil { // prose often leaves the program out
				line = "patchbay " + line
			}
			lines = append(lines, line)
		}
		for _, block := range page.Blocks {
			lines = append(lines, commands(block.Text)...)
		}
		for _, line := range lines {
			for _, match := range mention.FindAllStringSubmatch(quoted.ReplaceAllString(line, ""), -1) {
				if err := misnamed(root, match[1]); err != nil {
					t.Errorf("%s: %s: %v", page.Name, line, err)
				}
			}
		}
	}
}

func anchors(page Page) (all []string) {
	for _, match := range heading.FindAllStringSubmatch(page.Prose, -1) {
		all = append(all, strings.ReplaceAll(noSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return all
}

func TestLinksResolve(t *testing.T) {
	for _, page := range append(pages(t), Read(t, "CHANGELOG.md")) {
		for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(page.Prose, ""), -1) {
			if strings.Contains(match[1], ":") {
				continue
			}
			file, anchor, _ := strings.Cut(match[1], "#")
			target := page.Name
			if file != "" {
				target = filepath.Join(filepath.Dir(page.Name), file)
			}
			if _, err := os.Stat(filepath.Join(harness.Root(), target)); err != nil {
				t.Errorf("%s: %s leads to no file", page.Name, match[1])
			} else if anchor != "" && !slices.Contains(anchors(Read(t, target)), anchor) {
				t.Errorf("%s: %s leads to no heading", page.Name, match[1])
			}
		}
	}
}
