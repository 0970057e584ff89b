package faults

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"patchbay/e2e/harness"
	"patchbay/internal/config"
	"patchbay/internal/daemon"
	"patchbay/internal/gateway"
	"patchbay/internal/home"
	"patchbay/internal/upstream"
)

var seed = flag.Uint64("seed", 1, "of the soaks' random choices")

// soak calls servers of each kind from agents of both eras, while their processes are killed and their connections cut.
func soak(r rig, gatewayPID int, length time.Duration) {
	t := r.T
	t.Log("seed", *seed)
	slow := on{"echo": {"!sleep 20", "$OK\n"}} // so that kills meet calls in flight
	servers := []server{
		r.stdio(script{On: slow}).add(), r.stdio(script{Era: "modern", On: slow, Capabilities: `{"tools":{"listChanged":true}}`}).add(),
		r.stdio(script{Era: "both", On: slow}).add(), r.web(script{}).add(), r.web(script{OldSSE: true}).add(),
	}
	agents := []rig{r, r.as("second"), r.as("third")}
	ctx, cancel := context.WithTimeout(t.Context(), length)
	defer cancel()
	var calls sync.WaitGroup
	var next, answered, failed atomic.Int64
	for i := range 12 {
		agent, random := agents[i%3].inEra(i%2 == 0), rand.New(rand.NewPCG(*seed, uint64(i)))
		calls.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond) {
				s, arguments := servers[random.IntN(len(servers))].by(agent), fmt.Sprintf(`{"call":%d}`, next.Add(1))
				switch answer := s.call("echo", arguments); {
				case answer.Get("result.structuredContent.arguments").Raw == arguments:
					answered.Add(1)
				case strings.HasPrefix(answer.Get("error.message").Str, "Server "+s.key+" failed: "):
					failed.Add(1)
				default:
					t.Errorf("the call %s got %s", arguments, answer.Raw)
				}
			}
		})
	}
	children := func() (pids []int) {
		own := harness.Descendants(gatewayPID)
		for _, s := range servers {
			pids = append(pids, slices.DeleteFunc(s.running(), func(pid int) bool { return !slices.Contains(own, pid) })...)
		}
		return pids
	}
	kills, random := 0, rand.New(rand.NewPCG(*seed, 99))
	for ; ctx.Err() == nil; time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond) {
		if pids := children(); len(pids) > 0 && syscall.Kill(pids[random.IntN(len(pids))], syscall.SIGKILL) == nil {
			kills++
		}
		switch s := servers[3+random.IntN(2)]; random.IntN(8) {
		case 0:
			s.forget()
		case 1:
			s.listening.CloseClientConnections()
		}
	}
	calls.Wait()
	t.Logf("%d kills, %d answers, %d errors", kills, answered.Load(), failed.Load())
	equal(t, "something was killed, and something answered", kills > 0 && answered.Load() > 0, true)

	for _, s := range servers {
		for _, agent := range agents {
			s.by(agent).awaitWorking()
		}
		sent := map[string]bool{}
		for _, line := range s.heard(" ran ") {
			call := strings.Fields(line)[2]
			if sent[call] {
				t.Errorf("the call %s ran twice", call)
			}
			sent[call] = true
		}
	}
	harness.Eventually(t, "every process has stopped", func() bool { return children() == nil })
	for _, s := range servers[3:] {
		r.Run("server", "remove", s.key) // which closes its idle connections
	}
}

// pipesAndSockets counts a process's descriptors, but for its files: the store opens those as it sees fit.
func pipesAndSockets(pid int) (count int) {
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if target, err := os.Readlink(dir + entry.Name()); err == nil && !strings.HasPrefix(target, "/") {
			count++
		}
	}
	return count
}

func TestSoakUnderTheRaceDetector(t *testing.T) {
	t.Parallel()
	g := harness.New(t)
	g.Program = harness.Build(t, "./cmd/patchbay", "-race")
	g.Start("--idle-timeout", "1s")
	pid := g.Cmd.Process.Pid
	before := pipesAndSockets(pid)
	g.Program = harness.Patchbay(t) // for the commands, each of which would linger a second
	soak(rig{Gateway: g, token: g.Agent("dev")}, pid, 15*time.Second)
	harness.Eventually(t, "no descriptor or process is left", func() bool { return pipesAndSockets(pid) <= before && harness.Descendants(pid) == nil })
	equal(t, "exit status", g.Stop(syscall.SIGTERM), 0) // 66 after a race
}

// It is not parallel, since it counts the goroutines of this process.
func TestSoakLeavesNoGoroutine(t *testing.T) {
	g := harness.New(t)
	// fasthttp's sweeper sleeps out its interval, and then ends.
	ignored := []goleak.Option{goleak.IgnoreCurrent(), goleak.IgnoreAnyFunction("github.com/valyala/fasthttp.(*HostClient).connsCleaner")}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ready, ended := make(chan string), make(chan error, 1)
	go func() {
		ended <- daemon.Run(ctx, daemon.Options{
			Storage: daemon.Storage{Home: home.Dir(g.Home)}, DrainTimeout: time.Second, Listen: "127.0.0.1:0", MaxServers: config.DefaultMaxServers, Arguments: gateway.ArgumentsFull,
			Upstream: upstream.Options{IdleTimeout: time.Second}, Log: slog.New(slog.DiscardHandler),
		}, func(_, url string, _ func() (string, error)) { ready <- url })
	}()
	select {
	case g.URL = <-ready:
	case err := <-ended:
		t.Fatal(err)
	}
	token, before := g.Agent("dev"), runtime.NumGoroutine()
	t.Run("soak", func(t *testing.T) { soak(rig{Gateway: g.For(t), token: token}, os.Getpid(), 3*time.Second) })
	harness.Eventually(t, "the idle gateway has no more goroutines than at its start", func() bool {
		stacks := make([]byte, 1<<20)
		text := string(stacks[:runtime.Stack(stacks, true)])
		return runtime.NumGoroutine()-strings.Count(text, ".connsCleaner(") <= before
	})
	stop()
	equal(t, "the gateway's error", <-ended, nil)
	harness.Eventually(t, "no goroutine is left", func() bool { return goleak.Find(ignored...) == nil })
}
