package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"patchbay/internal/secret"
)

// A ServerPatch is what one save says about a server. An absent field keeps what is stored, and an empty one clears it.
type ServerPatch struct {
	Name         *string          `json:"name,omitempty" doc:"Free text. A rename changes nothing else."`
	Key          *string          `json:"key,omitempty" doc:"Folded from the name if absent. It never changes."`
	Enabled      *bool            `json:"enabled,omitempty"`
	Command      *string          `json:"command,omitempty" doc:"The program of a stdio server. It is run with no shell."`
	Args         *[]string        `json:"args,omitempty"`
	Dir          *string          `json:"dir,omitempty" doc:"The command's working folder."`
	Path         *string          `json:"path,omitempty" doc:"The command's PATH."`
	PassEnv      *[]string        `json:"passEnv,omitempty" doc:"Variables that the command inherits from the gateway."`
	Sandbox      *bool            `json:"sandbox,omitempty" doc:"Limits the command to read and write, and to what its runtime needs. false drops both lists."`
	Read         *[]string        `json:"read,omitempty" doc:"All the folders that it may read. Naming one turns the sandbox on."`
	Write        *[]string        `json:"write,omitempty" doc:"All the folders that it may read and change. Naming one turns the sandbox on."`
	NoNetwork    *bool            `json:"noNetwork,omitempty" doc:"Cuts the command off from every network."`
	Unconfined   *bool            `json:"unconfined,omitempty" doc:"Starts the command with all the reach of the gateway's account, the data folder included."`
	URL          *string          `json:"url,omitempty"`
	AllowPrivate *bool            `json:"allowPrivate,omitempty" doc:"Lets the URL be a private or loopback address."`
	CA           *string          `json:"ca,omitempty" doc:"More certificate authorities to trust, as PEM."`
	Protocol     *string          `json:"protocol,omitempty" doc:"auto, legacy, modern, or a revision."`
	AllowRoots   *bool            `json:"allowRoots,omitempty" doc:"Lets the server ask a client for its roots."`
	Scope        *string          `json:"scope,omitempty" doc:"Who shares a process or session: run (the default), agent or shared."`
	Project      *string          `json:"project,omitempty" doc:"What {{project}} stands for outside a run. The working folder, if absent."`
	Preset       *string          `json:"preset,omitempty" doc:"The preset that it was made from, by which ready templates find it."`
	OAuth        *OAuth           `json:"oauth,omitempty" doc:"The whole of how its tokens are had."`
	Env          map[string]Input `json:"env,omitempty" doc:"The whole set: a name that is left out is removed."`
	Headers      map[string]Input `json:"headers,omitempty" doc:"The whole set, as for env."`
	Secrets      map[string]Input `json:"secrets,omitempty" doc:"The values of {{NAME}} in the arguments or the URL; the whole set."`
	Settings     map[string]bool  `json:"settings,omitempty" doc:"Overrules whether a value is a setting (true) or a secret (false)."`
}

// An Input is a new value for a variable, or the word to keep the stored one.
type Input struct {
	Keep  bool
	Value secret.Value
}

// UnmarshalJSON reads a string, or true.
func (in *Input) UnmarshalJSON(data []byte) error {
	var text string
	if in.Keep = string(data) == "true"; !in.Keep && json.Unmarshal(data, &text) != nil {
		return errors.New("must be a string, or true to keep the stored value")
	}
	in.Value = secret.New(text)
	return nil
}

// A Draft is a valid server that is not saved yet.
type Draft struct {
	Server *Server
	Notes  []string // what the save does besides what it was told
}

// Create returns a new server of a layer. The exists function says whether an absolute path exists.
func (p *ServerPatch) Create(id string, layer Layer, exists func(string) bool) (*Draft, error) {
	name := p.Name
	if name == nil {
		name = p.Key
	}
	blank := &Server{ID: id, Layer: layer, Enabled: true}
	set(&blank.Name, name)
	var err error
	if blank.Name, err = CheckName(blank.Name); err != nil {
		return nil, err
	}
	if p.Key != nil {
		blank.Key, err = *p.Key, CheckKey(*p.Key)
	} else {
		blank.Key, err = FoldKey(blank.Name)
	}
	if err != nil {
		return nil, err
	}
	return p.Apply(blank, exists)
}

// Apply returns the next version of a server.
func (p *ServerPatch) Apply(old *Server, exists func(string) bool) (*Draft, error) {
	s := &Server{ID: old.ID, Key: old.Key, Name: old.Name, Layer: old.Layer, Enabled: old.Enabled, Version: old.Version + 1}
	d := &Draft{Server: s}
	if p.Key != nil && *p.Key != old.Key {
		return nil, Invalid("key", "never changes; change the name, or add another server")
	}
	set(&s.Name, p.Name)
	set(&s.Enabled, p.Enabled)
	s.Target = p.target(old.Target)
	var err error
	if s.Name, err = CheckName(s.Name); err != nil {
		return nil, err
	}
	if err := cmp.Or(s.check(s.Enabled), s.checkLimits()); err != nil {
		return nil, err
	}
	inputs := [VariableKinds]map[string]Input{p.Env, p.Headers, p.Secrets}
	for kind := range VariableKinds {
		if s.Variables[kind], err = d.merge(kind, old.Variables[kind], inputs[kind], exists); err != nil {
			return nil, err
		}
	}
	entered := d.moveCredentials(p.Secrets, exists)
	for name, input := range p.Secrets {
		entered[name] = entered[name] || !input.Keep
	}
	if err := d.checkPlaceholders(entered); err != nil {
		return nil, err
	}
	if old.Version > 0 && s.URL != "" && FoldOrigin(s.URL) != FoldOrigin(old.URL) {
		if err := checkEnteredAgain(s, p.Headers, entered); err != nil {
			return nil, err
		}
	}
	if err := overrule(s, p.Settings); err != nil {
		return nil, err
	}
	if !s.mentionsProject() {
		s.Project = ""
	} else if s.Project = cmp.Or(s.Project, s.Dir); !filepath.IsAbs(s.Project) {
		return nil, Invalid("project", "must be the absolute path of the folder that %s stands for outside a run", ProjectMark)
	}
	if s.SharesLogin(old) {
		s.Login = old.Login
	} else if old.Login != nil {
		d.note("Its sign-in is gone, since that was for another URL or client.")
	}
	return d, cmp.Or(s.checkVariables(), s.checkOAuth())
}

func (p *ServerPatch) target(t Target) Target {
	// A server is a command or a URL, so naming one replaces the other.
	if p.URL != nil && *p.URL != "" && t.Command != "" {
		t = Target{Protocol: t.Protocol, AllowRoots: t.AllowRoots, Scope: t.Scope}
	}
	if p.Command != nil && *p.Command != "" && t.URL != "" {
		t = Target{Protocol: t.Protocol, AllowRoots: t.AllowRoots, Scope: t.Scope}
	}
	set(&t.Command, p.Command)
	set(&t.Args, p.Args)
	set(&t.Dir, p.Dir)
	set(&t.Path, p.Path)
	set(&t.PassEnv, p.PassEnv)
	set(&t.URL, p.URL)
	set(&t.AllowPrivate, p.AllowPrivate)
	set(&t.CA, p.CA)
	set(&t.Protocol, p.Protocol)
	set(&t.AllowRoots, p.AllowRoots)
	set(&t.Preset, p.Preset)
	set(&t.OAuth, p.OAuth)
	t.OAuth.ClientID, t.OAuth.Scopes = strings.TrimSpace(t.OAuth.ClientID), strings.Join(strings.Fields(t.OAuth.Scopes), " ")
	set(&t.Project, p.Project)
	t.Limits = p.limits(t.Limits)
	if set(&t.Scope, p.Scope); t.Scope == "run" {
		t.Scope = ScopeRun
	}
	t.Args, t.URL = slices.Clone(t.Args), strings.TrimSpace(t.URL)
	if t.Protocol == "auto" {
		t.Protocol = ProtocolAuto
	}
	return t
}

func set[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

func (d *Draft) note(format string, args ...any) {
	d.Notes = append(d.Notes, fmt.Sprintf(format, args...))
}

func (d *Draft) merge(kind VariableKind, stored Variables, inputs map[string]Input, exists func(string) bool) (Variables, error) {
	merged := Variables{}
	if inputs == nil {
		maps.Copy(merged, stored)
		return merged, nil
	}
	for _, name := range slices.Sorted(maps.Keys(inputs)) {
		if err := checkVariableName(kind, name); err != nil {
			return nil, err
		}
		previous, had := stored[name]
		switch input := inputs[name]; {
		case input.Keep && !had:
			return nil, Invalid(kind.String()+"."+name, "true keeps the stored value, but none is stored; give the value")
		case input.Keep:
			merged[name] = previous
		default:
			if err := checkVariableValue(kind, name, input.Value.Reveal()); err != nil {
				return nil, err
			}
			merged[name] = judge(name, input.Value, previous, exists)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		if _, kept := inputs[name]; !kept {
			d.note("Removed %s from %s.", name, kind)
		}
	}
	return merged, nil
}

// judge classifies a new value. An admin's word that a name is secret outlives the value; the opposite does not.
func judge(name string, value secret.Value, previous Variable, exists func(string) bool) Variable {
	if previous.Overruled && !previous.Setting {
		return Variable{Value: value, Overruled: true}
	}
	return Variable{Value: value, Setting: secret.IsSetting(name, value, exists) || belowProject.MatchString(value.Reveal())}
}

func overrule(s *Server, settings map[string]bool) error {
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		found := false
		for _, variables := range s.Variables {
			if variable, ok := variables[name]; ok {
				variables[name], found = Variable{variable.Value, settings[name], true}, true
			}
		}
		if !found {
			return Invalid("settings", "the server has no variable, header or secret named %s", ShowName(name))
		}
	}
	return nil
}

// checkPlaceholders pairs each {{NAME}} with a secret, and drops the stored secrets that have lost theirs.
func (d *Draft) checkPlaceholders(entered map[string]bool) error {
	secrets, used := d.Server.Variables[Secrets], d.Server.placeholders()
	for _, name := range slices.Sorted(maps.Keys(used)) {
		if _, ok := secrets[name]; !ok {
			return Invalid("secrets."+name, "{{%s}} is used but has no value; give one with --secret %[1]s", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(secrets)) {
		switch {
		case used[name], name == ClientSecret && d.Server.OAuth.ClientID != "":
		case name == ClientSecret && entered[name]:
			return Invalid("oauth.clientId", "is needed with a client secret; give it with --client-id")
		case entered[name]:
			return Invalid("secrets."+name, "no argument or URL holds {{%s}}; for an environment variable, use --env", name)
		default:
			delete(secrets, name)
			d.note("Removed the secret %s, since {{%[1]s}} is no longer used.", name)
		}
	}
	return nil
}

// checkEnteredAgain keeps a stored credential from being sent to a host that it was not given for.
func checkEnteredAgain(s *Server, headers map[string]Input, enteredSecrets map[string]bool) error {
	var kept []string
	for name := range s.Variables[Headers] {
		if input, ok := headers[name]; !ok || input.Keep {
			kept = append(kept, name)
		}
	}
	for name := range s.Variables[Secrets] {
		if !enteredSecrets[name] {
			kept = append(kept, name)
		}
	}
	if len(kept) == 0 {
		return nil
	}
	slices.Sort(kept)
	return Invalid("url", "it moves to another origin, so its secrets must be entered again or removed: %s", strings.Join(kept, ", "))
}
