package gateway

import (
	"cmp"
	"context"

	"patchbay/internal/audit"
	"patchbay/internal/mcp"
	"patchbay/internal/telemetry"
	"patchbay/internal/upstream"
)

// maxLabel is the longest name that MCP advises for a tool.
const maxLabel = 128

// subject names only what the configuration or a catalog has, so that no caller can make up a label.
func (c *call) subject() telemetry.Subject {
	subject := telemetry.Subject{Method: c.request.Method}
	if c.view != nil {
		subject.Agent = c.view.Agent.Name
	}
	if c.offer.Server == nil {
		return subject
	}
	if subject.Server = c.offer.Server.Key; c.offer.Catalog != nil && (c.list == mcp.Tools || c.list == mcp.Prompts) {
		if item := c.offer.Catalog.Find(c.list, c.name); item != nil && len(item.Name) <= maxLabel {
			subject.Item = item.Name
		}
	}
	return subject
}

// observed ends the observation of a call.
func (c *call) observed(reply *mcp.Message, receipt Receipt) {
	ending := telemetry.Ending{Outcome: cmp.Or(receipt.Outcome, audit.Failed), Reply: reply, Redacted: receipt.Redacted}
	if c.seen.Traced() {
		ending.Actor, ending.Detail, ending.Record = c.from.Actor, receipt.Detail, receipt.Record
		ending.RequestID = scrubText(c.Snapshot().Values(), cmp.Or(mcp.Text(c.request.ID), string(c.request.ID)))
		if c.from.Client != nil && !c.from.Plain {
			ending.Revision = string(c.from.Client.Revision)
		}
	}
	c.seen.End(c.subject(), ending)
}

// hop is the pool's Call, as a part of the call's trace.
func (c *call) hop(ctx context.Context, outbound *upstream.Call) (*mcp.Message, error) {
	var hop telemetry.Hop
	outbound.Request.Params, hop = c.seen.Send(ctx, outbound.Request.Params)
	reply, err := c.pool.Call(ctx, outbound)
	if c.seen.Traced() {
		hop.End(c.subject(), reply)
	}
	return reply, err
}
