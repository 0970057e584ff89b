package config

import (
	"encoding/hex"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Values of Target.Scope: who shares a process or an MCP session of a server.
const (
	ScopeRun    = "" // each run has its own, and so has each agent outside a run
	ScopeAgent  = "agent"
	ScopeShared = "shared"
)

// ProjectMark stands for the run's folder in a command's arguments, variables and working folder.
const ProjectMark = "{{project}}"

// belowProject matches a value that is only a path from the project folder, and so no secret.
var belowProject = regexp.MustCompile(`^\{\{project\}\}([/\\][\w./\\-]*)?$`)

// UsesProject reports whether the server's process depends on the project folder.
func (s *Server) UsesProject() bool {
	s.once.Do(s.derive)
	return s.usesProject
}

func (s *Server) mentionsProject() bool {
	texts := slices.Concat([]string{s.Dir}, s.Args, s.Read, s.Write)
	for _, variable := range s.Variables[Env] {
		texts = append(texts, variable.Value.Reveal())
	}
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, ProjectMark) })
}

// A Project is the folder of a run.
type Project struct {
	Dir string // absolute, with no link in it; "" if the gateway's machine has no such folder
	// Named is set if an agent's token named it, which may name only what the agent is allowed.
	Named bool
}

// In returns the view as a run in that folder has it.
func (s *Snapshot) In(view *View, project Project) *View {
	if !slices.ContainsFunc(view.Offers, func(o Offer) bool { return o.Server.UsesProject() }) {
		return view
	}
	next := &View{view.Agent, slices.Clone(view.Offers), view.rules}
	allowed := !project.Named || slices.ContainsFunc(view.Agent.ProjectDirs, func(dir string) bool { return Within(project.Dir, dir) })
	for i := range next.Offers {
		switch offer := &next.Offers[i]; {
		case !offer.Server.UsesProject():
		case !allowed: // the same words whether or not it exists, which is not the agent's to learn
			offer.Withheld = fmt.Sprintf("the run's folder is not one that the agent may name; an admin allows it with `patchbay agent edit %s --project-dir DIR`", view.Agent.Name)
		case project.Dir == "":
			offer.Withheld = "the run's folder does not exist where the gateway runs"
		default:
			offer.Project, offer.Withheld = project.Dir, s.exposes(offer.Server, project.Dir)
		}
	}
	return next
}

// exposes says why a server must not be rooted in a folder, or is "".
func (s *Snapshot) exposes(server *Server, dir string) string {
	switch {
	case s.dataDir == "":
	case Within(dir, s.dataDir):
		return "its project folder is in Patchbay's data folder; use another folder"
	case Within(s.dataDir, dir) && (!s.confines || server.Exempt() != ""):
		return "its project folder holds Patchbay's data folder, with every credential, and it is not confined; use a narrower folder"
	}
	return ""
}

// Within reports whether a path is a folder or lies inside it.
func Within(path, dir string) bool {
	rest, err := filepath.Rel(dir, path)
	return path != "" && err == nil && filepath.IsLocal(rest)
}

const runPrefix = "run_"

// RunToken returns the token of a run, from the hash of its text. Its id follows from that, so
// that it is the same once a launcher has announced its run to a restarted gateway.
func RunToken(agentID, hash string, now time.Time) *Token {
	return &Token{ID: RunID(hash), AgentID: agentID, Hash: hash, Created: now}
}

// RunID returns the id of the run whose token has that hash.
func RunID(hash string) string { return runPrefix + hex.EncodeToString([]byte(hash[:8])) }

// A Tenant is who uses a server: an agent, in one of its runs or outside any.
type Tenant struct {
	AgentID string
	RunID   string // "" outside a run
}

// Tenant returns who holds the token.
func (t *Token) Tenant() Tenant {
	if strings.HasPrefix(t.ID, runPrefix) {
		return Tenant{t.AgentID, t.ID}
	}
	return Tenant{AgentID: t.AgentID}
}

// Sharing returns who shares a process of a server with t. For a shared server, that is the zero Tenant.
func (t Tenant) Sharing(server *Server) Tenant {
	switch server.Scope {
	case ScopeAgent:
		return Tenant{AgentID: t.AgentID}
	case ScopeShared:
		return Tenant{}
	}
	return t
}
