package store

import (
	"context"

	"github.com/go-json-experiment/json"

	"patchbay/internal/config"
	"patchbay/internal/secret"
)

// A profile is a server that the OAuth debugger tries. It is sealed whole.
type profile struct {
	Target  config.Target     `json:"target"`
	Secrets map[string]string `json:"secrets"`
}

// ReplaceProfile removes the debugger's profile of one name, if there is one, and saves another, unless that is nil.
func (s *Store) ReplaceProfile(ctx context.Context, name string, next *config.Server) error {
	defer s.withValuesKey()()
	return s.write(ctx, func(w *writer) {
		if w.exec(`DELETE FROM oauth_profiles WHERE name = $1`, plain(name)); next == nil {
			return
		}
		p := profile{next.Target, map[string]string{}}
		for name, variable := range next.Variables[config.Secrets] {
			p.Secrets[name] = variable.Value.Reveal()
		}
		w.exec(`INSERT INTO oauth_profiles (name, sealed) VALUES ($1, $2)`, next.Name, s.Keys.values.Seal(secret.New(string(w.encode(p))), "profile", next.Name))
	})
}

// Profiles returns the debugger's profiles by name, as servers with no id.
func (s *Store) Profiles(ctx context.Context) (profiles []*config.Server, _ error) {
	defer s.withValuesKey()()
	var name string
	var sealed []byte
	err := s.each(ctx, `SELECT name, sealed FROM oauth_profiles ORDER BY name`, nil, []any{&name, &sealed}, func() error {
		var p profile
		text, err := s.Keys.values.Open(sealed, "profile", name)
		if err == nil {
			err = json.Unmarshal([]byte(text.Reveal()), &p)
		}
		server := &config.Server{Name: name, Enabled: true, Version: 1, Target: p.Target}
		server.Variables[config.Secrets] = config.Variables{}
		for name, value := range p.Secrets {
			server.Variables[config.Secrets][name] = config.Variable{Value: secret.New(value)}
		}
		profiles = append(profiles, server)
		return err
	})
	return profiles, err
}
