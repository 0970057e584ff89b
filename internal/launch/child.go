package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"

	"patchbay/internal/sandbox"
)

// Exit statuses of a command that never ran, as a shell gives them.
const (
	statusNotRunnable = 126
	statusNotFound    = 127
)

// find returns a command on this process's own terminal, or the status and the reason why there is none.
func find(command []string) (_ *exec.Cmd, status int, _ error) {
	path, err := exec.LookPath(command[0])
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return nil, statusNotFound, fmt.Errorf("the command %q was not found", command[0])
	} else if err != nil {
		return nil, statusNotRunnable, fmt.Errorf("the command %q cannot be run: %w", command[0], errors.Unwrap(err))
	}
	return &exec.Cmd{Path: path, Args: command, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}, 0, nil
}

// supervise runs a command whose streams are all files, passes on signals, and returns its exit status.
// It asks the command to end if abandoned is closed.
func supervise(ctx context.Context, cmd *exec.Cmd, start func(*exec.Cmd) error, reaper *reaper, abandoned <-chan struct{}) (int, error) {
	signals := make(chan os.Signal, 16)
	for _, each := range passedOn {
		if !signal.Ignored(each) { // as under nohup, which holds for the command too
			signal.Notify(signals, each)
		}
	}
	defer close(signals)
	defer signal.Stop(signals)
	if err := ctx.Err(); err != nil {
		return 1, err
	}
	if err := start(cmd); errors.As(err, new(*sandbox.Error)) {
		return statusNotRunnable, fmt.Errorf("the command %q was not run, since %w; --unconfined runs it as it is", cmd.Args[0], err)
	} else if err != nil {
		return statusNotRunnable, fmt.Errorf("the command %q cannot be run: %w", cmd.Args[0], cmp.Or(errors.Unwrap(err), err))
	}
	reaper.watch(cmd.Process.Pid)
	defer reaper.watch(0)
	go func() {
		for {
			select {
			case each, open := <-signals:
				if !open {
					return
				}
				passOn(cmd.Process, each)
			case <-abandoned:
				abandoned = nil
				terminate(cmd.Process)
			}
		}
	}()
	return wait(cmd.Process)
}
