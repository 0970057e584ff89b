package admin

import (
	"cmp"
	"context"
	"time"

	"patchbay/internal/config"
	"patchbay/internal/manifest"
)

// An AgentInfo is an agent as an admin sees it.
type AgentInfo struct {
	ID       string    `json:"id"`
	Name     string    `json:"name"`
	Template string    `json:"template"`
	Paused   bool      `json:"paused" doc:"By itself, or with everything."`
	Created  time.Time `json:"created"`
	Tokens   int       `json:"tokens" doc:"How many of its tokens work now."`
}

func describeAgent(s *config.Snapshot, agent *config.Agent) AgentInfo {
	info := AgentInfo{ID: agent.ID, Name: agent.Name, Template: s.Owner(config.Layer(agent.TemplateID)), Paused: agent.Paused || s.Paused(), Created: agent.Created}
	for _, token := range s.Tokens(agent) {
		if token.State(time.Now) == config.TokenActive {
			info.Tokens++
		}
	}
	return info
}

// Agents lists the agents, by name.
func (a *Admin) Agents() (infos []AgentInfo) {
	s := a.Gateway.Snapshot()
	for _, agent := range s.Agents() {
		infos = append(infos, describeAgent(s, agent))
	}
	return infos
}

// An AgentDetail is an agent with its view.
type AgentDetail struct {
	AgentInfo
	Instructions string          `json:"instructions,omitzero" doc:"Those of its template, and then its own."`
	ProjectDirs  []string        `json:"projectDirs"`
	Origins      []config.Origin `json:"origins" doc:"What its scripts and flows may call through the HTTP connector."`
	Trusts       []TrustInfo     `json:"trusts" doc:"Whose OIDC tokens may act as it."`
	Servers      []OfferInfo     `json:"servers" doc:"By key, with those that are disabled or have no grant."`
	Notes        Notes           `json:"notes,omitempty"`
}

// Agent shows an agent with the view that the gateway serves it.
func (a *Admin) Agent(name string) (AgentDetail, error) {
	s := a.Gateway.Snapshot()
	agent, err := s.Agent(name)
	if err != nil {
		return AgentDetail{}, err
	}
	return AgentDetail{
		AgentInfo: describeAgent(s, agent), Instructions: s.Instructions(agent), ProjectDirs: agent.ProjectDirs, Origins: agent.Origins,
		Trusts: describeTrusts(agent), Servers: a.describeView(s, agent.Layer()),
	}, nil
}

// An AgentRequest asks for a new agent, with a first token.
type AgentRequest struct {
	Name     string            `json:"name"`
	Template string            `json:"template,omitzero" doc:"A stored template, or a ready one."`
	Expires  time.Time         `json:"expires,omitzero" doc:"When its first token does. Never, if absent."`
	Profile  *manifest.Profile `json:"profile,omitzero" doc:"A shared snapshot of an agent, whose grants it gets."`
}

// A NewAgent is an agent with its first token.
type NewAgent struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	Token string `json:"token" doc:"Shown only here."`
	Notes Notes  `json:"notes,omitempty"`
}

// AddAgent makes an agent.
func (a *Admin) AddAgent(ctx context.Context, request AgentRequest) (added NewAgent, err error) {
	_, err = a.save(ctx, func(s *config.Snapshot, p *plan) (err error) {
		agent := config.NewAgent(request.Name, now())
		if request.Profile != nil {
			agent.Instructions = string(request.Profile.Instructions)
		}
		if err := cmp.Or(s.CheckAgent(agent), p.inherit(s, agent, request.Template, &added.Notes)); err != nil {
			return err
		}
		if request.Profile != nil {
			notes, err := request.Profile.Import(s, &p.Change, agent)
			if added.Notes = append(added.Notes, notes...); err != nil {
				return err
			}
		}
		token, err := p.issue(agent, TokenRequest{Name: "first", Expires: request.Expires})
		added.ID, added.Name, added.Token = agent.ID, agent.Name, token.Token
		p.event, p.Agents = "agent.add", []*config.Agent{agent}
		p.details = struct {
			Token    string            `json:"token"`
			Template string            `json:"template,omitzero"`
			Profile  *manifest.Profile `json:"profile,omitzero"`
		}{token.ID, request.Template, request.Profile}
		return err
	})
	return added, err
}

// An AgentPatch changes an agent. An absent field keeps what is stored, and an empty one clears it.
type AgentPatch struct {
	Template     *string   `json:"template,omitzero"`
	Instructions *string   `json:"instructions,omitzero" doc:"For its model, after those of its template."`
	ProjectDirs  *[]string `json:"projectDirs,omitzero" doc:"The folders inside which a run that is started with its token may name its own."`
}

// EditAgent changes an agent.
func (a *Admin) EditAgent(ctx context.Context, name string, patch AgentPatch) (AgentDetail, error) {
	var notes Notes
	_, err := a.save(ctx, func(s *config.Snapshot, p *plan) error {
		old, err := s.Agent(name)
		if err != nil {
			return err
		}
		agent := new(*old)
		if agent.Instructions = *cmp.Or(patch.Instructions, &old.Instructions); patch.Template != nil {
			err = p.inherit(s, agent, *patch.Template, &notes)
		}
		if patch.ProjectDirs != nil {
			agent.ProjectDirs = realPaths(*patch.ProjectDirs)
		}
		if strays := s.Strays(old); agent.TemplateID != old.TemplateID && strays != nil {
			p.Grants = append(p.Grants, strays...)
			notes.add("Its own grants on the servers of %s have ended.", s.Describe(config.Layer(old.TemplateID)))
		}
		if left := config.Layer(old.TemplateID); left != config.Global && agent.TemplateID != old.TemplateID && len(s.Rules(left)) > 0 {
			notes.add("The rules of %s no longer hold for it; `patchbay rule list%s` shows them.", s.Describe(left), placeOf(s, left).Option())
		}
		p.event, p.layer, p.details, p.Agents = "agent.edit", agent.Layer(), patch, []*config.Agent{agent}
		return cmp.Or(err, s.CheckAgent(agent))
	})
	if err != nil {
		return AgentDetail{}, err
	}
	detail, err := a.Agent(name)
	detail.Notes = notes
	return detail, err
}

// RemoveAgent removes an agent with its tokens, servers and grants. Its records stay.
func (a *Admin) RemoveAgent(ctx context.Context, name string) (removed AgentInfo, err error) {
	_, err = a.save(ctx, func(s *config.Snapshot, p *plan) error {
		agent, err := s.Agent(name)
		if err == nil {
			p.event, p.layer, p.RemovedAgents, removed = "agent.remove", agent.Layer(), []*config.Agent{agent}, describeAgent(s, agent)
		}
		return err
	})
	return removed, err
}

// ExportAgent returns an agent as a snapshot to share.
func (a *Admin) ExportAgent(name string) (*manifest.Profile, error) {
	s := a.Gateway.Snapshot()
	agent, err := s.Agent(name)
	if err != nil {
		return nil, err
	}
	return manifest.ExportAgent(s, agent), nil
}

// A Switch says whose calls are refused.
type Switch struct {
	Everything bool     `json:"everything"`
	Agents     []string `json:"agents" doc:"Those that are paused by themselves."`
}

// Paused returns the state of the switch.
func (a *Admin) Paused() Switch {
	s := a.Gateway.Snapshot()
	state := Switch{Everything: s.Paused()}
	for _, agent := range s.Agents() {
		if agent.Paused {
			state.Agents = append(state.Agents, agent.Name)
		}
	}
	return state
}

// SetPaused refuses or allows again the calls of one agent or, with "", of all. The two do not undo each other.
func (a *Admin) SetPaused(ctx context.Context, agentName string, paused bool) (Switch, error) {
	_, err := a.save(ctx, func(s *config.Snapshot, p *plan) error {
		subject, verb := "gateway", ".resume"
		if paused {
			verb = ".pause"
		}
		if agentName == "" {
			p.Paused = &paused
		} else if old, err := s.Agent(agentName); err != nil {
			return err
		} else {
			agent := new(*old)
			agent.Paused, subject, p.layer, p.Agents = paused, "agent", agent.Layer(), []*config.Agent{agent}
		}
		p.event = subject + verb
		return nil
	})
	return a.Paused(), err
}
