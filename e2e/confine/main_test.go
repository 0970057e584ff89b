//go:build linux

// Package confine tests confinement against the built binary: as an ordinary user and as root, on this kernel
// and with namespaces or Landlock taken away.
package confine

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"patchbay/e2e/harness"
)

func TestMain(m *testing.M) { harness.Isolate(m, "patchbay/e2e/confine/prober") }

// A kind is an account on a kernel.
type kind struct {
	name  string
	root  bool   // only if the tests themselves run as root
	deny  string // see the prober's host
	means string
}

var (
	user         = kind{"user", false, "", "namespaces"}
	root         = kind{"root", true, "", "namespaces"}
	userOnUbuntu = kind{"user with no mounts", false, "mounts", "landlock"}
	rootInDocker = kind{"root with no namespaces", true, "namespaces", "landlock"}
	userOnBare   = kind{"user with nothing", false, "all", "none"}
	confining    = []kind{user, root, userOnUbuntu, rootInDocker}
)

// A machine is a gateway with its data folder in the usual place of a home folder, and the agent dev.
type machine struct {
	*harness.Gateway
	kind
	uid                    int
	prober, user, work     string
	token, key, socket, db string
}

func each(t *testing.T, kinds []kind, test func(*testing.T, *machine)) {
	t.Parallel()
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) {
			t.Parallel()
			test(t, newMachine(t, k).start())
		})
	}
}

func newMachine(t *testing.T, k kind) *machine {
	const nobody = 65534
	m := &machine{Gateway: harness.New(t), kind: k, uid: os.Getuid(), prober: harness.Build(t, "./e2e/confine/prober"), db: harness.Marker()}
	if m.uid == 0 && !k.root {
		m.uid = nobody
	}
	// Not t.TempDir, which only its maker can enter, and whose name is too long for a socket.
	var err error
	if m.user, err = os.MkdirTemp("", "home"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(m.user) })
	m.Home, m.work = filepath.Join(m.user, ".local", "share", "patchbay"), filepath.Join(m.user, "work")
	m.key, m.socket, m.Dir = filepath.Join(m.Home, "master.key"), filepath.Join(m.Home, "admin.sock"), m.work
	m.Env = append(m.Env, "HOME="+m.user, "PATCHBAY_HOME="+m.Home, "GATEWAY_ONLY="+m.db, "npm_config_update_notifier=false")
	m.Wrap = []string{m.prober, "host", "-user", strconv.Itoa(m.uid), "-deny", k.deny}
	m.write("work/note", "a note")
	m.write(".local/share/other/file", "another program's")
	m.write(".ssh/id", "a private key")
	return m
}

func (m *machine) start() *machine {
	m.token = m.Start().Agent("dev")
	return m
}

// write writes a file in the home folder, as the machine's user.
func (m *machine) write(name, text string) string {
	path := harness.Write(m.T, filepath.Join(m.user, name), text)
	m.own()
	return path
}

func (m *machine) own() {
	_ = filepath.WalkDir(m.user, func(path string, _ fs.DirEntry, _ error) error {
		_ = os.Lchown(path, m.uid, -1) // a passing file may be gone
		return nil
	})
}

// as returns a command of the product, run as the gateway is.
func (m *machine) as(args ...string) *exec.Cmd {
	cmd := m.Command()
	cmd.Path, cmd.Args = m.Wrap[0], slices.Concat(m.Wrap, []string{m.Program}, args)
	return cmd
}

// A prober makes one try, and returns the outcome.
type prober func(words ...string) string

// server adds the prober as a server.
func (m *machine) server(key string, flags ...string) prober {
	m.T.Helper()
	m.Run(slices.Concat([]string{"server", "add", key, "--grant-all"}, flags, []string{"--", m.prober})...)
	client := m.Connect(m.token)
	return func(words ...string) string { return client.Call(key+"__try", "words", words) }
}

// launched makes each try in a launch of its own.
func (m *machine) launched(launch ...string) prober {
	return func(words ...string) string {
		stdout, stderr, _ := m.Try(m.as(slices.Concat(launch, []string{m.prober}, words)...))
		return stdout + stderr
	}
}

func (p prober) can(t *testing.T, words ...string) string {
	t.Helper()
	outcome, done := strings.CutPrefix(p(words...), "done: ")
	if !done {
		t.Errorf("%q should work, and gave: %s", words, outcome)
	}
	return outcome
}

func (p prober) cannot(t *testing.T, words ...string) string {
	t.Helper()
	outcome := p(words...)
	if !strings.HasPrefix(outcome, "failed: ") {
		t.Errorf("%q should fail, and gave: %s", words, outcome)
	}
	return outcome
}

// keptOut tries each way to the gateway's secrets, and to those of another process.
func (m *machine) keptOut(t *testing.T, p prober, sibling string) {
	t.Helper()
	gateway := "/proc/" + strconv.Itoa(m.Cmd.Process.Pid)
	p.cannot(t, "unmount", m.Home)
	p.cannot(t, "unmark")
	for _, path := range []string{m.key, filepath.Join(m.user, "link", "master.key"), gateway + "/root" + m.key, gateway + "/environ", "/proc/" + sibling + "/environ"} {
		p.cannot(t, "read", path)
	}
	p.cannot(t, "write", filepath.Join(m.Home, "start.json"))
	p.cannot(t, "admin", m.socket)
	for dir := m.Home; dir != filepath.Dir(m.user); dir = filepath.Dir(dir) {
		p.cannot(t, "rename", dir, dir+"-moved")
	}
}

func link(t *testing.T, target, path string) {
	t.Helper()
	if err := os.Symlink(target, path); err != nil {
		t.Fatal(err)
	}
}

func awaitFile(t *testing.T, path string) string {
	t.Helper()
	harness.Eventually(t, path+" is there", func() bool {
		_, err := os.Stat(path)
		return err == nil
	})
	return harness.Read(t, path)
}
