package launch

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"patchbay/internal/config"
	"patchbay/internal/home"
	"patchbay/internal/secret"
)

const (
	entryName = config.ReservedKey
	// asideName is the entry's name where the runtime has one of the usual name that can only be turned off.
	asideName = entryName + "-run"
)

// A mount is how a runtime reaches the view of its run. Every runtime's entry, and ACP's, is a spelling of it.
type mount struct {
	base  string
	token secret.Value
}

func (r *Run) mount() mount { return mount{r.options.Gateway.Home.URL(), r.Token} }

func (m mount) url() string { return m.base + "/mcp" }

// headers returns those of the HTTP form, with the token as the runtime is to find it.
func (mount) headers(token string) map[string]string {
	return map[string]string{"Authorization": "Bearer " + token}
}

// command returns the stdio form, which needs the mount's variables.
func (mount) command() (program string, args []string) { return Program(), []string{"stdio"} }

func (m mount) variables() map[string]string {
	return home.PassAuthorities(map[string]string{home.EnvURL: m.base, home.EnvToken: m.token.Reveal()}, m.base)
}

// environment returns this process's own, with the mount's variables in place of all of Patchbay's.
func (m mount) environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(strings.ToUpper(pair), "PATCHBAY_") })
	for name, value := range m.variables() {
		env = append(env, name+"="+value)
	}
	return env
}

// Program returns the path of this program. It prefers a link on PATH, which outlasts an upgrade.
func Program() string {
	self, err := os.Executable()
	if err != nil {
		return entryName
	}
	if linked, err := exec.LookPath(filepath.Base(self)); err == nil && filepath.IsAbs(linked) {
		own, _ := os.Stat(self)
		if found, err := os.Stat(linked); err == nil && os.SameFile(own, found) {
			return linked
		}
	}
	return self
}
