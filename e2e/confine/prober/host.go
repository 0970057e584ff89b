//go:build linux

package main

import (
	"errors"
	"flag"
	"log"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// host runs a command as another machine would: as some user, and with a filter that takes features of the kernel away.
func host(args []string) {
	flags := flag.NewFlagSet("host", flag.ExitOnError)
	user := flags.Int("user", os.Getuid(), "the user and group to be")
	denied := flags.String("deny", "", `"namespaces" as Docker does, "mounts" in them as AppArmor does, or "all", which is Landlock too`)
	_ = flags.Parse(args) // it exits
	runtime.LockOSThread()
	var err error
	if *user != os.Getuid() {
		err = errors.Join(syscall.Setgroups(nil), syscall.Setgid(*user), syscall.Setuid(*user))
	}
	if *denied != "" {
		err = errors.Join(err, deny(*denied))
	}
	path, missing := exec.LookPath(flags.Arg(0))
	if err = errors.Join(err, missing); err == nil {
		err = syscall.Exec(path, flags.Args(), os.Environ())
	}
	log.Fatal(err)
}

func deny(what string) error {
	const load, equal, hasBit = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_JMP | unix.BPF_JSET
	fail := func(errno syscall.Errno) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(errno)}
	}
	allow, filter := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}, []unix.SockFilter{{Code: load}}
	refuse := func(call uint32, errno syscall.Errno) {
		filter = append(filter, unix.SockFilter{Code: equal, K: call, Jf: 1}, fail(errno))
	}
	if refuse(unix.SYS_MOUNT, unix.EACCES); what == "all" {
		refuse(unix.SYS_LANDLOCK_CREATE_RULESET, unix.ENOSYS)
	}
	if what != "mounts" {
		refuse(unix.SYS_CLONE3, unix.ENOSYS)
		refuse(unix.SYS_UNSHARE, unix.EPERM)
		filter = append(filter, unix.SockFilter{Code: equal, K: unix.SYS_CLONE, Jf: 3}, unix.SockFilter{Code: load, K: 16},
			unix.SockFilter{Code: hasBit, K: unix.CLONE_NEWUSER | unix.CLONE_NEWNS, Jf: 1}, fail(unix.EPERM))
	}
	filter = append(filter, allow)
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
