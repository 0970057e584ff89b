package upstream

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"patchbay/internal/config"
)

// A container is not a child of the command that runs it, so no signal to the group ends it. Its
// engine writes its id to a file, by which it is removed.

const removalTimeout = 15 * time.Second

var containerID = regexp.MustCompile(`^[0-9a-zA-Z][\w.-]*$`)

// runArgument returns the place of "run" in a command that runs a container, or 0.
func runArgument(cmd *exec.Cmd) int {
	at := slices.Index(cmd.Args, "run")
	other := func(arg string) bool {
		return arg == "compose" || arg == "exec" || arg == "mcp" || strings.HasPrefix(arg, "--cidfile")
	}
	if at < 1 || !config.IsEngine(cmd.Args[0]) || slices.ContainsFunc(cmd.Args[:at], other) ||
		slices.ContainsFunc(cmd.Args[at:], func(arg string) bool { return strings.HasPrefix(arg, "--cidfile") }) {
		return 0
	}
	return at
}

// trackContainer has a command that runs a container note its id in a folder. It returns what removes the container.
func trackContainer(cmd *exec.Cmd, dir, serverID string) (remove func()) {
	at := runArgument(cmd)
	if at == 0 || dir == "" || os.MkdirAll(dir, 0o700) != nil {
		return func() {}
	}
	file := filepath.Join(dir, serverID+"."+rand.Text())
	cmd.Args = slices.Insert(cmd.Args, at+1, "--cidfile", file)
	return func() { removeContainer(cmd, file) }
}

func removeContainer(run *exec.Cmd, file string) {
	defer os.Remove(file)
	text, _ := os.ReadFile(file) // with none, no container was made
	if id := strings.TrimSpace(string(text)); containerID.MatchString(id) {
		ctx, cancel := context.WithTimeout(context.Background(), removalTimeout)
		defer cancel()
		cmd := exec.CommandContext(ctx, run.Path, append(slices.Clone(run.Args[1:slices.Index(run.Args, "run")]), "rm", "--force", id)...)
		cmd.Env, cmd.Dir = run.Env, filepath.Dir(file)
		_ = cmd.Run() // --rm may have been first
	}
}

// RemoveLeftContainers removes, in the background, those of a gateway that was killed. It must precede any other use of the pool.
func (p *Pool) RemoveLeftContainers(s *config.Snapshot) {
	files, _ := os.ReadDir(p.options.ContainerDir)
	for _, file := range files {
		id, _, _ := strings.Cut(file.Name(), ".")
		if server := s.ServerByID(id); server != nil {
			if cmd, err := command(server, server.Project); err == nil && runArgument(cmd) > 0 {
				p.work.Go(func() { removeContainer(cmd, filepath.Join(p.options.ContainerDir, file.Name())) })
			}
		}
	}
}
