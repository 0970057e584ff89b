// Package home is the data folder: where it is, what lies in it, and how a command finds the gateway that uses it.
package home

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/gofrs/flock"
)

// Variables of the environment that configure Patchbay.
const (
	EnvHome         = "PATCHBAY_HOME"
	EnvURL          = "PATCHBAY_URL"
	EnvToken        = "PATCHBAY_TOKEN"
	EnvAdminToken   = "PATCHBAY_ADMIN_TOKEN"
	EnvKey          = "PATCHBAY_KEY"
	EnvNewKey       = "PATCHBAY_NEW_KEY"
	EnvDatabase     = "PATCHBAY_DATABASE"
	EnvAllowPrivate = "PATCHBAY_ALLOW_PRIVATE_URLS"
)

// DefaultAddress is where a gateway listens unless it is told otherwise.
const DefaultAddress = "127.0.0.1:7433"

// A Dir is the absolute path of a data folder.
type Dir string

// Find returns the folder that EnvHome names, or else the platform's usual one. It need not exist.
func Find() (Dir, error) {
	if dir := os.Getenv(EnvHome); dir != "" {
		dir, err := filepath.Abs(dir)
		return Dir(dir), err
	}
	base, err := os.UserConfigDir()
	switch runtime.GOOS {
	case "darwin":
	case "windows":
		base = cmp.Or(os.Getenv("LOCALAPPDATA"), base) // keys must not roam
	default:
		if base, err = os.Getenv("XDG_DATA_HOME"), nil; !filepath.IsAbs(base) {
			base, err = os.UserHomeDir()
			base = filepath.Join(base, ".local", "share")
		}
	}
	if err != nil {
		return "", fmt.Errorf("there is no place for the data folder (%w); set %s", err, EnvHome)
	}
	return Dir(filepath.Join(base, "patchbay")), nil
}

func (d Dir) path(name string) string { return filepath.Join(string(d), name) }

// Database returns the path of the SQLite file.
func (d Dir) Database() string { return d.path("patchbay.db") }

// KeyFile returns the path of the generated master key.
func (d Dir) KeyFile() string { return d.path("master.key") }

// Journal returns the folder of the audit journal.
func (d Dir) Journal() string { return d.path("audit") }

// ReplicaFile returns the path of the file with the name of a replica's audit chain.
func (d Dir) ReplicaFile() string { return d.path("replica") }

// Socket returns the path of the admin socket.
func (d Dir) Socket() string { return d.path("admin.sock") }

// StreamMark returns the path of the file that says how far the journal has been streamed.
func (d Dir) StreamMark() string { return d.path("audit-stream.json") }

// Containers returns the folder in which the ids of running containers are noted.
func (d Dir) Containers() string { return d.path("containers") }

func (d Dir) addressFile() string { return d.path("url") }

// Claim makes the folder, closes it to other users, and locks it until release or the end of the process.
func (d Dir) Claim() (release func() error, _ error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, fmt.Errorf("the data folder cannot be made: %w", err)
	}
	if info, err := os.Stat(string(d)); err == nil && info.Mode()&fs.ModeSticky != 0 {
		return nil, fmt.Errorf("%s is shared with other users; set %s to a folder of Patchbay's own", d, EnvHome)
	}
	if err := os.Chmod(string(d), 0o700); err != nil {
		return nil, fmt.Errorf("the data folder cannot be closed to other users: %w", err)
	}
	lock := flock.New(d.path("lock"))
	// A command that only looks whether a gateway runs holds the lock for a moment.
	patience, cancel := context.WithTimeout(context.Background(), 250*time.Millisecond)
	defer cancel()
	if locked, err := lock.TryLockContext(patience, 5*time.Millisecond); err != nil && patience.Err() == nil {
		return nil, fmt.Errorf("the data folder cannot be locked: %w", err)
	} else if !locked {
		return nil, fmt.Errorf("another gateway is already running on the data folder %s; stop it, or set %s to another folder", d, EnvHome)
	}
	_ = os.Remove(d.addressFile()) // a crash leaves it
	return func() error {
		_, _ = os.Remove(d.Socket()), os.Remove(d.addressFile())
		return lock.Unlock()
	}, nil
}

// Announce notes where the folder's gateway listens, and with which flags to start it again.
func (d Dir) Announce(url string, start Start) error {
	again, err := json.Marshal(start)
	if err != nil {
		return err
	}
	// Each in one step: commands read the first at any time, and the second being there says that the gateway is ready.
	draft := d.addressFile() + ".new"
	return cmp.Or(os.WriteFile(draft, again, 0o600), os.Rename(draft, d.path(startFile)), os.WriteFile(draft, []byte(url+"\n"), 0o600), os.Rename(draft, d.addressFile()))
}

// Listen opens the admin socket of a claimed folder.
func (d Dir) Listen() (listener net.Listener, err error) {
	if err := os.Remove(d.Socket()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	err = d.withSocket(func(path string) (err error) {
		if listener, err = net.Listen("unix", path); err != nil {
			return err
		}
		listener.(*net.UnixListener).SetUnlinkOnClose(false)
		return os.Chmod(path, 0o600)
	})
	return listener, err
}

// Dial connects to the admin socket.
func (d Dir) Dial(ctx context.Context) (conn net.Conn, err error) {
	err = d.withSocket(func(path string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	return conn, err
}

// withSocket calls use with a path to the socket that is short enough for a socket's address.
func (d Dir) withSocket(use func(path string) error) error {
	const longest = 103
	if len(d.Socket()) <= longest {
		return use(d.Socket())
	}
	if runtime.GOOS != "linux" {
		return fmt.Errorf("the path %s is too long for a socket; set %s to a shorter one", d.Socket(), EnvHome)
	}
	folder, err := os.Open(string(d))
	if err != nil {
		return err
	}
	defer folder.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), filepath.Base(d.Socket())))
}
