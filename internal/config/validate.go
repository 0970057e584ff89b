package config

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"patchbay/internal/mcp"
)

// ReservedPrefix begins the variables that configure Patchbay, which never reach a server.
const ReservedPrefix = "PATCHBAY_"

const maxVariableName = 256

var (
	posixName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	// protocolHeader matches the headers that HTTP and MCP themselves depend on.
	protocolHeader = regexp.MustCompile(
		`(?i)^(mcp-.*|host|connection|upgrade|te|trailer|expect|transfer-encoding|content-(length|type|encoding)|accept(-encoding)?|last-event-id)$`)
)

func (t *Target) check(enabled bool) error {
	texts := [][2]string{{"command", t.Command}, {"dir", t.Dir}, {"path", t.Path}, {"url", t.URL}, {"preset", t.Preset}, {"project", t.Project}}
	for i, arg := range t.Args {
		texts = append(texts, [2]string{fmt.Sprintf("args[%d]", i), arg})
	}
	for _, text := range texts {
		if err := checkText(text[0], text[1]); err != nil {
			return err
		}
	}
	for _, name := range t.PassEnv {
		if err := checkEnvName("passEnv", name); err != nil {
			return err
		}
	}
	blank := strings.TrimSpace(t.Command) == ""
	switch {
	case t.Command != "" && t.URL != "":
		return Invalid("url", "a server has a command or a URL, not both")
	case enabled && blank && t.URL == "":
		return Invalid("command", "an enabled server needs a command (after --) or a --url")
	case blank && len(t.Args)+len(t.PassEnv) > 0:
		return Invalid("command", "arguments and passed variables need a command")
	case strings.Contains(t.Command, "://"):
		return Invalid("command", "this is a URL; give it with --url")
	case placeholder.MatchString(t.Command):
		return Invalid("command", "{{NAME}} works in arguments and URLs, not in the command")
	case strings.Contains(t.Command, "=") && posixName.MatchString(t.Command[:strings.IndexByte(t.Command, '=')]):
		return Invalid("command", "%s is a variable, and commands get no shell; give it with --env", ShowName(t.Command))
	case strings.Contains(t.Command, " -") && len(t.Args) == 0 && !filepath.IsAbs(t.Command):
		return Invalid("command", "commands get no shell, so give the program and each argument separately, without quotes around them all")
	case strings.Contains(t.URL, ProjectMark):
		return Invalid("url", "%s works only in a command's arguments, variables and working folder", ProjectMark)
	case !slices.Contains([]string{ScopeRun, ScopeAgent, ScopeShared}, t.Scope):
		return Invalid("scope", "must be run, agent or shared")
	case t.Dir != "" && !filepath.IsAbs(t.Dir) && !strings.HasPrefix(t.Dir, ProjectMark):
		return Invalid("dir", "must be an absolute path")
	case !slices.Contains([]string{ProtocolAuto, ProtocolLegacy, ProtocolModern}, t.Protocol) && !mcp.Revision(t.Protocol).Known():
		return Invalid("protocol", "must be auto, legacy, modern or one of %s", strings.Join(mcp.Revisions, ", "))
	case t.CA != "" && t.Command != "":
		return Invalid("ca", "applies only to a server with a URL")
	case t.URL != "":
		return cmp.Or(checkCA(t.CA), checkURL(t.URL))
	}
	return checkCA(t.CA)
}

func checkText(field, text string) error {
	switch {
	case len(text) > MaxValueSize:
		return Invalid(field, "is %d bytes long, past the limit of %d KiB", len(text), MaxValueSize>>10)
	case strings.ContainsRune(text, 0):
		return Invalid(field, "must not hold a NUL byte")
	case !utf8.ValidString(text):
		return Invalid(field, "is not valid UTF-8")
	}
	return nil
}

// checkURL never repeats the URL, which may still hold a credential.
func checkCA(text string) error {
	switch {
	case strings.Contains(text, "PRIVATE KEY"):
		return Invalid("ca", "holds a private key; give only the certificates")
	case text != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(text)):
		return Invalid("ca", "holds no certificate in PEM form")
	}
	return nil
}

func checkURL(text string) error {
	_, rest, _ := strings.Cut(text, "://")
	authority := rest[:strings.IndexAny(rest+"/", "/?#")]
	if strings.Contains(authority, "@") {
		return Invalid("url", "must not hold a user or a password (userinfo); use --bearer or --header Authorization")
	}
	if placeholder.MatchString(authority) {
		return Invalid("url", "{{NAME}} may stand in the path or the query, not in the host")
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.ContainsAny(text, " #") {
		return Invalid("url", "must be like https://example.com/mcp, with no space or fragment")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return Invalid("url", "the port must be between 1 and 65535")
	}
	return nil
}

// FoldOrigin returns the scheme, host and port of a valid URL, or "" for none.
func FoldOrigin(text string) string {
	u, err := url.Parse(text)
	if err != nil || text == "" {
		return ""
	}
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
}

func checkVariableName(kind VariableKind, name string) error {
	switch {
	case kind == Secrets && name == "project":
		return Invalid("secrets", `the name "project" is reserved`)
	case kind != Headers:
		return checkEnvName(kind.String(), name)
	case !httpguts.ValidHeaderFieldName(name) || len(name) > maxVariableName:
		return Invalid("headers", "%s is not a valid header name; write NAME=VALUE", ShowName(name))
	case protocolHeader.MatchString(name):
		return Invalid("headers", "%s is reserved: Patchbay sets it itself", ShowName(name))
	}
	return nil
}

func checkEnvName(field, name string) error {
	switch {
	case !posixName.MatchString(name) || len(name) > maxVariableName:
		return Invalid(field, "%s is not a valid name: use up to %d letters, digits and underscores, with no digit first",
			ShowName(name), maxVariableName)
	case strings.HasPrefix(strings.ToUpper(name), ReservedPrefix):
		return Invalid(field, "%s is reserved: names that start with %s never reach a server", ShowName(name), ReservedPrefix)
	}
	return nil
}

func checkVariableValue(kind VariableKind, name, value string) error {
	field := kind.String() + "." + name
	if err := checkText(field, value); err != nil {
		return err
	}
	switch {
	case value == "" || kind == Headers && slices.Contains([]string{"", "bearer"}, strings.ToLower(strings.TrimSpace(value))):
		return Invalid(field, "the value is empty; give one, or leave the name out")
	case kind == Headers && !httpguts.ValidHeaderFieldValue(value):
		return Invalid(field, "a header's value must not hold a line break or another control character")
	}
	return nil
}

func (s *Server) checkVariables() error {
	switch {
	case s.URL != "" && len(s.Variables[Env]) > 0:
		return Invalid("env", "a server with a URL has no environment; use --header or --bearer")
	case s.Command != "" && len(s.Variables[Headers]) > 0:
		return Invalid("headers", "a server with a command gets no headers; use --env")
	}
	seen := map[string]bool{}
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(s.Variables[Env])), slices.Sorted(maps.Keys(s.Variables[Secrets])), s.PassEnv) {
		if seen[name] {
			return Invalid("env", "the name %s is given twice; names are unique in a server", name)
		}
		seen[name] = true
	}
	clear(seen)
	for _, name := range slices.Sorted(maps.Keys(s.Variables[Headers])) {
		if seen[strings.ToLower(name)] {
			return Invalid("headers", "the header %s is given twice; case does not matter", name)
		}
		seen[strings.ToLower(name)] = true
	}
	return nil
}

// CheckLayer validates a layer of s whole, and the view of every agent that has it.
func (s *Snapshot) CheckLayer(layer Layer, maxServers int) error {
	servers, size, enabled := s.Servers(layer), 0, 0
	for i, server := range servers {
		if i > 0 && servers[i-1].Key == server.Key {
			return Invalid("name", "%q and %q would share the key %q in one layer; choose another name, or give --key",
				servers[i-1].Name, server.Name, server.Key)
		}
		if size += server.size(); server.Enabled {
			enabled++
		}
	}
	if size > MaxLayerSize {
		return Invalid("servers", "the definitions of one layer would take %d bytes, past the limit of %d MiB", size, MaxLayerSize>>20)
	}
	if enabled > maxServers {
		return Invalid("enabled", "a layer may have %d enabled servers; disable or remove one, or raise --max-servers", maxServers)
	}
	var over []string
	for agent := range s.Heirs(layer) {
		// The sum of the layers bounds the view, which spares computing most.
		most := len(s.Servers(Global)) + len(s.Servers(agent.Layer()))
		if agent.TemplateID != "" {
			most += len(s.Servers(Layer(agent.TemplateID)))
		}
		if most > maxServers && s.View(agent).enabled() > maxServers {
			over = append(over, agent.Name)
		}
	}
	if over != nil {
		return Invalid("enabled", "agent %q would have more than %d servers; mask or remove one, or raise --max-servers", slices.Min(over), maxServers)
	}
	return nil
}
