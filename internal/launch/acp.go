package launch

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/internal/mcp"
)

const (
	// lastWords is how long the output of an agent that has ended may stay silent, since a process that it left can hold it open.
	lastWords = 200 * time.Millisecond
	// lingering is how long an agent may stay silent once its editor has gone. Not all end with their input.
	lingering = 5 * time.Second
)

// takesServers lists the requests in which mcpServers may be left out or must be there. Any other that has it gets the view too.
var takesServers = []string{"session/new", "session/load", "session/resume", "session/fork"}

// ACP runs an agent of the Agent Client Protocol in a new run, and returns its exit status. It relays
// between the agent and the editor on this process's own streams, and adds the view to each conversation.
func ACP(ctx context.Context, options Options, command []string) (status int, _ error) {
	cmd, status, err := find(command)
	if err != nil {
		return status, err
	}
	start := options.starter()
	run, err := Start(ctx, options)
	if err != nil {
		return 1, err
	}
	defer run.End()
	agentIn, toAgent, err := os.Pipe()
	fromAgent, agentOut, other := os.Pipe()
	if err := cmp.Or(err, other); err != nil {
		return 1, err
	}
	cmd.Stdin, cmd.Stdout, cmd.Env = agentIn, agentOut, run.mount().environment()
	relay, output := &acpRelay{mount: run.mount}, &waitingReader{Reader: fromAgent, drained: make(chan struct{})}
	abandoned := make(chan struct{})
	go func() {
		copyLines(toAgent, os.Stdin, relay.fromEditor)
		_ = toAgent.Close()
		output.awaitSilence(lingering)
		close(abandoned)
	}()
	go func() {
		copyLines(os.Stdout, output, relay.fromAgent)
		close(output.drained)
	}()
	reaper := startReaper("")
	defer reaper.dismiss()
	status, err = supervise(ctx, cmd, start, reaper, abandoned)
	_, _ = agentIn.Close(), agentOut.Close()
	output.awaitSilence(lastWords)
	return status, err
}

// A waitingReader tells a silent agent from a slow editor.
type waitingReader struct {
	io.Reader
	turns   atomic.Int64  // odd during a read
	drained chan struct{} // closed when all has been passed on
}

// awaitSilence returns when the reader is drained, or one read has lasted for so long.
func (r *waitingReader) awaitSilence(long time.Duration) {
	for {
		before := r.turns.Load()
		select {
		case <-r.drained:
			return
		case <-time.After(long):
			if before%2 == 1 && r.turns.Load() == before {
				return
			}
		}
	}
}

// Read implements [io.Reader].
func (r *waitingReader) Read(p []byte) (int, error) {
	r.turns.Add(1)
	defer r.turns.Add(1)
	return r.Reader.Read(p)
}

// copyLines sets no limit on a line, and keeps its ending: what is too much is for the two ends to say.
func copyLines(to io.Writer, from io.Reader, edit func(line []byte) []byte) {
	for lines := bufio.NewReaderSize(from, 64<<10); ; {
		line, err := lines.ReadBytes('\n')
		if _, failed := to.Write(edit(line)); err != nil || failed != nil {
			return
		}
	}
}

type acpRelay struct {
	mount    func() mount
	greeting atomic.Pointer[mcp.Raw] // the id of an initialize that has no answer yet
	http     atomic.Bool             // the agent has declared that it can reach a URL
}

func acpMessage(line []byte) mcp.Object {
	if value := mcp.Raw(bytes.TrimSpace(line)); value.IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) {
		return mcp.Members(value)
	}
	return nil
}

func (a *acpRelay) fromAgent(line []byte) []byte {
	if id := a.greeting.Load(); id != nil {
		if m := acpMessage(line); m.Has("id") && !m.Has("method") && bytes.Equal(mcp.Canonical(m.Get("id")), *id) {
			a.http.Store(mcp.IsTrue(mcp.Lookup(m.Get("result"), "agentCapabilities", "mcpCapabilities", "http")))
			a.greeting.Store(nil)
		}
	}
	return line
}

func (a *acpRelay) fromEditor(line []byte) []byte {
	m := acpMessage(line)
	method, params := m.Text("method"), m.Object("params")
	switch listed := params.Get("mcpServers"); {
	case !m.Has("id") || method == "":
	case method == "initialize":
		a.greeting.Store(new(mcp.Canonical(m.Get("id"))))
	case listed.Kind() == '[' || params != nil && !params.Has("mcpServers") && slices.Contains(takesServers, method):
		servers := slices.DeleteFunc(mcp.Elements(listed), func(server mcp.Raw) bool { return mcp.Text(mcp.Lookup(server, "name")) == entryName })
		return append(m.With("params", params.With("mcpServers", mcp.Array(append(servers, a.entry()))).Raw()).Raw(), '\n')
	}
	return line
}

func (a *acpRelay) entry() mcp.Raw {
	pairs := func(values map[string]string) (list []map[string]string) {
		for _, name := range slices.Sorted(maps.Keys(values)) {
			list = append(list, map[string]string{"name": name, "value": values[name]})
		}
		return list
	}
	m := a.mount()
	if a.http.Load() {
		return marshal(map[string]any{"type": "http", "name": entryName, "url": m.url(), "headers": pairs(m.headers(m.token.Reveal()))})
	}
	program, args := m.command()
	return marshal(map[string]any{"name": entryName, "command": program, "args": args, "env": pairs(m.variables())})
}
