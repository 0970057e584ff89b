package telemetry

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"patchbay/e2e/harness"
)

const (
	traceID      = "4bf92f3577b34da6a3ce929d0e0e4736"
	parent       = "00-" + traceID + "-00f067aa0ba902b7-01"
	headerTrace  = "0af7651916cd43dd8448eb211c80319c"
	headerParent = "00-" + headerTrace + "-b7ad6b7169203331-01"
)

// metaAfter returns the _meta that a server gets of a client's.
func metaAfter(g *harness.Gateway, token, revision string, meta mcp.Meta) gjson.Result {
	g.T.Helper()
	result, err := g.ConnectWith(g.OverHTTP(token, "/mcp"), revision, nil).CallTool(context.Background(), &mcp.CallToolParams{Name: "mirror__meta", Meta: meta})
	if err != nil {
		g.T.Fatal(err)
	}
	return gjson.Parse(harness.Text(result))
}

// withHeader returns the reply to a request with a parent in its header.
func withHeader(g *harness.Gateway, token, path, body string) string {
	g.T.Helper()
	_, _, reply := g.HTTP(http.MethodPost, path, body, "Authorization", "Bearer "+token, "Traceparent", headerParent)
	return reply
}

const callWithParent = `{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"mirror__meta","_meta":{"traceparent":"` + parent + `"}}}`

// spansOf waits for so many spans of a trace, and returns them in the order in which they began.
func (c *collector) spansOf(t *testing.T, id string, count int) (spans []ptrace.Span) {
	t.Helper()
	harness.Eventually(t, "the spans have arrived", func() bool {
		spans, _ = c.got()
		spans = slices.DeleteFunc(spans, func(span ptrace.Span) bool { return span.TraceID().String() != id })
		return len(spans) >= count
	})
	slices.SortFunc(spans, func(a, b ptrace.Span) int { return int(a.StartTimestamp() - b.StartTimestamp()) })
	return spans
}

func TestATraceGoesThrough(t *testing.T) {
	t.Parallel()
	g := harness.New(t)
	c := newCollector(g)
	g.Env = append(g.Env, "OTEL_SERVICE_NAME=edge")
	token, _ := equip(g.Start())
	for i, revision := range []string{harness.Legacy, harness.Modern} {
		meta := metaAfter(g, token, revision, mcp.Meta{"traceparent": parent, "tracestate": "a=1", "baggage": "b=2"})
		spans := c.spansOf(t, traceID, 2*i+2)
		served, sent := spans[2*i], spans[2*i+1]
		harness.Equal(t, "what the server gets", meta.Get("[traceparent,tracestate,baggage]").Raw, fmt.Sprintf(`["00-%s-%s-01","a=1","b=2"]`, traceID, sent.SpanID()))
		harness.Equal(t, "the spans", fmt.Sprintln(served.Name(), served.Kind(), served.ParentSpanID(), served.Status().Code(), sent.Name(), sent.Kind(), sent.ParentSpanID()),
			fmt.Sprintln("tools/call meta Server 00f067aa0ba902b7 Unset tools/call meta Client", served.SpanID()))
		record := g.Audit("--event", "tool.call")[i]
		harness.Equal(t, "the attributes", served.Attributes().AsRaw(), map[string]any{
			"mcp.method.name": "tools/call", "mcp.protocol.version": revision, "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "meta", "jsonrpc.request.id": "2",
			"patchbay.agent": "dev", "patchbay.server": "mirror", "patchbay.outcome": "ok", "patchbay.actor": record.Get("actor").Str, "patchbay.audit.seq": record.Get("seq").Int(),
		})
	}
	harness.Contains(t, withHeader(g, token, "/mcp", callWithParent), traceID)
	harness.Equal(t, "the header is linked", c.spansOf(t, traceID, 6)[4].Links().At(0).TraceID().String(), headerTrace)

	g.Run("flow", "add", harness.TempFile(t, "name: once\nsteps:\n  - id: a\n    action: mirror.meta\n"))
	harness.Contains(t, withHeader(g, token, "/v1/connectors/mirror/actions/meta", "{}"), headerTrace)
	withHeader(g, token, "/v1/flows/once/runs", "{}")
	harness.Equal(t, "the header is the parent of a flow's call", c.spansOf(t, headerTrace, 4)[2].ParentSpanID().String(), "b7ad6b7169203331")

	unsampled := metaAfter(g, token, harness.Modern, mcp.Meta{"traceparent": strings.TrimSuffix(parent, "1") + "0"}).Get("traceparent").Str
	harness.Equal(t, "an unsampled trace", unsampled[:35]+unsampled[52:], "00-"+traceID+"-00")
	fresh := metaAfter(g, token, harness.Modern, mcp.Meta{"traceparent": "broken", "tracestate": "a=1"})
	g.Stop(syscall.SIGTERM)
	harness.Equal(t, "a broken parent", []bool{c.spansOf(t, fresh.Get("traceparent").Str[3:35], 2)[0].ParentSpanID().IsEmpty(), fresh.Get("tracestate").Exists()}, []bool{true, false})
	harness.Equal(t, "the spans of the first trace, and the service", []any{len(c.spansOf(t, traceID, 0)), c.resource["service.name"]}, []any{6, "edge"})
}

func TestSpansShowFailuresAndNoSecret(t *testing.T) {
	t.Parallel()
	g := harness.New(t)
	c := newCollector(g)
	token, marker := equip(g.Start())
	c.down.Store(true)
	misbehave(g, token, marker)
	harness.Eventually(t, "the collector has refused spans", func() bool { return c.refusals.Load() > 0 })
	c.down.Store(false)
	c.spansOf(t, traceID, 1)
	spans, _ := c.got()
	var lines []string
	for _, span := range spans {
		lines = append(lines, fmt.Sprint(span.Name(), " ", span.Kind(), " ", span.Attributes().AsRaw()["error.type"], " ", span.Status().Code(), " ", span.Status().Message()))
	}
	harness.Equal(t, "the spans", lines, []string{
		"tools/call leak Client <nil> Unset ", "tools/call leak Server <nil> Unset ",
		"tools/call fail Client -32000 Error ", "tools/call fail Server -32000 Error the key [redacted] was refused", "tools/call Server denied Error " + g.Audit("--outcome", "denied")[0].Get("detail").Str,
	})
	g.Sweep(marker, collectorKey)
}

func TestWithTracingOffAParentPassesUnchanged(t *testing.T) {
	t.Parallel()
	for _, off := range []string{"OTEL_EXPORTER_OTLP_ENDPOINT=", "OTEL_TRACES_EXPORTER=none", "OTEL_SDK_DISABLED=true", "OTEL_EXPORTER_OTLP_PROTOCOL=grpc"} {
		g := harness.New(t)
		c := newCollector(g)
		g.Env = append(g.Env, off)
		token, _ := equip(g.Start())
		harness.Equal(t, off, metaAfter(g, token, harness.Modern, mcp.Meta{"traceparent": parent, "tracestate": "a=1"}).Get("[traceparent,tracestate]").Raw, `["`+parent+`","a=1"]`)
		harness.Equal(t, "one is made up", metaAfter(g, token, harness.Legacy, nil).Get("traceparent").Exists(), false)
		harness.Contains(t, withHeader(g, token, "/mcp", callWithParent), parent)
		harness.Contains(t, withHeader(g, token, "/v1/connectors/mirror/actions/meta", "{}"), headerParent)
		g.Stop(syscall.SIGTERM)
		spans, _ := c.got()
		harness.Equal(t, "spans, and a warning", []any{len(spans), strings.Contains(g.Output.String(), "must be http/protobuf")}, []any{0, strings.HasSuffix(off, "grpc")})
	}
}
