package config

import (
	"crypto/sha256"
	"encoding/hex"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"patchbay/internal/mcp"
)

// A Listing is what a server has said of itself, scrubbed of its secrets.
type Listing struct {
	Listed time.Time `json:"listed"`
	// Legacy and Modern are nil for an era that the server does not speak.
	Legacy *Greeting `json:"legacy,omitempty"`
	Modern *Greeting `json:"modern,omitempty"`
	// SSE is set for a server on the old HTTP+SSE transport.
	SSE bool `json:"sse,omitzero"`
	// Items holds the definitions of each list, by its field.
	Items map[string][]mcp.Raw `json:"items"`
	// Failures says, by field, why a list could not be read.
	Failures map[string]string `json:"failures,omitempty"`
	// Conditional names the tools that the server offers only to clients with some capability.
	Conditional []string `json:"conditional,omitempty"`
}

// A Greeting is a server's answer to initialize or server/discover.
type Greeting struct {
	Revision     mcp.Revision `json:"revision"`
	Capabilities mcp.Raw      `json:"capabilities,omitzero"`
	Info         mcp.Raw      `json:"info,omitzero"`
	Instructions string       `json:"instructions,omitempty"`
}

// GreetingFor returns the greeting of the era in which a client of that era is served: its own if the server has it.
func (l *Listing) GreetingFor(modern bool) *Greeting {
	switch {
	case l.Modern != nil && (modern || l.Legacy == nil):
		return l.Modern
	case l.Legacy != nil:
		return l.Legacy
	}
	return &Greeting{}
}

// A Catalog is a Listing that can be searched. Each list is indexed on first use.
type Catalog struct {
	Listing
	OffersResources bool // its greeting says so

	key   string
	lists map[*mcp.List]func() *index
}

// An Item is one tool, prompt, resource, template or skill.
type Item struct {
	Name       string // or URI
	Definition mcp.Raw
	// SharedName and SharedDefinition are its forms among the items of other servers.
	SharedName       string
	SharedDefinition mcp.Raw

	// The rest are for tools.
	Pin         string
	ReadOnly    bool
	Conditional bool
	NeedsTask   bool
	HasOutput   bool // it has an output schema
	AppURI      string
	Mirrors     []mcp.Mirror
	Compiled    atomic.Value // what a higher package has made of its input schema
	Unusable    string       // why no client could use it, if none could
}

type index struct {
	items            []*Item
	byName, byShared map[string]*Item
}

// NewCatalog returns the catalog of the server with that key.
func NewCatalog(key string, listing Listing) *Catalog {
	c := &Catalog{Listing: listing, key: key, lists: map[*mcp.List]func() *index{}}
	c.OffersResources = mcp.Capability(c.GreetingFor(false).Capabilities, "resources") != nil
	for _, list := range mcp.Lists {
		c.lists[list] = sync.OnceValue(func() *index { return c.buildIndex(list) })
	}
	return c
}

// unlisted stands for the catalog of a server that has never been reached.
var unlisted = NewCatalog("", Listing{})

// Key returns the key of the server.
func (c *Catalog) Key() string { return c.key }

// Exists reports whether the server has ever been listed.
func (c *Catalog) Exists() bool { return c != unlisted }

// All returns the items of a list, in the server's order.
func (c *Catalog) All(list *mcp.List) []*Item { return c.lists[list]().items }

// Find returns the item with that name on its server, or nil.
func (c *Catalog) Find(list *mcp.List, name string) *Item { return c.lists[list]().byName[name] }

// FindShared returns the item with that shared name, or nil.
func (c *Catalog) FindShared(list *mcp.List, name string) *Item {
	return c.lists[list]().byShared[name]
}

// HasTool reports whether the catalog has a tool of that name.
func (c *Catalog) HasTool(name string) bool { return c.Find(mcp.Tools, name) != nil }

// NearestTool is Nearest among the tools.
func (c *Catalog) NearestTool(name string) string { return Nearest(name, c.Names(mcp.Tools)) }

// Names returns the names of a list's items, in no order.
func (c *Catalog) Names(list *mcp.List) iter.Seq[string] { return maps.Keys(c.lists[list]().byName) }

func (c *Catalog) buildIndex(list *mcp.List) *index {
	x := &index{byName: map[string]*Item{}, byShared: map[string]*Item{}}
	for _, definition := range c.Items[list.Field] {
		name := mcp.Text(mcp.Lookup(definition, list.Identifier))
		if name != "" && x.byName[name] == nil {
			x.byName[name] = &Item{Name: name, Definition: definition}
			x.items = append(x.items, x.byName[name])
		}
	}
	var shared map[string]string
	if list.Identifier == "name" {
		shared = sharedNames(c.key, slices.Collect(maps.Keys(x.byName)))
	}
	for _, item := range x.items {
		if item.SharedName = shared[item.Name]; shared == nil {
			item.SharedName = ShareURI(c.key, item.Name)
		}
		members := mcp.Members(item.Definition)
		if list == mcp.Tools {
			c.describeTool(item, members)
		}
		members = ShareURIs(c.key, members.WithText(list.Identifier, item.SharedName), uriPaths[list])
		item.SharedDefinition, x.byShared[item.SharedName] = members.Raw(), item
	}
	return x
}

// uriPaths says where a definition refers to the resources of its server.
var uriPaths = map[*mcp.List][][]string{
	mcp.Tools:  {{mcp.Meta, "ui", "resourceUri"}, {mcp.Meta, "ui/resourceUri"}, {mcp.Meta, "openai/outputTemplate"}},
	mcp.Skills: {{"resources", "*", "uri"}},
}

// ShareURIs applies ShareURI to the strings at the given paths of an object.
func ShareURIs(key string, object mcp.Object, paths [][]string) mcp.Object {
	for _, path := range paths {
		object = object.Edit(func(uri mcp.Raw) mcp.Raw {
			if uri.Kind() != '"' {
				return uri
			}
			return mcp.Quote(ShareURI(key, mcp.Text(uri)))
		}, path...)
	}
	return object
}

// PinnedFields are what a pin covers: all of a tool that a model or a person reads to decide on a call.
var PinnedFields = []string{"name", "title", "description", "inputSchema", "outputSchema", "annotations"}

func (c *Catalog) describeTool(tool *Item, members mcp.Object) {
	var pinned mcp.Object
	for _, name := range PinnedFields {
		pinned = pinned.With(name, members.Get(name))
	}
	hash := sha256.Sum256(mcp.Canonical(pinned.Raw()))
	tool.Pin = hex.EncodeToString(hash[:16])
	tool.ReadOnly = mcp.IsTrue(mcp.Lookup(members.Get("annotations"), "readOnlyHint"))
	tool.HasOutput = members.Has("outputSchema")
	tool.Conditional = slices.Contains(c.Conditional, tool.Name)
	tool.NeedsTask = mcp.Text(mcp.Lookup(members.Get("execution"), "taskSupport")) == "required"
	for _, path := range uriPaths[mcp.Tools] {
		if uri := mcp.Text(mcp.Lookup(members.Get(mcp.Meta), path[1:]...)); tool.AppURI == "" {
			tool.AppURI = uri
		}
	}

	// One such tool would make a strict client reject the whole list.
	schema := members.Get("inputSchema")
	kind := mcp.Lookup(schema, "type")
	var err error
	switch tool.Mirrors, err = mcp.Mirrors(schema); {
	case members.Unambiguous(PinnedFields...) != nil:
		tool.Unusable = "its definition repeats a key"
	case schema.Kind() != '{' || kind != nil && mcp.Text(kind) != "object":
		tool.Unusable = "its input schema is not an object"
	case tool.HasOutput && members.Get("outputSchema").Kind() != '{':
		tool.Unusable = "its output schema is not an object"
	case err != nil && c.Modern != nil:
		tool.Unusable = "its input schema is invalid: " + err.Error()
	}
}

// Seen returns the catalog as one session sees it, which has listed those definitions just now.
// Conditional tools that the session lacks stay known, so that they do not count as vanished.
func (c *Catalog) Seen(list *mcp.List, definitions []mcp.Raw) *Catalog {
	next := c.Listing
	next.Items, next.Failures = maps.Clone(c.Items), maps.Clone(c.Failures)
	if next.Items == nil {
		next.Items = map[string][]mcp.Raw{}
	}
	delete(next.Failures, list.Field)
	if list == mcp.Tools && len(c.Conditional) > 0 {
		next.Conditional = slices.DeleteFunc(missing(c.Conditional, definitions), func(name string) bool { return c.Find(list, name) == nil })
		for _, name := range next.Conditional {
			definitions = append(slices.Clip(definitions), c.Find(list, name).Definition)
		}
	}
	next.Items[list.Field] = definitions
	if seen := c.derive(next, list); !seen.Same(c, list) || len(next.Conditional) != len(c.Conditional) || c.Failures[list.Field] != "" {
		return seen
	}
	return c
}

// Learn returns c with the tools of a session that has just begun, which are what the server now
// offers to anyone. If the session's client had capabilities, its new tools may depend on them.
func (c *Catalog) Learn(seen *Catalog, capable bool) *Catalog {
	next := seen.Listing
	if capable && len(c.Conditional) > 0 {
		next.Conditional = nil
		for _, tool := range seen.All(mcp.Tools) {
			if known := c.Find(mcp.Tools, tool.Name); known == nil || known.Conditional {
				next.Conditional = append(next.Conditional, tool.Name)
			}
		}
	}
	if learned := seen.derive(next, mcp.Tools); !learned.Same(c, mcp.Tools) || len(next.Conditional) != len(c.Conditional) {
		return learned
	}
	return c
}

// derive returns the catalog of a listing that differs from c's in one list only.
func (c *Catalog) derive(listing Listing, changed *mcp.List) *Catalog {
	next := NewCatalog(c.key, listing)
	for list, index := range c.lists {
		if list != changed {
			next.lists[list] = index
		}
	}
	return next
}

// Same reports whether two catalogs have the same definitions in a list, in any order.
func (c *Catalog) Same(other *Catalog, list *mcp.List) bool {
	equal := func(a, b mcp.Raw) bool { return string(a) == string(b) }
	if slices.EqualFunc(c.Items[list.Field], other.Items[list.Field], equal) {
		return true
	}
	return maps.EqualFunc(c.lists[list]().byName, other.lists[list]().byName, func(a, b *Item) bool {
		return equal(a.Definition, b.Definition) || equal(mcp.Canonical(a.Definition), mcp.Canonical(b.Definition))
	})
}

// SetPlainTools takes note of the tools that a client with no capabilities is offered. Their
// definitions count, and the other tools become conditional.
func (l *Listing) SetPlainTools(plain []mcp.Raw) {
	all := l.Items[mcp.Tools.Field]
	l.Conditional = missing(slices.DeleteFunc(toolNames(all), func(name string) bool { return name == "" }), plain)
	conditional := slices.DeleteFunc(slices.Clone(all), func(tool mcp.Raw) bool { return !slices.Contains(l.Conditional, toolName(tool)) })
	l.Items[mcp.Tools.Field] = slices.Concat(plain, conditional)
}

// missing returns those of names that none of the tools has.
func missing(names []string, tools []mcp.Raw) []string {
	present := toolNames(tools)
	slices.Sort(present)
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := slices.BinarySearch(present, name)
		return found
	})
}

func toolName(tool mcp.Raw) string { return mcp.Text(mcp.Lookup(tool, "name")) }

func toolNames(tools []mcp.Raw) []string {
	names := make([]string, len(tools))
	for i, tool := range tools {
		names[i] = toolName(tool)
	}
	return names
}
