package upstream

import (
	"os/exec"
	"strings"

	"patchbay/internal/config"
	"patchbay/internal/sandbox"
)

// policy returns what a server's process is held to in a project folder.
func policy(server *config.Server, project string) sandbox.Policy {
	inProject := func(dirs []string) (paths []string) {
		for _, dir := range dirs {
			paths = append(paths, strings.ReplaceAll(dir, config.ProjectMark, project))
		}
		return paths
	}
	return sandbox.Policy{
		Name: server.ID, Server: true, Project: project, Sandbox: server.Sandbox, Read: inProject(server.Read), Write: inProject(server.Write), NoNetwork: server.NoNetwork,
	}
}

func (s *site) startConfined(cmd *exec.Cmd, project string) (sandbox.Child, error) {
	server := s.server.Load()
	if server.Exempt() != "" {
		return sandbox.Child{}, cmd.Start()
	}
	return s.confiner.Start(cmd, policy(server, project))
}

// Confinement says what is in force for a server's processes. It is nil for a server that has none.
func (p *Pool) Confinement(server *config.Server) *sandbox.Effect {
	switch why := server.Exempt(); {
	case server.Command == "":
		return nil
	case why != "":
		return new(sandbox.Unconfined(why))
	}
	return new(p.options.Confiner.Effect(policy(server, config.ProjectMark)))
}

// Confiner returns what confines the servers' processes.
func (p *Pool) Confiner() *sandbox.Confiner { return p.options.Confiner }
