package sandbox

import (
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

func probe() Support {
	s := Support{Means: Namespaces, LandlockABI: landlockABI()}
	// The whole is tried, since AppArmor lets a namespace be made and then denies all in it. Any folder serves.
	trial, cmd := &orders{Namespaces: true, Dir: "/", Hidden: []string{"/dev"}}, new(exec.Cmd)
	if err := trial.start(cmd); err != nil {
		if refusal, ok := errors.AsType[*Error](err); ok {
			err = errors.New(refusal.Cause)
		}
		if s.Means, s.Denied = Landlock, err.Error(); s.LandlockABI == 0 {
			s.Means = None
		}
		return s
	}
	go cmd.Wait() //nolint:errcheck // it has answered
	return s
}

// A Child is a command that has been started. The zero Child is one that is not confined.
type Child struct{ mark uint64 }

// Start starts a command under a policy. If it cannot be confined so, the error is an [*Error].
func (c *Confiner) Start(cmd *exec.Cmd, p Policy) (child Child, err error) {
	if err := c.Check(p); err != nil {
		return child, err
	}
	if now, err := os.Stat(c.dir); err != nil || !os.SameFile(now, c.identity) {
		return child, &Error{"the data folder is no longer at " + c.dir + "; start the gateway again"}
	}
	o := &orders{
		Path: cmd.Path, Args: cmd.Args, Dir: cmd.Dir, Env: cmd.Environ(), Mark: c.newMark(p), Keep: ownCapabilities() & rootKeeps,
		Namespaces: c.Means == Namespaces, NoNetwork: p.NoNetwork, Hidden: aliases(c.dir, c.identity), ABI: c.LandlockABI,
		Inode: c.identity.Sys().(*syscall.Stat_t).Ino,
	}
	if p.NoNetwork { // or these try for minutes before they turn to their caches
		o.setVariable("npm_config_offline", "true")
		o.setVariable("UV_OFFLINE", "1")
	}
	switch {
	case p.Sandbox:
		err = c.planSandbox(o, p)
	case c.Means != Landlock:
	case p.Nests && bubblewrapWorks():
		p.note("The command is not kept from the data folder, since Landlock would break its own sandbox. `patchbay doctor` says what mends that.")
	default:
		err = c.planLandlock(o, p)
	}
	if err != nil {
		return child, &Error{err.Error()}
	}
	if child.mark = o.Mark; p.Nests && o.Namespaces && ownCapabilities()&(1<<unix.CAP_SYS_ADMIN) != 0 {
		return child, o.startLocked(cmd)
	}
	return child, o.start(cmd)
}

// bubblewrapWorks finds the machines where it has a right to namespaces that this program lacks.
func bubblewrapWorks() bool {
	return exec.Command("bwrap", "--ro-bind", "/", "/", "true").Run() == nil
}

// startLocked is for root, whose own sandboxes count on CAP_SYS_ADMIN. The command may keep that if the mounts
// are made before its user namespace is, since the kernel then locks them in place (mount_namespaces(7)).
func (o *orders) startLocked(cmd *exec.Cmd) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with its namespace
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			done <- &Error{"making a mount namespace: " + err.Error()}
		} else if err := hide(o.Hidden, o.Inode); err != nil {
			done <- &Error{err.Error()}
		} else {
			o.Covered, o.Keep = true, ownCapabilities()&^(1<<unix.CAP_SYS_RESOURCE)
			done <- o.start(cmd)
		}
	}()
	return <-done
}

// start starts the helper in the command's place, and returns when it has become the command. The orders
// go over a socket, so that no variable of the command's can act on the helper before that is confined.
func (o *orders) start(cmd *exec.Cmd) error {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	_ = unix.SetNonblock(ends[0], true) // or the wait takes a thread
	ours, theirs := os.NewFile(uintptr(ends[0]), "helper"), os.NewFile(uintptr(ends[1]), "helper")
	defer ours.Close()
	defer func(env []string) { cmd.Path, cmd.Args, cmd.Dir, cmd.Env = o.Path, o.Args, o.Dir, env }(cmd.Env)
	cmd.ExtraFiles = append(inheritedFiles(), theirs)
	cmd.Path, cmd.Args, cmd.Dir, cmd.Env = "/proc/self/exe", []string{helperName, strconv.Itoa(2 + len(cmd.ExtraFiles))}, "", []string{}
	if o.Namespaces {
		cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, new(syscall.SysProcAttr))
		o.addNamespaces(cmd.SysProcAttr)
	}
	err = cmd.Start()
	for _, file := range cmd.ExtraFiles {
		_ = file.Close()
	}
	if err != nil {
		return &Error{startCause(err, o.Namespaces)}
	}
	var failed failure
	sent := gob.NewEncoder(ours).Encode(o)
	switch err := gob.NewDecoder(ours).Decode(&failed); {
	case sent == nil && errors.Is(err, io.EOF): // exec has closed it
		return nil
	case err != nil:
		failed.Cause = "the helper has ended early"
	}
	if _ = cmd.Wait(); failed.Cause == "" {
		return &fs.PathError{Op: "exec", Path: o.Path, Err: failed.Exec}
	}
	return &Error{failed.Cause}
}

func startCause(err error, namespaces bool) string {
	errno, ok := errors.AsType[syscall.Errno](err)
	switch {
	case !ok:
		return err.Error()
	case !namespaces:
		return "starting the helper: " + errno.Error()
	case errno == unix.ENOSPC:
		return "a limit such as user.max_user_namespaces is reached"
	}
	return "making a user namespace: " + errno.Error()
}

// inheritedFiles returns copies of the descriptors from 3 on that a command would inherit, so that the helper's takes the place of none.
func inheritedFiles() (files []*os.File) {
	for fd := uintptr(3); ; fd++ {
		if flags, err := unix.FcntlInt(fd, unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 {
			return files
		}
		duplicate, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return files
		}
		files = append(files, os.NewFile(uintptr(duplicate), "inherited"))
	}
}

func (o *orders) addNamespaces(attributes *syscall.SysProcAttr) {
	attributes.Cloneflags |= unix.CLONE_NEWUSER | unix.CLONE_NEWNS
	if o.NoNetwork {
		attributes.Cloneflags |= unix.CLONE_NEWNET
	}
	attributes.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_CHROOT, unix.CAP_NET_ADMIN}
	attributes.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
	attributes.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
	// Root keeps its way with other users' files only if those users exist in the namespace too.
	const mayMap = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	if ownCapabilities()&mayMap == mayMap {
		setgroups, _ := os.ReadFile("/proc/self/setgroups")
		attributes.UidMappings, attributes.GidMappings = allIDs("/proc/self/uid_map"), allIDs("/proc/self/gid_map")
		attributes.GidMappingsEnableSetgroups = strings.HasPrefix(string(setgroups), "allow")
	}
}

// allIDs maps each id that this process's own namespace has to itself.
func allIDs(file string) (ids []syscall.SysProcIDMap) {
	text, _ := os.ReadFile(file)
	for fields := range slices.Chunk(strings.Fields(string(text)), 3) {
		first, _ := strconv.Atoi(fields[0])
		size, _ := strconv.Atoi(fields[len(fields)-1])
		ids = append(ids, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: size})
	}
	return ids
}

// Shield closes this process's memory and environment to its account where children have no namespace, whose
// making it would hinder. That holds even against those that Landlock is not there for.
func (c *Confiner) Shield() {
	if c.Means != Namespaces {
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	}
}

// step names what was being done when a system call failed.
func step(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", doing, err)
}
