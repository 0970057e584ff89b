package admin

import (
	"context"
	"slices"

	"patchbay/internal/config"
)

// A TrustInfo is a trust as an admin sees it.
type TrustInfo struct {
	ID string `json:"id"`
	config.Trust
	Notes Notes `json:"notes,omitempty"`
}

func describeTrusts(agent *config.Agent) (infos []TrustInfo) {
	for _, t := range agent.Trusts {
		infos = append(infos, TrustInfo{ID: t.ID(), Trust: t})
	}
	return infos
}

// Trusts lists whose OIDC tokens may act as an agent.
func (a *Admin) Trusts(agentName string) ([]TrustInfo, error) {
	agent, err := a.Gateway.Snapshot().Agent(agentName)
	if err != nil {
		return nil, err
	}
	return describeTrusts(agent), nil
}

// AddTrust lets the holders of some OIDC tokens act as an agent. It is refused if the issuer's keys cannot be fetched.
func (a *Admin) AddTrust(ctx context.Context, agentName string, trust config.Trust) (added TrustInfo, err error) {
	add := func(s *config.Snapshot, p *plan) error {
		old, err := s.Agent(agentName)
		if err != nil {
			return err
		}
		agent := new(*old)
		agent.Trusts, added = append(slices.Clone(old.Trusts), trust), TrustInfo{ID: trust.ID(), Trust: trust}
		p.event, p.layer, p.Agents, p.details = "agent.trust", agent.Layer(), []*config.Agent{agent}, added
		for other := range s.Heirs(config.Global) {
			if other != old && slices.ContainsFunc(other.Trusts, trust.Overlaps) {
				added.Notes.add("Agent %s trusts some of the same tokens, and a token that two agents trust is refused. Narrow one, or give each its own audience.", other.Name)
			}
		}
		return s.CheckAgent(agent)
	}
	if _, _, err := a.prepare(add); err != nil {
		return added, err
	}
	if err := a.Gateway.Trusts().Try(ctx, trust); err != nil {
		return added, &config.Error{Fault: config.FaultUnreachable, Message: "the issuer " + trust.Issuer + " cannot be used: " + err.Error(), Cause: err}
	}
	_, err = a.save(ctx, add)
	return added, err
}

// RemoveTrust ends the trust with that id, from the next call on.
func (a *Admin) RemoveTrust(ctx context.Context, agentName, id string) (removed TrustInfo, err error) {
	_, err = a.save(ctx, func(s *config.Snapshot, p *plan) error {
		old, err := s.Agent(agentName)
		if err != nil {
			return err
		}
		at := slices.IndexFunc(old.Trusts, func(t config.Trust) bool { return t.ID() == id })
		if at < 0 {
			return config.Refusal(config.FaultMissing, "agent %q has no trust with that id; `patchbay agent trust list %s` shows the ids", old.Name, ShellWord(old.Name))
		}
		agent := new(*old)
		agent.Trusts, removed = slices.Delete(slices.Clone(old.Trusts), at, at+1), TrustInfo{ID: id, Trust: old.Trusts[at]}
		p.event, p.layer, p.Agents, p.details = "agent.untrust", agent.Layer(), []*config.Agent{agent}, removed
		return nil
	})
	return removed, err
}
