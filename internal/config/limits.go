package config

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// maxFolders bounds the folders of one sandbox.
const maxFolders = 256

// Limits say how a command is confined. The zero Limits keep it from the data folder, and no more.
type Limits struct {
	Sandbox    bool     `json:"sandbox,omitzero" yaml:"sandbox,omitempty" doc:"Limits the command to read and write, and to what its runtime needs."`
	Read       []string `json:"read,omitempty" yaml:"read,omitempty,flow" doc:"Folders that it may read. Naming one turns the sandbox on."`
	Write      []string `json:"write,omitempty" yaml:"write,omitempty,flow" doc:"Folders that it may read and change. Naming one turns the sandbox on."`
	NoNetwork  bool     `json:"noNetwork,omitzero" yaml:"noNetwork,omitempty" doc:"Cuts the command off from every network."`
	Unconfined bool     `json:"unconfined,omitzero" yaml:"unconfined,omitempty" doc:"Starts the command with all the reach of the gateway's account, the data folder included."`
}

var engineName = regexp.MustCompile(`^(docker|podman|nerdctl)(\.exe)?$`)

// IsEngine reports whether a command is the client of a container engine.
func IsEngine(command string) bool { return engineName.MatchString(filepath.Base(command)) }

// Exempt says why the command is started as it is, or is "". An engine's client is not the server, and
// one with no daemon needs privileges that confinement takes away.
func (t *Target) Exempt() string {
	switch {
	case t.Unconfined:
		return "it is set to --unconfined"
	case IsEngine(t.Command):
		return "its container engine decides what it reaches"
	}
	return ""
}

// limits applies a patch. Turning the sandbox off drops its folders, and naming one turns it on.
func (p *ServerPatch) limits(l Limits) Limits {
	if set(&l.Sandbox, p.Sandbox); !l.Sandbox {
		l.Read, l.Write = nil, nil
	}
	set(&l.Read, p.Read)
	set(&l.Write, p.Write)
	set(&l.NoNetwork, p.NoNetwork)
	set(&l.Unconfined, p.Unconfined)
	l.Sandbox = l.Sandbox || len(l.Read)+len(l.Write) > 0
	return l
}

// SetLimits has the patch replace a server's limits whole.
func (p *ServerPatch) SetLimits(l Limits) {
	p.Sandbox, p.Read, p.Write, p.NoNetwork, p.Unconfined = &l.Sandbox, &l.Read, &l.Write, &l.NoNetwork, &l.Unconfined
}

func (t *Target) checkLimits() error {
	narrowed := t.Sandbox || t.NoNetwork
	switch {
	case t.Command == "" && (narrowed || t.Unconfined):
		return Invalid("sandbox", "only a server with a command is confined")
	case narrowed && t.Unconfined:
		return Invalid("unconfined", "cannot go with --sandbox or --no-network; turn the one or the other off, as with --unconfined=false")
	case narrowed && IsEngine(t.Command):
		return Invalid("sandbox", "a container is out of Patchbay's reach; use the engine's own options, such as --network none and -v DIR:DIR:ro")
	case len(t.Read)+len(t.Write) > maxFolders:
		return Invalid("read", "a sandbox may have %d folders", maxFolders)
	}
	for i, dir := range slices.Concat(t.Read, t.Write) {
		field := fmt.Sprintf("read[%d]", i)
		if i >= len(t.Read) {
			field = fmt.Sprintf("write[%d]", i-len(t.Read))
		}
		switch err := checkText(field, dir); {
		case err != nil:
			return err
		case !filepath.IsAbs(dir) && !strings.HasPrefix(dir, ProjectMark):
			return Invalid(field, "must be an absolute path, or begin with %s", ProjectMark)
		case i < len(t.Read) && slices.ContainsFunc(t.Write, func(wide string) bool { return Within(dir, wide) }):
			return Invalid(field, "lies in a folder that may be written, so it would not be read-only")
		}
	}
	return nil
}
