// Package harness runs the built binary as its users do, for the end-to-end tests.
package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

// Root returns the repository's folder.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Dir(filepath.Dir(filepath.Dir(file)))
}

var builds sync.Map // name to func() (string, error)

// Build compiles a main package once for each run, and returns the path of the program.
func Build(t testing.TB, pkg string, flags ...string) string {
	t.Helper()
	name := path.Base(pkg)
	for _, flag := range flags {
		name += flag
	}
	build, _ := builds.LoadOrStore(name, sync.OnceValues(func() (string, error) {
		// In one place for all test packages, so that only the first has to link.
		program := filepath.Join(Root(), ".build", name)
		if err := os.MkdirAll(filepath.Dir(program), 0o755); err != nil {
			return "", err
		}
		lock := flock.New(program + ".lock")
		if err := lock.Lock(); err != nil {
			return "", err
		}
		defer lock.Close()
		cmd := exec.Command("go", append(append([]string{"build", "-o", program}, flags...), pkg)...)
		if cmd.Dir = Root(); slices.Contains(flags, "-race") {
			cmd.Env = append(os.Environ(), "CGO_ENABLED=1")
		}
		if output, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("building %s: %w\n%s", pkg, err, output)
		}
		return program, nil
	}))
	program, err := build.(func() (string, error))()
	if err != nil {
		t.Fatal(err)
	}
	return program
}

// Patchbay returns the path of the product.
func Patchbay(t testing.TB) string { return Build(t, "./cmd/patchbay") }

// Toolbox returns the path of a server on the official Go SDK, whose tools show what a server sees.
func Toolbox(t testing.TB) string { return Build(t, "./e2e/peers/toolbox") }

// Reference returns the path of the conformance suite's reference server.
func Reference(t testing.TB) string {
	return Build(t, "github.com/modelcontextprotocol/go-sdk/conformance/everything-server")
}

// Peer returns the path of a file in the folder of the peers.
func Peer(t testing.TB, name string) string {
	t.Helper()
	file := filepath.Join(Root(), "e2e", "peers", name)
	if _, err := os.Stat(file); err != nil {
		t.Fatalf("%v; scripts/test installs what the tests need", err)
	}
	return file
}

// NPM returns the path of a program from npm.
func NPM(t testing.TB, name string) string { return Peer(t, "node_modules/.bin/"+name) }

// Environment returns all that a program under test inherits: a PATH with the installed tools, and an empty home.
func Environment(t testing.TB) []string {
	return []string{"PATH=" + filepath.Join(Root(), ".tools", "bin") + string(os.PathListSeparator) + os.Getenv("PATH"), "HOME=" + t.TempDir()}
}

// Node returns the path of Node.js.
func Node() string {
	installed := filepath.Join(Root(), ".tools", "bin", "node")
	if _, err := os.Stat(installed); err == nil {
		return installed
	}
	return "node"
}
