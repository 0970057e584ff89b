package harness

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"patchbay/internal/home"
)

// A Gateway is `patchbay serve` on a data folder of its own.
type Gateway struct {
	*Process
	T       testing.TB
	Program string
	Home    string
	URL     string   // with no path
	Env     []string // of the gateway and of its commands
	Dir     string   // in which commands run

	// Seen gathers all that the gateway has logged, printed and answered, for Sweep.
	Seen *Buffer
	// Wrap is a command that the gateway is started under, if any.
	Wrap []string
	// TLS is how the test's own requests trust a gateway with a certificate.
	TLS *tls.Config
}

// New returns a gateway that has not been started.
func New(t testing.TB) *Gateway {
	g := &Gateway{T: t, Program: Patchbay(t), Home: filepath.Join(t.TempDir(), "data"), Dir: t.TempDir(), Seen: new(Buffer)}
	g.Env = append(Environment(t), "PATCHBAY_HOME="+g.Home)
	return g
}

// Start returns a running gateway.
func Start(t testing.TB, flags ...string) *Gateway {
	t.Helper()
	return New(t).Start(flags...)
}

// For returns the same gateway, reporting to a subtest.
func (g *Gateway) For(t testing.TB) *Gateway {
	same := *g
	same.T = t
	return &same
}

var listening = regexp.MustCompile(`listening on (https?://[^\s"]+)[\n"]`)

// Start runs the gateway, on the address that it had before if it has had one.
func (g *Gateway) Start(flags ...string) *Gateway {
	g.T.Helper()
	address := "127.0.0.1:0"
	if g.URL != "" {
		_, address, _ = strings.Cut(g.URL, "://")
	}
	args := slices.Concat(g.Wrap, []string{g.Program, "serve", "--listen", address}, flags)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = g.Env
	process := Spawn(g.T, cmd)
	g.Process = process
	g.T.Cleanup(func() {
		process.End(syscall.SIGTERM)
		if log := process.Output.String(); g.T.Failed() || strings.Contains(log, "panic") || strings.Contains(log, "DATA RACE") {
			g.T.Errorf("the gateway's log:\n%s", log)
		}
	})
	Eventually(g.T, "the gateway listens", func() bool {
		select {
		case <-process.Done:
			g.T.Fatal("the gateway has ended")
		default:
		}
		return listening.MatchString(process.Output.String())
	})
	g.URL = listening.FindStringSubmatch(process.Output.String())[1]
	return g
}

// Stop ends the gateway with a signal, and returns its exit status.
func (g *Gateway) Stop(signal syscall.Signal) int {
	status := g.End(signal)
	_, _ = io.WriteString(g.Seen, g.Output.String())
	return status
}

// Command returns a command of the product, not yet started.
func (g *Gateway) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(g.Program, args...)
	cmd.Env, cmd.Dir = slices.Clone(g.Env), g.Dir
	return cmd
}

// Try runs a command to its end, and returns its output and exit status.
func (g *Gateway) Try(cmd *exec.Cmd) (stdout, stderr string, status int) {
	g.T.Helper()
	var out, errs bytes.Buffer
	cmd.Stdout, cmd.Stderr = io.MultiWriter(&out, g.Seen), io.MultiWriter(&errs, g.Seen)
	if err := cmd.Run(); cmd.ProcessState == nil {
		g.T.Fatal(err)
	}
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

// Run runs a command that must succeed, and returns its output.
func (g *Gateway) Run(args ...string) string {
	g.T.Helper()
	stdout, stderr, status := g.Try(g.Command(args...))
	if status != 0 {
		g.T.Fatalf("patchbay %.200q exited with %d:\n%s%s", args, status, stdout, stderr)
	}
	return stdout
}

// JSON is Run with --json.
func (g *Gateway) JSON(args ...string) gjson.Result {
	g.T.Helper()
	stdout := g.Run(append([]string{"--json"}, args...)...)
	if !gjson.Valid(stdout) {
		g.T.Fatalf("patchbay %q printed no JSON:\n%s", args, stdout)
	}
	return gjson.Parse(stdout)
}

// Fails runs a command that must fail, with a message that holds want. It returns the message.
func (g *Gateway) Fails(want string, args ...string) string {
	g.T.Helper()
	stdout, stderr, status := g.Try(g.Command(args...))
	if status == 0 || !strings.Contains(stdout+stderr, want) {
		g.T.Errorf("patchbay %.200q exited with %d, and should have failed with %q:\n%s%s", args, status, want, stdout, stderr)
	}
	return stdout + stderr
}

// Agent adds an agent, and returns its token.
func (g *Gateway) Agent(name string) string {
	g.T.Helper()
	return g.JSON("agent", "add", name).Get("token").Str
}

// Audit returns every event that the flags of `audit list` select, oldest first.
func (g *Gateway) Audit(flags ...string) (events []gjson.Result) {
	g.T.Helper()
	for line := range strings.Lines(g.Run(append([]string{"audit", "list", "--json", "--limit", "0"}, flags...)...)) {
		events = append(events, gjson.Parse(line))
	}
	return events
}

// API sends a request to the admin API through the socket. Headers come as a name and then its value.
func (g *Gateway) API(method, path, body string, headers ...string) (status int, reply gjson.Result) {
	g.T.Helper()
	status, text := g.overSocket(method, "/api/v1"+path, body, headers)
	return status, gjson.Parse(text)
}

// Metrics returns the page for Prometheus.
func (g *Gateway) Metrics() string {
	g.T.Helper()
	_, page := g.overSocket(http.MethodGet, "/metrics", "", nil)
	return page
}

func (g *Gateway) overSocket(method, path, body string, headers []string) (int, string) {
	g.T.Helper()
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return home.Dir(g.Home).Dial(ctx)
	}}
	status, _, text := g.send(transport, method, "http://localhost"+path, body, headers)
	return status, text
}

// HTTP sends a request to the gateway's port.
func (g *Gateway) HTTP(method, path, body string, headers ...string) (status int, header http.Header, reply string) {
	g.T.Helper()
	return g.send(&http.Transport{DisableKeepAlives: true, TLSClientConfig: g.TLS}, method, g.URL+path, body, headers)
}

func (g *Gateway) send(transport http.RoundTripper, method, url, body string, headers []string) (int, http.Header, string) {
	g.T.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		g.T.Fatal(err)
	}
	for pair := range slices.Chunk(headers, 2) {
		if request.Header.Add(pair[0], pair[1]); pair[0] == "Host" {
			request.Host = pair[1]
		}
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		g.T.Fatal(err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.TeeReader(response.Body, g.Seen))
	if err != nil {
		g.T.Fatal(err)
	}
	return response.StatusCode, response.Header, string(reply)
}

// Strings returns the texts in a JSON array.
func Strings(array gjson.Result) []string {
	texts := []string{}
	for _, element := range array.Array() {
		texts = append(texts, element.String())
	}
	return texts
}

// Marshal returns a value as JSON.
func Marshal(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}
