package upstream

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	"patchbay/internal/config"
	"patchbay/internal/mcp"
	"patchbay/internal/netguard"
	"patchbay/internal/sandbox"
	"patchbay/internal/secret"
)

// A site is what all connections to one definition of a server share.
type site struct {
	// server may move on to a later version that needs no new process.
	server       atomic.Pointer[config.Server]
	tokens       atomic.Pointer[secret.Scrubber] // of the OAuth tokens that it last sent
	values       *secret.Scrubber                // of all its values, for errors and logs
	log          *serverLog
	processes    *processLimit
	containerDir string
	confiner     *sandbox.Confiner
	remote       func() (*remote, error)
}

// A remote is the way to a server's URL.
type remote struct {
	client  *netguard.Client
	target  secret.Value
	headers config.Variables
	// do sends a request, with a current token if the server uses OAuth.
	do func(context.Context, *netguard.Request) (*netguard.Response, error)
}

func (p *Pool) newSite(server *config.Server, log *serverLog) *site {
	s := &site{values: secret.NewScrubber(slices.Collect(server.Values(true))), log: log, processes: &p.processes, containerDir: p.options.ContainerDir, confiner: p.options.Confiner}
	s.server.Store(server)
	s.remote = sync.OnceValues(func() (*remote, error) {
		u, err := url.Parse(server.ExpandedURL().Reveal())
		if err != nil {
			return nil, errors.New("the URL is not valid once its secrets are in place")
		}
		client, err := netguard.NewClient(u, server.AllowPrivate || p.options.AllowPrivate, server.CA)
		r := &remote{client, secret.New(u.RequestURI()), server.Variables[config.Headers], client.Do}
		if server.OAuth.On() {
			r.do = p.options.Logins.Authorize(server, client, &s.tokens)
		}
		return r, err
	})
	return s
}

// request returns a request with the server's credentials, and nothing from any agent.
func (r *remote) request(method, accept string) *netguard.Request {
	request := &netguard.Request{Method: method, Target: r.target.Reveal(), Headers: make([]netguard.Header, 0, len(r.headers)+7)}
	request.Add("Accept", accept)
	request.Add("Accept-Encoding", "identity")
	for name, variable := range r.headers {
		request.Add(name, variable.Value.Reveal())
	}
	return request
}

// closeIdle closes the connections that no request is using.
func (s *site) closeIdle() {
	if s.server.Load().URL == "" {
		return
	}
	if remote, err := s.remote(); err == nil {
		remote.client.Close()
	}
}

// scrubber returns that of the server's secrets, and of the tokens that it has been sent since it was saved.
func (s *site) scrubber() *secret.Scrubber {
	if !s.server.Load().OAuth.On() {
		return s.server.Load().Scrubber()
	}
	return s.tokens.Load()
}

// scrub takes the server's secrets out of a message on its way to an agent, and flags it if there were any.
func (s *site) scrub(m *mcp.Message) {
	scrubber := s.scrubber()
	if scrubber == nil {
		return
	}
	m.Method = scrubber.Text(m.Method)
	for _, payload := range []*mcp.Object{&m.Params, &m.Result, &m.Error} {
		changed := false
		for i, member := range *payload {
			name := scrubber.Text(member.Name)
			value, found := scrubber.JSON(member.Value)
			(*payload)[i], changed = mcp.Member{Name: name, Value: value}, changed || found || name != member.Name
		}
		if !changed {
			continue
		}
		if m.Redacted = true; payload != &m.Error {
			*payload = payload.WithMeta(mcp.MetaRedacted, mcp.True)
		} else if data := m.Error.Object("data"); data != nil || !m.Error.Has("data") {
			m.Error = m.Error.With("data", data.WithMeta(mcp.MetaRedacted, mcp.True).Raw())
		}
	}
}

// scrubValue returns a value of the server's, such as a definition, without its secrets and in memory of its own.
func (s *site) scrubValue(value mcp.Raw) mcp.Raw {
	clean, _ := s.scrubber().JSON(value)
	return slices.Clone(clean)
}
