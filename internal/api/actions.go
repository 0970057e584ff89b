package api

import (
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/sync/semaphore"

	"patchbay/internal/config"
	"patchbay/internal/connector"
	"patchbay/internal/gateway"
	"patchbay/internal/mcp"
)

const (
	connectorsPath = AgentPrefix + "/connectors"
	flowsPath      = AgentPrefix + "/flows"

	// An agent's requests may hold maxHeld bytes together. Each counts as at least leastHeld, which allows 1,024.
	maxHeld   = 8 * mcp.MaxMessageSize
	leastHeld = maxHeld / 1024
)

// serveActions serves an agent's connectors and flows.
func (api *API) serveActions(w http.ResponseWriter, r *http.Request, token *config.Token) {
	set := connector.Set{Gateway: api.admin.Gateway, Tenant: token.Tenant(), Actor: token.ID, Token: token}
	var reply any
	var err error
	if r.Method == http.MethodPost {
		err = api.post(w, r, set)
	} else if reply, err = api.get(r, set); err == nil {
		w.Header().Set("Content-Type", "application/json")
		_ = strictJSON.Marshal(w, reply) // the reader has gone
	}
	if refusal, ok := errors.AsType[*gateway.Refusal](err); ok && refusal.Retry > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(refusal.Retry.Seconds())))
	}
	if err != nil {
		writeProblem(w, api.problem(err))
	}
}

var errNoRoute = config.Refusal(config.FaultMissing, "there is no such route; GET %s and %s list what there is, and actions and runs take a POST", connectorsPath, flowsPath)

func (api *API) get(r *http.Request, set connector.Set) (any, error) {
	switch path := r.URL.Path; {
	case r.Method != http.MethodGet:
	case path == connectorsPath:
		return map[string]any{"connectors": set.List()}, nil
	case path == flowsPath:
		return map[string]any{"flows": api.admin.Flows()}, nil
	case path == AgentPrefix+"/openapi.json":
		return connector.OpenAPI(set.List(), api.admin.Origin(r.Host), connectorsPath), nil
	}
	return nil, errNoRoute
}

func (api *API) post(w http.ResponseWriter, r *http.Request, set connector.Set) error {
	rest, isAction := strings.CutPrefix(r.URL.EscapedPath(), connectorsPath+"/")
	key, action, _ := strings.Cut(rest, "/actions/")
	action, _ = url.PathUnescape(action) // net/http has checked it
	name, isFlow := strings.CutPrefix(r.URL.Path, flowsPath+"/")
	name, isRun := strings.CutSuffix(name, "/runs")
	if (!isAction || action == "") && (!isFlow || !isRun) {
		return errNoRoute
	}
	body, release, err := api.readBody(r, set.Tenant.AgentID)
	if err != nil {
		return err
	}
	defer release()
	if api.outlasted(w, set.Token) {
		return nil
	} else if isFlow {
		run, err := api.admin.RunFlowAs(r.Context(), set, name, body, r.Header.Get("Idempotency-Key"))
		if err == nil {
			w.Header().Set("Content-Type", "application/json")
			_ = strictJSON.Marshal(w, run) // the reader has gone
		}
		return err
	}
	arguments, err := mcp.Arguments(body)
	if err != nil {
		return config.Invalid("body", "%v", err)
	}
	result, err := set.Invoke(r.Context(), key, action, arguments)
	if err == nil {
		frame := result.Object().Frame()
		w.Header()["Content-Type"], w.Header()["Content-Length"] = jsonType, []string{strconv.Itoa(frame.Len())}
		_ = frame.Write(w) // the reader has gone
	}
	return err
}

var jsonType = []string{"application/json"}

// readBody reads a request within what its agent may hold, which it does until release.
func (api *API) readBody(r *http.Request, agentID string) (body []byte, release func(), err error) {
	room, known := api.room.Load(agentID)
	if !known {
		room, _ = api.room.LoadOrStore(agentID, semaphore.NewWeighted(maxHeld))
	}
	held, weight := room.(*semaphore.Weighted), min(max(r.ContentLength, leastHeld), mcp.MaxMessageSize)
	if r.ContentLength < 0 {
		weight = mcp.MaxMessageSize
	}
	if !held.TryAcquire(weight) {
		return nil, nil, config.Refusal(config.FaultBusy, "this agent has too many requests open, or too many bytes of them; the request did not run")
	}
	if body, err = mcp.ReadBody(r.Body, r.ContentLength); errors.Is(err, mcp.ErrTooLarge) {
		err = config.Refusal(config.FaultTooLarge, "%v", err)
	} else if err != nil {
		err = config.Invalid("body", "could not be read to its end")
	}
	kept := min(weight, max(int64(len(body)), leastHeld))
	if err != nil {
		kept = 0
	}
	held.Release(weight - kept)
	return body, func() { held.Release(kept) }, err
}
