// Package telemetry shows a gateway to its operators: as Prometheus metrics, as OpenTelemetry traces, and
// as a stream of its audit records. Nothing here makes a call wait for a collector.
package telemetry

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"patchbay/internal/mcp"
)

// lastWords is how long a gateway that stops waits for a collector.
const lastWords = 2 * time.Second

// An Observer counts and traces the calls of one gateway. It is safe for concurrent use.
type Observer struct {
	metrics  *metrics
	provider *sdk.TracerProvider // nil while tracing is off
	tracer   trace.Tracer
}

// New returns an Observer, which traces only if the environment names a collector.
func New(log *slog.Logger) *Observer {
	o := &Observer{metrics: newMetrics()}
	if o.provider = newProvider(log); o.provider != nil {
		o.tracer = o.provider.Tracer("patchbay")
	}
	return o
}

// Close sends the spans that are left.
func (o *Observer) Close() {
	if o.provider != nil {
		ctx, cancel := context.WithTimeout(context.Background(), lastWords)
		defer cancel()
		_ = o.provider.Shutdown(ctx) // the exporter logs its failures
	}
}

// A Call is one that is under way.
type Call struct {
	observer *Observer
	began    time.Time
	span     trace.Span // nil while tracing is off
}

// A Subject is what a call is about. An admin or a server has chosen each of its texts, and no caller.
type Subject struct {
	Method, Agent string
	Server        string // its key, or "" if the agent has none such
	Item          string // the tool or prompt, or "" if the catalog has none such
}

// An Ending is how a call has ended. Its texts must already be scrubbed.
type Ending struct {
	Outcome  string
	Reply    *mcp.Message
	Redacted bool
	// Only a call that is traced needs the rest.
	Actor, Detail, RequestID, Revision string
	Record                             int64
}

// Begin starts to observe a request, and returns the context for all that it leads to.
func (o *Observer) Begin(ctx context.Context, request *mcp.Message) (context.Context, Call) {
	call := Call{observer: o, began: time.Now()}
	if o.metrics.inFlight.Add(1); o.tracer != nil {
		ctx, call.span = o.serve(ctx, request)
	}
	return ctx, call
}

// Traced reports whether the call will be exported as a span.
func (c Call) Traced() bool { return c.span != nil && c.span.IsRecording() }

// End must be called once for each Begin.
func (c Call) End(subject Subject, ending Ending) {
	c.observer.metrics.count(subject, ending, time.Since(c.began))
	if c.Traced() {
		endServing(c.span, subject, ending)
	}
}

// Refused counts a token that was refused, by the event that the record has for that.
func (o *Observer) Refused(event string) { o.metrics.refusals.WithLabelValues(event).Inc() }

// Metrics returns the page for Prometheus. It asks state for the gauges at each scrape.
func (o *Observer) Metrics(state func() State) http.Handler { return o.metrics.handler(state) }
