//go:build linux

package confine

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"patchbay/e2e/harness"
)

func TestRun(t *testing.T) {
	each(t, confining, func(t *testing.T, m *machine) {
		link(t, m.Home, filepath.Join(m.user, "link"))
		p := m.launched("run", "dev", "--")
		m.keptOut(t, p, m.server("box", "--scope", "shared").can(t, "pid"))
		p.can(t, "write", filepath.Join(m.work, "made"))
		p.can(t, "temp")
		m.launched("acp", "dev", "--").cannot(t, "read", m.key)
		m.launched("run", "dev", "--unconfined", "--").can(t, "read", m.key)

		_, stderr, status := m.Try(m.as("run", "dev", "--", "env", "-u", "PATCHBAY_TOKEN", "-u", "PATCHBAY_URL", m.Program, "agent", "add", "mine"))
		harness.Equal(t, "the status of an admin's command in a run", status, 1)
		harness.Equal(t, "that the run warns", strings.Contains(stderr, "cannot add or remove entries directly in "+m.user), m.means == "landlock")
		harness.Contains(t, stderr, "administer nothing")

		// As a shell's 3<file gives it.
		note, err := os.Open(filepath.Join(m.work, "note"))
		if err != nil {
			t.Fatal(err)
		}
		defer note.Close()
		cmd := m.as("run", "dev", "--", "sh", "-c", `cat <&3; printf %s "$0"`, " caf\xe9")
		cmd.ExtraFiles = []*os.File{note}
		stdout, _, _ := m.Try(cmd)
		harness.Equal(t, "what the command was given", stdout, "a note caf\xe9")
	})
}

// Claude Code keeps its state in a file that it could not make, and would start afresh each time.
func TestRunFindsItsSettingsFile(t *testing.T) {
	each(t, []kind{userOnUbuntu}, func(t *testing.T, m *machine) {
		claude, settings := m.write("bin/claude", "#!/bin/sh\ncat ~/.claude.json && echo kept >~/.claude.json\n"), filepath.Join(m.user, ".claude.json")
		if err := os.Chmod(claude, 0o700); err != nil {
			t.Fatal(err)
		}
		for _, want := range []string{"{}\n", "kept\n"} {
			stdout, _, _ := m.Try(m.as("run", "dev", "--", claude))
			harness.Equal(t, settings, stdout, want)
		}
	})
}

// Many systems' ssh_config includes files of root's, which ssh refuses if they seem to be another user's.
func TestSSHInARun(t *testing.T) {
	t.Parallel()
	m, etc := newMachine(t, user), "--map-current-user"
	if os.Getuid() == 0 {
		m.uid, etc = 1, "--mount" // not nobody, whose the files would seem to be
		m.Wrap[3] = "1"
		m.own()
	}
	m.start()
	cmd := m.as("run", "dev", "--", "ssh", "-G", "localhost")
	cmd.Args = append([]string{"unshare", etc, "--mount", "--keep-caps", "sh", "-c", `mount -t tmpfs -o mode=755 none /etc/ssh && cd /etc/ssh &&
		echo 'Include *.conf' >ssh_config && echo 'Include /etc/ssh/policy' >a.conf && echo 'Port 2222' >policy && exec "$@"`, "sh"}, cmd.Args...)
	cmd.Path, _ = exec.LookPath("unshare")
	stdout, stderr, _ := m.Try(cmd)
	harness.Contains(t, stdout+stderr, "port 2222")
}

func TestStdioInARun(t *testing.T) {
	each(t, []kind{user, userOnUbuntu}, func(t *testing.T, m *machine) {
		m.server("box")
		connected := m.write(".local/share/patchbay/clients/token", m.token)
		// A runtime may pass on its variables, or start a connected entry with none of them.
		for _, line := range []string{`"$0" stdio`, `env -i HOME="$HOME" "$0" stdio --token-file "$1"`, `env -i HOME="$HOME" PATCHBAY_TOKEN="$2" "$0" stdio`} {
			cmd := m.as("run", "dev", "--", "sh", "-c", line+"; exit", m.Program, connected, m.token)
			cmd.Stderr = m.Seen
			client := m.ConnectWith(&mcp.CommandTransport{Command: cmd}, harness.Legacy, nil)
			harness.Contains(t, client.Call("box__try", "words", []string{"pid"}), "done: ")
		}
	})
}

// On some machines AppArmor lets bubblewrap make namespaces, and not Patchbay. Landlock would deny it its mounts.
func TestRunSparesASandboxThatLandlockWouldBreak(t *testing.T) {
	each(t, []kind{userOnUbuntu}, func(t *testing.T, m *machine) {
		bin := filepath.Dir(m.write("bin/.keep", ""))
		link(t, "/bin/true", filepath.Join(bin, "bwrap"))
		m.Env = append(m.Env, "PATH="+bin)
		harness.Contains(t, m.launched("run", "dev", "--").cannot(t, "admin", m.socket), "403", "is not kept from the data folder")
	})
}

func TestOwnSandboxOfARun(t *testing.T) {
	bwrap, err := exec.LookPath("bwrap")
	if err != nil {
		t.Fatalf("%v; scripts/test installs what the tests need", err)
	}
	each(t, []kind{user, root}, func(t *testing.T, m *machine) {
		codex := filepath.Join(harness.Root(), "e2e", "runtimes", "node_modules", ".bin", "codex")
		for _, sandbox := range [][]string{
			{bwrap, "--ro-bind", "/", "/", "--dev", "/dev", "--unshare-net", "--unshare-pid", "--proc", "/proc"},
			{"env", codex, "sandbox", "--"},
		} {
			p := m.launched(append([]string{"run", "dev", "--"}, sandbox...)...)
			p.can(t, "read", filepath.Join(m.work, "note"))
			p.cannot(t, "write", filepath.Join(m.user, ".ssh", "id"))
			p.cannot(t, "read", m.key)
		}
		// Root of a namespace of its own cannot take the cover off.
		nested := m.launched("run", "dev", "--", "unshare", "--map-root-user", "--mount")
		nested.cannot(t, "unmount", m.Home)
		nested.cannot(t, "read", m.key)
	})
}
