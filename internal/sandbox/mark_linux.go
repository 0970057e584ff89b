package sandbox

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A double fork or setsid sheds a process's parent, group and session, so none of those says where it came from.
// A confined command therefore gets a mark: its own hard limit on file locks, which Linux has long ceased to
// enforce. Every descendant inherits it, none can raise it, and it outlives the gateway.

// leastUnique is the limit below which a mark may not be one command's alone.
const leastUnique = 1 << 30

// markOf returns a process's mark, or with 0 this one's. One that cannot be read counts as no mark.
func markOf(pid int) uint64 {
	limit := unix.Rlimit{Max: unix.RLIM_INFINITY}
	_ = unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit)
	return limit.Max
}

// familySize is how many marks the servers of one data folder go through.
const familySize = 1 << 24

var marked atomic.Uint64

// family returns the lowest mark of this data folder's servers, by which a gateway knows what an earlier one has
// left. It is 0 where the limit has no room for the families of all folders to differ.
func (c *Confiner) family() uint64 {
	if markOf(0) < math.MaxInt64 || strconv.IntSize < 64 {
		return 0
	}
	sum := sha256.Sum256(fmt.Append(nil, c.dir, " ", c.identity.Sys().(*syscall.Stat_t).Ino))
	return 1<<62 + binary.BigEndian.Uint64(sum[:])>>3&^(familySize-1) // below the marks that are drawn
}

// firstMark keeps a gateway's marks apart from those of the last.
var firstMark = rand.Uint64()

func (c *Confiner) newMark(p Policy) uint64 {
	if family := c.family(); family != 0 && p.Server {
		return family + (firstMark+marked.Add(1))%familySize
	}
	own := max(min(markOf(0), math.MaxInt), 1)
	return own - 1 - rand.N(own/64+1)
}

// EndLeftovers begins to end what the servers of a gateway that was killed have left. No server may have been started yet.
func (c *Confiner) EndLeftovers(grace time.Duration) {
	family, found := c.family(), map[uint64]bool{}
	for pid := range processes {
		if mark := markOf(pid); family != 0 && mark&^(familySize-1) == family && !found[mark] {
			found[mark] = true
			go Child{mark}.EndStrays(grace)
		}
	}
}

// processes yields the id of each.
func processes(yield func(int) bool) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && !yield(pid) {
			return
		}
	}
}

func setMark(mark uint64) error {
	return unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: mark, Max: mark})
}

// Inside reports whether this process descends from a confined command.
func Inside() bool {
	sealed, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
	return sealed == 1 && markOf(0) != unix.RLIM_INFINITY
}

func procFile(pid int, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name)) // empty if the process is gone
	return string(text)
}

// procField returns the words after a label in a process's file. A process names itself, but with no line break.
func procField(pid int, name, label string) []string {
	_, rest, _ := strings.Cut(procFile(pid, name), "\n"+label)
	rest, _, _ = strings.Cut(rest, "\n")
	return append(strings.Fields(rest), "", "")
}

// Admit says whether the peer of a Unix socket may administer: it may not if it is more confined than this process.
func Admit(conn syscall.Conn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	verdict := ErrConfined
	_ = raw.Control(func(fd uintptr) { verdict = admit(int(fd)) }) // if it is closed, the verdict stands
	return verdict
}

var errGone = errors.New("the process that opened this connection has ended, so its origin is not known")

func admit(socket int) error {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil || peer.Pid == 0 { // outside this PID namespace, where no descendant can be
		return err
	}
	// From the files, since prlimit is refused for a process of another user or group.
	limit, sealed := procField(int(peer.Pid), "limits", "Max file locks")[1], procField(int(peer.Pid), "status", "NoNewPrivs:")[0]
	if limit == "" || sealed == "" || hasEnded(socket) {
		return errGone
	}
	// A limit that an administrator has set is no mark, since it comes without no_new_privs.
	if mark, err := strconv.ParseUint(limit, 10, 64); err == nil && mark < markOf(0) && sealed == "1" {
		return ErrConfined
	}
	return nil
}

// hasEnded finds a peer whose id may be another process's by now. Kernels before 6.5 cannot say.
func hasEnded(socket int) bool {
	pidfd, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PEERPIDFD)
	if err != nil {
		return !errors.Is(err, unix.ENOPROTOOPT)
	}
	defer unix.Close(pidfd)
	return errors.Is(unix.PidfdSendSignal(pidfd, 0, nil, 0), unix.ESRCH)
}

// EndStrays ends what is left of the command outside its process group: with SIGTERM, and after grace with SIGKILL.
func (c Child) EndStrays(grace time.Duration) {
	if c.mark < leastUnique {
		return
	}
	signal := unix.SIGTERM
	for began := time.Now(); c.signal(signal) && time.Since(began) < 2*grace; time.Sleep(20 * time.Millisecond) {
		if signal = 0; time.Since(began) > grace {
			signal = unix.SIGKILL
		}
	}
}

// signal signals each process with the mark, and reports whether any was running.
func (c Child) signal(signal syscall.Signal) (found bool) {
	for pid := range processes {
		if markOf(pid) == c.mark && unix.Kill(pid, signal) == nil {
			found = found || procField(pid, "status", "State:")[0] != "Z"
		}
	}
	return found
}

// Inherited returns the values of some variables in the nearest process of this confinement, from this one
// upward, that has them all. A runtime may start a server with few of its own variables.
func Inherited(names ...string) []string {
	for pid := os.Getpid(); pid > 1 && Inside() && markOf(pid) == markOf(0); {
		var values []string
		env := strings.Split(procFile(pid, "environ"), "\x00")
		for _, name := range names {
			if value := variable(env, name); value != "" {
				values = append(values, value)
			}
		}
		if len(values) == len(names) {
			return values
		}
		pid, _ = strconv.Atoi(procField(pid, "status", "PPid:")[0])
	}
	return nil
}
