package sandbox

import (
	"encoding/gob"
	"errors"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// helperName is the first argument by which this program knows that it is to confine itself and become a command.
const helperName = "patchbay-confine"

// rootKeeps are the capabilities that a command of root's keeps: those over files, users and ports, and
// none that reaches past a namespace or Landlock, or could take the mark off.
const rootKeeps = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID | 1<<unix.CAP_KILL |
	1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_NET_RAW |
	1<<unix.CAP_SYS_CHROOT | 1<<unix.CAP_AUDIT_WRITE | 1<<unix.CAP_SETFCAP

// sharedMemory is where the C library keeps semaphores, such as those of Python's multiprocessing.
const sharedMemory = "/dev/shm"

// orders are all that the helper is told.
type orders struct {
	Path      string // "" for a trial
	Args, Env []string
	Dir       string
	Mark      uint64
	Keep      uint64 // capabilities

	Hidden []string // the data folder, and then its other paths
	Inode  uint64   // of the data folder; 0 in a trial

	Namespaces, NoNetwork bool
	Covered               bool // the starter has made the mounts

	ABI         int
	Read, Write []string // if there are any, Landlock denies the rest
	Sandbox     bool
	OwnMemory   bool // it gets an empty sharedMemory, and may write there
}

// A failure is the helper's only answer.
type failure struct {
	Cause string
	Exec  syscall.Errno
}

// The helper runs in init, which is on the main thread. Capabilities, Landlock and the signal for a parent's
// death each belong to one thread, and exec keeps those of its caller. It also comes before the set-up of most
// other packages, which is half of a start, for as long as this one imports neither net nor any of Patchbay's.
func init() {
	if len(os.Args) != 2 || os.Args[0] != helperName {
		return
	}
	fd, _ := strconv.Atoi(os.Args[1])
	unix.CloseOnExec(fd)
	starter, o, failed := os.NewFile(uintptr(fd), "starter"), new(orders), failure{}
	if gob.NewDecoder(starter).Decode(o) != nil {
		os.Exit(1)
	}
	if err := o.confine(); err != nil {
		failed.Cause = err.Error()
	} else if o.Path == "" {
		os.Exit(0)
	} else {
		errors.As(syscall.Exec(o.Path, o.Args, o.Env), &failed.Exec)
	}
	_ = gob.NewEncoder(starter).Encode(failed) // else the starter is gone
	os.Exit(1)
}

func (o *orders) confine() error {
	if o.Dir != "" {
		if err := unix.Chdir(o.Dir); err != nil {
			return step("entering its working folder", err)
		}
	}
	// A folder that is open already stays so under a mount.
	if dir, err := unix.Getwd(); err == nil && within(dir, o.Hidden...) {
		return errors.New("its working folder is in the data folder")
	}
	if o.Namespaces && !o.Covered {
		if err := hide(o.Hidden, o.Inode); err != nil {
			return err
		}
	}
	if o.OwnMemory && unix.Mount("patchbay", sharedMemory, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0700") == nil {
		o.Write = append(o.Write, sharedMemory)
	}
	if o.NoNetwork {
		if err := raiseLoopback(); err != nil {
			return step("raising its own loopback", err)
		}
	}
	if err := setMark(o.Mark); err != nil {
		return step("marking it", err)
	}
	// With this, not even root regains a capability at exec.
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return step("setting no_new_privs", err)
	}
	if len(o.Write) > 0 {
		if err := o.restrict(); err != nil {
			return step("applying Landlock", err)
		}
	}
	if o.Sandbox && o.ABI < abiSockets {
		if err := denyUnixSockets(); err != nil {
			return step("closing Unix sockets", err)
		}
	}
	return step("dropping capabilities", keepCapabilities(o.Keep))
}

func ownCapabilities() uint64 {
	var sets [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) // or there are none
	return uint64(sets[1].Effective)<<32 | uint64(sets[0].Effective)
}

// keepCapabilities also empties the ambient set, which cannot outgrow the inheritable one.
func keepCapabilities(keep uint64) error {
	keep &= ownCapabilities()
	low, high := uint32(keep), uint32(keep>>32)
	sets := [2]unix.CapUserData{{Effective: low, Permitted: low}, {Effective: high, Permitted: high}}
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
}

// raiseLoopback lets the parts of a server with no network still reach each other.
func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
