package config

import (
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"patchbay/internal/mcp"
	"patchbay/internal/secret"
)

// The servers that are parts of the gateway. They are in no layer, and calls reach them by the one path all the same.
var (
	// Own offers Patchbay's own tools: the flows, and those of the OAuth debugger. It is in the views that have a grant on it.
	Own = &Server{ID: "builtin_patchbay", Key: ReservedKey, Name: "Patchbay", Enabled: true}
	// Web makes HTTP requests, for scripts and flows. An agent has it once an admin names an origin for it.
	Web = &Server{ID: "builtin_http", Key: "http", Name: "HTTP", Enabled: true}
)

// IsBuiltin reports whether the server is a part of the gateway.
func (s *Server) IsBuiltin() bool { return s == Own || s == Web }

func builtinCatalog(key string, tools ...mcp.Raw) *Catalog {
	return NewCatalog(key, Listing{
		Legacy: &Greeting{Revision: mcp.Legacy, Capabilities: mcp.Raw(`{"tools":{}}`)}, Items: map[string][]mcp.Raw{mcp.Tools.Field: tools},
	})
}

// A Flow is a small program over actions. Package flow reads its definition.
type Flow struct {
	Name        string
	Description string
	InputSchema mcp.Raw // nil for none
	Definition  mcp.Raw
	Source      string // the file as its author wrote it, if it came as one
}

// A StoredRun is a flow's run as the store has it.
type StoredRun struct {
	ID, Flow, AgentID string
	Started           time.Time
	Key, Request      string // hashes of its idempotency key and of what it asked for, if it has a key
	Elsewhere         bool   // it began on another replica, which still runs
	Data              []byte
}

// Flow returns the flow of that name, or nil.
func (s *Snapshot) Flow(name string) *Flow { return s.flows[name] }

// Flows returns the flows, by name.
func (s *Snapshot) Flows() []*Flow {
	return slices.SortedFunc(maps.Values(s.flows), func(a, b *Flow) int { return strings.Compare(a.Name, b.Name) })
}

func (b *builder) putFlows(change *Change) {
	if len(change.Flows)+len(change.RemovedFlows) == 0 {
		return
	}
	flows := map[string]*Flow{}
	maps.Copy(flows, b.flows)
	for _, flow := range change.RemovedFlows {
		delete(flows, flow.Name)
	}
	for _, flow := range change.Flows {
		flows[flow.Name] = flow
	}
	b.flows = flows
	tools := DebuggerTools()
	for _, flow := range b.Flows() {
		schema := mcp.Members(flow.InputSchema).WithText("type", "object")
		tools = append(tools, mcp.Object{}.WithText("name", flow.Name).WithText("description", flow.Description).With("inputSchema", schema.Raw()).Raw())
	}
	b.catalogs.set(Own.ID, builtinCatalog(ReservedKey, tools...))
}

// FollowFlows keeps the grants on flows in step with the change. A flow is an admin's own work, so a
// new version is no drift, and a grant ends with its flow.
func (c *Change) FollowFlows(s *Snapshot) {
	if len(c.Flows)+len(c.RemovedFlows) == 0 {
		return
	}
	next := s.Apply(c)
	catalogs := []*Catalog{next.Catalog(Own.ID)}
	for _, old := range next.GrantsOn(Own) {
		grant := old.Clone()
		for name := range old.Tools {
			if !c.Pin(grant, name, catalogs) {
				delete(grant.Tools, name)
			}
		}
		if !grant.Same(old) {
			c.Grants = append(c.Grants, grant)
		}
	}
}

// An Origin is a scheme, host and port that an agent may call through Web.
type Origin struct {
	URL          string `json:"origin" yaml:"origin" doc:"Such as https://api.example.com."`
	AllowPrivate bool   `json:"allowPrivate,omitzero" yaml:"allowPrivate,omitempty" doc:"Lets it be a private or loopback address."`
}

// OriginOf returns the origin of a URL in the one form in which origins are compared, or "" if it has none.
func OriginOf(text string) string {
	if u, err := url.Parse(text); err != nil || u.User != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return ""
	}
	return FoldOrigin(text)
}

// checkOrigins puts origins in their one form and in order.
func checkOrigins(origins []Origin) ([]Origin, error) {
	byURL := map[string]Origin{}
	for _, o := range origins {
		_, rest, _ := strings.Cut(strings.TrimSuffix(o.URL, "/"), "://")
		if checkText("", o.URL) != nil || checkURL(o.URL) != nil || strings.ContainsAny(rest, "/?*") {
			return nil, Invalid("origins", "each is a scheme, a host and perhaps a port, such as https://api.example.com, with no path or wildcard")
		}
		byURL[FoldOrigin(o.URL)] = Origin{FoldOrigin(o.URL), o.AllowPrivate}
	}
	return slices.SortedFunc(maps.Values(byURL), func(a, b Origin) int { return strings.Compare(a.URL, b.URL) }), nil
}

// Origin returns the agent's origin that a URL is on, if it has one.
func (a *Agent) Origin(text string) (Origin, bool) {
	wanted := OriginOf(text)
	if at := slices.IndexFunc(a.Origins, func(o Origin) bool { return o.URL == wanted }); at >= 0 {
		return a.Origins[at], true
	}
	return Origin{}, false
}

var noFlows = builtinCatalog(ReservedKey, DebuggerTools()...)

var webOffer = Offer{Server: Web, Grants: []*Grant{{All: true}}, Catalog: builtinCatalog(Web.Key, mcp.Raw(`{"name":"request","title":"HTTP request",`+
	`"description":"Sends one HTTP request to an origin that an admin has allowed. It is ok for a status of 200 to 299.",`+
	`"inputSchema":{"type":"object","required":["url"],"additionalProperties":false,"properties":{"url":{"type":"string"},`+
	`"method":{"enum":["GET","POST","PUT","PATCH","DELETE"],"default":"GET"},"headers":{"type":"object","additionalProperties":{"type":"string"}},`+
	`"body":{"description":"Text is sent as it is, and any other value as JSON."}}},`+
	`"outputSchema":{"type":"object","required":["status","headers"],"properties":{"status":{"type":"integer"},`+
	`"headers":{"type":"object","additionalProperties":{"type":"string"}},"json":{"description":"The body, if it is JSON."}}}}`))}

// WithWeb returns the view as scripts and flows have it: with Web, if the agent has an origin and no server has its key.
func (v *View) WithWeb() *View {
	at, taken := v.search(Web.Key)
	if taken || len(v.Agent.Origins) == 0 {
		return v
	}
	return &View{v.Agent, slices.Insert(slices.Clone(v.Offers), at, webOffer), v.rules}
}

// WebCatalog returns the tools of Web.
func WebCatalog() *Catalog { return webOffer.Catalog }

var (
	urlUser      = regexp.MustCompile(`//[^/?#]*@`)
	urlParameter = regexp.MustCompile(`[?&][^=&#]+=[^&#]*`)
)

// WithoutWebCredentials returns the arguments of a request of Web as they go on record. Its caller
// brings the credentials, so no scrubber knows them, and only their place or name gives them away.
func WithoutWebCredentials(arguments mcp.Raw) mcp.Raw {
	hide := func(members mcp.Object) mcp.Object {
		for i, member := range members {
			if secret.SecretShaped(member.Name) {
				members[i].Value = mcp.Quote(secret.Redacted)
			}
		}
		return members
	}
	members := mcp.Members(arguments)
	for i, member := range members {
		switch kind := member.Value.Kind(); {
		case kind == '{': // the headers, or the body
			members[i].Value = hide(mcp.Members(member.Value)).Raw()
		case kind == '"' && member.Name == "url":
			text := urlUser.ReplaceAllLiteralString(mcp.Text(member.Value), "//"+secret.Redacted+"@")
			members[i].Value = mcp.Quote(urlParameter.ReplaceAllStringFunc(text, func(parameter string) string {
				if name, _, _ := strings.Cut(parameter, "="); secret.SecretShaped(name[1:]) {
					return name + "=" + secret.Redacted
				}
				return parameter
			}))
		}
	}
	if members == nil {
		return arguments
	}
	return members.Raw()
}
