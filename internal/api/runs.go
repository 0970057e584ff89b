package api

import (
	"context"
	"io"
	"net/http"
	"reflect"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"patchbay/internal/admin"
	"patchbay/internal/config"
	"patchbay/internal/gateway"
	"patchbay/internal/secret"
	"patchbay/internal/skill"
)

// AgentPrefix begins the routes that take an agent's token.
const AgentPrefix = "/v1"

// A RunRequest begins a run, which lasts for as long as the response stays open.
type RunRequest struct {
	Token   string `json:"token" doc:"The run's own token, which the launcher makes: pbt_ and 52 random characters of a-z and 2-7."`
	Project string `json:"project,omitzero" doc:"The absolute path of the run's folder."`
	Agent   string `json:"agent,omitzero" doc:"With an agent's token: refuses the run unless this is the agent's name."`
	Skills  bool   `json:"skills,omitzero" doc:"Asks for the agent's skills."`
}

// RunInfo is what a launcher needs to know of its run.
type RunInfo struct {
	ID           string        `json:"id"`
	Agent        string        `json:"agent"`
	Joined       bool          `json:"joined,omitzero" doc:"The request came with a run's token, so that run goes on and no other begins."`
	Instructions string        `json:"instructions,omitzero"`
	Skills       []skill.Skill `json:"skills,omitempty"`
	Notes        []string      `json:"notes,omitempty" doc:"For the person: what is withheld, and why."`
}

// errStopping keeps a launcher that is back too soon from cutting short its own calls in flight.
var errStopping = newProblem(http.StatusServiceUnavailable, "the gateway is stopping")

// AgentHandler returns the routes under AgentPrefix.
func (api *API) AgentHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g := api.admin.Gateway
		token, err := g.Authenticate(Bearer(r))
		switch route := r.Method + " " + r.URL.Path; {
		case err != nil:
			refuseToken(w, err)
		case route == "POST "+AgentPrefix+"/runs":
			api.runAsAgent(w, r, token)
		case route == "DELETE "+AgentPrefix+"/runs/current":
			if run := g.Run(token.ID); run != nil {
				_ = g.FinishRun(r.Context(), run) // it also ends when its launcher leaves
			}
			w.WriteHeader(http.StatusNoContent)
		default:
			api.serveActions(w, r, token)
		}
	})
}

func refuseToken(w http.ResponseWriter, err error) {
	w.Header().Set("WWW-Authenticate", `Bearer realm="patchbay"`)
	writeProblem(w, newProblem(http.StatusUnauthorized, err.Error()+"; an admin makes one with `patchbay token add AGENT`"))
}

// outlasted refuses a request whose token has ended while its body arrived, and reports whether it has.
func (api *API) outlasted(w http.ResponseWriter, token *config.Token) bool {
	ended := !api.admin.Gateway.Active(token)
	if ended {
		refuseToken(w, gateway.ErrTokenEnded)
	}
	return ended
}

func (api *API) runAsAgent(w http.ResponseWriter, r *http.Request, token *config.Token) {
	var request RunRequest
	body, err := io.ReadAll(io.LimitReader(r.Body, 2*config.MaxValueSize))
	if api.outlasted(w, token) {
		return
	} else if err == nil {
		err = strictJSON.Unmarshal(body, &request)
	}
	g := api.admin.Gateway
	if agent, unknown := g.Snapshot().Agent(request.Agent); err == nil && request.Agent != "" && (unknown != nil || agent.ID != token.AgentID) {
		err = config.Invalid("agent", "the token is that of agent %s, not of %.64q", g.Snapshot().Owner(config.Layer(token.AgentID)), request.Agent)
	}
	if err == nil && api.closing.Err() != nil {
		writeProblem(w, errStopping)
		return
	}
	if err == nil && token.Tenant().RunID != "" {
		info := api.describeRun(token, request)
		info.Joined = true
		_ = strictJSON.Marshal(w, info) // the reader has gone
		return
	}
	var run *gateway.Run
	if err == nil {
		run, err = g.StartRun(gateway.RunRequest{AgentID: token.AgentID, Actor: token.ID, Parent: token, Token: secret.New(request.Token), Project: request.Project})
	}
	if err != nil {
		writeProblem(w, api.problem(err))
		return
	}
	api.holdRun(w, r, run, request)
}

func (api *API) describeRun(token *config.Token, request RunRequest) RunInfo {
	s, view := api.admin.Gateway.Snapshot(), api.admin.Gateway.View(token.Tenant())
	info := RunInfo{ID: token.ID, Agent: view.Agent.Name, Instructions: s.Instructions(view.Agent)}
	if request.Skills {
		info.Skills = skill.For(s, view)
	}
	for _, offer := range view.Offers {
		if offer.Withheld != "" && offer.Server.Enabled && len(offer.Grants) > 0 {
			info.Notes = append(info.Notes, "The server "+offer.Server.Key+" is withheld: "+offer.Withheld+".")
		}
	}
	if s.Paused() || view.Agent.Paused {
		info.Notes = append(info.Notes, "The agent is paused, so its calls are refused until `patchbay resume`.")
	}
	return info
}

// holdRun tells the launcher of its run, and ends that when the launcher leaves.
func (api *API) holdRun(w http.ResponseWriter, r *http.Request, run *gateway.Run, request RunRequest) {
	beginLines(w)
	for held := strictJSON.Marshal(w, api.describeRun(run.Token, request)) == nil; held && http.NewResponseController(w).Flush() == nil; {
		select {
		case <-time.After(quietInterval):
			_, _ = io.WriteString(w, " ") // the flush finds a failure
		case <-r.Context().Done():
			held = false
		case <-run.Done():
			held = false
		case <-api.closing.Done():
			return // its calls in flight may still finish, and the launcher will announce it to the next gateway
		}
	}
	api.admin.Gateway.EndRun(run)
}

func (r router) runRoutes() {
	type start struct {
		AgentPath
		Body RunRequest
	}
	op := operation("startRun", http.MethodPost, "/agents/{agent}/runs", "Begin a run, which lasts while the response stays open")
	op.Responses = r.linesOf(reflect.TypeFor[RunInfo]())
	register(r, op, func(ctx context.Context, in *start) (*huma.StreamResponse, error) {
		agent, err := r.admin.Gateway.Snapshot().Agent(in.Agent)
		if err != nil {
			return nil, err
		}
		select {
		case <-r.closing.Done():
			return &huma.StreamResponse{Body: func(exchange huma.Context) {
				_, w := humago.Unwrap(exchange)
				writeProblem(w, errStopping)
			}}, nil
		default:
		}
		who := admin.IdentityOf(ctx)
		run, err := r.admin.Gateway.StartRun(gateway.RunRequest{
			AgentID: agent.ID, Actor: who.Actor(), AdminToken: who.TokenID, Token: secret.New(in.Body.Token), Project: in.Body.Project,
		})
		return &huma.StreamResponse{Body: func(exchange huma.Context) {
			request, w := humago.Unwrap(exchange)
			r.holdRun(w, request, run, in.Body)
		}}, err
	})
	route(r, operation("stop", http.MethodPost, "/stop", "Stop the gateway"), func(context.Context, *struct{}) (struct{}, error) {
		r.stop()
		return struct{}{}, nil
	})
}
