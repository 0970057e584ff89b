package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"patchbay/internal/admin"
	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/preset"
)

// serverFlags are the options that server add and server edit share.
type serverFlags struct {
	env, headers, secrets, passEnv []string
	settings, notSettings, unset   []string
	fields                         []string
	dir, caFile, preset            string
	bearer                         bool
	adding                         bool // and not editing
}

// The flags that go into a field of the request as they are.
var (
	textFields = map[string]string{"name": "name", "key": "key", "url": "url", "protocol": "protocol", "scope": "scope"}
	boolFields = map[string]string{
		"allow-private": "allowPrivate", "allow-roots": "allowRoots", "grant-all": "grantAll", "keep-grants": "keepGrants",
		"sandbox": "sandbox", "no-network": "noNetwork", "unconfined": "unconfined",
	}
)

func (f *serverFlags) register(cmd *cobra.Command) {
	flags := layerFlags(cmd).Flags()
	flags.SortFlags, cmd.DisableFlagsInUseLine = false, true
	flags.String("key", "", "what its tools' names begin with (default: folded from the name)")
	flags.StringVar(&f.preset, "preset", "", "a vendor's server from 'patchbay preset list'; its token is read as for --bearer")
	flags.StringArrayVar(&f.fields, "field", nil, "another value that the preset takes, as `NAME=VALUE`")
	flags.String("url", "", "the MCP endpoint of a remote server")
	flags.StringArrayVar(&f.env, "env", nil, "a variable of the command, as `NAME[=VALUE]`")
	flags.StringArrayVar(&f.headers, "header", nil, "a header for the URL, as `NAME[=VALUE]`")
	flags.BoolVar(&f.bearer, "bearer", false, "read a bearer token from standard input, or ask for it")
	flags.Bool("oauth", false, "get its tokens by an OAuth sign-in, which 'patchbay server login' makes")
	registerOAuthFlags(cmd)
	flags.StringArrayVar(&f.secrets, "secret", nil, "the value of {{NAME}}, as `NAME[=VALUE]`")
	flags.Bool("grant-all", false, "grant all that it offers, in the same layer")
	flags.Bool("keep-grants", false, "for an override: grant what the agent had of the server that it replaces")
	flags.Bool("disabled", false, "save it turned off, without trying it")
	flags.StringVar(&f.dir, "dir", "", "the command's working `folder` (default: this one)")
	flags.String("scope", "", "who shares one process or session: run, agent or shared (default: run)")
	flags.StringArrayVar(&f.passEnv, "pass-env", nil, "let the command inherit the gateway's variable of this `NAME`")
	flags.Bool("sandbox", false, "limit the command to --read and --write, and to what its runtime needs")
	flags.StringArray("read", nil, "a `folder` that it may read; turns --sandbox on, and in an edit replaces the earlier ones")
	flags.StringArray("write", nil, "a `folder` that it may read and change, likewise")
	flags.Bool("no-network", false, "cut the command off from every network")
	flags.Bool("unconfined", false, "do not keep the command from the data folder, as one that needs sudo cannot be")
	flags.Bool("allow-private", false, "let the URL be a private or loopback address")
	flags.Bool("allow-roots", false, "let it ask clients for their roots, which it may use in place of its own folders")
	flags.StringVar(&f.caFile, "ca-file", "", "also trust the certificate authorities in this PEM `file`")
	flags.String("protocol", "", "auto, legacy, modern or a revision of MCP (default: auto)")
	flags.StringArrayVar(&f.settings, "setting", nil, "the value of `NAME` is no credential, and may appear in results")
	flags.StringArrayVar(&f.notSettings, "not-setting", nil, "the value of `NAME` is a secret, however plain it looks")
	_ = cmd.RegisterFlagCompletionFunc("preset", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return pluck(preset.All(), func(p preset.Preset) string { return p.Name }), cobra.ShellCompDirectiveNoFileComp
	})
	completeFlag(cmd, "scope", "run", config.ScopeAgent, config.ScopeShared)
	completeFlag(cmd, "protocol", append([]string{"auto", config.ProtocolLegacy, config.ProtocolModern}, mcp.Revisions...)...)
}

// A serverSave is what the flags say, with every value read.
type serverSave struct {
	fields  map[string]any
	values  map[config.VariableKind]map[string]string
	passEnv []string
	unset   []string
	oauth   func(config.OAuth) config.OAuth // nil to leave it as it is
	moves   bool                            // --dir was given
}

func (f *serverFlags) read(cmd *cobra.Command, command []string) (save *serverSave, err error) {
	save = &serverSave{fields: map[string]any{}, values: map[config.VariableKind]map[string]string{}, passEnv: f.passEnv, unset: f.unset, moves: f.dir != ""}
	flags := cmd.Flags()
	for flag, field := range textFields {
		if flags.Changed(flag) {
			save.fields[field] = flags.Lookup(flag).Value.String()
		}
	}
	for flag, field := range boolFields {
		if flags.Changed(flag) {
			save.fields[field], _ = flags.GetBool(flag)
		}
	}
	if disabled, _ := flags.GetBool("disabled"); flags.Changed("disabled") {
		save.fields["enabled"] = !disabled
	}
	dir, err := filepath.Abs(f.dir)
	if err != nil {
		return nil, fmt.Errorf("the working folder cannot be found: %w", err)
	}
	if len(command) > 0 {
		save.fields["command"], save.fields["args"], save.fields["path"] = command[0], command[1:], os.Getenv("PATH")
	}
	if len(command) > 0 || f.dir != "" {
		save.fields["dir"] = dir
	}
	if strings.HasPrefix(f.dir, config.ProjectMark) {
		save.fields["dir"] = f.dir
	}
	if len(command) > 0 || strings.HasPrefix(f.dir, config.ProjectMark) {
		save.fields["project"], _ = os.Getwd()
	}
	for _, flag := range []string{"read", "write"} {
		if flags.Changed(flag) {
			save.fields[flag] = absoluteFolders(flags.Lookup(flag).Value.(pflag.SliceValue).GetSlice())
		}
	}
	if flags.Changed("ca-file") {
		if save.fields["ca"], err = readCA(f.caFile); err != nil {
			return nil, err
		}
	}
	if len(f.passEnv) > 0 {
		save.fields["passEnv"] = f.passEnv
	}
	settings := map[string]bool{}
	for _, name := range slices.Concat(f.settings, f.notSettings) {
		settings[name], save.fields["settings"] = !slices.Contains(f.notSettings, name), settings
	}
	save.oauth = oauthEdit(flags)
	if wanted, _ := flags.GetBool("client-secret"); wanted {
		value, err := readClientSecret(cmd.Context())
		if err != nil {
			return nil, err
		}
		save.values[config.Secrets] = map[string]string{config.ClientSecret: value}
	}
	return save, f.readValues(cmd.Context(), save)
}

// absoluteFolders leaves out an empty one, so that an edit can clear a list.
func absoluteFolders(given []string) []string {
	dirs := []string{}
	for _, dir := range given {
		if strings.HasPrefix(dir, config.ProjectMark) {
			dirs = append(dirs, dir)
		} else if dir != "" {
			dir, _ = filepath.Abs(dir) // the working folder has been found
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func readCA(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	text, err := readFile(path, config.MaxLayerSize)
	if err != nil {
		return "", fmt.Errorf("--ca-file: %w", err)
	}
	// PEM allows no indentation and no bare CR, but a file that was pasted from a page or a YAML block has them.
	lines := strings.FieldsFunc(strings.ToValidUTF8(text, "?"), func(r rune) bool { return r == '\r' || r == '\n' })
	for i, line := range lines {
		lines[i] = strings.TrimSpace(line)
	}
	return strings.Join(lines, "\n") + "\n", nil
}

func (f *serverFlags) readValues(ctx context.Context, save *serverSave) error {
	put := func(kind config.VariableKind, name, value string) error {
		if _, twice := save.values[kind][name]; twice {
			return fmt.Errorf("%s: the name %s is given twice", kind, config.ShowName(name))
		}
		if save.values[kind] == nil {
			save.values[kind] = map[string]string{}
		}
		save.values[kind][name] = value
		return nil
	}
	for kind, given := range [][]string{config.Env: f.env, config.Headers: f.headers, config.Secrets: f.secrets} {
		for _, text := range given {
			name, value, err := readValue(ctx, config.VariableKind(kind), text)
			if err == nil {
				err = put(config.VariableKind(kind), name, value)
			}
			if err != nil {
				return err
			}
		}
	}
	if f.preset != "" || f.fields != nil {
		headers, err := f.readPreset(ctx, save)
		for name, input := range headers {
			err = errors.Join(err, put(config.Headers, name, input.Value.Reveal()))
		}
		return err
	}
	if !f.bearer {
		return nil
	}
	token, err := readToken(ctx, "Bearer token", "--bearer")
	if err != nil {
		return err
	}
	return put(config.Headers, "Authorization", "Bearer "+token)
}

// readValue splits NAME=VALUE, and finds the value of a bare NAME. A header may also be written as curl has it.
func readValue(ctx context.Context, kind config.VariableKind, text string) (name, value string, err error) {
	separators := "="
	if kind == config.Headers {
		separators = "=:"
	}
	if at := strings.IndexAny(text, separators); at >= 0 {
		if name, value = text[:at], text[at+1:]; kind == config.Headers {
			value = strings.TrimSpace(value)
		}
		return name, value, nil
	}
	for _, variable := range []string{text, strings.ToUpper(strings.ReplaceAll(text, "-", "_"))} {
		if value, set := os.LookupEnv(variable); set && (variable == text || kind == config.Headers) {
			return text, value, nil
		}
	}
	if !isTerminal(os.Stdin) {
		return "", "", fmt.Errorf("%s: %s has no value; set the variable of that name, or write NAME=VALUE", kind, config.ShowName(text))
	}
	value, err = askSecret(ctx, "Value of "+config.ShowName(text))
	return text, value, err
}

func readToken(ctx context.Context, label, flag string) (token string, err error) {
	if isTerminal(os.Stdin) {
		token, err = askSecret(ctx, label)
	} else {
		token, err = readText(os.Stdin, flag, config.MaxValueSize)
	}
	words := strings.Fields(token)
	if len(words) > 0 && strings.EqualFold(words[0], "Bearer") {
		words = words[1:]
	}
	switch {
	case err != nil:
		return "", err
	case len(words) == 0:
		return "", errors.New(flag + ": the token is empty; pipe it to standard input, or run this in a terminal")
	case len(words) > 1:
		return "", errors.New(flag + ": the input has several words or lines; give only the token")
	}
	return words[0], nil
}

// body returns the request that applies the save to a stored server. Each set of values is sent
// whole, with true for those that stay.
func (s *serverSave) body(stored admin.Definition) (map[string]any, error) {
	body, unknown := maps.Clone(s.fields), slices.Clone(s.unset)
	if s.oauth != nil {
		body["oauth"] = s.oauth(stored.OAuth)
	}
	// New arguments for the same program leave it where it was.
	if body["command"] == stored.Command && !s.moves {
		delete(body, "dir")
		if delete(body, "path"); stored.Project != "" {
			delete(body, "project")
		}
	}
	for kind, names := range []map[string]bool{config.Env: stored.Env, config.Headers: stored.Headers, config.Secrets: stored.Secrets} {
		kind, set := config.VariableKind(kind), map[string]any{}
		same := func(name string) func(string) bool {
			return func(other string) bool {
				return other == name || kind == config.Headers && strings.EqualFold(other, name)
			}
		}
		for name := range names {
			if unknown = slices.DeleteFunc(unknown, same(name)); !slices.ContainsFunc(slices.AppendSeq(slices.Clone(s.unset), maps.Keys(s.values[kind])), same(name)) {
				set[name] = true
			}
		}
		changed := len(set) < len(names) || len(s.values[kind]) > 0
		for name, value := range s.values[kind] {
			set[name] = value
		}
		if changed {
			body[kind.String()] = set
		}
	}
	passed := slices.DeleteFunc(slices.Clone(stored.PassEnv), func(name string) bool { return slices.Contains(s.unset, name) || slices.Contains(s.passEnv, name) })
	if passed = append(passed, s.passEnv...); !slices.Equal(passed, stored.PassEnv) {
		body["passEnv"] = passed
	}
	if unknown = slices.DeleteFunc(unknown, func(name string) bool { return slices.Contains(stored.PassEnv, name) }); len(unknown) > 0 {
		return nil, fmt.Errorf("--unset: server %s has no variable, header or secret named %s", stored.Key, config.ShowName(unknown[0]))
	}
	return body, nil
}
