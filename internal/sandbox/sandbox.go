// Package sandbox starts a command out of reach of the data folder, the admin socket and other processes'
// environments, and where asked, of all but some folders or of the network. It needs Linux, but no root.
//
// The command is started through this program itself, which confines its own process and then becomes the
// command. So nothing stands between the two afterwards, and a call costs what it did.
package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
)

// A Means is what keeps a process from the data folder.
type Means string

// The means, strongest first.
const (
	Namespaces Means = "namespaces"
	Landlock   Means = "landlock"
	None       Means = "none"
)

// The versions of Landlock's ABI that brought what matters here.
const (
	abiRefer    = 2
	abiTruncate = 3
	abiScopes   = 6
	abiSockets  = 9
)

// Support is what the kernel gives this process.
type Support struct {
	Means       Means  `json:"means" enum:"namespaces,landlock,none"`
	LandlockABI int    `json:"landlockAbi" doc:"0 if there is no Landlock."`
	Denied      string `json:"denied,omitzero" doc:"Why user namespaces cannot be used."`
}

// Probe tries what the kernel gives, once.
var Probe = sync.OnceValue(probe)

// A Policy is what one command is held to. The zero Policy is the default.
type Policy struct {
	// Name is that of the folder which the command gets to itself, where it needs one.
	Name string
	// Server says that nothing of it is to outlast the gateway.
	Server bool
	// Sandbox limits it to Read, Write and what its runtime needs.
	Sandbox     bool
	Read, Write []string
	// Project is a folder of which someone else chose the content. A path inside it may not lead out.
	Project   string
	NoNetwork bool
	// Nests says that it may build a sandbox of its own, which must still work.
	Nests bool
	// Note tells a person at its terminal of a shortfall that they may run into. It may be nil.
	Note func(text string)
}

func (p Policy) note(text string) {
	if p.Note != nil {
		p.Note(text)
	}
}

// A Confiner starts commands that are kept from one data folder.
type Confiner struct {
	Support
	dir      string      // with no link in it
	identity fs.FileInfo // of the folder, in case another takes its name
}

// New returns the Confiner of a data folder, which must exist.
func New(dataDir string) (*Confiner, error) { return newConfiner(dataDir, Probe()) }

func newConfiner(dataDir string, support Support) (*Confiner, error) {
	dir, err := filepath.EvalSymlinks(dataDir)
	if err != nil {
		return nil, err
	}
	identity, err := os.Stat(dir)
	return &Confiner{support, dir, identity}, err
}

// StartOne is New and Start for a process that starts a single command, whose streams are files. A probe costs
// as much as a start, so the command itself tries the best means first.
func StartOne(dataDir string, cmd *exec.Cmd, p Policy) error {
	c, err := newConfiner(dataDir, Support{Means: Namespaces})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) { // the gateway is elsewhere, or another's
		return cmd.Start()
	} else if err != nil {
		return err
	}
	if runtime.GOOS == "linux" && !p.Sandbox && cmd.SysProcAttr == nil {
		trial := &exec.Cmd{Path: cmd.Path, Args: cmd.Args, Env: cmd.Env, Dir: cmd.Dir, Stdin: cmd.Stdin, Stdout: cmd.Stdout, Stderr: cmd.Stderr}
		if _, err := c.Start(trial, p); !errors.As(err, new(*Error)) {
			cmd.Process = trial.Process
			return err
		}
	}
	c.Support = Probe()
	_, err = c.Start(cmd, p)
	return err
}

// Dir returns the data folder, with no link in its path.
func (c *Confiner) Dir() string { return c.dir }

// An Error says why a command cannot be confined as asked, and so was not started.
type Error struct{ Cause string }

// Error implements the error interface.
func (e *Error) Error() string { return "it cannot be confined: " + e.Cause }

// Check says why the kernel cannot give what a policy asks for. The default takes what there is.
func (s Support) Check(p Policy) error {
	switch {
	case !p.Sandbox && !p.NoNetwork:
	case runtime.GOOS != "linux":
		return &Error{"--sandbox and --no-network need Linux"}
	case p.NoNetwork && s.Means != Namespaces:
		return &Error{"--no-network needs user namespaces, which are denied here (" + s.Denied + "); `patchbay doctor` says what allows them"}
	case p.Sandbox && s.LandlockABI == 0:
		return &Error{"--sandbox needs Landlock, which this kernel lacks or has turned off"}
	case p.Sandbox && s.LandlockABI < abiTruncate:
		return &Error{fmt.Sprintf("--sandbox needs the Landlock of Linux 6.2 (ABI %d), and this kernel has ABI %d", abiTruncate, s.LandlockABI)}
	}
	return nil
}

// ErrConfined is the answer of the admin socket to a process that a gateway or a run has started.
var ErrConfined = errors.New("this process descends from a confined server or run, and those administer nothing")

// within reports whether a path is one of the folders or lies inside one.
func within(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		rest, err := filepath.Rel(dir, path)
		return err == nil && filepath.IsLocal(rest)
	})
}

// holds reports whether a folder is one of the paths or lies above one.
func holds(dir string, paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return within(path, dir) })
}

// resolved returns a path with its links followed, or as it is if it leads nowhere.
func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}
