package telemetry

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"patchbay/internal/audit"
	"patchbay/internal/mcp"
)

// The members of _meta that MCP reserves for W3C Trace Context.
const (
	metaParent = "traceparent"
	metaState  = "tracestate"
)

// newProvider returns nil where tracing is off. The variables may be meant for another program of the
// same shell, so those that cannot be followed do not keep the gateway from starting.
func newProvider(log *slog.Logger) *sdk.TracerProvider {
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") || !strings.Contains(cmp.Or(os.Getenv("OTEL_TRACES_EXPORTER"), "otlp"), "otlp") {
		return nil
	}
	to, err := findCollector("traces", log)
	if err != nil {
		log.Warn("tracing is off", "error", err)
	}
	if to == nil {
		return nil
	}
	return sdk.NewTracerProvider(sdk.WithResource(to.resource), sdk.WithBatcher(&exporter{to: to, trouble: trouble{log: log, what: "spans"}}))
}

// logThrough keeps the SDK from writing lines of its own to standard error.
func logThrough(log *slog.Logger) {
	otel.SetLogger(logr.FromSlogHandler(log.Handler()))
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("OpenTelemetry has a problem", "error", err) }))
}

// WithParent returns a request whose context has the trace that its headers name, if they name one.
func WithParent(r *http.Request) *http.Request {
	if len(r.Header["Traceparent"]) == 0 {
		return r
	}
	return r.WithContext(propagation.TraceContext{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header)))
}

// serve begins the span of a request. A parent in _meta comes first, and then that of the transport is only linked.
func (o *Observer) serve(ctx context.Context, request *mcp.Message) (context.Context, trace.Span) {
	options, meta, ambient := []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindServer)}, request.Params.Object(mcp.Meta), trace.SpanContextFromContext(ctx)
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{metaParent: meta.Text(metaParent), metaState: meta.Text(metaState)})
	if ambient.IsValid() && ambient.SpanID() != trace.SpanContextFromContext(ctx).SpanID() {
		options = append(options, trace.WithLinks(trace.Link{SpanContext: ambient}))
	}
	return o.tracer.Start(ctx, request.Method, options...)
}

// A Hop is the part of a call that its server has.
type Hop struct{ span trace.Span }

// Send returns a call's params as its server is to get them, with the trace in _meta. While tracing is off, a
// parent that is there stays as it is.
func (c Call) Send(ctx context.Context, params mcp.Object) (mcp.Object, Hop) {
	var hop Hop
	if c.span != nil {
		ctx, hop.span = c.observer.tracer.Start(ctx, "", trace.WithSpanKind(trace.SpanKindClient))
	} else if !trace.SpanContextFromContext(ctx).IsValid() || params.Object(mcp.Meta).Has(metaParent) {
		return params, hop
	}
	carrier, meta := propagation.MapCarrier{}, params.Object(mcp.Meta).Without(metaState)
	propagation.TraceContext{}.Inject(ctx, carrier)
	if meta = meta.WithText(metaParent, carrier[metaParent]); carrier[metaState] != "" {
		meta = meta.WithText(metaState, carrier[metaState])
	}
	return params.With(mcp.Meta, meta.Raw()), hop
}

// End ends a hop of a call that is traced, with its server's reply, or nil if there is none.
func (h Hop) End(subject Subject, reply *mcp.Message) {
	describe(h.span, subject, reply, "")
	h.span.End()
}

func endServing(span trace.Span, s Subject, e Ending) {
	describe(span, s, e.Reply, e.Detail)
	if e.Outcome == audit.Denied {
		span.SetAttributes(attribute.String("error.type", audit.Denied))
	}
	span.SetAttributes(
		attribute.String("jsonrpc.request.id", e.RequestID), attribute.String("mcp.protocol.version", e.Revision),
		attribute.String("patchbay.actor", e.Actor), attribute.String("patchbay.outcome", e.Outcome),
	)
	if e.Record > 0 {
		span.SetAttributes(attribute.Int64("patchbay.audit.seq", e.Record))
	}
	span.End()
}

// describe follows OpenTelemetry's conventions for MCP, and takes nothing from arguments or results.
func describe(span trace.Span, s Subject, reply *mcp.Message, detail string) {
	span.SetName(strings.TrimSpace(s.Method + " " + s.Item))
	span.SetAttributes(attribute.String("mcp.method.name", s.Method), attribute.String("patchbay.agent", s.Agent), attribute.String("patchbay.server", s.Server))
	if s.Method == mcp.MethodCallTool {
		span.SetAttributes(attribute.String("gen_ai.operation.name", "execute_tool"), attribute.String("gen_ai.tool.name", s.Item))
	} else {
		span.SetAttributes(attribute.String("gen_ai.prompt.name", s.Item))
	}
	failure := "_OTHER"
	switch {
	case reply == nil:
	case reply.Error != nil:
		failure = strconv.Itoa(reply.Failure().Code)
		span.SetAttributes(attribute.String("rpc.response.status_code", failure))
	case mcp.IsTrue(reply.Result.Get("isError")):
		failure = "tool_error"
	default:
		return
	}
	span.SetAttributes(attribute.String("error.type", failure))
	span.SetStatus(codes.Error, detail)
}

// An exporter sends spans to a collector. The SDK's own links gRPC even for HTTP, which would grow the binary by a fifth.
type exporter struct {
	to *collector
	trouble
}

// ExportSpans implements [sdk.SpanExporter]. Spans that a collector has not taken after a few tries are dropped.
func (e *exporter) ExportSpans(ctx context.Context, spans []sdk.ReadOnlySpan) error {
	records := make([]message, len(spans))
	for i, span := range spans {
		records[i] = encodeSpan(span)
	}
	err := e.to.post(ctx, records)
	for wait := firstRetry; isTransient(err) && wait < 8*time.Second && sleep(ctx, wait); wait *= 2 {
		err = e.to.post(ctx, records)
	}
	e.note(err)
	return nil
}

// Shutdown implements [sdk.SpanExporter].
func (e *exporter) Shutdown(context.Context) error {
	e.to.client.Close()
	return nil
}
