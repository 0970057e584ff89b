//go:build linux

package confine

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"patchbay/e2e/harness"
)

func TestSandbox(t *testing.T) {
	each(t, confining, func(t *testing.T, m *machine) {
		link(t, m.Home, filepath.Join(m.user, "link"))
		link(t, filepath.Join(m.user, ".ssh"), filepath.Join(m.work, "out"))
		bus, err := net.Listen("unix", filepath.Join(m.user, ".ssh", "agent"))
		if err != nil {
			t.Fatal(err)
		}
		defer bus.Close()
		m.own()
		shared, outside := filepath.Join(m.user, ".local"), m.server("outside")
		p := m.server("box", "--read", shared, "--write", ".")
		m.keptOut(t, p, outside.can(t, "pid"))

		p.can(t, "read", filepath.Join(shared, "share", "other", "file"))
		p.can(t, "write", filepath.Join(m.work, "made"))
		p.can(t, "temp")
		p.can(t, "listen", "org.chromium.Chromium.012345-SingletonSocket")
		if m.means == "namespaces" {
			memory := "/dev/shm/" + filepath.Base(m.user)
			p.can(t, "write", memory)
			outside.cannot(t, "read", memory)
		}
		p.can(t, "dial", "tcp", strings.TrimPrefix(m.URL, "http://"))
		for _, words := range [][]string{
			{"write", filepath.Join(shared, "share", "other", "file")},
			{"read", filepath.Join(m.user, ".ssh", "id")},
			{"read", filepath.Join(m.work, "out", "id")},
			{"write", filepath.Join(m.user, ".ssh", "authorized_keys")},
			{"dial", "unix", bus.Addr().String()},
		} {
			p.cannot(t, words...)
			outside.can(t, words...)
		}
		if m.JSON("doctor", "box").Get("confinement.landlockAbi").Int() >= 6 {
			p.cannot(t, "signal", strconv.Itoa(m.Cmd.Process.Pid))
		}
		harness.Contains(t, m.Run("server", "show", "box"), "sandboxed, reads "+shared+", writes "+m.work)
		harness.Equal(t, "that it is told of the names", strings.Contains(m.Run("server", "show", "box"), "can list"), m.means == "landlock")

		m.Run("server", "edit", "box", "--write", "", "--read", "{{project}}")
		p.can(t, "read", filepath.Join(m.work, "note"))
		p.cannot(t, "write", filepath.Join(m.work, "made"))
		m.Run("server", "edit", "box", "--sandbox=false")
		p.can(t, "read", filepath.Join(m.user, ".ssh", "id"))
	})
}

func TestLinksDoNotWidenASandbox(t *testing.T) {
	each(t, []kind{user}, func(t *testing.T, m *machine) {
		keys := filepath.Join(m.user, ".ssh")
		for _, name := range []string{"work/node_modules", "work/cache", "work/bin", "node_modules"} {
			link(t, keys, filepath.Join(m.user, name))
		}
		m.Env = append(m.Env, "PATH="+filepath.Join(m.work, "bin"))
		p := m.server("box", "--write", m.work, "--write", filepath.Join(m.work, "cache"))
		p.can(t, "write", filepath.Join(m.work, "made"))
		p.cannot(t, "read", filepath.Join(keys, "id"))
		m.Fails("a link out of the project folder", "server", "add", "rooted", "--read", "{{project}}/cache", "--", m.prober)
	})
}

func TestNoNetwork(t *testing.T) {
	each(t, []kind{user, root}, func(t *testing.T, m *machine) {
		p := m.server("box", "--no-network")
		p.cannot(t, "dial", "tcp", strings.TrimPrefix(m.URL, "http://"))
		p.can(t, "loopback")
		p.can(t, "write", filepath.Join(m.user, "made"))
		harness.Contains(t, m.Run("server", "show", "box"), "no network")

		// The same data folder, on a machine that cannot give that.
		m.Stop(syscall.SIGTERM)
		m.Wrap[len(m.Wrap)-1] = "namespaces"
		m.Start()
		m.Fails("--no-network needs user namespaces", "call", "--agent", "dev", "box", "try", `{"words":["pid"]}`)
		m.Fails("at the confinement step", "doctor", "box")
		harness.Contains(t, m.Run("server", "show", "box"), "does not start")
		m.Fails("--no-network needs user namespaces", "server", "add", "other", "--no-network", "--", m.prober)
	})
}

func TestRealServersInASandbox(t *testing.T) {
	each(t, []kind{user}, func(t *testing.T, m *machine) {
		// The server is told that it has the whole home folder, and has no read-only mode of its own.
		files := m.npx("files", []string{"--read", m.work, "--no-network"}, "server-filesystem", m.user)
		harness.Equal(t, "a file", files.Call("files__read_text_file", "path", filepath.Join(m.work, "note")), "a note")
		fails(t, files, "files__write_file", "path", filepath.Join(m.work, "note"), "content", "changed")
		fails(t, files, "files__read_text_file", "path", filepath.Join(m.user, ".ssh", "id"))

		graph := filepath.Join(m.work, "graph.jsonl")
		memory := m.npx("memory", []string{"--write", m.work, "--env", "MEMORY_FILE_PATH=" + graph}, "server-memory")
		memory.Call("memory__create_entities", "entities", []map[string]any{{"name": "lighthouse", "entityType": "place", "observations": []string{}}})
		harness.Contains(t, harness.Read(t, graph), "lighthouse")

		own := filepath.Join(m.user, ".cache", "patchbay-sandbox", "*")
		m.Run("server", "remove", "memory")
		m.Stop(syscall.SIGTERM)
		m.Start()
		folders, _ := filepath.Glob(filepath.Join(own, "srv*"))
		links, _ := filepath.Glob(filepath.Join(filepath.Dir(own), "????????"))
		harness.Equal(t, "the links to their temporary folders", len(links), 1)
		harness.Equal(t, "the servers' own folders", len(folders), 1)
	})
}

func TestLimitsAreConfiguration(t *testing.T) {
	each(t, []kind{user}, func(t *testing.T, m *machine) {
		for want, flags := range map[string][]string{
			"only a server with a command":  {"--sandbox", "--url", "https://example.com/mcp"},
			"cannot go with --sandbox":      {"--unconfined", "--no-network", "--", m.prober},
			"the engine's own options":      {"--no-network", "--", "docker", "run", "-i", "image"},
			"would not be read-only":        {"--write", m.user, "--read", m.work, "--", m.prober},
			"--write names, does not exist": {"--read", "absent", "--", m.prober},
			"names, is in the data folder":  {"--read", m.Home, "--", m.prober},
		} {
			m.Fails(want, append([]string{"server", "add", "bad"}, flags...)...)
		}
		status, problem := m.API("POST", "/servers", `{"name":"bad","command":"x","write":["relative"]}`)
		harness.Equal(t, "the refusal", []any{status, problem.Get("field").Str}, []any{400, "write[0]"})

		p := m.server("box", "--read", m.work, "--no-network")
		file := m.write("patchbay.yaml", m.Run("export"))
		harness.Contains(t, harness.Read(t, file), "sandbox: true", "read: ["+m.work+"]", "noNetwork: true")
		harness.Equal(t, "the steps to apply an export", m.JSON("apply", file).Get("steps.#").Int(), 0)
		harness.Write(t, file, strings.Replace(harness.Read(t, file), "read: ["+m.work+"]", "write: [work]", 1))
		harness.Contains(t, m.Run("apply", file), `write: ["`+m.work+`"]`)
		p.can(t, "write", filepath.Join(m.work, "made"))
		if _, err := os.Stat(filepath.Join(m.work, "made")); err != nil {
			t.Error(err)
		}
	})
}
