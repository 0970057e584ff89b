//go:build !linux

package sandbox

import (
	"os/exec"
	"syscall"
	"time"
)

func probe() Support { return Support{Means: None} }

// A Child is a command that has been started.
type Child struct{}

// Start starts a command as it is, unless the policy asks for more than the default.
func (c *Confiner) Start(cmd *exec.Cmd, p Policy) (Child, error) {
	if err := c.Check(p); err != nil {
		return Child{}, err
	}
	return Child{}, cmd.Start()
}

// EndStrays does nothing, since only Linux can find them.
func (Child) EndStrays(time.Duration) {}

// EndLeftovers does nothing, for the same reason.
func (*Confiner) EndLeftovers(time.Duration) {}

// Shield does nothing here.
func (*Confiner) Shield() {}

// Tidy does nothing, since no command gets a folder of its own here.
func (*Confiner) Tidy(func(name string) bool) {}

// Admit admits every peer, since none is confined.
func Admit(syscall.Conn) error { return nil }

// Inside reports that this process is not confined.
func Inside() bool { return false }

// Inherited finds nothing, since no process is confined.
func Inherited(...string) []string { return nil }
