package gateway

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"patchbay/internal/bridge"
	"patchbay/internal/config"
	"patchbay/internal/mcp"
)

const (
	// pageSize is large because some clients read only the first page.
	pageSize = 8 << 20
	// listPatience is how long a list waits for a running server before its last known items are used.
	listPatience = 3 * time.Second
)

// A Page is the memory that a list's answer lies in. Using one again spares the collector most of a long list's cost.
type Page struct {
	items []mcp.Raw
	text  []byte
}

// List returns one page of what the caller may see of a list, which is valid until page is used again.
func (g *Gateway) List(ctx context.Context, from *Caller, list *mcp.List, cursor mcp.Raw, page *Page) (mcp.Object, *mcp.Error) {
	if !g.Current() {
		return nil, errStale
	}
	place, skip := []string{"cursor", from.AgentID, from.Key, list.Method}, 0
	if cursor != nil && cursor.Kind() != 'n' && string(cursor) != `""` {
		text, ok := g.options.Handles.Verify(mcp.Text(cursor), place...)
		if !ok {
			return nil, mcp.Errorf(mcp.CodeInvalidParams, "The cursor was not given to this agent for this list.")
		}
		skip, _ = strconv.Atoi(text) // it is signed
	}
	offers := slices.DeleteFunc(from.offers(g.View(from.Tenant)), func(o config.Offer) bool { return !o.Covers(list) })
	failures := make([]*mcp.Error, len(offers))
	var listing sync.WaitGroup
	for i := range offers {
		update := func() { offers[i], failures[i] = g.current(ctx, from, offers[i], list) }
		if i < len(offers)-1 {
			listing.Go(update)
		} else {
			update()
		}
	}
	listing.Wait()

	items := page.items[:0]
	for _, offer := range offers {
		items = from.appendVisible(items, offer, list)
	}
	page.items = items
	defer clear(items) // or it would keep old catalogs alive
	// The other servers' items are of use without those of one that fails, but an empty list would be a lie.
	if i := slices.IndexFunc(failures, func(e *mcp.Error) bool { return e != nil }); i >= 0 && len(items) == 0 {
		return nil, failures[i]
	}
	items = items[min(skip, len(items)):]
	count := 0
	for size := 0; count < len(items) && (count == 0 || size+len(items[count]) <= pageSize); count++ {
		size += len(items[count])
	}
	page.text = mcp.AppendArray(page.text[:0], items[:count])
	result := mcp.Object{}.With(list.Field, page.text)
	if count < len(items) {
		result = result.WithText("nextCursor", g.options.Handles.Sign(strconv.Itoa(skip+count), place...))
	}
	return result, nil
}

// Tools returns the servers of which a script or a flow may call tools, each with the catalog to list from. It starts none.
func (g *Gateway) Tools(from *Caller) []config.Offer {
	offers := slices.DeleteFunc(from.offers(g.View(from.Tenant).WithWeb()), func(o config.Offer) bool { return !o.Covers(mcp.Tools) })
	for i, offer := range offers {
		live, _ := g.pool.Catalog(context.Background(), new(g.route(from, offer)), nil, false) // with no list, it asks nothing
		offers[i] = offer.With(live)
	}
	return offers
}

// current returns an offer with the catalog to list from: that of the caller's own session if there is
// one, else the stored one. A session is started only where the stored catalog cannot answer.
func (g *Gateway) current(ctx context.Context, from *Caller, offer config.Offer, list *mcp.List) (config.Offer, *mcp.Error) {
	stored, route := offer.Catalog, g.route(from, offer)
	unlisted := !stored.Exists() || stored.Failures[list.Field] != ""
	dependsOnClient := list == mcp.Tools && len(stored.Conditional) > 0 && route.Capable()
	// Resources come and go without notice, and asking a URL costs no process.
	cheapToAsk := list == mcp.Resources && offer.Server.URL != "" && readable(offer) && g.pool.Health(offer.Server.ID).Failure == nil
	patience := listPatience
	if unlisted || dependsOnClient {
		patience *= 3
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	live, err := g.pool.Catalog(ctx, &route, list, unlisted || dependsOnClient || cheapToAsk)
	if err != nil && unlisted {
		return offer.With(live), unavailable(offer.Server, err)
	}
	return offer.With(live), nil
}

func (c *Caller) appendVisible(items []mcp.Raw, offer config.Offer, list *mcp.List) []mcp.Raw {
	modern := c.Client.Revision.IsModern()
	bridged := !modern && offer.Catalog.GreetingFor(modern).Revision.IsModern()
	visible := offer.Visible(list)
	items = slices.Grow(items, len(visible))
	for _, item := range visible {
		definition := item.Definition
		if c.Key == "" {
			definition = item.SharedDefinition
		}
		if bridged && item.HasOutput {
			definition = bridge.LegacyTool(definition)
		}
		if !item.Conditional {
			items = append(items, definition)
		}
	}
	return items
}
