package config

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"patchbay/internal/secret"
)

// A Server is a command or a URL, with its credentials. A disabled one masks the server of the
// same key that its layer would inherit.
type Server struct {
	ID      string
	Key     string
	Name    string
	Layer   Layer
	Enabled bool
	Version int64 // counts saves
	Target
	Variables [VariableKinds]Variables
	Login     *Login // nil unless it is signed in

	once         sync.Once
	fingerprint  [sha256.Size]byte
	usesProject  bool
	scrubberOnce sync.Once
	scrubber     *secret.Scrubber
}

// A Target says how to reach a server. It holds no secret, only placeholders for them.
type Target struct {
	Command      string   `json:"command,omitzero"`
	Args         []string `json:"args,omitempty"`
	Dir          string   `json:"dir,omitzero"`
	Path         string   `json:"path,omitzero"`
	PassEnv      []string `json:"passEnv,omitempty"`
	URL          string   `json:"url,omitzero"`
	AllowPrivate bool     `json:"allowPrivate,omitzero"`
	CA           string   `json:"ca,omitzero"`
	Protocol     string   `json:"protocol,omitzero"`
	AllowRoots   bool     `json:"allowRoots,omitzero"`
	Scope        string   `json:"scope,omitzero"`
	Project      string   `json:"project,omitzero"` // what ProjectMark stands for outside a run
	Preset       string   `json:"preset,omitzero"`  // that it was made from
	OAuth        OAuth    `json:"oauth,omitzero"`
	Limits
}

// Values of Target.Protocol, besides a revision.
const (
	ProtocolAuto   = ""
	ProtocolLegacy = "legacy"
	ProtocolModern = "modern"
)

// A VariableKind says where a server's variable goes.
type VariableKind int

// The kinds of variable.
const (
	Env     VariableKind = iota // the environment of a command
	Headers                     // each request to a URL
	Secrets                     // the {{NAME}} placeholders in arguments or the URL
	VariableKinds
)

// String returns the name of the kind's field in the API and the store.
func (k VariableKind) String() string { return [...]string{"env", "headers", "secrets"}[k] }

// Variables are the stored values of one kind, by name.
type Variables map[string]Variable

// A Variable is one stored value.
type Variable struct {
	Value     secret.Value
	Setting   bool // it is no credential, so it may appear in a call's arguments and result
	Overruled bool // an admin chose Setting
}

// Values returns the server's stored values, with or without its settings.
func (s *Server) Values(settings bool) iter.Seq[secret.Value] {
	return func(yield func(secret.Value) bool) {
		for _, variables := range s.Variables {
			for _, variable := range variables {
				if (!variable.Setting || settings && !belowProject.MatchString(variable.Value.Reveal())) && !yield(variable.Value) {
					return
				}
			}
		}
		for _, value := range s.Login.Secrets() {
			if !yield(value) {
				return
			}
		}
	}
}

// Scrubber returns the scrubber for what the server sends to agents.
func (s *Server) Scrubber() *secret.Scrubber {
	s.scrubberOnce.Do(func() { s.scrubber = secret.NewScrubber(slices.Collect(s.Values(false))) })
	return s.scrubber
}

// IsMask reports whether the server is only a key, with nothing to run.
func (s *Server) IsMask() bool { return s.Command == "" && s.URL == "" && !s.IsBuiltin() }

// Fingerprint returns a hash of all that a process or connection is made from.
func (s *Server) Fingerprint() [sha256.Size]byte {
	s.once.Do(s.derive)
	return s.fingerprint
}

// SameProcess reports whether a process or connection made for s also serves other.
func (s *Server) SameProcess(other *Server) bool {
	return s == other || s.Fingerprint() == other.Fingerprint()
}

func (s *Server) derive() {
	hash := sha256.New()
	target := s.Target
	target.Preset = ""                       // only a label
	_ = json.NewEncoder(hash).Encode(target) // plain data always encodes
	for kind, variables := range s.Variables {
		for _, name := range slices.Sorted(maps.Keys(variables)) {
			_, _ = fmt.Fprintf(hash, "%d %q %q\n", kind, name, variables[name].Value.Reveal())
		}
	}
	_, _ = hash.Write([]byte(s.signInID()))
	hash.Sum(s.fingerprint[:0])
	s.usesProject = s.mentionsProject()
}

var placeholder = regexp.MustCompile(`\{\{([A-Za-z_][A-Za-z0-9_]*)\}\}`)

// ExpandedArgs returns the arguments with the secrets and the project folder in place.
func (s *Server) ExpandedArgs(project string) []secret.Value {
	args := make([]secret.Value, len(s.Args))
	for i, arg := range s.Args {
		args[i] = s.expand(arg, project, func(text string) string { return text })
	}
	return args
}

// ExpandedURL returns the URL with the secrets in place, escaped so that they stay one value.
func (s *Server) ExpandedURL() secret.Value {
	return s.expand(s.URL, "", func(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") })
}

func (s *Server) expand(text, project string, escape func(string) string) secret.Value {
	return secret.New(placeholder.ReplaceAllStringFunc(text, func(mark string) string {
		if mark == ProjectMark {
			return project
		}
		return escape(s.Variables[Secrets][mark[2:len(mark)-2]].Value.Reveal())
	}))
}

// placeholders returns the names of the secrets that the arguments and the URL refer to.
func (t *Target) placeholders() map[string]bool {
	names := map[string]bool{}
	for _, text := range append([]string{t.URL}, t.Args...) {
		for _, match := range placeholder.FindAllStringSubmatch(text, -1) {
			names[match[1]] = true
		}
	}
	delete(names, "project")
	return names
}

// size is what the server counts toward MaxLayerSize.
func (s *Server) size() int {
	size := len(s.Key) + len(s.Name) + len(s.Command) + len(s.Dir) + len(s.Path) + len(s.URL) + len(s.CA)
	for _, text := range slices.Concat(s.Args, s.PassEnv, s.Read, s.Write) {
		size += len(text) + 1
	}
	for _, variables := range s.Variables {
		for name, variable := range variables {
			size += len(name) + len(variable.Value.Reveal())
		}
	}
	return size
}
