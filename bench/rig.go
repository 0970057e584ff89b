//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tidwall/gjson"

	"patchbay/internal/home"
)

// A rig holds the processes and files of one measure.
type rig struct {
	ctx        context.Context
	name, dir  string
	processes  []*exec.Cmd
	env, flags []string // of the gateways that are made from now on
	closeLast  func()
}

func (r *rig) close() {
	for _, cmd := range slices.Backward(r.processes) {
		stop(cmd)
	}
	if r.closeLast != nil {
		r.closeLast()
	}
	check(os.RemoveAll(r.dir))
}

func stop(cmd *exec.Cmd) {
	if cmd.ProcessState == nil {
		_, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()
	}
}

func (r *rig) command(core string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(r.ctx, "taskset", append([]string{"-c", core}, args...)...)
	cmd.Stderr, cmd.Env = os.Stderr, []string{"PATH=" + os.Getenv("PATH")}
	return cmd
}

func (r *rig) start(cmd *exec.Cmd) {
	check(cmd.Start())
	r.processes = append(r.processes, cmd)
}

// startForLine starts a command, and returns the first line that it prints.
func (r *rig) startForLine(cmd *exec.Cmd) string {
	out := must(cmd.StdoutPipe())
	r.start(cmd)
	return strings.TrimSpace(must(bufio.NewReader(out).ReadString('\n')))
}

func (r *rig) caFile() string { return filepath.Join(r.dir, "ca.pem") }

// server starts the MCP server over HTTP, and returns its URL.
func (r *rig) server(flags ...string) string {
	return r.startForLine(r.command(loadCore, append([]string{must(os.Executable()), "server", "-http", "-ca", r.caFile()}, flags...)...))
}

const nginxSettings = `daemon off; master_process off; pid %[1]s/nginx.pid; error_log stderr;
events { worker_connections 4096; }
http {
	access_log off; keepalive_requests 100000000; client_max_body_size 64m;
	client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
	upstream server { server %[3]s; keepalive 64; keepalive_requests 100000000; }
	server {
		listen %[2]s;
		location / {
			proxy_pass %[4]s://server; proxy_http_version 1.1; proxy_buffering off; proxy_request_buffering off;
			proxy_set_header Connection ""; proxy_set_header Authorization "Bearer made-up";
		}
	}
}`

// nginx starts the floor: a keep-alive proxy that adds one header, parses nothing and records nothing.
func (r *rig) nginx(serverURL string) contestant {
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	address, u, dir := free.Addr().String(), must(url.Parse(serverURL)), must(os.MkdirTemp(r.dir, "nginx"))
	check(free.Close())
	file := filepath.Join(dir, "nginx.conf")
	check(os.WriteFile(file, fmt.Appendf(nil, nginxSettings, dir, address, u.Host, u.Scheme), 0o600))
	cmd := r.command(contestantCore, "nginx", "-e", "stderr", "-c", file)
	r.start(cmd)
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("tcp", address); err == nil || time.Since(began) > 30*time.Second {
			check(must(conn, err).Close())
			return contestant{url: "http://" + address + "/mcp", pid: cmd.Process.Pid}
		}
	}
}

// A gateway is Patchbay with its defaults, and the agent named bench.
type gateway struct {
	contestant
	rig        *rig
	program    string
	home       home.Dir
	cmd        *exec.Cmd
	admin      *http.Client
	env, flags []string
}

func (r *rig) gateway() *gateway { return r.gatewayOf(settings.program) }

func (r *rig) gatewayOf(program string) *gateway {
	g := r.emptyGateway(program)
	g.token, g.prefix = g.api(http.MethodPost, "/agents", `{"name":"bench"}`).Get("token").Str, "up__"
	return g
}

func (r *rig) emptyGateway(program string) *gateway {
	g := &gateway{rig: r, env: r.env, flags: r.flags, program: must(filepath.Abs(program)), home: home.Dir(must(os.MkdirTemp(r.dir, "data")))}
	g.admin = &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return g.home.Dial(ctx) }}}
	g.start()
	return g
}

func (g *gateway) command(core string, args ...string) *exec.Cmd {
	cmd := g.rig.command(core, append([]string{g.program}, args...)...)
	cmd.Dir, cmd.Env = g.rig.dir, slices.Concat(cmd.Env, g.env, []string{"PATCHBAY_HOME=" + string(g.home), "HOME=" + g.rig.dir, "TMPDIR=" + g.rig.dir})
	return cmd
}

func (g *gateway) start() {
	g.cmd = g.command(contestantCore, append([]string{"serve", "--json", "--listen", "127.0.0.1:0"}, g.flags...)...)
	g.url = gjson.Get(g.rig.startForLine(g.cmd), "url").Str + "/mcp"
	g.pid = g.cmd.Process.Pid
	g.admin.CloseIdleConnections()
}

// run runs a command of the command line.
func (g *gateway) run(args ...string) { must(g.command(loadCore, args...).Output()) }

func (g *gateway) open(method, path, body string) io.ReadCloser {
	return exchange(g.admin, must(http.NewRequestWithContext(g.rig.ctx, method, "http://localhost"+path, strings.NewReader(body))))
}

// exchange returns the body of a reply, which must be a success.
func exchange(client *http.Client, request *http.Request) io.ReadCloser {
	response := must(client.Do(request)) //nolint:bodyclose // the caller does
	if response.StatusCode/100 != 2 {
		panic(fmt.Sprintf("%s %s: %s: %.1000s", request.Method, request.URL, response.Status, must(io.ReadAll(response.Body))))
	}
	return response.Body
}

func (g *gateway) read(method, path, body string) string {
	reply := g.open(method, path, body)
	defer reply.Close()
	return string(bytes.TrimSpace(must(io.ReadAll(reply))))
}

const adminPath = "/api/v1"

func (g *gateway) api(method, path, body string) gjson.Result {
	return gjson.Parse(g.read(method, adminPath+path, body))
}

func madeUpSecret() string { return "sk-" + rand.Text() + rand.Text()[:14] }

// addRemote adds a server with a credential as up, and grants its tools by name.
func (g *gateway) addRemote(serverURL string) {
	var flags []string
	if strings.HasPrefix(serverURL, "https:") {
		flags = append(flags, "--ca-file", g.rig.caFile())
	}
	g.run(append([]string{"server", "add", "up", "--url", serverURL, "--allow-private", "--header", "Authorization=Bearer " + madeUpSecret()}, flags...)...)
	g.run("grant", "up", "--read-only", "--agent", "bench")
}

// addLocal is addRemote for a stdio server with some secrets.
func (g *gateway) addLocal(secrets int, serverFlags ...string) {
	args := []string{"server", "add", "up"}
	for i := range secrets {
		args = append(args, "--env", fmt.Sprintf("KEY_%d=%s", i, madeUpSecret()))
	}
	g.run(slices.Concat(args, []string{"--", "taskset", "-c", loadCore, must(os.Executable()), "server"}, serverFlags)...)
	g.run("grant", "up", "--read-only", "--agent", "bench")
}

// profile saves a CPU profile of the gateway while load is repeated, if the run was asked for one.
func (g *gateway) profile(load func() float64) {
	if settings.profile == "" {
		return
	}
	saved := make(chan error)
	go func() {
		reply := g.open(http.MethodGet, "/debug/pprof/profile?seconds=5", "")
		defer reply.Close()
		saved <- os.WriteFile(filepath.Join(settings.profile, fileName(g.rig.name)+".pprof"), must(io.ReadAll(reply)), 0o600)
	}()
	for {
		select {
		case err := <-saved:
			check(err)
			return
		default:
			load()
		}
	}
}
