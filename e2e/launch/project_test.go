//go:build linux

package launch

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"patchbay/e2e/harness"
)

func TestEachRunIsRootedInItsFolder(t *testing.T) {
	t.Parallel()
	g := harness.Start(t)
	token := g.Agent("dev")
	g.Run("server", "add", "files", "--grant-all", "--", harness.NPM(t, "mcp-server-filesystem"), "{{project}}")
	dirs := []string{t.TempDir(), filepath.Join(t.TempDir(), "Zoë's work")}
	for _, dir := range dirs {
		harness.Write(t, filepath.Join(dir, "name"), dir)
	}
	runs := []*heldRun{hold(g, "dev", dirs[0]), hold(g, "dev", dirs[1])}
	for i, run := range runs {
		client := g.Connect(run.token)
		harness.Equal(t, "its own file", client.Call("files__read_text_file", "path", filepath.Join(dirs[i], "name")), dirs[i])
		if result, err := client.Try("files__read_text_file", "path", filepath.Join(dirs[1-i], "name")); err != nil || !result.IsError {
			t.Errorf("reading the other run's file gave %v %s", err, harness.Marshal(result))
		}
	}
	harness.Contains(t, g.Connect(token).Call("files__list_allowed_directories"), g.Dir)
}

func TestScopes(t *testing.T) {
	t.Parallel()
	g, token := withToolbox(t)
	g.Agent("other")
	for _, scope := range []string{"agent", "shared"} {
		g.Run("server", "add", scope, "--scope", scope, "--grant-all", "--", harness.Toolbox(t))
	}
	first := hold(g, "dev", g.Dir)
	clients := []*harness.Client{g.Connect(first.token), g.Connect(hold(g, "dev", g.Dir).token), g.Connect(token), g.Connect(hold(g, "other", g.Dir).token)}
	pids := map[string][]string{}
	for key, want := range map[string][]int{"box": {0, 1, 2, 3}, "agent": {0, 0, 0, 3}, "shared": {0, 0, 0, 0}} {
		var sharing []int
		for _, client := range clients {
			pid := client.Call(key + "__pid")
			pids[key] = append(pids[key], pid)
			sharing = append(sharing, slices.Index(pids[key], pid))
		}
		harness.Equal(t, "the first client with the same process of "+key, sharing, want)
	}
	first.finish()
	own, _ := strconv.Atoi(pids["box"][0])
	gone(t, "the run's own process", own)
	g.Run("agent", "add", "third") // a change restarts nothing
	g.Run("grant", "box", "echo", "--agent", "dev")
	for key := range pids {
		harness.Equal(t, "the second run's process of "+key, clients[1].Call(key+"__pid"), pids[key][1])
	}
	g.Run("server", "edit", "shared", "--scope", "run")
	if clients[1].Call("shared__pid") == clients[2].Call("shared__pid") {
		t.Error("a narrowed scope is still shared")
	}
	shared, _ := strconv.Atoi(pids["shared"][0])
	gone(t, "the shared process", shared)
}

func TestProjectFolders(t *testing.T) {
	t.Parallel()
	g, token := withToolbox(t)
	g.Run("server", "add", "rooted", "--grant-all", "--scope", "agent", "--dir", "{{project}}", "--env", "NOTES={{project}}/notes", "--", harness.Toolbox(t), "{{project}}")
	base := t.TempDir()
	allowed, inside, beside := filepath.Join(base, "work"), filepath.Join(base, "work", "a"), filepath.Join(base, "work2")
	harness.Write(t, filepath.Join(inside, "file"), "")
	harness.Write(t, filepath.Join(beside, "file"), "")
	for link, target := range map[string]string{filepath.Join(allowed, "out"): beside, filepath.Join(base, "link"): allowed} {
		if err := os.Symlink(target, link); err != nil {
			t.Fatal(err)
		}
	}
	withheld := func(run *heldRun, reason string) {
		t.Helper()
		run.await(t, reason)
		client := g.Connect(run.token)
		if _, err := client.Try("rooted__pid"); err == nil || strings.Contains(strings.Join(client.ToolNames(), " "), "rooted") {
			t.Error("a withheld server is listed or can be called")
		}
		harness.Equal(t, "another server", client.Call("box__echo", "text", "hi"), "hi")
	}
	asAgent := func(dir string) *heldRun { return hold(g, "dev", dir, "PATCHBAY_TOKEN="+token, "PWD="+dir) }
	rootedIn := func(run *heldRun, dir string) {
		t.Helper()
		given := gjson.Parse(g.Connect(run.token).Call("rooted__surroundings"))
		harness.Equal(t, "the server's folder", harness.Strings(given.Get(`[dir,args.0,env.#(%"NOTES=*")]`)), []string{dir, dir, "NOTES=" + dir + "/notes"})
	}
	early := asAgent(inside)
	withheld(early, "--project-dir")
	g.Run("agent", "edit", "dev", "--project-dir", filepath.Join(base, "link"))
	rootedIn(early, inside)
	withheld(asAgent(beside), "--project-dir")
	withheld(asAgent(filepath.Join(allowed, "out")), "--project-dir")
	rootedIn(hold(g, "dev", beside), beside)
	rootedIn(hold(g, "dev", filepath.Dir(g.Home)), filepath.Dir(g.Home))
	g.Run("server", "edit", "rooted", "--unconfined")
	withheld(hold(g, "dev", filepath.Dir(g.Home)), "data folder")

	g.Stop(syscall.SIGTERM)
	g.Start()
	harness.Eventually(t, "the run is announced again", func() bool { return works(g, early.token) })
	rootedIn(early, inside)
}

func TestContainersAreRemoved(t *testing.T) {
	t.Parallel()
	g, _ := withToolbox(t)
	// A file stands for a container, and as a real one does, it outlives the command that made it.
	containers := t.TempDir()
	docker := script(t, filepath.Join(t.TempDir(), "docker"), `case "$1 $2" in
"run --cidfile") printf c$$ >"$3"; : >"`+containers+`/c$$"; exec "`+harness.Toolbox(t)+`";;
"rm --force") rm "`+containers+`/$3";;
esac`)
	left := func(when string, want int) {
		t.Helper()
		harness.Eventually(t, "the containers are right "+when, func() bool {
			entries, _ := os.ReadDir(containers)
			return len(entries) == want
		})
	}
	use := func() *heldRun {
		run := hold(g, "dev", g.Dir)
		g.Connect(run.token).Call("boxed__pid")
		left("in a run", 1)
		return run
	}
	g.Run("server", "add", "boxed", "--grant-all", "--", docker, "run", "-i", "image")
	left("after the listing", 0)
	use().finish()
	left("after a run", 0)
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		run := use()
		if g.Stop(signal); signal == syscall.SIGTERM {
			left("after a stop", 0)
		}
		run.finish()
		g.Start()
		left("after a restart", 0)
	}
}
