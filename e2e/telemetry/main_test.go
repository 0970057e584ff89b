// Package telemetry tests what a gateway shows to its operators, with Prometheus's parser and the OpenTelemetry Collector's decoder.
package telemetry

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"patchbay/e2e/harness"
)

// A collector takes OTLP over HTTP, and hands all that it gets to the sweep.
type collector struct {
	*httptest.Server
	down     atomic.Bool
	refusals atomic.Int64

	mu       sync.Mutex
	spans    []ptrace.Span
	logs     []plog.LogRecord
	resource map[string]any
}

const collectorKey = "Bearer Kq7vN2xT9mW4zR8bL3cY6hJ5"

// newCollector makes a collector, and names it in the variables of a gateway that has not been started.
func newCollector(g *harness.Gateway) *collector {
	c := new(collector)
	c.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(io.TeeReader(r.Body, g.Seen))
		if c.down.Load() {
			c.refusals.Add(1)
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		harness.Equal(g.T, "the headers", []string{r.Header.Get("Authorization"), r.Header.Get("Content-Type")}, []string{collectorKey, "application/x-protobuf"})
		if err := c.take(r.URL.Path, body); err != nil {
			g.T.Errorf("%s: %v", r.URL.Path, err)
		}
	}))
	g.T.Cleanup(c.Close)
	g.Env = append(g.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+c.URL+"/base/", "OTEL_EXPORTER_OTLP_HEADERS=a=b, Authorization=Bearer%20"+collectorKey[7:], "OTEL_BSP_SCHEDULE_DELAY=20")
	return c
}

func (c *collector) take(path string, body []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch path {
	case "/base/v1/traces":
		traces, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(body)
		for _, resource := range traces.ResourceSpans().All() {
			c.resource = resource.Resource().Attributes().AsRaw()
			for _, span := range resource.ScopeSpans().At(0).Spans().All() {
				c.spans = append(c.spans, span)
			}
		}
		return err
	case "/base/v1/logs":
		logs, err := new(plog.ProtoUnmarshaler).UnmarshalLogs(body)
		for _, resource := range logs.ResourceLogs().All() {
			for _, record := range resource.ScopeLogs().At(0).LogRecords().All() {
				c.logs = append(c.logs, record)
			}
		}
		return err
	}
	return http.ErrNotSupported
}

func (c *collector) got() ([]ptrace.Span, []plog.LogRecord) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.spans), slices.Clone(c.logs)
}

// equip gives the agent dev two servers: box, which has a secret, and mirror, whose tool meta returns the _meta that it gets.
func equip(g *harness.Gateway) (token, marker string) {
	server := mcp.NewServer(&mcp.Implementation{Name: "mirror", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "meta"}, func(_ context.Context, r *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: harness.Marshal(r.Params.Meta)}}}, nil, nil
	})
	mirror := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: true}))
	g.T.Cleanup(func() {
		_ = mirror.Config.Close() // the gateway may still hold a stream
	})
	token, marker = g.Agent("dev"), harness.Marker()
	g.Run("server", "add", "mirror", "--grant-all", "--url", mirror.URL, "--allow-private")
	g.Run("server", "add", "box", "--grant-all", "--env", "LICENSE="+marker, "--", harness.Toolbox(g.T))
	return token, marker
}

// misbehave makes calls that put a secret wherever an agent or a server can.
func misbehave(g *harness.Gateway, token, marker string) {
	client := g.Connect(token)
	client.Call("box__leak", "name", "LICENSE", "text", marker)
	client.Refused("was refused", "box__fail", "name", "LICENSE")
	unseen := g.For(g.T) // the reply repeats the agent's own words to it
	unseen.Seen = new(harness.Buffer)
	unseen.HTTP(http.MethodPost, "/mcp", harness.Marshal(map[string]any{"jsonrpc": "2.0", "id": marker, "method": "tools/call", "params": map[string]any{
		"name": "box__" + marker, "_meta": map[string]string{"traceparent": parent, "tracestate": "a=" + marker},
	}}), "Authorization", "Bearer "+token)
}
