package admin

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"patchbay/internal/config"
)

// A TokenRequest asks for a new token.
type TokenRequest struct {
	Name      string    `json:"name,omitzero" doc:"Says what it is for."`
	Expires   time.Time `json:"expires,omitzero" doc:"Never, if absent."`
	SkillsDir string    `json:"skillsDir,omitzero" doc:"A folder in which the gateway keeps the agent's skills current, until the token is revoked."`
}

// A TokenInfo is a token without its text.
type TokenInfo struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	State     string    `json:"state" enum:"active,expired,revoked"`
	Created   time.Time `json:"created"`
	Expires   time.Time `json:"expires,omitzero"`
	SkillsDir string    `json:"skillsDir,omitzero"`
}

// A NewToken is a token with its text.
type NewToken struct {
	TokenInfo
	Token string `json:"token" doc:"Shown only here."`
}

func describeToken(token *config.Token) TokenInfo {
	return TokenInfo{token.ID, token.Name, token.State(time.Now), token.Created, token.Expires, token.SkillsDir}
}

// now is as exact as the store keeps times.
func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }

// expiry checks when a new token is to end, and makes that as exact as now.
func expiry(at time.Time) (time.Time, error) {
	if !at.IsZero() && !at.After(time.Now()) {
		return at, config.Invalid("expires", "must be in the future")
	}
	return at.UTC().Truncate(time.Microsecond), nil
}

func (p *plan) issue(agent *config.Agent, request TokenRequest) (_ NewToken, err error) {
	if request.Name != "" {
		if request.Name, err = config.CheckName(request.Name); err != nil {
			return NewToken{}, err
		}
	}
	if request.Expires, err = expiry(request.Expires); err != nil {
		return NewToken{}, err
	}
	if dir := request.SkillsDir; dir != "" && (!filepath.IsAbs(dir) || len(dir) > config.MaxValueSize || strings.ContainsRune(dir, 0)) {
		return NewToken{}, config.Invalid("skillsDir", "must be an absolute path")
	}
	token, text := config.NewToken(agent.ID, request.Name, now(), request.Expires)
	token.SkillsDir = request.SkillsDir
	p.layer, p.Tokens, p.details = agent.Layer(), []*config.Token{token}, describeToken(token)
	return NewToken{describeToken(token), text.Reveal()}, nil
}

// Tokens lists an agent's tokens, oldest first.
func (a *Admin) Tokens(agentName string) (infos []TokenInfo, err error) {
	s := a.Gateway.Snapshot()
	agent, err := s.Agent(agentName)
	if err != nil {
		return nil, err
	}
	for _, token := range s.Tokens(agent) {
		infos = append(infos, describeToken(token))
	}
	return infos, nil
}

// AddToken gives an agent another token.
func (a *Admin) AddToken(ctx context.Context, agentName string, request TokenRequest) (added NewToken, err error) {
	_, err = a.save(ctx, func(s *config.Snapshot, p *plan) error {
		agent, err := s.Agent(agentName)
		if err == nil {
			p.event = "token.add"
			added, err = p.issue(agent, request)
		}
		return err
	})
	return added, err
}

// RevokeToken ends the token with that id, from its next use on.
func (a *Admin) RevokeToken(ctx context.Context, agentName, id string) (revoked TokenInfo, err error) {
	_, err = a.save(ctx, func(s *config.Snapshot, p *plan) error {
		agent, err := s.Agent(agentName)
		if err != nil {
			return err
		}
		tokens := s.Tokens(agent)
		at := slices.IndexFunc(tokens, func(token *config.Token) bool { return token.ID == id })
		if at < 0 {
			// The id is not repeated, since it may be the token itself.
			return config.Refusal(config.FaultMissing, "agent %q has no token with that id; `patchbay token list` shows the ids", agent.Name)
		}
		token := *tokens[at]
		if token.Revoked.IsZero() {
			token.Revoked, p.event, p.Tokens = now(), "token.revoke", []*config.Token{&token}
		}
		revoked = describeToken(&token)
		p.layer, p.details = agent.Layer(), revoked
		return nil
	})
	return revoked, err
}
