//go:build linux

// Package packages tests what is installed and deployed: the deb, `go install`, and the examples.
package packages

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"patchbay/e2e/docs"
	"patchbay/e2e/harness"
)

func TestMain(m *testing.M) { harness.Isolate(m) }

// run runs a command that must succeed, and returns its output.
func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", args, err, output)
	}
	return string(output)
}

// clone commits the checkout as it is now to a new repository, tags that v1.2.3, and returns a clone of it.
func clone(t *testing.T) string {
	origin, dir := t.TempDir(), t.TempDir()
	run(t, origin, "git", "init", "--bare")
	for _, step := range [][]string{{"add", "--all"}, {"commit", "--message", "Release"}, {"tag", "v1.2.3"}} {
		run(t, harness.Root(), append([]string{"git", "--git-dir", origin, "--work-tree", "."}, step...)...)
	}
	run(t, dir, "git", "clone", "file://"+origin, ".")
	return dir
}

// quickStart follows the README's, in a folder that is no checkout.
func quickStart(t *testing.T, program string) {
	r := docs.NewReader(t, program)
	for _, block := range docs.Read(t, "README.md").Blocks {
		if block.Heading == "Start" && block.Language == "sh" {
			r.Type(regexp.MustCompile(`(?m)^go install .*`).ReplaceAllString(block.Text, ""))
		}
	}
	harness.Equal(t, "the calls on record", harness.Summaries(r.Audit("--event", "tool.call"), "tool", "outcome"), []string{"read_text_file ok", "write_file denied"})
	harness.Contains(t, r.Run("--version"), "patchbay v1.2.3 (go1.")
	harness.Equal(t, "the version in JSON", r.JSON("--version").Get("version").Str, "v1.2.3")
}

func TestInstalled(t *testing.T) {
	// Every build here has the benchmark's settings, so that the libraries are compiled once for all of them.
	for name, value := range map[string]string{
		"CGO_ENABLED": "0", "GOFLAGS": "-buildvcs=auto", "GOBIN": t.TempDir(), "PATH": strings.TrimPrefix(harness.Environment(t)[0], "PATH=") + ":/usr/sbin:/sbin",
		"GIT_CONFIG_GLOBAL": harness.TempFile(t, "[user]\nname = e2e\nemail = e2e@example.com\n"),
	} {
		t.Setenv(name, value)
	}
	dir := clone(t)

	t.Run("by go install", func(t *testing.T) {
		run(t, dir, "go", "install", "./cmd/patchbay")
		quickStart(t, filepath.Join(os.Getenv("GOBIN"), "patchbay"))
	})

	settings := harness.Read(t, filepath.Join(dir, ".goreleaser.yaml"))
	settings = strings.NewReplacer("[linux, darwin, windows]", "[linux]", "[amd64, arm64]", "["+runtime.GOARCH+"]", "[-trimpath]", "[-buildvcs=false]").Replace(settings)
	run(t, dir, "goreleaser", "release", "--config", harness.TempFile(t, settings))
	release := filepath.Join(dir, ".build/dist/patchbay_1.2.3_linux_"+runtime.GOARCH)
	for _, file := range []string{release + ".deb", release + ".tar.gz"} {
		harness.Contains(t, harness.Read(t, filepath.Join(dir, ".build/dist/checksums.txt")), fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(harness.Read(t, file))), filepath.Base(file)))
	}
	harness.Contains(t, run(t, dir, "tar", "-tf", release+".tar.gz"), "/patchbay\n", "/LICENSE", "/patchbay.1.gz", "/completions/patchbay.ps1", "/docs/grants.md")
	if err := os.Rename(release+".deb", filepath.Join(os.Getenv("GOBIN"), "patchbay.deb")); err != nil || os.RemoveAll(dir) != nil {
		t.Fatal("the clone could not be put out of the way: ", err)
	}
	deb := filepath.Join(os.Getenv("GOBIN"), "patchbay.deb")

	t.Run("from the deb", func(t *testing.T) {
		s := newSystem(t)
		s.dpkg("--install", deb)
		harness.Equal(t, "a profile with no AppArmor", s.profile(), "")
		quickStart(t, s.root+"/usr/bin/patchbay")
		page := run(t, s.root, "sh", "-c", "gzip -dc usr/share/man/man1/patchbay.1.gz | groff -man -ww -Tutf8 -P-cbou")
		harness.Contains(t, page, "patchbay server add", "--drain-timeout")
		harness.Equal(t, "roff has warnings", strings.Contains(page, "troff:"), false)
		harness.Contains(t, run(t, s.root, "bash", "-c", ". usr/share/bash-completion/completions/patchbay && complete -p patchbay"), "__start_patchbay")
	})
	t.Run("beside AppArmor", func(t *testing.T) { testAppArmor(t, deb) })
}
