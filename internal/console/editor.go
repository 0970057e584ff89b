package console

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"patchbay/internal/admin"
	"patchbay/internal/config"
	"patchbay/internal/secret"
)

func layerEditor(v *visit) (view, error) {
	layer, err := v.Layer(v.place())
	return view{"Servers", "Servers", editorPage(v, layer)}, err
}

// A rowDraft is what the form of one row starts from.
type rowDraft struct {
	admin.Definition
	layer     admin.LayerDetail
	stored    bool         // it changes a server of this layer, whose values stay unless they are typed anew
	overrides *admin.Place // whose server it replaces
	blocked   string       // why it cannot be enabled
}

func draftOf(layer admin.LayerDetail, row admin.Row) rowDraft {
	d := rowDraft{Definition: row.Definition, layer: layer, stored: !row.Inherited, overrides: row.Overrides, blocked: row.Blocked}
	if row.Inherited {
		d.overrides, d.blocked = &row.Place, when(row.Enabled, "", layer.Full)
		d.Enabled = d.blocked == ""
	}
	return d
}

// draftID names a draft by the ids of its layer and server, so that it is never shown for another.
func draftID(layer admin.LayerDetail, serverID string) string {
	return "row/" + layer.ByID.Owner() + "/" + serverID
}

// A variable is the name of one of a server's values.
type variable struct {
	kind, name string
	setting    bool
}

func variablesOf(d admin.Definition) (variables []variable) {
	for kind, names := range []map[string]bool{config.Env: d.Env, config.Headers: d.Headers, config.Secrets: d.Secrets} {
		for _, name := range slices.Sorted(maps.Keys(names)) {
			variables = append(variables, variable{config.VariableKind(kind).String(), name, slices.Contains(d.Settings, name)})
		}
	}
	return variables
}

func (v variable) label() string {
	return map[string]string{"env": "Variable", "headers": "Header", "secrets": "Placeholder"}[v.kind]
}

// readRow reads the form of a row as a save.
func readRow(v *visit) (request admin.ServerRequest, _ error) {
	request.Name, request.Enabled, request.GrantAll = new(v.get("name")), new(v.on("enabled")), v.on("grantAll")
	request.Scope, request.AllowRoots, request.KeepGrants = new(v.get("scope")), new(v.on("allowRoots")), v.on("keepGrants")
	if request.Protocol = new(strings.TrimSpace(v.get("protocol"))); v.on("key") {
		request.Key = new(v.get("key"))
	}
	if v.get("transport") == "url" {
		request.URL, request.AllowPrivate, request.Preset = new(v.get("url")), new(v.on("allowPrivate")), new(v.get("preset"))
		request.OAuth = readOAuth(v)
	} else {
		request.Command, request.Args, request.PassEnv = new(strings.TrimSpace(v.get("command"))), new(v.form["args"]), new(strings.Fields(v.get("passEnv")))
		request.Dir, request.Project = new(v.get("dir")), new(cmp.Or(v.get("project"), v.get("dir")))
		request.SetLimits(readLimits(v))
	}
	// An override starts from what the form cannot show of the inherited server, none of which is secret.
	if from := v.Gateway.Snapshot().ServerByID(v.get("from")); from != nil && request.URL != nil {
		request.CA = &from.CA
	} else if from != nil {
		request.Path = &from.Path
	}
	if err := keepScrubbed(v, &request.ServerPatch); err != nil {
		return request, err
	}
	return request, readVariables(v, &request.ServerPatch)
}

// readLimits reads the folders only with the sandbox, so that choosing less drops them.
func readLimits(v *visit) config.Limits {
	folders := func(field string) (dirs []string) {
		for line := range strings.Lines(v.get(field)) {
			if dir := strings.TrimSpace(line); dir != "" && v.get("confinement") == "sandbox" {
				dirs = append(dirs, dir)
			}
		}
		return dirs
	}
	return config.Limits{
		Sandbox: v.get("confinement") == "sandbox", Unconfined: v.get("confinement") == "none",
		Read: folders("read"), Write: folders("write"), NoNetwork: v.on("noNetwork"),
	}
}

// keepScrubbed keeps what is stored where the form could show it only with a secret taken out.
func keepScrubbed(v *visit, patch *config.ServerPatch) error {
	scrubbed := func(text string) bool { return strings.Contains(text, secret.Redacted) }
	if !scrubbed(v.get("url")+v.get("command")) && !slices.ContainsFunc(v.form["args"], scrubbed) {
		return nil
	}
	stored, _ := v.FindTools(v.ref(), admin.Window{}) // a new server has nothing to keep
	if v.get("url") == stored.Server.URL && v.get("command") == stored.Server.Command && slices.Equal(v.form["args"], stored.Server.Args) {
		patch.URL, patch.Command, patch.Args = nil, nil, nil
		return nil
	}
	return config.Invalid("command", "%s stands for a stored value; put a {{NAME}} in its place, and add that placeholder", secret.Redacted)
}

func readVariables(v *visit, patch *config.ServerPatch) error {
	patch.Env, patch.Headers, patch.Secrets, patch.Settings = map[string]config.Input{}, map[string]config.Input{}, map[string]config.Input{}, map[string]bool{}
	sets := map[string]map[string]config.Input{"env": patch.Env, "headers": patch.Headers, "secrets": patch.Secrets}
	for i, name := range v.form["varName"] {
		at := func(field string) string {
			if values := v.form[field]; i < len(values) {
				return values[i]
			}
			return ""
		}
		name, kind, value := strings.TrimSpace(name), at("varKind"), at("varValue")
		switch _, twice := sets[kind][name]; {
		case name == "" && value == "":
			continue
		case sets[kind] == nil:
			return config.Invalid("env", "a value is a variable, a header or a placeholder")
		case twice: // a save holds each name once, so the validator could not tell
			return config.Invalid(kind, "the name %s is given twice; names are unique in a server", config.ShowName(name))
		}
		sets[kind][name] = config.Input{Keep: value == "" && at("varStored") != "", Value: secret.New(value)}
		if class := at("varClass"); class != "" {
			patch.Settings[name] = class == "setting"
		}
	}
	return nil
}

func checkRow(v *visit) (outcome, error) {
	request, err := readRow(v)
	if err != nil {
		return outcome{}, err
	}
	request.KeepGrants = false // whether there are any to keep is what this finds out
	check, err := v.CheckServer(v.ref(), request)
	return outcome{Stay: true, Into: "draft-check", part: draftNotes(check)}, err
}

func saveRow(v *visit) (outcome, error) {
	request, err := readRow(v)
	if err != nil {
		return outcome{}, err
	}
	var saved admin.ServerDetail
	if v.on("server") {
		saved, err = v.EditServer(v.ctx, v.ref(), max(v.number("version"), 1), request)
	} else {
		saved, err = v.AddServer(v.ctx, v.place(), request)
	}
	return savedServer(saved), err
}

func savedServer(saved admin.ServerDetail) outcome {
	result := done(fmt.Sprintf("Saved %s%s.", saved.Name, when(saved.Enabled, ", with "+plural(saved.ToolCount, "tool"), "")), saved.Notes...)
	if len(saved.Settings) > 0 {
		result.Notes = append(result.Notes, "Taken for settings, which may appear in results: "+strings.Join(saved.Settings, ", ")+".")
	}
	if result.To = linkIn(saved.Place, "/servers"); saved.NeedsSignIn {
		result.To = "/servers/" + saved.ID
	}
	return result
}

func toggleRow(v *visit) (outcome, error) {
	saved, err := v.EditServer(v.ctx, v.ref(), 0, admin.ServerRequest{ServerPatch: config.ServerPatch{Enabled: new(v.on("enabled"))}})
	return done(saved.Name+when(saved.Enabled, " is enabled.", " is disabled."), saved.Notes...), err
}

func maskRow(v *visit) (outcome, error) {
	mask, err := v.MaskServer(v.ctx, v.ref())
	return done(fmt.Sprintf("%s is masked in %s.", cmp.Or(mask.Name, mask.Key), mask.Place)), err
}

func removeRow(v *visit) (outcome, error) {
	removed, err := v.RemoveServer(v.ctx, v.ref())
	return outcome{To: linkIn(removed.Place, "/servers"), Notes: []string{fmt.Sprintf("Removed %s from %s.", removed.Name, removed.Place)}}, err
}
