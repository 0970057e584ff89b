package launch

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"golang.org/x/term"

	"patchbay/internal/api"
	"patchbay/internal/clients"
	"patchbay/internal/mcp"
)

// A runtime is an agent program that Patchbay knows how to mount a view in.
type runtime struct {
	command, npm string
	// headless reports whether nobody would be there to answer a prompt.
	headless func(args []string) bool
	prepare  func(*plan) error
}

var runtimes = []runtime{
	{"claude", "@anthropic-ai/claude-code", claudeIsHeadless, prepareClaude},
	{"codex", "@openai/codex", codexIsHeadless, prepareCodex},
	{"gemini", "@google/gemini-cli", geminiIsHeadless, prepareGemini},
	{"opencode", "opencode-ai", opencodeIsHeadless, prepareOpencode},
}

// recognize returns the runtime that a command starts, itself or through npx, and where its own arguments begin.
func recognize(command []string) (_ *runtime, argsAt int) {
	name := strings.ToLower(filepath.Base(command[0]))
	name = strings.TrimSuffix(strings.TrimSuffix(name, ".exe"), ".cmd")
	if name == "npx" || name == "bunx" {
		argsAt = 1 + slices.IndexFunc(command[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") })
	}
	for i, r := range runtimes {
		if name == r.command || argsAt > 0 && strings.HasPrefix(command[argsAt]+"@", r.npm+"@") {
			return &runtimes[i], argsAt + 1
		}
	}
	return nil, 0
}

// A plan is what a runtime is started with.
type plan struct {
	mount
	info    api.RunInfo
	project string
	dir     string // for the run's files, none of which holds a token
	approve bool

	args, env []string
	after     func() // when the runtime has ended; may be nil
	failed    error  // of the first file that could not be written
}

// Command runs a command in a new run, and returns its exit status. A known runtime gets the view
// mounted, with its tools allowed beforehand if it is headless or approve is set.
func Command(ctx context.Context, options Options, command []string, approve bool) (status int, _ error) {
	cmd, status, err := find(command)
	if err != nil {
		return status, err
	}
	known, argsAt := recognize(command)
	options.Skills = known != nil
	start := options.starter()
	run, err := Start(ctx, options)
	if err != nil {
		return 1, err
	}
	defer run.End()
	p := &plan{mount: run.mount(), info: run.Info, project: run.request.Project, env: run.mount().environment()}
	if known != nil {
		if p.dir, err = filepath.Abs(filepath.Join(os.TempDir(), "patchbay-run-"+rand.Text())); err != nil {
			return 1, err
		}
	}
	reaper := startReaper(p.dir)
	defer reaper.dismiss()
	if known != nil {
		if err := os.Mkdir(p.dir, 0o700); err != nil {
			return 1, fmt.Errorf("the run's temporary folder cannot be made: %w", err)
		}
		defer os.RemoveAll(p.dir)
		p.args = slices.Clone(command[argsAt:])
		p.approve = approve || known.headless(p.args)
		if err := known.prepare(p); err != nil || p.failed != nil {
			return 1, fmt.Errorf("preparing %s: %w", known.command, cmp.Or(err, p.failed))
		}
		if cmd.Args = slices.Concat(command[:argsAt], p.args); p.after != nil {
			defer p.after()
		}
	}
	cmd.Env = p.env
	return supervise(ctx, cmd, start, reaper, nil)
}

// write writes a file of the run, and returns its path.
func (p *plan) write(name string, content []byte) string {
	path := filepath.Join(p.dir, name)
	p.failed = cmp.Or(p.failed, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600))
	return path
}

// writeSkills writes the agent's skills into a folder of the run, and returns its path.
func (p *plan) writeSkills(folder string) string {
	for _, skill := range p.info.Skills {
		if !filepath.IsLocal(skill.Name) { // it came over the network
			p.failed = fmt.Errorf("the gateway sent a skill with the name %q", skill.Name)
			break
		}
		p.write(filepath.Join(folder, skill.Name, "SKILL.md"), []byte(skill.Content))
	}
	return filepath.Join(p.dir, folder)
}

// upward returns a file's path in the project folder and in each above it, outermost first.
func (p *plan) upward(names ...string) (paths []string) {
	for dir, last := p.project, ""; dir != last; dir, last = filepath.Dir(dir), dir {
		for _, name := range slices.Backward(names) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	slices.Reverse(paths)
	return paths
}

// hasFlag reports whether one of the flags comes before any --.
func hasFlag(args []string, flags ...string) bool {
	for _, arg := range args {
		if name, _, _ := strings.Cut(arg, "="); arg == "--" || slices.Contains(flags, name) {
			return arg != "--"
		}
	}
	return false
}

// takeFlag removes a flag that has a value from the arguments, and returns its last value.
func (p *plan) takeFlag(flag string) (value string) {
	for i := 0; i < len(p.args) && p.args[i] != "--"; {
		if rest, joined := strings.CutPrefix(p.args[i], flag+"="); joined {
			value, p.args = rest, slices.Delete(p.args, i, i+1)
		} else if p.args[i] == flag && i+1 < len(p.args) {
			value = p.args[i+1]
			p.args = slices.Delete(p.args, i, i+2)
		} else {
			i++
		}
	}
	return value
}

// subcommand returns the first argument that is neither a flag nor the value of one of these.
func subcommand(args []string, valued ...string) string {
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		if slices.Contains(valued, args[i]) {
			i++
		} else if !strings.HasPrefix(args[i], "-") {
			return args[i]
		}
	}
	return ""
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

func paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n")
}

// marshal is for maps, lists and texts, which cannot fail.
func marshal(value any) mcp.Raw {
	text, _ := json.Marshal(value, json.Deterministic(true))
	return text
}

// readSettings reads a JSON object that may have comments. A file that is not there is empty.
func readSettings(path string) (mcp.Object, error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return parseSettings(path, string(text))
}

func parseSettings(source, text string) (mcp.Object, error) {
	settings, err := clients.ReadSettings([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return settings, nil
}
