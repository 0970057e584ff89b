package replicas

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"patchbay/e2e/harness"
	"patchbay/e2e/postgres"
)

// A cable carries connections to a database, and while it is locked lets nothing through, as a broken network does.
type cable struct{ sync.RWMutex }

type through struct {
	*cable
	io.Writer
}

func (w through) Write(p []byte) (int, error) {
	w.RLock()
	defer w.RUnlock()
	return w.Writer.Write(p)
}

// to returns the URL of the database at the cable's near end.
func (c *cable) to(t *testing.T, database string) string {
	u, _ := url.Parse(database)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func(far string) {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if server, err := net.Dial("tcp", far); err == nil {
				for _, ends := range [][2]net.Conn{{near, server}, {server, near}} {
					go func() {
						_, _ = io.Copy(through{c, ends[0]}, ends[1])
						ends[0].Close()
					}()
				}
			}
		}
	}(u.Host)
	u.Host = listener.Addr().String()
	return u.String()
}

func TestAReplicaThatIsCutOffRefusesCallsAndRecovers(t *testing.T) {
	p, line := startPair(t), new(cable)
	cut := harness.Replica(t, line.to(t, p.database), p.key).Start("--max-stale", "1s")
	admin := p.a.JSON("admin-token", "add", "ops").Get("token").Str
	harness.Eventually(t, "it serves, and knows the admin", func() bool {
		status, _, _ := cut.HTTP(http.MethodGet, "/api/v1/agents", "", "Authorization", "Bearer "+admin)
		return status == http.StatusOK && echoes(cut, p.token)
	})
	line.Lock()
	p.a.Run("revoke", "box", "--all", "--agent", "dev")
	time.Sleep(time.Second)
	harness.Contains(t, call(cut.URL, p.token, "echo", `{}`).Raw, "cannot reach its database", "did not run")
	status, _, _ := cut.HTTP(http.MethodGet, "/api/v1/agents", "", "Authorization", "Bearer "+admin)
	alive, _, _ := cut.HTTP(http.MethodGet, "/healthz", "")
	harness.Equal(t, "ready, administered and alive", fmt.Sprint(ready(cut), status, alive), "false 503 200")
	_, _, metrics := cut.HTTP(http.MethodGet, "/metrics", "", "Authorization", "Bearer "+admin)
	harness.Contains(t, metrics, "patchbay_configuration_current 0")
	line.Unlock()
	harness.Eventually(t, "it is ready again", func() bool { return ready(cut) })
	harness.Equal(t, "the revoked call runs", echoes(cut, p.token), false)
	p.a.Run("grant", "box", "--all", "--agent", "dev")
	harness.Eventually(t, "it follows again", func() bool { return echoes(cut, p.token) })
	harness.Eventually(t, "the refusal is on record", func() bool {
		return strings.Contains(p.b.Run("audit", "list", "--json"), "cannot confirm its configuration")
	})
}

func TestAuditSyncCommitsBeforeACallLeaves(t *testing.T) {
	p, line := startPair(t), new(cable)
	g := harness.Replica(t, line.to(t, p.database), p.key).Start("--audit-sync", "--max-stale", "1m")
	file := filepath.Join(t.TempDir(), "log")
	harness.Equal(t, "it serves", echoes(g, p.token), true)
	harness.Equal(t, "the calls that another sees at once", len(p.a.Audit("--event", "tool.call")), 1)
	line.Lock()
	harness.Contains(t, call(g.URL, p.token, "append", `{"name":"`+file+`","text":"a"}`).Raw, "did not run")
	line.Unlock()
	go call(g.URL, p.token, "append", `{"name":"`+file+`","text":"b","ms":600000}`)
	harness.Eventually(t, "only the second has left", func() bool { return holds(file, "b") })
	g.Stop(syscall.SIGKILL)
	check(t, os.RemoveAll(g.Home))

	// As after ten minutes. A replica looks for open events when it starts, and each minute.
	check(t, postgres.Exec(p.database, `DELETE FROM replicas`))
	p.a.Stop(syscall.SIGTERM)
	p.a.Start()
	harness.Eventually(t, "the call is on record with no disk of its gateway", func() bool { return len(p.b.Audit("--outcome", "unknown", "--tool", "append")) == 1 })
	p.b.Run("audit", "verify")
}

func TestASignalDrainsCallsInFlight(t *testing.T) {
	p := startPair(t)
	file, reply := filepath.Join(t.TempDir(), "log"), make(chan gjson.Result, 1)
	go func() { reply <- call(p.a.URL, p.token, "append", `{"name":"`+file+`","text":"a","ms":7000}`) }()
	harness.Eventually(t, "the call runs", func() bool { return holds(file, "a") })
	harness.Equal(t, "the exit status and the answer", fmt.Sprint(p.a.Stop(syscall.SIGTERM), text(<-reply)), "0done")
	harness.Equal(t, "the record", harness.Summaries(p.b.Audit("--tool", "append"), "outcome"), []string{"ok"})
}

// balance runs nginx in front of some gateways, with no sticky routing.
func balance(t *testing.T, gateways ...*harness.Gateway) string {
	dir, address, servers := t.TempDir(), harness.FreeAddress(t), ""
	for _, g := range gateways {
		servers += "server " + strings.TrimPrefix(g.URL, "http://") + " fail_timeout=1s;"
	}
	settings := harness.Write(t, filepath.Join(dir, "nginx.conf"), fmt.Sprintf(`daemon off; master_process off; pid %[1]s/pid; events {} http {
		access_log off; client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
		upstream patchbay { %[3]s keepalive 32; }
		server { listen %[2]s; location / { proxy_pass http://patchbay; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header Host $http_host; proxy_buffering off; } }
	}`, dir, address, servers))
	program, err := exec.LookPath("nginx")
	if err != nil {
		program = "/usr/sbin/nginx"
	}
	harness.Serve(t, address, exec.Command(program, "-e", "stderr", "-c", settings))
	return "http://" + address
}

// A load is clients of both eras that each append a new number to one file, and echo it.
type load struct {
	url, file string
	next      atomic.Int64
	stopped   atomic.Bool
	running   sync.WaitGroup

	mu       sync.Mutex
	answered map[string]time.Time // when each call that succeeded was sent, by its text
}

func (l *load) client(t *testing.T, token, prefix string, legacy bool) {
	send := func(tool, arguments string) gjson.Result { return call(l.url, token, tool, arguments) }
	if legacy {
		_, header := post(t.Context(), l.url+"/mcp/box", token,
			`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"`+harness.Legacy+`","capabilities":{},"clientInfo":{"name":"e2e","version":"1"}}}`)
		send = func(tool, arguments string) gjson.Result {
			reply, _ := post(t.Context(), l.url+"/mcp/box", token, fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, l.next.Add(1), tool, arguments),
				"Mcp-Session-Id", header.Get("Mcp-Session-Id"), "MCP-Protocol-Version", harness.Legacy)
			return reply
		}
	}
	l.running.Go(func() {
		for ; !l.stopped.Load(); time.Sleep(5 * time.Millisecond) {
			word, sent := fmt.Sprint(prefix, l.next.Add(1), ";"), time.Now()
			if reply := send("echo", `{"text":"`+word+`"}`); reply.Get("result").Exists() && text(reply) != word {
				t.Errorf("the echo of %s is %s", word, reply.Raw)
			}
			if text(send("append", `{"name":"`+l.file+`","text":"`+word+`"}`)) == "done" {
				l.mu.Lock()
				l.answered[word] = sent
				l.mu.Unlock()
			}
		}
	})
}

// goesOn waits until more calls have been answered.
func (l *load) goesOn(t *testing.T, when string) {
	count := func() int {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.answered)
	}
	before := count()
	harness.Eventually(t, "calls are answered "+when, func() bool { return count() > before+200 })
}

func TestTwoReplicasBehindNginxOutliveACrashOfOneAndOfTheDatabase(t *testing.T) {
	const maxStale = 2 * time.Second
	t.Parallel()
	server, err := postgres.Start()
	check(t, err)
	t.Cleanup(server.Close)
	flags := []string{"--max-stale", maxStale.String()}
	p := pairOn(t, server.URL("postgres"), flags...)
	doomed := p.a.JSON("token", "add", "dev")
	l := &load{url: balance(t, p.a, p.b), file: filepath.Join(t.TempDir(), "log"), answered: map[string]time.Time{}}
	stop := func() {
		l.stopped.Store(true)
		l.running.Wait()
	}
	defer stop()
	for i := range 8 {
		l.client(t, p.token, "kept", i%2 == 0)
	}
	l.client(t, doomed.Get("token").Str, "doomed", true)
	l.client(t, doomed.Get("token").Str, "doomed", false)

	l.goesOn(t, "by both")
	p.a.Stop(syscall.SIGKILL)
	l.goesOn(t, "by the one that is left")
	p.a.Start(flags...)
	l.goesOn(t, "by both again")
	p.a.Run("token", "revoke", "dev", doomed.Get("id").Str)
	revoked := time.Now()
	server.Halt()
	harness.Eventually(t, "neither is ready", func() bool { return !ready(p.a) && !ready(p.b) })
	p.a.Fails("cannot read the audit record: failed to connect", "audit", "verify")
	p.a.Fails("cannot finish a backup: the database cannot be read", "backup", filepath.Join(t.TempDir(), "backup"))
	check(t, server.Resume())
	harness.Eventually(t, "both are ready", func() bool { return ready(p.a) && ready(p.b) })
	l.goesOn(t, "after the database is back")
	stop()

	ran, recorded := map[string]int{}, map[string]string{}
	for word := range strings.SplitAfterSeq(harness.Read(t, l.file), ";") {
		if ran[word]++; ran[word] > 1 {
			t.Errorf("%s was sent twice", word)
		}
	}
	p.a.Run("audit", "list") // which has it send its latest records
	for _, event := range p.b.Audit("--tool", "append") {
		word := event.Get("arguments.text").Str
		recorded[word] += event.Get("outcome").Str
	}
	for word := range ran {
		if word != "" && recorded[word] != "ok" && recorded[word] != "unknown" {
			t.Errorf("%s ran, and its record says %q", word, recorded[word])
		}
	}
	for word, sent := range l.answered {
		if ran[word] != 1 || recorded[word] != "ok" {
			t.Errorf("%s was answered, ran %d times, and its record says %q", word, ran[word], recorded[word])
		}
		if strings.HasPrefix(word, "doomed") && sent.After(revoked.Add(maxStale)) {
			t.Errorf("%s was admitted %v after its token was revoked", word, sent.Sub(revoked))
		}
	}
	harness.Contains(t, p.a.Run("audit", "verify"), "All 2 chains are intact")
}
