//go:build linux

package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

var launchMeasures = []measure{{"launch", launchTime}}

// launchTime measures how much later a runtime starts through `patchbay run` than by itself. A script stands
// in for each runtime, so its line marks the start, and all the runtime's files have been written by then.
func launchTime(r *rig) {
	g := r.gateway()
	g.addRemote(r.server("-tools", "20"))
	g.run("agent", "edit", "bench", "--instructions", "Be brief.")
	toLine := func(want string, args ...string) float64 {
		var taken []float64
		for range sized(30, 1) {
			cmd := exec.CommandContext(r.ctx, args[0], args[1:]...)
			cmd.Env, cmd.Stderr = []string{"PATCHBAY_HOME=" + string(g.home), "HOME=" + r.dir, "TMPDIR=" + r.dir}, os.Stderr
			out := bufio.NewReader(must(cmd.StdoutPipe()))
			taken = append(taken, millis(1, func() {
				check(cmd.Start())
				line := must(out.ReadString('\n'))
				expect(strings.Contains(line, want), "%s printed %q", args[0], line)
			}))
			check(cmd.Wait())
		}
		return median(taken)
	}
	for _, name := range []string{"claude", "codex", "gemini", "opencode", "other"} {
		runtime := standIn(r, name)
		ratio, added, version := alternate(func() float64 {
			return toLine("started", settings.program, "run", "bench", "--", runtime) - toLine("started", runtime)
		}, func() float64 { return toLine("patchbay ", settings.program, "--version") })
		report(r.name+": "+name, "adds %.1f ms; --version takes %.1f ms; ratio %.2f", added, version, ratio)
	}
}

func standIn(r *rig, name string) string {
	path := filepath.Join(r.dir, name)
	check(os.WriteFile(path, []byte("#!/bin/sh\necho started\n"), 0o700))
	return path
}
