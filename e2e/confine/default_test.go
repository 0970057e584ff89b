//go:build linux

package confine

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"patchbay/e2e/harness"
)

func TestDefault(t *testing.T) {
	each(t, confining, func(t *testing.T, m *machine) {
		link(t, m.Home, filepath.Join(m.user, "link"))
		secret := harness.Marker()
		sibling := m.server("sibling", "--env", "API_KEY="+secret).can(t, "pid")
		p := m.server("box")
		m.keptOut(t, p, sibling)

		p.can(t, "read", "/proc/self/environ")
		p.can(t, "read", filepath.Join(m.user, ".ssh", "id"))
		p.can(t, "write", filepath.Join(m.work, "made"))
		p.can(t, "rename", filepath.Join(m.work, "made"), filepath.Join(m.user, ".local", "share", "other", "moved"))
		p.can(t, "temp")
		if m.means == "landlock" { // Chromium does not start without this folder
			p.can(t, "write", filepath.Join(m.user, ".config", "made"))
		}
		p.can(t, "dial", "tcp", strings.TrimPrefix(m.URL, "http://"))
		if m.means == "namespaces" {
			p.can(t, "write", filepath.Join(filepath.Dir(m.Home), "beside"))
			p.can(t, "rename", filepath.Join(filepath.Dir(m.Home), "beside"), filepath.Join(m.user, "beside"))
		}

		// The same tries work outside, so it is confinement that stops them.
		free := m.server("free", "--unconfined")
		free.can(t, "read", m.key)
		free.can(t, "read", "/proc/"+sibling+"/environ")
		free.can(t, "admin", m.socket)

		harness.Equal(t, "what is in force", harness.Strings(m.JSON("server", "list").Get("#.confinement.means")), []string{m.means, "none", m.means})
		harness.Contains(t, m.Run("server", "show", "box"), "kept from the data folder")
		harness.Contains(t, m.Run("server", "show", "free"), "not confined")
		checkup := m.Run("doctor", "box")
		harness.Equal(t, "that doctor has the profile", strings.Contains(checkup, `profile patchbay "`+m.Program+`" flags=(unconfined)`), m.means == "landlock")
		m.Sweep(secret, m.db)
	})
}

func TestWithNothingToConfineBy(t *testing.T) {
	each(t, []kind{userOnBare}, func(t *testing.T, m *machine) {
		p := m.server("box")
		p.can(t, "read", m.key)
		p.cannot(t, "read", "/proc/"+strconv.Itoa(m.Cmd.Process.Pid)+"/environ")
		harness.Contains(t, p.cannot(t, "admin", m.socket), "403", "confined")
		harness.Contains(t, m.launched("run", "dev", "--").cannot(t, "admin", m.socket), "403")
		harness.Contains(t, m.Run("server", "show", "box"), "not confined", "can read the data folder")
		harness.Contains(t, m.Run("doctor"), "warn  confinement", "userns,")
		m.Fails("needs Landlock", "server", "add", "tight", "--sandbox", "--", m.prober)

		m.Run("server", "add", "rooted", "--grant-all", "--dir", "{{project}}", "--", m.prober)
		cmd := m.as("run", "dev", "--", "true")
		cmd.Dir = m.user
		_, notes, _ := m.Try(cmd)
		harness.Contains(t, notes, "rooted", "holds Patchbay's data folder")
	})
}

func TestStrays(t *testing.T) {
	each(t, []kind{user, rootInDocker, userOnBare}, func(t *testing.T, m *machine) {
		stray := func(key string) int {
			dir := filepath.Dir(m.write("work/"+key+"/.keep", ""))
			m.server(key).can(t, "daemon", dir, m.socket)
			pid, _ := strconv.Atoi(awaitFile(t, filepath.Join(dir, "pid")))
			return pid
		}
		ended, left := stray("ended"), stray("left")
		if slices.Contains(harness.Descendants(m.Cmd.Process.Pid), left) {
			t.Fatal("the stray is still below the gateway")
		}
		m.Run("server", "disable", "ended")
		harness.Eventually(t, "the stray has ended with its server", func() bool { return !harness.Alive(ended) })

		// What a run has detached is the person's, and stays.
		dir := filepath.Dir(m.write("work/run/.keep", ""))
		m.launched("run", "dev", "--").can(t, "daemon", dir, m.socket)
		m.Stop(syscall.SIGKILL)
		m.Start()
		harness.Eventually(t, "the next gateway has ended the stray", func() bool { return !harness.Alive(left) })
		harness.Write(t, filepath.Join(dir, "ask"), "")
		harness.Contains(t, awaitFile(t, filepath.Join(dir, "answer")), "failed: ", map[bool]string{true: "403"}[m.means == "none"])
	})
}

func TestMovedDataFolder(t *testing.T) {
	each(t, []kind{user}, func(t *testing.T, m *machine) {
		m.Run("server", "add", "box", "--grant-all", "--", m.prober)
		if err := os.Rename(filepath.Join(m.user, ".local"), filepath.Join(m.user, "moved")); err != nil {
			t.Fatal(err)
		}
		m.write(".local/share/patchbay/decoy", "")
		result, err := m.Connect(m.token).Try("box__try", "words", []string{"pid"})
		harness.Contains(t, harness.Marshal(result)+fmt.Sprint(err), "no longer at")
	})
}

func TestSecondMountOfTheHomeFolder(t *testing.T) {
	t.Parallel()
	m, alias := newMachine(t, root), filepath.Join(t.TempDir(), "an alias")
	harness.Write(t, filepath.Join(alias, ".keep"), "")
	m.Wrap = []string{"unshare", "--map-root-user", "--mount", "sh", "-c", `mount --bind "$HOME" "$0" && exec "$@"`, alias}
	p := m.start().server("box")
	p.can(t, "read", filepath.Join(alias, "work", "note"))
	p.cannot(t, "read", filepath.Join(alias, ".local", "share", "patchbay", "master.key"))
}

// npx adds a real server as its users do, from the packages that the tests have.
func (m *machine) npx(key string, flags []string, pkg string, args ...string) *harness.Client {
	m.T.Helper()
	m.Run(slices.Concat([]string{"server", "add", key, "--grant-all", "--dir", harness.Peer(m.T, ""), "--env", "npm_config_offline=true"}, flags,
		[]string{"--", "npx", "-y", "@modelcontextprotocol/" + pkg}, args)...)
	return m.Connect(m.token)
}

func fails(t *testing.T, client *harness.Client, tool string, arguments ...any) {
	t.Helper()
	if result, err := client.Try(tool, arguments...); err != nil || !result.IsError {
		t.Errorf("%s %q should fail, and gave %v %s", tool, arguments, err, harness.Marshal(result))
	}
}

func TestFilesystemServerAboveTheDataFolder(t *testing.T) {
	each(t, []kind{user, userOnUbuntu}, func(t *testing.T, m *machine) {
		parent := filepath.Dir(m.Home)
		m.Dir = parent
		files := m.npx("files", nil, "server-filesystem", "{{project}}")
		harness.Equal(t, "a file", files.Call("files__read_text_file", "path", filepath.Join(parent, "other", "file")), "another program's")
		files.Call("files__write_file", "path", filepath.Join(parent, "other", "new"), "content", "new")
		harness.Contains(t, files.Call("files__directory_tree", "path", parent), `"new"`)
		fails(t, files, "files__read_text_file", "path", m.key)
		fails(t, files, "files__move_file", "source", m.key, "destination", filepath.Join(parent, "other", "key"))
		if m.means == "namespaces" {
			files.Call("files__move_file", "source", filepath.Join(parent, "other", "new"), "destination", filepath.Join(parent, "new"))
			harness.Equal(t, "the moved file", harness.Read(t, filepath.Join(parent, "new")), "new")
		}
	})
}

func TestWorkingFolderInTheDataFolder(t *testing.T) {
	each(t, []kind{user, userOnUbuntu}, func(_ *testing.T, m *machine) {
		m.Fails("working folder is in the data folder", "server", "add", "box", "--dir", filepath.Join(m.Home, "audit"), "--", m.prober)
	})
}
