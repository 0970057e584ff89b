//go:build linux

package docs

import (
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"patchbay/e2e/harness"
)

// A Reader is a person at a terminal, with an empty home and Patchbay on the PATH. The gateway has its
// default port, so there can be only one at a time.
type Reader struct {
	*harness.Gateway
	root   string // stands for /, in the paths that the manual makes up
	secret string // is typed whenever one is asked for
	shown  string // all that the terminal has shown
	used   map[string]bool
}

// standIns are the programs that would download, need an account, or change the machine.
var standIns = map[string]string{
	"npx":              `name=${2##*/}; shift 2; exec node "PEERS/node_modules/@modelcontextprotocol/${name%@*}/dist/index.js" "$@"`,
	"claude":           runtime,
	"codex":            `if [ "$1" = mcp ]; then echo '[]'; exit; fi; ` + runtime,
	"claude-agent-acp": `exit 0`,
	"xdg-open":         `exec curl --location "$1"`,
	"pbpaste":          `echo '{"mcpServers": {"memory": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem", "."]}}}'`,
	"systemctl": `case "$*" in
*"enable --now"*) setsid patchbay serve </dev/null >/dev/null 2>&1 & ;;
*"disable --now"*) patchbay stop ;;
esac`,
}

// runtime succeeds if its run's token works. e2e/launch has the real ones.
const runtime = `exec curl -H "Authorization: Bearer $PATCHBAY_TOKEN" "$PATCHBAY_URL/v1/connectors"`

// NewReader returns a reader of a program. The test's package must run under [harness.Isolate].
func NewReader(t *testing.T, program string) *Reader {
	devices, err := net.Interfaces()
	if err != nil || slices.ContainsFunc(devices, func(d net.Interface) bool { return d.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp }) {
		t.Fatal("the manual names real hosts, so it is followed only in a network namespace, and none could be made")
	}
	root, err := os.MkdirTemp("", "reader") // short, for the socket's sake
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	home, bin, peers := filepath.Join(root, "home"), filepath.Join(root, "bin"), filepath.Join(harness.Root(), "e2e", "peers")
	r := &Reader{root: root, secret: strings.Replace(harness.Marker(), `"`, "", 1), used: map[string]bool{}, Gateway: &harness.Gateway{
		T: t, Program: program, Home: filepath.Join(home, ".local/share/patchbay"), Dir: filepath.Join(home, "project"), Seen: new(harness.Buffer),
	}}
	// A sandboxed server may read the folders on its PATH, as it may what npx downloads.
	path := strings.Join([]string{bin, filepath.Dir(program), peers + "/node_modules", strings.TrimPrefix(harness.Environment(t)[0], "PATH=")}, ":")
	r.Env = []string{"PATH=" + path, "HOME=" + home, "SHELL=/bin/bash", "BROWSER=curl", "SECRET=" + r.secret}
	for name, text := range standIns {
		if err := os.Chmod(harness.Write(t, filepath.Join(bin, name), "#!/bin/sh\n"+strings.ReplaceAll(text, "PEERS", peers)+"\n"), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	harness.Write(t, filepath.Join(home, ".curlrc"), "fail-with-body\nsilent\nshow-error\n")
	harness.Write(t, filepath.Join(home, ".claude.json"), snippet)
	harness.Write(t, filepath.Join(r.Dir, ".vscode/mcp.json"), strings.NewReplacer("mcpServers", "servers", "notes", "code").Replace(snippet))
	harness.Write(t, filepath.Join(r.Dir, "go.mod"), "module project\n")
	t.Cleanup(func() { r.Run("stop") })
	return r
}

const snippet = `{"mcpServers": {"notes": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem", "/usr/share"]}}}`

var (
	serves  = regexp.MustCompile(`^(\w+=\S+ )*patchbay serve( |$)`)
	lasts   = regexp.MustCompile(`--follow|&$`)
	denied  = regexp.MustCompile(`# denied`)
	madeUp  = regexp.MustCompile(`/(srv|var/log|var/backups)/`)
	example = regexp.MustCompile(`\b([a-z]{3}_)(\w*…|[0-9a-f]{16}\b)`)
	prompt  = regexp.MustCompile(`(\(hidden\):|\[y/N\]:|\[Y/n\]:|Ctrl-C stops\.) $`)
)

// Type runs the commands of a script in one shell. Each must succeed, or be denied where its comment says so.
// A gateway goes on in a terminal of its own, in place of the one before.
func (r *Reader) Type(script string) {
	r.T.Helper()
	variables := harness.TempFile(r.T, "")
	for _, command := range commands(script) {
		line := example.ReplaceAllStringFunc(madeUp.ReplaceAllString(command, r.root+"$0"), r.realID)
		if serves.MatchString(line) {
			r.Run("stop")
		}
		// script(1) gives it a terminal, so that it asks what it would ask a person.
		cmd := exec.Command("script", "--quiet", "--return", "--command",
			"set -o pipefail; . "+variables+"; trap 'export -p >"+variables+"' EXIT\n"+strings.TrimSuffix(line, "&"), "/dev/null")
		cmd.Env, cmd.Dir = r.Env, r.Dir
		keyboard, _ := cmd.StdinPipe()
		terminal := harness.Spawn(r.T, cmd)
		interrupt := func() {
			_, _ = io.WriteString(keyboard, "\x03")
			<-terminal.Done
		}
		ended := r.attend(terminal, keyboard, line)
		shown := terminal.Output.String()
		r.shown += shown
		_, _ = io.WriteString(r.Seen, shown)
		switch {
		case !ended && serves.MatchString(line):
			r.Process = terminal
			r.T.Cleanup(interrupt)
		case !ended:
			r.T.Cleanup(interrupt)
		case denied.MatchString(line):
			if cmd.ProcessState.Success() || !strings.Contains(shown, "grant") {
				r.T.Errorf("$ %s\nwas not denied:\n%s", command, shown)
			}
		case !cmd.ProcessState.Success():
			r.T.Errorf("$ %s\nfailed:\n%s", command, shown)
		}
	}
}

// attend answers a command's questions until it ends, or until one that lasts is under way.
func (r *Reader) attend(terminal *harness.Process, keyboard io.Writer, line string) (ended bool) {
	r.T.Helper()
	answered := 0
	harness.Eventually(r.T, "this has ended: "+line, func() bool {
		select {
		case <-terminal.Done:
			ended = true
			return true
		default:
		}
		shown := terminal.Output.String()
		if question := shown[answered:]; prompt.MatchString(question) {
			answer := "y"
			if strings.HasSuffix(question, "URL (hidden): ") {
				answer = "https://hooks.example.com/patchbay"
			} else if strings.HasSuffix(question, "(hidden): ") {
				answer = r.secret
			}
			answered = len(shown)
			_, _ = io.WriteString(keyboard, answer+"\n")
		}
		return serves.MatchString(line) && strings.Contains(shown, "listening on") || lasts.MatchString(line) && shown != ""
	})
	return ended
}

// realID returns the latest id or token of an example's kind that the reader has been shown and has not used.
func (r *Reader) realID(sample string) string {
	for _, id := range slices.Backward(regexp.MustCompile(`\b`+sample[:4]+`[\w-]{8,}`).FindAllString(r.shown, -1)) {
		if !r.used[id] {
			r.used[id] = true
			return id
		}
	}
	return sample
}
