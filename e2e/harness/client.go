package harness

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// The latest revision of each era.
const (
	Legacy = "2025-11-25"
	Modern = "2026-07-28"
)

// A Client is the official Go SDK's client, connected to a gateway as one agent.
type Client struct {
	*mcp.ClientSession
	gateway *Gateway
}

type bearer struct {
	token string
	seen  io.Writer
	base  http.RoundTripper
}

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+b.token)
	response, err := b.base.RoundTrip(r)
	if err == nil {
		response.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(response.Body, b.seen), response.Body}
	}
	return response, err
}

// OverHTTP returns the transport to an endpoint, such as /mcp.
func (g *Gateway) OverHTTP(token, path string) mcp.Transport {
	base := &http.Transport{MaxIdleConnsPerHost: 64, TLSClientConfig: g.TLS}
	g.T.Cleanup(base.CloseIdleConnections)
	return &mcp.StreamableClientTransport{Endpoint: g.URL + path, HTTPClient: &http.Client{Transport: bearer{token, g.Seen, base}}}
}

// OverStdio returns the transport through `patchbay stdio`, with its arguments.
func (g *Gateway) OverStdio(token string, args ...string) mcp.Transport {
	cmd := g.Command(append([]string{"stdio"}, args...)...)
	cmd.Env, cmd.Stderr = append(cmd.Env, "PATCHBAY_TOKEN="+token), g.Seen
	return &mcp.CommandTransport{Command: cmd}
}

// Connect connects a legacy client with no capabilities to /mcp.
func (g *Gateway) Connect(token string) *Client {
	g.T.Helper()
	return g.ConnectWith(g.OverHTTP(token, "/mcp"), Legacy, &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}})
}

// ConnectWith connects a client of one revision. It is closed when the test ends.
func (g *Gateway) ConnectWith(transport mcp.Transport, revision string, options *mcp.ClientOptions) *Client {
	g.T.Helper()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "e2e", Version: "1"}, options).
		Connect(context.Background(), transport, &mcp.ClientSessionOptions{ProtocolVersion: revision})
	if err != nil {
		g.T.Fatalf("connecting: %v", err)
	}
	g.T.Cleanup(func() { _ = session.Close() })
	return &Client{session, g}
}

// ToolNames returns the names of the client's tools, sorted.
func (c *Client) ToolNames() []string {
	c.gateway.T.Helper()
	names := []string{}
	for tool, err := range c.Tools(context.Background(), nil) {
		if err != nil {
			c.gateway.T.Fatalf("listing tools: %v", err)
		}
		names = append(names, tool.Name)
	}
	slices.Sort(names)
	return names
}

// Try calls a tool. Arguments come as a name and then its value.
func (c *Client) Try(tool string, arguments ...any) (*mcp.CallToolResult, error) {
	named := map[string]any{}
	for pair := range slices.Chunk(arguments, 2) {
		named[pair[0].(string)] = pair[1]
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return c.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: named})
}

// Call calls a tool that must succeed, and returns its text.
func (c *Client) Call(tool string, arguments ...any) string {
	c.gateway.T.Helper()
	result, err := c.Try(tool, arguments...)
	if err != nil || result.IsError {
		c.gateway.T.Fatalf("calling %s: %v %s", tool, err, Marshal(result))
	}
	return Text(result)
}

// Refused calls a tool that must fail with an error that holds want.
func (c *Client) Refused(want, tool string, arguments ...any) {
	c.gateway.T.Helper()
	if result, err := c.Try(tool, arguments...); err == nil || !strings.Contains(err.Error(), want) {
		c.gateway.T.Errorf("calling %s gave %v %s, and should have failed with %q", tool, err, Marshal(result), want)
	}
}

// Text joins the text blocks of a result.
func Text(result *mcp.CallToolResult) string {
	var texts []string
	for _, block := range result.Content {
		if text, ok := block.(*mcp.TextContent); ok {
			texts = append(texts, text.Text)
		}
	}
	return strings.Join(texts, "\n")
}
