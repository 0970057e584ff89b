//go:build unix

package shim

import (
	"io"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// polled returns a pipe or a socket as a reader that waits in the runtime's poller, and the function that
// undoes that. A read that blocks its thread makes every call wake two more threads.
func polled(in io.Reader) (_ io.Reader, restore func()) {
	unchanged := func() {}
	file, ok := in.(*os.File)
	if !ok {
		return in, unchanged
	}
	// The mode is shared by all who hold the same end, so a terminal is left alone, and a socket that is an output too.
	info, err := file.Stat()
	if err != nil || info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 || isSame(info, os.Stdout) || isSame(info, os.Stderr) {
		return in, unchanged
	}
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return in, unchanged
	}
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	changed := err == nil && flags&unix.O_NONBLOCK == 0 && syscall.SetNonblock(fd, true) == nil
	reader := os.NewFile(uintptr(fd), file.Name())
	return reader, func() {
		if _ = reader.Close(); changed {
			_ = syscall.SetNonblock(int(file.Fd()), false)
		}
	}
}

func isSame(info fs.FileInfo, file *os.File) bool {
	other, err := file.Stat()
	return err == nil && os.SameFile(info, other)
}
