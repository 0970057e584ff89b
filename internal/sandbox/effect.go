package sandbox

import (
	_ "embed" // for the profile
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// An Effect says what is really in force for a command on this machine.
type Effect struct {
	Means   Means    `json:"means" enum:"namespaces,landlock,none" doc:"What keeps it from the data folder."`
	Summary string   `json:"summary"`
	Gaps    []string `json:"gaps,omitempty" doc:"Where this machine gives less than the whole."`
}

// Unconfined is the Effect for a command that is started as it is.
func Unconfined(why string) Effect { return Effect{Means: None, Summary: "not confined: " + why} }

// Effect says what a policy comes to.
func (c *Confiner) Effect(p Policy) Effect {
	const kept = "kept from the data folder, the admin socket and other processes' environments"
	e := Effect{Means: c.Means}
	switch err := c.Check(p); {
	case err != nil:
		return Effect{Means: None, Summary: "does not start, since " + err.Error()}
	case runtime.GOOS != "linux":
		return Unconfined("that needs Linux")
	case c.Means == None:
		e = Unconfined("user namespaces are denied, and there is no Landlock")
		e.Gaps = []string{"The admin socket turns it away, but it can read the data folder and other servers' environments."}
		return e
	case c.Means == Namespaces:
		e.Summary = kept + ", by namespaces"
	default:
		e.Summary = kept + ", by Landlock"
		if !p.Sandbox || slices.ContainsFunc(slices.Concat(p.Read, p.Write), func(dir string) bool { return within(c.dir, resolved(dir)) }) {
			e.Gaps = append(e.Gaps, "It can list the data folder's names. Directly in "+filepath.Dir(c.dir)+
				" or a folder above that, it cannot add or remove entries, nor open those that came after its start.")
		}
		if c.LandlockABI < abiRefer {
			e.Gaps = append(e.Gaps, "This kernel's Landlock refuses every rename or link from one folder to another.")
		}
		if c.LandlockABI < abiTruncate {
			e.Gaps = append(e.Gaps, "This kernel's Landlock cannot keep it from emptying a file of the data folder.")
		}
	}
	if p.Sandbox {
		e.Summary += "; sandboxed"
		for i, paths := range [][]string{p.Read, p.Write} {
			if len(paths) > 0 {
				e.Summary += []string{", reads ", ", writes "}[i] + strings.Join(paths, " and ")
			}
		}
		if c.LandlockABI < abiScopes {
			e.Gaps = append(e.Gaps, "This kernel's Landlock cannot keep it from signalling the account's other processes.")
		}
		if c.LandlockABI < abiSockets {
			e.Gaps = append(e.Gaps, "This kernel's Landlock cannot tell Unix sockets apart, so it may open none.")
		}
	}
	if p.NoNetwork {
		e.Summary += "; no network"
	}
	return e
}

//go:embed patchbay.apparmor
var profile string

// AppArmorProfile returns the profile that lets this program make user namespaces.
func AppArmorProfile() string {
	const packaged = "/usr/bin/patchbay"
	program, err := os.Executable()
	if err != nil {
		return profile
	}
	// A profile's path is a pattern.
	var pattern strings.Builder
	for _, r := range resolved(program) {
		if strings.ContainsRune(`"\*?[]{}^@`, r) {
			pattern.WriteByte('\\')
		}
		pattern.WriteRune(r)
	}
	return strings.Replace(profile, packaged, pattern.String(), 1)
}
