package home

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const (
	startFile    = "start.json"
	startTimeout = 30 * time.Second
	pollInterval = 2 * time.Millisecond
)

// A Start is how the folder's gateway was last started.
type Start struct {
	Address string   `json:"address"`
	Flags   []string `json:"flags"`
	Local   string   `json:"local,omitempty"`  // its URL on this machine, unless that is Address with http
	Public  string   `json:"public,omitempty"` // its URL for other machines, if it has one
}

// LastStart returns how the gateway was last started, or how to start a first one.
func (d Dir) LastStart() Start {
	var start Start
	if text, err := os.ReadFile(d.path(startFile)); err == nil {
		_ = json.Unmarshal(text, &start) // a damaged one gives the defaults
	}
	start.Address = cmp.Or(start.Address, DefaultAddress)
	return start
}

// Log returns the path of the log of a gateway that a command has started.
func (d Dir) Log() string { return d.path("gateway.log") }

// Used reports whether a gateway has ever run on the folder.
func (d Dir) Used() bool {
	_, err := os.Stat(d.Database())
	return err == nil
}

// Claimed reports whether a gateway holds the folder, though it may be starting or stopping.
func (d Dir) Claimed() bool {
	lock := flock.New(d.path("lock"), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}

// Ready reports whether the folder's gateway is running, and has said where it listens.
func (d Dir) Ready() bool {
	_, err := os.Stat(d.addressFile())
	return err == nil && d.Claimed()
}

// Await reports whether a gateway that something else has started becomes ready.
func (d Dir) Await(ctx context.Context) bool {
	for began := time.Now(); !d.Ready(); time.Sleep(10 * pollInterval) {
		if ctx.Err() != nil || time.Since(began) > startTimeout {
			return false
		}
	}
	return true
}

// Ensure starts the folder's gateway in the background, as it was last started, unless one is running.
// Of several commands that race, one does. It returns when the gateway is ready.
func (d Dir) Ensure(ctx context.Context) error {
	if d.Ready() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return fmt.Errorf("the data folder cannot be made: %w", err)
	}
	turn := flock.New(d.path("start.lock"))
	if _, err := turn.TryLockContext(ctx, pollInterval); err != nil {
		return fmt.Errorf("waiting for the gateway to start: %w", err)
	}
	defer turn.Close()
	var exited chan struct{}
	for ; !d.Ready(); time.Sleep(pollInterval) {
		if exited == nil && !d.Claimed() {
			exited = make(chan struct{})
			if err := d.spawn(exited); err != nil {
				return fmt.Errorf("the gateway cannot be started: %w", err)
			}
		}
		select {
		case <-exited:
			if !d.Claimed() {
				log, _ := os.ReadFile(d.Log())
				return fmt.Errorf("the gateway did not start: %s", strings.TrimPrefix(strings.TrimSpace(string(log)), "patchbay: "))
			}
		default:
		}
		if ctx.Err() != nil {
			return fmt.Errorf("the gateway is not ready; see %s", d.Log())
		}
	}
	return nil
}

func (d Dir) spawn(exited chan<- struct{}) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	start := d.LastStart()
	if listener, err := net.Listen("tcp", start.Address); err == nil {
		_ = listener.Close() // if it stays open, the gateway says so
	} else if start.Public == "" {
		start.Address = "127.0.0.1:0" // the folder says which port it got
	}
	_ = os.Remove(d.addressFile()) // a crash leaves it
	log, err := os.OpenFile(d.Log(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(program, append([]string{"serve", "--listen", start.Address}, start.Flags...)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, EnvToken+"=") })
	cmd.Env, cmd.Dir = append(cmd.Env, EnvHome+"="+string(d)), os.TempDir()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, Detached()
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = cmd.Wait() // its log says why
		close(exited)
	}()
	return nil
}
