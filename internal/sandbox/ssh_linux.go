package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// adoptSSHIncludes keeps ssh, and so git, working. It refuses an included file that is neither root's nor its
// user's, and in an ordinary user's namespace root's files show as nobody's. So each gets a read-only copy
// of the user's on top, made on a file system that lies for a moment on scratch.
func adoptSSHIncludes(scratch string) {
	files := sshIncludes("/etc/ssh/ssh_config", nil)
	if len(files) == 0 || unix.Mount("patchbay", scratch, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0700") != nil {
		return
	}
	for i, file := range files {
		twin := filepath.Join(scratch, strconv.Itoa(i))
		if text, err := os.ReadFile(file); err == nil && os.WriteFile(twin, text, 0o444) == nil {
			_ = unix.Mount(twin, file, "", unix.MS_BIND, "") // or ssh says what is wrong
		}
	}
	_ = unix.Mount("", scratch, "", unix.MS_REMOUNT|unix.MS_RDONLY, "")
	_ = unix.Unmount(scratch, unix.MNT_DETACH)
}

// sshIncludes adds the files that one includes, at any depth (ssh_config(5)).
func sshIncludes(file string, found []string) []string {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		words := strings.Fields(line)
		if len(words) < 2 || !strings.EqualFold(words[0], "Include") {
			continue
		}
		for _, pattern := range words[1:] {
			if !filepath.IsAbs(pattern) {
				pattern = filepath.Join("/etc/ssh", pattern)
			}
			matches, _ := filepath.Glob(pattern)
			for _, match := range matches {
				if !slices.Contains(found, match) {
					found = sshIncludes(match, append(found, match))
				}
			}
		}
	}
	return found
}
