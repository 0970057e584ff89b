package sandbox

import (
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	readRights = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	// fileRights are those that a rule may give on what is no folder.
	fileRights = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE |
		unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	firstRights = unix.LANDLOCK_ACCESS_FS_REFER - 1 // all of ABI 1
)

func landlockABI() int {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0
	}
	return int(abi)
}

// restrict limits this thread to what the orders let it read and write.
func (o *orders) restrict() error {
	ruleset := unix.LandlockRulesetAttr{Handled_access_fs: firstRights}
	for abi, right := range map[int]uint64{
		abiRefer: unix.LANDLOCK_ACCESS_FS_REFER, abiTruncate: unix.LANDLOCK_ACCESS_FS_TRUNCATE, abiSockets: unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX,
	} {
		if o.ABI >= abi {
			ruleset.Handled_access_fs |= right
		}
	}
	if o.Sandbox && o.ABI >= abiScopes {
		ruleset.Scoped = unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET | unix.LANDLOCK_SCOPE_SIGNAL
	}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&ruleset)), unsafe.Sizeof(ruleset), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(fd))
	for rights, paths := range map[uint64][]string{readRights: o.Read, ruleset.Handled_access_fs: o.Write} {
		for _, path := range paths {
			o.allow(fd, resolved(path), rights)
		}
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, fd, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// allow gives rights on a path, but for the data folder. Landlock has no rule that denies, so where no mount
// covers that, each folder above it can only be listed, and the rights go to its other entries one by one.
func (o *orders) allow(ruleset uintptr, path string, rights uint64) {
	switch {
	case within(path, o.Hidden...):
	case o.Namespaces || !holds(path, o.Hidden...):
		addRule(ruleset, path, rights)
	default:
		addRule(ruleset, path, unix.LANDLOCK_ACCESS_FS_READ_DIR)
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			o.allow(ruleset, filepath.Join(path, entry.Name()), rights)
		}
	}
}

// addRule follows no link, which could lead above the data folder. What it cannot allow stays denied.
func addRule(ruleset uintptr, path string, rights uint64) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		rights &= fileRights
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: rights, Parent_fd: int32(fd)}
	_, _, _ = unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
}
