package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"patchbay/internal/sandbox"
)

const (
	// MaxProcesses is how many server processes may run at once.
	MaxProcesses = 256
	// stopGrace is how long a process gets to end after a pipe has closed, and again after SIGTERM.
	stopGrace = time.Second
	// drainGrace is how long the last output of a dead process may take.
	drainGrace = 200 * time.Millisecond
)

// A processLimit counts the running processes.
type processLimit struct {
	running atomic.Int64
	// makeRoom stops an idle process and waits for it. It reports whether there was one.
	makeRoom func() bool
}

func (l *processLimit) acquire() error {
	for l.running.Add(1) > MaxProcesses {
		if l.running.Add(-1); !l.makeRoom() {
			return failuref("%d server processes are already running, and all are busy", MaxProcesses)
		}
	}
	return nil
}

// A process is a server's command and all that it starts, in a process group of their own.
type process struct {
	site                  *site
	cmd                   *exec.Cmd
	confined              sandbox.Child
	stdin, stdout, stderr *os.File
	output                *output
	deaf                  chan struct{} // closed when its input can no longer be written
	giveUp                func()
	removeContainer       func()
	untether              func()
	over                  atomic.Bool   // it is of no more use, though its last words may be still awaited
	gone                  chan struct{} // closed when nothing of it is left
}

func startProcess(s *site, project string) (*process, error) {
	cmd, err := command(s.server.Load(), project)
	if err != nil {
		return nil, &Failure{Step: StepCommand, Cause: err.Error()}
	}
	if err := s.processes.acquire(); err != nil {
		return nil, err
	}
	p := &process{site: s, cmd: cmd, deaf: make(chan struct{}), gone: make(chan struct{})}
	p.removeContainer = trackContainer(cmd, s.containerDir, s.server.Load().ID)
	p.giveUp = sync.OnceFunc(func() { close(p.deaf) })
	if err := p.start(project); err != nil {
		s.processes.running.Add(-1)
		if is[*sandbox.Error](err) {
			return nil, &Failure{Step: StepConfinement, Cause: err.Error()}
		}
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		if errors.Is(err, fs.ErrNotExist) { // the file itself was found
			err = errors.New("the interpreter that it names was not found")
		}
		return nil, &Failure{Step: StepCommand, Cause: fmt.Sprintf("the command %q cannot be started: %v", cmd.Args[0], err)}
	}
	p.output, p.untether = s.log.begin(s.values), tether(cmd.Process)
	return p, nil
}

// start uses pipes of its own, since those of os/exec are closed by Wait while output may be unread.
func (p *process) start(project string) error {
	var childIn, childOut, childErr *os.File
	var errs [3]error
	childIn, p.stdin, errs[0] = os.Pipe()
	p.stdout, childOut, errs[1] = os.Pipe()
	p.stderr, childErr, errs[2] = os.Pipe()
	defer closeAll(childIn, childOut, childErr)
	err := errors.Join(errs[:]...)
	if err == nil {
		p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = childIn, childOut, childErr, groupAttributes()
		p.confined, err = p.site.startConfined(p.cmd, project)
	}
	if err != nil {
		closeAll(p.stdin, p.stdout, p.stderr)
	}
	return err
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // nil or closed already is fine
	}
}

// supervise waits until the process is of no more use, and returns why. It then stops what is left of it.
func (p *process) supervise(life context.Context, drained <-chan struct{}) error {
	exited, logged := make(chan struct{}), make(chan struct{})
	go func() {
		_ = p.cmd.Wait() // the state says how it ended
		close(exited)
	}()
	go func() {
		_, _ = io.Copy(&p.output.stderr, p.stderr)
		close(logged)
	}()
	defer func() { go p.stop(exited, logged) }()

	failure := &Failure{Cause: "the server's process closed its output"}
	select {
	case <-life.Done():
		return nil
	case <-p.deaf:
		failure.Cause = "the server's process closed its input"
	case <-drained:
	case <-exited:
	}
	p.over.Store(true)
	dying, cancel := context.WithTimeout(context.Background(), stopGrace)
	defer cancel()
	if await(dying, exited) {
		failure.Cause = "the server's process ended with " + p.cmd.ProcessState.String()
		// This is how a shell or env says that the real command cannot be run.
		if status := p.cmd.ProcessState.ExitCode(); status == 126 || status == 127 {
			failure.Step = StepCommand
		}
	}
	grace, cancel := context.WithTimeout(context.Background(), drainGrace)
	defer cancel()
	await(grace, drained)
	await(grace, logged)
	failure.Evidence = p.output.evidence()
	return failure
}

func await(ctx context.Context, event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-ctx.Done():
		return false
	}
}

// stop follows the specification's steps (close the input, SIGTERM, SIGKILL) for the whole group,
// because a launcher such as npx may leave the real server behind.
func (p *process) stop(exited, logged <-chan struct{}) {
	// The writer closes the input, once it has sent what was queued.
	if !p.groupEnds(exited) {
		if terminateGroup(p.cmd.Process); !p.groupEnds(exited) {
			killGroup(p.cmd.Process)
		}
	}
	<-exited
	p.confined.EndStrays(stopGrace)
	p.untether()
	p.removeContainer()
	grace, cancel := context.WithTimeout(context.Background(), drainGrace)
	defer cancel()
	await(grace, logged)
	closeAll(p.stdin, p.stdout, p.stderr)
	p.site.log.end(p.output)
	p.site.processes.running.Add(-1)
	close(p.gone)
}

func (p *process) groupEnds(exited <-chan struct{}) bool {
	grace, cancel := context.WithTimeout(context.Background(), stopGrace)
	defer cancel()
	if !await(grace, exited) {
		return false
	}
	for groupExists(p.cmd.Process) {
		if time.Sleep(20 * time.Millisecond); grace.Err() != nil {
			return false
		}
	}
	return true
}
