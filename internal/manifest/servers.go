package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"patchbay/internal/config"
	"patchbay/internal/preset"
	"patchbay/internal/secret"
)

const (
	kindServer = "server"
	kindValue  = "value"
)

func (p *Plan) planServers(part part) error {
	layer := p.layers[part.path]
	for _, key := range sorted(part.Servers) {
		path := part.path + "servers." + key
		if err := p.planServer(layer, key, path, part.Servers[key]); err != nil {
			return at(path, err)
		}
	}
	for _, server := range p.before.Servers(layer) {
		if _, declared := part.Servers[server.Key]; !declared && p.extra(Step{Kind: kindServer, Path: part.path + "servers." + server.Key, Layer: layer, Server: server}) {
			p.RemovedServers = append(p.RemovedServers, server)
		}
	}
	return nil
}

func (p *Plan) planServer(layer config.Layer, key, path string, wanted Server) error {
	if err := config.CheckKey(key); err != nil {
		return config.Invalid("", "%s", strings.TrimPrefix(err.Error(), "key: "))
	}
	stored := p.before.Server(layer, key)
	old := cmp.Or(stored, &config.Server{ID: config.NewID("srv"), Key: key, Name: key, Layer: layer, Enabled: true})
	patch, err := p.patch(old, path, wanted)
	if !old.IsMask() && !p.options.Prune && wanted.Command+wanted.URL+wanted.Preset == "" && wanted.Enabled != nil && !*wanted.Enabled {
		patch = &config.ServerPatch{Enabled: wanted.Enabled} // only pruning turns a server into a bare mask
	}
	if err != nil {
		return err
	}
	draft, err := patch.Apply(old, p.options.Exists)
	if err != nil {
		return err
	}
	next := draft.Server
	if d := serverDifference(old, next); stored == nil || d != nil || !old.SameProcess(next) {
		p.Servers = append(p.Servers, next)
		p.step(Step{Action: action(stored != nil), Kind: kindServer, Path: path, Details: d, Layer: layer, Server: next})
	} else {
		next = old
	}
	if slices.ContainsFunc(append([]string{wanted.Command}, wanted.Args...), placeholder.MatchString) {
		p.Notes = append(p.Notes, path+": ${…} in a command or an argument stays as it is. For a value, write {{NAME}} and give NAME under secrets.")
	}
	if p.Declared[path] = next; p.options.Catalog != nil {
		if catalog := p.options.Catalog(next); catalog != nil && (next != old || !p.before.Catalog(old.ID).Exists()) {
			p.PutCatalog(p.before, next, catalog)
		}
	}
	return nil
}

// patch returns the save that makes a server as the manifest has it.
func (p *Plan) patch(old *config.Server, path string, wanted Server) (*config.ServerPatch, error) {
	if placeholder.MatchString(wanted.URL) {
		return nil, config.Invalid("url", "${…} does not resolve here; write {{NAME}}, and give NAME under secrets")
	}
	wanted.Args = slices.Clone(wanted.Args)
	for i, arg := range wanted.Args {
		if i < len(old.Args) {
			wanted.Args[i] = p.unredacted(arg, old.Args[i])
		}
		if strings.Contains(wanted.Args[i], secret.Redacted) {
			return nil, config.Invalid(fmt.Sprintf("args[%d]", i), "the export took a secret out of it; write {{NAME}} there, and give NAME under secrets")
		}
	}
	var inputs [config.VariableKinds]map[string]config.Input
	for kind, values := range wanted.variables() {
		kind := config.VariableKind(kind)
		inputs[kind] = map[string]config.Input{}
		for _, name := range sorted(*values) {
			field := kind.String() + "." + name
			input, unset, err := p.resolve(field, (*values)[name])
			if err != nil {
				return nil, err
			}
			inputs[kind][name] = p.orMissing(input, old.Variables[kind], name, path+"."+field, unset)
		}
	}
	if err := p.addCredential(&wanted, old, path, inputs[config.Headers]); err != nil {
		return nil, err
	}
	// A value cannot be brought back, so only pruning removes one that can stay. A secret goes with its {{NAME}}.
	for kind, fits := range []bool{config.Env: wanted.URL == "", config.Headers: wanted.Command == ""} {
		kind := config.VariableKind(kind)
		for _, name := range sorted(old.Variables[kind]) {
			same := func(other string) bool {
				return other == name || kind == config.Headers && strings.EqualFold(other, name)
			}
			if fits && !p.options.Prune && !slices.ContainsFunc(sorted(inputs[kind]), same) {
				inputs[kind][name] = config.Input{Keep: true}
				p.step(Step{Action: Keep, Kind: kindValue, Path: path + "." + kind.String() + "." + name})
			}
		}
	}
	for name := range old.Variables[config.Secrets] {
		if _, given := inputs[config.Secrets][name]; !given {
			inputs[config.Secrets][name] = config.Input{Keep: true}
		}
	}
	// A value may come back in results only for as long as the file says so.
	settings := map[string]bool{}
	for kind, variables := range old.Variables {
		for name, variable := range variables {
			if inputs[kind][name].Keep && variable.Overruled && variable.Setting && !unused(wanted, config.VariableKind(kind), name) {
				settings[name] = false
			}
		}
	}
	maps.Copy(settings, wanted.Settings)
	if wanted.Command != "" {
		wanted.Dir, wanted.Project = p.absolute(wanted.Dir), p.options.RealPath(cmp.Or(p.absolute(wanted.Project), old.Project, p.options.Dir))
		if wanted.Dir, wanted.Path = cmp.Or(wanted.Dir, old.Dir), cmp.Or(wanted.Path, old.Path); old.Command == "" {
			wanted.Dir, wanted.Path = cmp.Or(wanted.Dir, p.options.Dir), cmp.Or(wanted.Path, p.options.Path)
		}
	}
	patch := &config.ServerPatch{
		Name: new(cmp.Or(wanted.Name, old.Key)), Enabled: cmp.Or(wanted.Enabled, new(true)), Command: &wanted.Command, Args: &wanted.Args,
		Dir: &wanted.Dir, Path: &wanted.Path, PassEnv: &wanted.PassEnv, URL: &wanted.URL, AllowPrivate: &wanted.AllowPrivate, CA: &wanted.CA,
		Protocol: &wanted.Protocol, AllowRoots: &wanted.AllowRoots, Preset: &wanted.Preset, Scope: &wanted.Scope, Project: &wanted.Project, OAuth: &wanted.OAuth,
		Env: inputs[config.Env], Headers: inputs[config.Headers], Secrets: inputs[config.Secrets], Settings: settings,
	}
	for _, dirs := range []*[]string{&wanted.Read, &wanted.Write} {
		*dirs = slices.Clone(*dirs)
		for i, dir := range *dirs {
			(*dirs)[i] = p.absolute(dir)
		}
	}
	patch.SetLimits(wanted.Limits)
	return patch, nil
}

// unused reports whether a stored secret is about to go, with its {{NAME}}.
func unused(wanted Server, kind config.VariableKind, name string) bool {
	return kind == config.Secrets && !strings.Contains(wanted.URL+strings.Join(wanted.Args, " "), "{{"+name+"}}")
}

// orMissing notes an input that keeps a value where none is stored, and lets the plan go on to find the others.
func (p *Plan) orMissing(input config.Input, stored config.Variables, name, path string, unset []string) config.Input {
	if _, had := stored[name]; !input.Keep || had {
		return input
	}
	if !p.options.Offline {
		p.missing = append(p.missing, strings.Join(unset, ", ")+" for "+path)
	}
	return config.Input{Value: secret.New("stands-in-for-a-value")}
}

// addCredential applies a server's preset, and adds the headers that its credential makes.
func (p *Plan) addCredential(wanted *Server, old *config.Server, path string, headers map[string]config.Input) (err error) {
	var vendor preset.Preset
	if wanted.Preset != "" {
		if vendor, err = preset.Find(wanted.Preset); err != nil {
			return err
		}
		wanted.Preset, wanted.URL = vendor.Name, cmp.Or(wanted.URL, vendor.URL)
	}
	switch {
	case wanted.Fields != nil && (wanted.Preset == "" || wanted.Credential == ""):
		return config.Invalid("fields", "needs a preset and a credential beside it")
	case wanted.Credential == "":
		return nil
	case wanted.URL == "":
		return config.Invalid("credential", "needs a url; a command takes its credential from env")
	case slices.ContainsFunc(slices.Collect(maps.Values(wanted.Fields)), placeholder.MatchString):
		return config.Invalid("fields", "placeholders resolve only in env, headers, secrets and credential")
	}
	credential, unset, err := p.resolve("credential", wanted.Credential)
	if err = cmp.Or(err, vendor.CheckFields(wanted.Fields)); err != nil {
		return err
	}
	for name, input := range vendor.Headers(credential, wanted.Fields) {
		if _, twice := headers[name]; twice {
			return config.Invalid("headers."+name, "is made from credential or fields too; give only one")
		}
		headers[name] = p.orMissing(input, old.Variables[config.Headers], name, path+".credential", unset)
	}
	return nil
}

// serverDifference names what changes, and never shows a value.
func serverDifference(old, next *config.Server) (d difference) {
	if old.Version > 0 {
		d.field("name", old.Name, next.Name)
	} else if next.Name != next.Key {
		d.field("name", "", next.Name)
	}
	d.field("enabled", old.Enabled, next.Enabled)
	d.field("command", old.Command, next.Command)
	d.field("args", old.Args, next.Args)
	d.field("dir", old.Dir, next.Dir)
	d.field("project", old.Project, next.Project)
	d.field("scope", old.Scope, next.Scope)
	d.field("passEnv", old.PassEnv, next.PassEnv)
	d.field("sandbox", old.Sandbox, next.Sandbox)
	d.field("read", old.Read, next.Read)
	d.field("write", old.Write, next.Write)
	d.field("noNetwork", old.NoNetwork, next.NoNetwork)
	d.field("unconfined", old.Unconfined, next.Unconfined)
	d.field("url", old.URL, next.URL)
	d.field("preset", old.Preset, next.Preset)
	d.field("allowPrivate", old.AllowPrivate, next.AllowPrivate)
	d.field("allowRoots", old.AllowRoots, next.AllowRoots)
	d.field("protocol", old.Protocol, next.Protocol)
	if old.Path != next.Path && old.Path != "" {
		d = append(d, "path: changed")
	}
	d.field("oauth.grant", old.OAuth.Grant, next.OAuth.Grant)
	d.field("oauth.registration", old.OAuth.Registration, next.OAuth.Registration)
	d.field("oauth.clientId", old.OAuth.ClientID, next.OAuth.ClientID)
	d.field("oauth.metadataUrl", old.OAuth.MetadataURL, next.OAuth.MetadataURL)
	d.field("oauth.scopes", old.OAuth.Scopes, next.OAuth.Scopes)
	if old.Login != nil && next.Login == nil {
		d = append(d, "sign-in: removed")
	}
	if old.CA != next.CA {
		d = append(d, "ca: changed")
	}
	for kind := range config.VariableKinds {
		names := maps.Clone(next.Variables[kind])
		maps.Copy(names, old.Variables[kind])
		for _, name := range sorted(names) {
			if change := valueChange(old.Variables[kind][name], next.Variables[kind][name]); change != "" {
				d = append(d, fmt.Sprintf("%s.%s: %s", kind, name, change))
			}
		}
	}
	return d
}

func valueChange(old, next config.Variable) string {
	class := "a secret"
	if next.Setting {
		class = "a setting"
	}
	switch was, now := old.Value.Reveal(), next.Value.Reveal(); {
	case now == "":
		return "removed"
	case was == "":
		return "set, as " + class
	case was != now:
		return "a new value, as " + class
	case old.Setting != next.Setting || old.Overruled != next.Overruled:
		return "now " + class
	}
	return ""
}
