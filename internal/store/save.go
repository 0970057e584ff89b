package store

import (
	"context"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"patchbay/internal/config"
)

// verbatim keeps a server's definitions as it wrote them.
var verbatim = json.JoinOptions(jsontext.PreserveRawStrings(true), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true),
	json.Deterministic(true))

// Save applies a change whole, or not at all.
func (s *Store) Save(ctx context.Context, change *config.Change) error {
	defer s.withValuesKey()()
	var saved *revision
	err := s.write(ctx, func(w *writer) {
		saved = s.logChange(w, s.Keys.values, change)
		for _, server := range change.RemovedServers {
			w.exec(`DELETE FROM grants WHERE server_id = $1`, server.ID)
			w.exec(`DELETE FROM servers WHERE id = $1`, server.ID)
		}
		for _, a := range change.RemovedAgents {
			w.removeLayer(a.Layer())
			w.exec(`DELETE FROM agents WHERE id = $1`, a.ID)
		}
		for _, t := range change.RemovedTemplates {
			w.removeLayer(t.Layer())
			w.exec(`DELETE FROM templates WHERE id = $1`, t.ID)
		}
		w.saveFlows(change)
		w.saveRules(change)
		w.saveAdminTokens(change)
		s.saveWebhook(w, change.Webhook)
		if change.Paused != nil {
			if w.exec(`DELETE FROM pause`); *change.Paused {
				w.exec(`INSERT INTO pause (id) VALUES (1)`)
			}
		}
		for _, t := range change.Templates {
			w.exec(`INSERT INTO templates (id, name, description, instructions, created) VALUES ($1, $2, $3, $4, $5)
				ON CONFLICT (id) DO UPDATE SET name = excluded.name, description = excluded.description, instructions = excluded.instructions`,
				t.ID, t.Name, t.Description, t.Instructions, toMicros(t.Created))
		}
		for _, a := range change.Agents {
			w.exec(`INSERT INTO agents (id, name, template_id, instructions, project_dirs, origins, trusts, paused, created) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
				ON CONFLICT (id) DO UPDATE SET name = excluded.name, template_id = excluded.template_id, instructions = excluded.instructions,
				project_dirs = excluded.project_dirs, origins = excluded.origins, trusts = excluded.trusts, paused = excluded.paused`,
				a.ID, a.Name, a.TemplateID, a.Instructions, string(w.encode(a.ProjectDirs)), string(w.encode(a.Origins)), string(w.encode(a.Trusts)), a.Paused, toMicros(a.Created))
		}
		for _, t := range change.Tokens {
			w.exec(`INSERT INTO tokens (id, agent_id, name, hash, created, expires, revoked, skills_dir) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
				ON CONFLICT (id) DO UPDATE SET revoked = excluded.revoked`,
				t.ID, t.AgentID, t.Name, []byte(t.Hash), toMicros(t.Created), toMicros(t.Expires), toMicros(t.Revoked), t.SkillsDir)
		}
		for _, server := range change.Servers {
			s.saveServer(w, server)
		}
		for id, catalog := range change.Catalogs {
			w.exec(`INSERT INTO catalogs (server_id, listing) VALUES ($1, $2) ON CONFLICT (server_id) DO UPDATE SET listing = excluded.listing`,
				id, w.encode(catalog.Listing))
		}
		for pin, definition := range change.Definitions {
			w.exec(`INSERT INTO definitions (pin, definition) VALUES ($1, $2) ON CONFLICT DO NOTHING`, pin, []byte(definition))
		}
		for _, g := range change.Grants {
			if w.exec(`DELETE FROM grants WHERE layer = $1 AND server_id = $2`, string(g.Layer), g.ServerID); !g.Empty() {
				w.exec(`INSERT INTO grants (layer, server_id, everything, prompts, resources, tools) VALUES ($1, $2, $3, $4, $5, $6)`,
					string(g.Layer), g.ServerID, g.All, g.Prompts, g.Resources, string(w.encode(g.Tools)))
			}
		}
	})
	if err == nil && saved != nil {
		s.revision.Store(saved)
	}
	return err
}

func (w *writer) removeLayer(layer config.Layer) {
	w.exec(`DELETE FROM grants WHERE layer = $1 OR server_id IN (SELECT id FROM servers WHERE layer = $1)`, string(layer))
	w.exec(`DELETE FROM rules WHERE layer = $1`, string(layer))
	w.exec(`DELETE FROM servers WHERE layer = $1`, string(layer))
}

// kindLogin marks the variable that holds a server's OAuth sign-in.
const kindLogin = "login"

func (s *Store) saveServer(w *writer, server *config.Server) {
	w.exec(`INSERT INTO servers (id, layer, key, name, enabled, version, target) VALUES ($1, $2, $3, $4, $5, $6, $7)
		ON CONFLICT (id) DO UPDATE SET name = excluded.name, enabled = excluded.enabled, version = excluded.version, target = excluded.target`,
		server.ID, string(server.Layer), server.Key, server.Name, server.Enabled, server.Version, string(w.encode(server.Target)))
	w.exec(`DELETE FROM variables WHERE server_id = $1`, server.ID)
	put := func(kind, name string, v config.Variable) {
		w.exec(`INSERT INTO variables (server_id, kind, name, sealed, setting, overruled) VALUES ($1, $2, $3, $4, $5, $6)`,
			server.ID, kind, name, s.Keys.values.Seal(v.Value, server.ID, kind, name), v.Setting, v.Overruled)
	}
	if server.Login != nil {
		put(kindLogin, kindLogin, config.Variable{Value: server.Login.Encode()})
	}
	for kind := range config.VariableKinds {
		for name, v := range server.Variables[kind] {
			put(kind.String(), name, v)
		}
	}
}

func (w *writer) encode(value any) (encoded []byte) {
	if w.err == nil {
		encoded, w.err = json.Marshal(value, verbatim)
	}
	return encoded
}
