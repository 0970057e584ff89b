//go:build linux

package packages

import (
	"os"
	"path/filepath"
	"testing"

	"patchbay/e2e/harness"
)

// A system is a root of the test's own, into which dpkg installs.
type system struct {
	t    *testing.T
	root string
}

func newSystem(t *testing.T) system {
	s := system{t, t.TempDir()}
	s.write("/var/lib/dpkg/status", "")
	return s
}

func (s system) write(path, text string) {
	if err := os.Chmod(harness.Write(s.t, s.root+path, text), 0o755); err != nil {
		s.t.Fatal(err)
	}
}

func (s system) dpkg(args ...string) string {
	s.t.Helper()
	return run(s.t, s.root, append([]string{"dpkg", "--root", s.root, "--log", "/dev/null", "--path-include=*", "--force-not-root,script-chrootless"}, args...)...)
}

// profile returns where the profile's link in AppArmor's folder leads.
func (s system) profile() string {
	target, _ := os.Readlink(s.root + "/etc/apparmor.d/patchbay")
	return target
}

// installAppArmor installs a stand-in, since no test may change the kernel's policy. Its programs exit as they are told.
func (s system) installAppArmor(parse, enabled, load string) {
	pack := system{s.t, s.t.TempDir()}
	pack.write("/DEBIAN/control", "Package: apparmor\nVersion: 1\nArchitecture: all\nMaintainer: e2e\nDescription: a stand-in\n")
	pack.write("/etc/apparmor.d/abi/3.0", "")
	pack.write("/usr/bin/aa-enabled", "#!/bin/sh\nexit "+enabled)
	pack.write("/sbin/apparmor_parser", "#!/bin/sh\n[ $1 = --skip-kernel-load ] && test -f $3 && exit "+parse+"\necho loading; exit "+load)
	deb := filepath.Join(s.t.TempDir(), "apparmor.deb")
	run(s.t, pack.root, "dpkg-deb", "--nocheck", "--build", ".", deb)
	s.dpkg("--install", deb)
}

func testAppArmor(t *testing.T, deb string) {
	const packaged = "/usr/share/patchbay/patchbay.apparmor"
	s := newSystem(t)
	s.installAppArmor("1", "0", "0")
	s.dpkg("--install", deb)
	harness.Equal(t, "with a parser that is too old", s.profile(), "")
	harness.Equal(t, "the profile", harness.Read(t, s.root+packaged), harness.Read(t, filepath.Join(harness.Root(), "internal/sandbox/patchbay.apparmor")))
	s.installAppArmor("0", "1", "1")
	harness.Equal(t, "once AppArmor is upgraded", s.profile(), packaged)
	s.installAppArmor("0", "0", "1")
	harness.Contains(t, s.dpkg("--install", deb), "loading", "could not be loaded")
	s.dpkg("--remove", "patchbay")
	harness.Equal(t, "after the removal", s.profile(), "")

	s.write("/etc/apparmor.d/patchbay", "the admin's")
	harness.Contains(t, s.dpkg("--install", deb), "is not this package's")
	s.dpkg("--purge", "patchbay")
	harness.Equal(t, "an admin's own profile", harness.Read(t, s.root+"/etc/apparmor.d/patchbay"), "the admin's")
}
