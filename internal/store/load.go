package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"

	"patchbay/internal/config"
)

// Load reads the whole configuration.
func (s *Store) Load(ctx context.Context) (*config.Snapshot, error) {
	defer s.withValuesKey()()
	everything, err := s.load(ctx)
	if err != nil {
		return nil, err
	}
	return new(config.Snapshot).Apply(everything), nil
}

func (s *Store) load(ctx context.Context) (*config.Change, error) {
	l := loader{Store: s, servers: map[string]*config.Server{}, change: config.Change{Everything: true, Catalogs: map[string]*config.Catalog{}}}
	var latest revision
	err := s.consistently(ctx, s.db, func(r reader) error {
		l.reader = r
		for _, load := range []func(context.Context) error{l.loadPause, l.loadFlows, l.loadTemplates, l.loadAgents, l.loadTokens, l.loadServers, l.loadVariables, l.loadCatalogs, l.loadGrants, l.loadRules, l.loadWebhook, l.loadAdminTokens} {
			if err := load(ctx); err != nil {
				return err
			}
		}
		return r.each(ctx, `SELECT revision, id FROM changes ORDER BY revision DESC LIMIT 1`, nil, []any{&latest.number, &latest.id}, nil)
	})
	if err != nil {
		return nil, fmt.Errorf("reading the store: %w", err)
	}
	s.revision.Store(&latest)
	return &l.change, nil
}

type loader struct {
	*Store
	reader  // of one transaction, in place of the store's
	change  config.Change
	servers map[string]*config.Server
}

func (l *loader) loadPause(ctx context.Context) error {
	l.change.Paused = new(false)
	return l.each(ctx, `SELECT COUNT(*) > 0 FROM pause`, nil, []any{l.change.Paused}, nil)
}

func (l *loader) loadTemplates(ctx context.Context) error {
	var t config.Template
	var created int64
	return l.each(ctx, `SELECT id, name, description, instructions, created FROM templates`, nil,
		[]any{&t.ID, &t.Name, &t.Description, &t.Instructions, &created}, func() error {
			t.Created = fromMicros(created)
			l.change.Templates = append(l.change.Templates, new(t))
			return nil
		})
}

func (l *loader) loadAgents(ctx context.Context) error {
	var a config.Agent
	var dirs, origins, trusts string
	var created int64
	return l.each(ctx, `SELECT id, name, template_id, instructions, project_dirs, origins, trusts, paused, created FROM agents`, nil,
		[]any{&a.ID, &a.Name, &a.TemplateID, &a.Instructions, &dirs, &origins, &trusts, &a.Paused, &created}, func() error {
			a.Created = fromMicros(created)
			agent := new(a)
			if l.change.Agents = append(l.change.Agents, agent); dirs+origins+trusts == "[][][]" {
				return nil
			}
			return errors.Join(json.Unmarshal([]byte(dirs), &agent.ProjectDirs), json.Unmarshal([]byte(origins), &agent.Origins), json.Unmarshal([]byte(trusts), &agent.Trusts))
		})
}

func (l *loader) loadTokens(ctx context.Context) error {
	var t config.Token
	var created, expires, revoked int64
	return l.each(ctx, `SELECT id, agent_id, name, hash, created, expires, revoked, skills_dir FROM tokens ORDER BY created`, nil,
		[]any{&t.ID, &t.AgentID, &t.Name, &t.Hash, &created, &expires, &revoked, &t.SkillsDir}, func() error {
			t.Created, t.Expires, t.Revoked = fromMicros(created), fromMicros(expires), fromMicros(revoked)
			l.change.Tokens = append(l.change.Tokens, new(t))
			return nil
		})
}

func (l *loader) loadServers(ctx context.Context) error {
	var id, layer, key, name, target string
	var enabled bool
	var version int64
	return l.each(ctx, `SELECT id, layer, key, name, enabled, version, target FROM servers`, nil,
		[]any{&id, &layer, &key, &name, &enabled, &version, &target}, func() error {
			server := &config.Server{ID: id, Layer: config.Layer(layer), Key: key, Name: name, Enabled: enabled, Version: version}
			for kind := range server.Variables {
				server.Variables[kind] = config.Variables{}
			}
			l.servers[id], l.change.Servers = server, append(l.change.Servers, server)
			return json.Unmarshal([]byte(target), &server.Target)
		})
}

func (l *loader) loadVariables(ctx context.Context) error {
	var id, kindName, name string
	var sealed []byte
	var v config.Variable
	return l.each(ctx, `SELECT server_id, kind, variables.name, sealed, setting, overruled FROM variables JOIN servers ON id = server_id`, nil,
		[]any{&id, &kindName, &name, &sealed, &v.Setting, &v.Overruled}, func() (err error) {
			server := l.servers[id]
			if v.Value, err = l.Keys.values.Open(sealed, id, kindName, name); err != nil {
				return fmt.Errorf("the value of %s in server %s was altered, or moved from another place", name, server.Key)
			}
			for kind := range config.VariableKinds {
				if kind.String() == kindName {
					server.Variables[kind][name] = v
				}
			}
			if kindName == kindLogin {
				server.Login, err = config.DecodeLogin(v.Value)
			}
			return err
		})
}

func (l *loader) loadCatalogs(ctx context.Context) error {
	var id, key string
	var encoded []byte
	return l.each(ctx, `SELECT id, key, listing FROM catalogs JOIN servers ON id = server_id`, nil, []any{&id, &key, &encoded}, func() error {
		var listing config.Listing
		err := json.Unmarshal(encoded, &listing, verbatim)
		l.change.Catalogs[id] = config.NewCatalog(key, listing)
		return err
	})
}

func (l *loader) loadGrants(ctx context.Context) error {
	var g config.Grant
	var encoded string
	// Many agents are granted the same tools, and can share one immutable map.
	decoded := map[string]map[string][]string{}
	return l.each(ctx, `SELECT layer, server_id, everything, prompts, resources, tools FROM grants`, nil,
		[]any{&g.Layer, &g.ServerID, &g.All, &g.Prompts, &g.Resources, &encoded}, func() (err error) {
			if g.Tools = decoded[encoded]; g.Tools == nil {
				err = json.Unmarshal([]byte(encoded), &g.Tools)
				decoded[encoded] = g.Tools
			}
			l.change.Grants = append(l.change.Grants, new(g))
			return err
		})
}

// Definition returns the tool that a pin stood for, or nil if this store has never seen it.
func (s *Store) Definition(ctx context.Context, pin string) (definition []byte, err error) {
	err = s.each(ctx, `SELECT definition FROM definitions WHERE pin = $1`, []any{pin}, []any{&definition}, nil)
	return definition, err
}
