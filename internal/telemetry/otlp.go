package telemetry

import (
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/encoding/protowire"

	"patchbay/internal/audit"
	"patchbay/internal/buildinfo"
)

// A message is one of OTLP's in protobuf. The numbers of its fields are those of opentelemetry-proto, where they are stable.
type message []byte

func (m message) bytes(field protowire.Number, value []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), value)
}

func (m message) text(field protowire.Number, value string) message {
	return m.bytes(field, []byte(strings.ToValidUTF8(value, "\uFFFD"))) // or a collector would refuse the whole batch
}

func (m message) number(field protowire.Number, value int64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), uint64(value))
}

func (m message) time(field protowire.Number, value time.Time) message {
	return protowire.AppendFixed64(protowire.AppendTag(m, field, protowire.Fixed64Type), uint64(value.UnixNano()))
}

// attributes leaves out those that are empty.
func (m message) attributes(field protowire.Number, pairs ...attribute.KeyValue) message {
	for _, pair := range pairs {
		key := message{}.text(1, string(pair.Key))
		if pair.Value.Type() == attribute.INT64 {
			m = m.bytes(field, key.bytes(2, message{}.number(3, pair.Value.AsInt64())))
		} else if text := pair.Value.AsString(); text != "" {
			m = m.bytes(field, key.bytes(2, message{}.text(1, text)))
		}
	}
	return m
}

// field returns the encoded value of the first field with that number, or nil.
func (m message) field(want protowire.Number) []byte {
	for len(m) > 0 {
		number, _, size := protowire.ConsumeField(m)
		if size < 0 {
			break
		} else if number == want {
			return m[protowire.SizeTag(number):size]
		}
		m = m[size:]
	}
	return nil
}

// encodeRequest serves spans and log records, whose requests have the same shape.
func encodeRequest(resource []attribute.KeyValue, records []message) message {
	scope := message{}.bytes(1, message{}.text(1, "patchbay").text(2, buildinfo.Version()))
	for _, record := range records {
		scope = scope.bytes(2, record)
	}
	return message{}.bytes(1, message{}.bytes(1, message{}.attributes(1, resource...)).bytes(2, scope))
}

// rejected returns how many records a response says that the collector has dropped.
func rejected(response message) uint64 {
	partial, _ := protowire.ConsumeBytes(response.field(1))
	count, _ := protowire.ConsumeVarint(message(partial).field(1))
	return count
}

// encodeIDs begins a span or a link. It leaves out the trace's state, which is a caller's text.
func encodeIDs(context trace.SpanContext) message {
	traceID, spanID := context.TraceID(), context.SpanID()
	return message{}.bytes(1, traceID[:]).bytes(2, spanID[:])
}

func encodeSpan(span sdk.ReadOnlySpan) message {
	const statusError = 2
	m := encodeIDs(span.SpanContext())
	if parent := span.Parent().SpanID(); parent.IsValid() {
		m = m.bytes(4, parent[:])
	}
	m = m.text(5, span.Name()).number(6, int64(span.SpanKind())).time(7, span.StartTime()).time(8, span.EndTime()).attributes(9, span.Attributes()...)
	for _, link := range span.Links() {
		m = m.bytes(13, encodeIDs(link.SpanContext))
	}
	if status := span.Status(); status.Code == codes.Error {
		m = m.bytes(15, message{}.text(2, status.Description).number(3, statusError))
	}
	return m
}

// encodeLog has the entry's line of JSON as its body.
func encodeLog(e *audit.Entry, line []byte) message {
	severity, name := int64(9), "INFO"
	if e.Outcome != audit.OK {
		severity, name = 13, "WARN"
	}
	return message{}.time(1, e.Time).number(2, severity).text(3, name).bytes(5, message{}.text(1, string(line))).attributes(6,
		attribute.String("patchbay.audit.chain", e.Chain), attribute.Int64("patchbay.audit.seq", e.Seq),
		attribute.String("patchbay.event", e.Event), attribute.String("patchbay.actor", e.Actor),
		attribute.String("patchbay.agent", e.Agent), attribute.String("patchbay.server", e.Server), attribute.String("patchbay.outcome", e.Outcome),
	).time(11, time.Now()).text(12, "patchbay."+e.Event)
}
