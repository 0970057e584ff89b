package launch

import (
	"cmp"
	"os"
	"os/exec"

	"patchbay/internal/home"
	"patchbay/internal/sandbox"
	"patchbay/internal/secret"
)

// starter returns what starts a run's command out of the data folder's reach.
func (o Options) starter() func(*exec.Cmd) error {
	if o.Unconfined || o.Gateway.Home == "" {
		return (*exec.Cmd).Start
	}
	return func(cmd *exec.Cmd) error {
		return sandbox.StartOne(string(o.Gateway.Home), cmd, sandbox.Policy{Name: "runs", Nests: true, Note: o.Note})
	}
}

// Enclosing returns the address and token of the confined run that this process is in, unless it names
// another gateway. They stand in for what lies in the data folder: where the gateway listens, and a connected client's token.
func Enclosing() (url string, token secret.Value, ok bool) {
	values := sandbox.Inherited(home.EnvURL, home.EnvToken)
	if values == nil {
		return "", token, false
	}
	// A data folder that can be seen is another gateway's.
	if dir, _ := home.Find(); cmp.Or(os.Getenv(home.EnvURL), values[0]) != values[0] || os.Getenv(home.EnvURL) == "" && dir.Ready() {
		return "", token, false
	}
	return values[0], secret.New(values[1]), true
}
