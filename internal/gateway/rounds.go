package gateway

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"patchbay/internal/bridge"
	"patchbay/internal/mcp"
)

// roundTime is how long a client has to come back with the input that a server has asked for.
const roundTime = 10 * time.Minute

// A round is the next request of a call whose server has asked for input. It is the same call, so it
// inherits the clearance: once, and only with the same tool, arguments and state, in the same run and era.
// A legacy request has no rounds, and would begin the call again.
type round struct {
	identity [sha256.Size]byte
	expires  time.Time
	clearance
}

func (c *call) identity(state string) [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendf(nil, "%q%t%q%q%q%s", c.from.RunID, c.from.Client.Revision.IsModern(), c.offer.Server.ID, c.name, state, mcp.Canonical(c.arguments())))
}

func (c *call) arguments() mcp.Raw {
	if !c.request.Params.Has("arguments") {
		return mcp.EmptyObject
	}
	return c.request.Params.Get("arguments")
}

// suspend keeps the call's clearance for the round that a result, as the client gets it, asks for.
func (c *call) suspend(result mcp.Object) {
	next, state := round{c.identity(result.Text("requestState")), time.Now().Add(roundTime), c.clearance}, c.state(c.from.AgentID)
	state.mu.Lock()
	defer state.mu.Unlock()
	state.rounds = append(state.rounds[max(len(state.rounds)-bridge.MaxParked+1, 0):], next)
}

// resume returns the clearance of the call that this request continues, if it does, and with take uses that up.
func (c *call) resume(take bool) clearance {
	params := c.request.Params
	if !take || !params.Has("requestState") && !params.Has("inputResponses") {
		return clearance{}
	}
	identity, state, now := c.identity(params.Text("requestState")), c.state(c.from.AgentID), time.Now()
	state.mu.Lock()
	defer state.mu.Unlock()
	at := slices.IndexFunc(state.rounds, func(r round) bool { return r.identity == identity && now.Before(r.expires) })
	if at < 0 {
		return clearance{}
	}
	found := state.rounds[at].clearance
	state.rounds = slices.Delete(state.rounds, at, at+1)
	return found
}
