//go:build unix

package shim

import (
	"io"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// The mode of a pipe is shared with whoever reads it next, such as the rest of a shell script.
func TestPolledLeavesAPipeAsItWas(t *testing.T) {
	var ends [2]int
	if err := syscall.Pipe(ends[:]); err != nil {
		t.Fatal(err)
	}
	in, out := os.NewFile(uintptr(ends[0]), "in"), os.NewFile(uintptr(ends[1]), "out")
	defer in.Close()
	blocks := func() bool {
		flags, err := unix.FcntlInt(uintptr(ends[0]), unix.F_GETFL, 0)
		return err == nil && flags&unix.O_NONBLOCK == 0
	}
	reader, restore := polled(in)
	go func() { _, _ = out.WriteString("a line\n"); _ = out.Close() }()
	if got, err := io.ReadAll(reader); string(got) != "a line\n" || err != nil || blocks() {
		t.Errorf("read %q, %v; the pipe blocks: %v", got, err, blocks())
	}
	if restore(); !blocks() {
		t.Error("the pipe was left non-blocking")
	}
}
