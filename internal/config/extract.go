package config

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"patchbay/internal/secret"
)

var (
	// userinfo matches a URL's password, which may hold a bare "@" or, unless it looks like a port, a bare "/".
	userinfo = regexp.MustCompile(`(\w*)://([^/:@\s[]*):([^\s/]+|\d*[^\s/@\d{][^\s@]*)@`)
	// bareUserinfo matches the same with no scheme, as in user:password@tcp(host)/db.
	bareUserinfo = regexp.MustCompile(`^[\w.-]+:([^\s/]+)@(?:tcp|unix)\(`)
	queryItem    = regexp.MustCompile(`[?&]([^&]+)`)
	// assignment matches --api-key=X, TOKEN=X, and the pairs of a query or a connection string.
	assignment = regexp.MustCompile(`(?:^|[?&; =])-{0,2}([A-Za-z][\w.-]*)=([^&;\s]+)`)
	wholeValue = regexp.MustCompile(`(?s)^-{0,2}([A-Za-z][\w.-]*)(?:=|: *)(.+)$`)
	// notOnePair matches what only begins like one: a connection string, a URL or a mount.
	notOnePair = regexp.MustCompile(`^\w[\w .-]*(=[^;&]*[;& ]\w[\w ]*=|:/)`)
	imageTag   = regexp.MustCompile(`^[a-z0-9.-]+:(latest|v?\d{1,3}(\.\d+)*(-[a-z]+)?)$`)
	// noCredential matches a switch, a relative path, and a variable that the command itself looks up.
	noCredential = regexp.MustCompile(`^(true|false|none|(\.\.?|~)/.*|(\w+ )?\$\{\w+\})$`)
	jsonMember   = regexp.MustCompile(`"([\w.-]+)"\s*:\s*"((?:[^"\\]|\\.)+)"`)
	flagName     = regexp.MustCompile(`^--?([A-Za-z][\w-]*)$`)
	// aboutSecret matches names such as --token-file, whose value only describes a credential.
	aboutSecret = regexp.MustCompile(`(?i)^no[-_]|(by|com)pass$|(sort|partition|public)[-_]?keys?$|` +
		`[-_](file|path|dir|env|var|name|type|mode|method|url|uri|endpoint|timeout|ttl|header)$|(max|num)[-_]?tokens$`)
	vendorToken = regexp.MustCompile(`\b((?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|[sr]k_(?:live|test)_|sk-|lin_api_|ntn_|pb[at]_)[\w-]{20,})`)
	pathSegment = regexp.MustCompile(`/([\w=+%-]{24,})`)
	notInName   = regexp.MustCompile(`[^A-Z0-9]+`)
)

// A mover takes the credentials that were typed into arguments or a URL out of them.
type mover struct {
	*Draft
	exists func(string) bool
	inUse  map[string]bool
	moved  map[string]bool
}

// moveCredentials replaces each typed credential with a placeholder, and returns the names of the new secrets.
// It leaves alone the names of the secrets that the same save gives.
func (d *Draft) moveCredentials(given map[string]Input, exists func(string) bool) map[string]bool {
	s := d.Server
	m := mover{Draft: d, exists: exists, inUse: s.placeholders(), moved: map[string]bool{}}
	for name, input := range given {
		m.inUse[name] = m.inUse[name] || !input.Keep
	}
	for i, arg := range s.Args {
		if i > 0 && !strings.HasPrefix(arg, "-") {
			if flag := flagName.FindStringSubmatch(s.Args[i-1]); flag != nil {
				arg = m.ifCredential(flag[1], arg)
			}
		}
		s.Args[i] = m.argument(arg)
	}
	if s.URL != "" {
		s.URL = m.url(s.URL)
	}
	m.moveRepeats()
	return m.moved
}

// moveRepeats takes out each stored secret that was typed into an argument as well, whatever it is called there.
func (m mover) moveRepeats() {
	s := m.Server
	for _, kind := range []VariableKind{Secrets, Env} {
		for _, name := range slices.Sorted(maps.Keys(s.Variables[kind])) {
			variable, mark := s.Variables[kind][name], ""
			value := variable.Value.Reveal()
			for i, arg := range s.Args {
				if variable.Setting || len(value) < secret.MinLength || !strings.Contains(placeholder.ReplaceAllString(arg, "\x00"), value) {
					continue
				}
				if kind == Secrets {
					mark = "{{" + name + "}}"
				} else if mark == "" {
					mark = m.move(name, value)
				}
				s.Args[i] = strings.ReplaceAll(arg, value, mark)
			}
		}
	}
}

func (m mover) argument(arg string) string {
	arg = replaceLast(userinfo, arg, func(groups []string) string {
		scheme, user, password := groups[0], groups[1], groups[2]
		mark := m.move("PASSWORD", password)
		// In postgres://postgres:postgres@db the password is in plain sight, and a word of every result.
		if name := strings.Trim(mark, "{}"); m.moved[name] && secret.IsPlainWord(password) && (password == user || password == scheme) {
			secrets := m.Server.Variables[Secrets]
			secrets[name] = Variable{secrets[name].Value, !secrets[name].Overruled, secrets[name].Overruled}
		}
		return mark
	})
	arg = m.pairs(arg, maxNesting)
	return replaceLast(vendorToken, arg, func(groups []string) string { return m.move("TOKEN", groups[0]) })
}

// maxNesting is how far values are searched for pairs of their own, as in --env=URL=https://host?key=X.
const maxNesting = 4

// pairs moves each value in text that has the name of a credential.
func (m mover) pairs(text string, depth int) string {
	if depth == 0 || imageTag.MatchString(text) {
		return text
	}
	named := func(groups []string) string { return m.pairs(m.ifCredential(groups[0], groups[1]), depth-1) }
	text = replaceLast(bareUserinfo, text, func(groups []string) string { return m.move("PASSWORD", groups[0]) })
	if wholeValue.MatchString(text) && !notOnePair.MatchString(text) {
		return replaceLast(wholeValue, text, named)
	}
	return replaceLast(jsonMember, replaceLast(assignment, text, named), named)
}

// url moves every query value, since any name may be a key's, and each path segment that looks generated.
func (m mover) url(text string) string {
	decoded := func(name, value string, unescape func(string) (string, error)) string {
		if plain, err := unescape(value); err == nil && !placeholder.MatchString(value) {
			return m.move(name, plain)
		}
		return m.move(name, value)
	}
	at := strings.IndexByte(text+"?", '?')
	host := strings.Index(text, "://") + len("://")
	path := replaceLast(pathSegment, text[host:at], func(groups []string) string {
		segment := groups[0]
		mixed := strings.ToLower(segment) != segment && strings.ToUpper(segment) != segment && strings.ContainsAny(segment, "0123456789")
		if !mixed && !vendorToken.MatchString(segment) {
			return segment
		}
		return decoded("URL_TOKEN", segment, url.PathUnescape)
	})
	query := replaceLast(queryItem, text[at:], func(groups []string) string {
		const shortestToken = 16
		switch name, value, named := strings.Cut(groups[0], "="); {
		case strings.Trim(value, "=") != "":
			return name + "=" + decoded(cmp.Or(name, "URL_TOKEN"), value, url.QueryUnescape)
		case secret.IsPlainWord(name), named && value == "" && len(name) < shortestToken:
			return groups[0]
		}
		return decoded("URL_TOKEN", groups[0], url.QueryUnescape) // a bare token, perhaps with base64's padding
	})
	return text[:host] + path + query
}

func (m mover) ifCredential(name, value string) string {
	harmless := noCredential.MatchString(value) || strings.HasPrefix(value, "/") && m.exists(value)
	if harmless || !secret.SecretShaped(name) || aboutSecret.MatchString(name) {
		return value
	}
	return m.move(name, value)
}

// move stores value under a free name like the given one, and returns its placeholder.
func (m mover) move(like, value string) string {
	if value == "" || placeholder.MatchString(value) {
		return value
	}
	stem := strings.Trim(notInName.ReplaceAllString(strings.ToUpper(like), "_"), "_")
	if checkEnvName("", stem) != nil {
		stem = "SECRET"
	}
	name := stem
	for n := 2; m.inUse[name] || m.Server.Variables[Env][name].Value.Reveal() != "" || slices.Contains(m.Server.PassEnv, name); n++ {
		name = fmt.Sprintf("%s_%d", stem, n)
	}
	secrets := m.Server.Variables[Secrets]
	secrets[name] = judge(name, secret.New(value), secrets[name], m.exists)
	m.inUse[name], m.moved[name] = true, true
	m.note("Moved a typed value into the secret {{%s}}.", name)
	return "{{" + name + "}}"
}

// replaceLast replaces the last group of each match with what replace makes of all its groups.
func replaceLast(pattern *regexp.Regexp, text string, replace func(groups []string) string) string {
	var next strings.Builder
	from := 0
	for _, match := range pattern.FindAllStringSubmatchIndex(text, -1) {
		var groups []string
		for i := 2; i < len(match); i += 2 {
			groups = append(groups, text[max(match[i], 0):max(match[i+1], 0)])
		}
		next.WriteString(text[from:match[len(match)-2]] + replace(groups))
		from = match[len(match)-1]
	}
	return next.String() + text[from:]
}
