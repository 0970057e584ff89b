package config

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// A Snapshot is the whole configuration at one moment. The zero Snapshot is empty.
type Snapshot struct {
	version       uint64
	flows         map[string]*Flow
	dataDir       string
	confines      bool
	debugging     bool
	paused        bool
	webhook       *Webhook
	adminTokens   []*AdminToken
	agents        table[*Agent] // by id
	agentNames    table[*Agent] // by folded name
	templates     table[*Template]
	templateNames table[*Template]
	tokens        table[*Token] // by hash
	layers        table[*layerContent]
	servers       table[*Server]  // by id
	catalogs      table[*Catalog] // by server id
	scrubbers     *scrubbers
}

type layerContent struct {
	servers []*Server         // by key, and then oldest first
	grants  map[string]*Grant // by server id
	tokens  []*Token
	rules   *ruleSet // nil until it has had one
}

// Version counts the changes that led to s.
func (s *Snapshot) Version() uint64 { return s.version }

// Paused reports whether the calls of every agent are refused.
func (s *Snapshot) Paused() bool { return s.paused }

// FoldName returns the form in which the names of agents, or of templates, must differ.
func FoldName(name string) string { return strings.ToLower(norm.NFC.String(name)) }

func (s *Snapshot) content(layer Layer) *layerContent {
	return cmp.Or(s.layers.get(string(layer)), noContent)
}

var noContent = new(layerContent)

// Token returns the token with that hash, whatever its state, or nil.
func (s *Snapshot) Token(hash string) *Token { return s.tokens.get(hash) }

// Tokens returns an agent's tokens, oldest first.
func (s *Snapshot) Tokens(agent *Agent) []*Token { return s.content(agent.Layer()).tokens }

// Servers returns the servers of one layer, by key.
func (s *Snapshot) Servers(layer Layer) []*Server { return s.content(layer).servers }

// AllServers returns the servers of every layer, in no order.
func (s *Snapshot) AllServers() iter.Seq[*Server] { return s.servers.values() }

// ServerByID returns the server with that id, or nil.
func (s *Snapshot) ServerByID(id string) *Server {
	if id == Own.ID {
		return Own
	}
	return s.servers.get(id)
}

// Server returns the server with that key in that very layer, or nil.
func (s *Snapshot) Server(layer Layer, key string) *Server {
	servers := s.Servers(layer)
	if at, ok := slices.BinarySearchFunc(servers, key, compareKey); ok {
		return servers[at]
	}
	return nil
}

func compareKey(s *Server, key string) int { return cmp.Compare(s.Key, key) }

// Catalog returns the stored catalog of a server, which is empty if it has never been listed.
func (s *Snapshot) Catalog(serverID string) *Catalog {
	if serverID == Own.ID {
		return cmp.Or(s.catalogs.get(serverID), noFlows)
	}
	return cmp.Or(s.catalogs.get(serverID), unlisted)
}

// Grant returns what one layer grants of a server, which may be nothing.
func (s *Snapshot) Grant(layer Layer, serverID string) *Grant {
	if grant := s.content(layer).grants[serverID]; grant != nil {
		return grant
	}
	return &Grant{Layer: layer, ServerID: serverID}
}

// GrantsIn returns the grants of one layer that are in force there, by key. One on a server that the layer has overridden is not.
func (s *Snapshot) GrantsIn(layer Layer) map[string]*Grant {
	grants := map[string]*Grant{}
	for id, grant := range s.content(layer).grants {
		if server := s.ServerByID(id); s.Resolve(layer, server.Key) == server {
			grants[server.Key] = grant
		}
	}
	return grants
}

// GrantsOn returns the grants on a server in every layer, in no order.
func (s *Snapshot) GrantsOn(server *Server) []*Grant {
	layers := s.layers.values()
	if server.Layer.Kind() == KindAgent {
		layers = slices.Values([]*layerContent{s.content(server.Layer)})
	}
	var grants []*Grant
	for layer := range layers {
		if grant := layer.grants[server.ID]; grant != nil {
			grants = append(grants, grant)
		}
	}
	return grants
}
