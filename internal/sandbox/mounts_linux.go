package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// hide puts an empty folder over each path of the data folder, in this thread's own mount namespace.
func hide(paths []string, inode uint64) error {
	if err := unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
		return step("mounting in a user namespace", err)
	}
	for _, path := range paths {
		// By descriptor, so that what is covered is what was checked.
		fd, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return step("finding the data folder", err)
		}
		defer unix.Close(fd)
		var stat unix.Stat_t
		if inode != 0 && (unix.Fstat(fd, &stat) != nil || stat.Ino != inode) {
			return errors.New("the data folder has been moved")
		}
		if err := cover("/proc/self/fd/" + strconv.Itoa(fd)); err != nil {
			return step("covering the data folder", err)
		}
	}
	if os.Geteuid() != 0 {
		adoptSSHIncludes(paths[0])
	}
	return pinParents(paths[0])
}

// cover can be listed, so that a walk of the folder above does not fail at it.
func cover(target string) error {
	return unix.Mount("patchbay", target, "tmpfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0500,size=4k")
}

// pinParents keeps the folders above the data folder from being renamed, which would let a decoy take its place.
// The kernel refuses that for a folder with a mount on it anywhere in the namespace. So the tree gets those
// mounts, and the command a copy of it that lies on top: in its own tree, each would stop renames across it
// with EXDEV, and show in the mount table. Where this cannot be done, a start still notices a decoy by its inode.
func pinParents(dir string) error {
	working, err := unix.Getwd()
	if err != nil || unix.Chdir(working) != nil || ownCapabilities()&(1<<unix.CAP_SYS_CHROOT) == 0 ||
		unix.Mount("/", "/", "", unix.MS_BIND|unix.MS_REC, "") != nil {
		return nil //nolint:nilerr // see above
	}
	for parent := filepath.Dir(dir); parent != "/"; parent = filepath.Dir(parent) {
		_ = cover(parent)
	}
	// Only a step such as ".." enters a mount on the root. The top one counts as no chroot, so namespaces can nest.
	return step("pinning the folders above the data folder", errors.Join(unix.Chroot("/.."), unix.Chdir(working)))
}

var mountEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// aliases returns a folder's path, and then each other at which a bind mount shows it (proc_pid_mountinfo(5)).
func aliases(dir string, identity fs.FileInfo) []string {
	type mount struct{ device, root, point string }
	var mounts []mount
	table, _ := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Split(line, " "); len(fields) > 4 {
			mounts = append(mounts, mount{fields[2], mountEscapes.Replace(fields[3]), mountEscapes.Replace(fields[4])})
		}
	}
	rebase := func(path, from, to string) string {
		rest, _ := filepath.Rel(from, path)
		return filepath.Join(to, rest)
	}
	paths := []string{dir}
	for _, own := range mounts {
		if !within(dir, own.point) {
			continue
		}
		onDevice := rebase(dir, own.point, own.root)
		for _, other := range mounts {
			if other.device != own.device || !within(onDevice, other.root) {
				continue
			}
			path := rebase(onDevice, other.root, other.point)
			if info, err := os.Stat(path); err == nil && os.SameFile(info, identity) && !within(path, paths...) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}
