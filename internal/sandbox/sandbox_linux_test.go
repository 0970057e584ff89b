package sandbox

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// As a confined command, the test program tries a file and a socket.
func TestMain(m *testing.M) {
	if dir := os.Getenv("TRY"); dir != "" {
		_, key := os.ReadFile(filepath.Join(dir, "data", "key"))
		_, socket := net.Dial("unix", filepath.Join(dir, "bus"))
		fmt.Printf("key %t, socket %t, work %t", key == nil, socket == nil, os.WriteFile(filepath.Join(dir, "work", "file"), nil, 0o600) == nil)
		return
	}
	m.Run()
}

// Each kernel takes the rulesets of those before it, so one can stand for them all.
func TestOlderLandlock(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", filepath.Join(dir, "cache"))
	bus, err := net.Listen("unix", filepath.Join(dir, "bus"))
	for _, err := range []error{err, os.Mkdir(filepath.Join(dir, "data"), 0o700), os.Mkdir(filepath.Join(dir, "work"), 0o700), os.WriteFile(filepath.Join(dir, "data", "key"), nil, 0o600)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	defer bus.Close()
	c, err := New(filepath.Join(dir, "data"))
	if err != nil || c.LandlockABI == 0 {
		t.Fatalf("the tests need Landlock: %v", err)
	}
	try := func(p Policy) string {
		var output bytes.Buffer
		self, _ := os.Executable()
		cmd := &exec.Cmd{Path: self, Args: []string{self}, Env: []string{"TRY=" + dir}, Stdout: &output}
		if _, err := c.Start(cmd, p); err != nil {
			return err.Error()
		}
		return fmt.Sprint(cmd.Wait(), " ", &output)
	}
	for c.Means = Landlock; c.LandlockABI > 0; c.LandlockABI-- {
		if got := try(Policy{Name: "box"}); got != "<nil> key false, socket true, work true" {
			t.Errorf("by default, ABI %d gave %q", c.LandlockABI, got)
		}
		want := "<nil> key false, socket false, work true"
		if c.LandlockABI < abiTruncate {
			want = "needs the Landlock of Linux 6.2"
		}
		if got := try(Policy{Name: "box", Sandbox: true, Write: []string{filepath.Join(dir, "work")}}); !strings.Contains(got, want) {
			t.Errorf("in a sandbox, ABI %d gave %q, want %q", c.LandlockABI, got, want)
		}
	}
}
