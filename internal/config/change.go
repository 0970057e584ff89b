package config

import (
	"cmp"
	"maps"
	"slices"

	"patchbay/internal/mcp"
	"patchbay/internal/secret"
)

// A Change is one atomic step from a snapshot to the next. The store saves the same value that
// the snapshot applies, and loads as one Change from nothing.
type Change struct {
	// Everything says that the change holds the whole configuration, so nothing else stays. It is never saved.
	Everything bool

	// New, or in place of those with the same ids.
	Templates []*Template
	Agents    []*Agent
	Tokens    []*Token
	Flows     []*Flow
	Servers   []*Server
	Catalogs  map[string]*Catalog // by server id
	Grants    []*Grant
	Rules     []*Rule
	// AdminTokens belong to no layer, and alter no view.
	AdminTokens []*AdminToken

	// Definitions holds the tools that Grants pin, by pin, so that drift can be shown later.
	Definitions map[string]mcp.Raw

	// Removed with all that belongs to them, and first, so that the same change can reuse a name or a key.
	RemovedTemplates []*Template
	RemovedAgents    []*Agent
	RemovedFlows     []*Flow
	RemovedServers   []*Server
	RemovedRules     []*Rule

	Paused *bool // for every agent; nil leaves it as it is
	// Webhook replaces the one that there is, and the zero Webhook removes that.
	Webhook *Webhook
	// Debugging says whether the OAuth debugger's page is open. It is not stored.
	Debugging *bool
	// DataDir says where the gateway keeps its own files, and Confines that it can keep servers from them. Neither is stored.
	DataDir  string
	Confines bool
	// OwnSecrets are those that the gateway was started with. They are scrubbed like those of a server, and not stored.
	OwnSecrets []secret.Value
}

// Apply returns the snapshot that follows s. It checks nothing.
func (s *Snapshot) Apply(change *Change) *Snapshot {
	if change.Everything {
		s = &Snapshot{version: s.version, dataDir: s.dataDir, debugging: s.debugging, scrubbers: s.scrubbers.onlyOwn()}
	}
	b := builder{owned: map[Layer]*layerContent{}, Snapshot: &Snapshot{
		version: s.version + 1, agents: s.agents.fork(), agentNames: s.agentNames.fork(),
		templates: s.templates.fork(), templateNames: s.templateNames.fork(), paused: s.paused, debugging: s.debugging, flows: s.flows, dataDir: cmp.Or(change.DataDir, s.dataDir), tokens: s.tokens.fork(), layers: s.layers.fork(),
		confines: s.confines || change.Confines, servers: s.servers.fork(), catalogs: s.catalogs.fork(), scrubbers: s.scrubbers, webhook: cmp.Or(change.Webhook, s.webhook),
	}}
	for _, server := range change.RemovedServers {
		b.removeServer(server)
	}
	for _, agent := range change.RemovedAgents {
		b.removeAgent(agent)
	}
	for _, template := range change.RemovedTemplates {
		b.removeTemplate(template)
	}
	set(&b.paused, change.Paused)
	set(&b.debugging, change.Debugging)
	b.adminTokens = withAdminTokens(s.adminTokens, change.AdminTokens)
	b.putFlows(change)
	for _, template := range change.Templates {
		b.putTemplate(template)
	}
	for _, agent := range change.Agents {
		b.putAgent(agent)
	}
	for _, token := range change.Tokens {
		b.putToken(token)
	}
	for _, server := range change.Servers {
		b.putServer(server)
	}
	for id, catalog := range change.Catalogs {
		b.catalogs.set(id, catalog)
	}
	for _, grant := range change.Grants {
		b.putGrant(grant)
	}
	b.putRules(change)
	if change.OwnSecrets != nil {
		b.scrubbers = newScrubbers(nil, change.OwnSecrets, new(b.servers.fork()).values())
	} else if b.revalued != nil {
		b.scrubbers = b.scrubbers.next(b.servers.fork(), b.revalued)
	}
	return b.Snapshot
}

// Layers returns the layers in which a change, once applied to give s, can alter a view.
// A template stands as the layers of its agents.
func (c *Change) Layers(s *Snapshot) []Layer {
	var layers []Layer
	if len(c.Flows)+len(c.RemovedFlows) > 0 {
		layers = append(layers, Global)
	}
	for _, agent := range slices.Concat(c.Agents, c.RemovedAgents) {
		layers = append(layers, agent.Layer())
	}
	for _, token := range c.Tokens {
		layers = append(layers, Layer(token.AgentID))
	}
	for _, server := range slices.Concat(c.Servers, c.RemovedServers) {
		layers = append(layers, server.Layer)
	}
	for id := range c.Catalogs {
		layers = append(layers, s.ServerByID(id).Layer)
	}
	for _, grant := range c.Grants {
		layers = append(layers, grant.Layer)
	}
	templates := map[string]bool{}
	layers = slices.DeleteFunc(layers, func(layer Layer) bool {
		if layer.Kind() == KindTemplate {
			templates[string(layer)] = true
		}
		return layer.Kind() == KindTemplate
	})
	if len(templates) > 0 {
		for agent := range s.agents.values() {
			if templates[agent.TemplateID] {
				layers = append(layers, agent.Layer())
			}
		}
	}
	slices.Sort(layers)
	return slices.Compact(layers)
}

// A builder changes a snapshot that nobody else has yet.
type builder struct {
	*Snapshot
	owned    map[Layer]*layerContent
	revalued []*Server // whose values are new or gone
}

func (b *builder) edit(layer Layer) *layerContent {
	if b.owned[layer] == nil {
		old := b.content(layer)
		next := &layerContent{slices.Clone(old.servers), make(map[string]*Grant, len(old.grants)), slices.Clone(old.tokens), old.rules}
		maps.Copy(next.grants, old.grants)
		b.owned[layer] = next
		b.layers.set(string(layer), next)
	}
	return b.owned[layer]
}

func (b *builder) putTemplate(template *Template) {
	if old := b.templates.get(template.ID); old != nil {
		b.templateNames.set(FoldName(old.Name), nil)
	}
	b.templates.set(template.ID, template)
	b.templateNames.set(FoldName(template.Name), template)
}

func (b *builder) putAgent(agent *Agent) {
	if old := b.agents.get(agent.ID); old != nil {
		b.agentNames.set(FoldName(old.Name), nil)
	}
	b.agents.set(agent.ID, agent)
	b.agentNames.set(FoldName(agent.Name), agent)
}

func (b *builder) putToken(token *Token) {
	layer := b.edit(Layer(token.AgentID))
	if old := b.tokens.get(token.Hash); old != nil {
		layer.tokens[slices.Index(layer.tokens, old)] = token
	} else {
		layer.tokens = append(layer.tokens, token)
	}
	b.tokens.set(token.Hash, token)
}

func (b *builder) putServer(server *Server) {
	layer, old := b.edit(server.Layer), b.servers.get(server.ID)
	if old != nil {
		layer.servers[slices.Index(layer.servers, old)] = server
	} else {
		at, taken := slices.BinarySearchFunc(layer.servers, server.Key, compareKey)
		if taken {
			at++ // CheckLayer names the two in this order
		}
		layer.servers = slices.Insert(layer.servers, at, server)
	}
	b.servers.set(server.ID, server)
	if !sameValues(old, server) {
		b.revalued = append(b.revalued, server)
	}
}

func (b *builder) putGrant(grant *Grant) {
	grants := b.edit(grant.Layer).grants
	if grants[grant.ServerID] = grant; grant.Empty() {
		delete(grants, grant.ServerID)
	}
}

func (b *builder) removeServer(server *Server) {
	for _, grant := range b.GrantsOn(server) {
		delete(b.edit(grant.Layer).grants, server.ID)
	}
	layer := b.edit(server.Layer)
	layer.servers = slices.DeleteFunc(layer.servers, func(other *Server) bool { return other.ID == server.ID })
	b.servers.set(server.ID, nil)
	b.catalogs.set(server.ID, nil)
	if !sameValues(server, nil) {
		b.revalued = append(b.revalued, server)
	}
}

func (b *builder) removeLayer(layer Layer) {
	for _, server := range slices.Clone(b.Servers(layer)) {
		b.removeServer(server)
	}
	b.layers.set(string(layer), nil)
}

func (b *builder) removeTemplate(template *Template) {
	b.removeLayer(template.Layer())
	b.templates.set(template.ID, nil)
	b.templateNames.set(FoldName(template.Name), nil)
}

func (b *builder) removeAgent(agent *Agent) {
	for _, token := range b.Tokens(agent) {
		b.tokens.set(token.Hash, nil)
	}
	b.removeLayer(agent.Layer())
	b.agents.set(agent.ID, nil)
	b.agentNames.set(FoldName(agent.Name), nil)
}
