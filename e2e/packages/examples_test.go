//go:build linux

package packages

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"patchbay/e2e/harness"
	"patchbay/e2e/postgres"
	"patchbay/internal/daemon"
)

func example(t *testing.T, name string) string {
	return harness.Read(t, filepath.Join(harness.Root(), "examples", name))
}

// documents returns those of a YAML file as one array.
func documents(t *testing.T, name string) gjson.Result {
	var all []any
	for text := range strings.SplitSeq(example(t, name), "\n---\n") {
		all = append(all, nil)
		if err := yaml.Unmarshal([]byte(text), &all[len(all)-1]); err != nil {
			t.Fatal(err)
		}
	}
	return gjson.Parse(harness.Marshal(all))
}

// instruction returns what follows a keyword in the Dockerfile.
func instruction(t *testing.T, keyword string) string {
	return regexp.MustCompile(`(?m)^` + keyword + ` (.*)`).FindStringSubmatch(example(t, "Dockerfile"))[1]
}

// A deployment is what an example has its containers run, before its variables are filled in.
type deployment struct {
	args, env, proxy, probes []string
	volume                   string
	grace                    time.Duration
}

func compose(t *testing.T) deployment {
	services := documents(t, "replicas/compose.yaml").Get("0.services")
	replica := services.Get("patchbay-0")
	d := deployment{args: harness.Strings(replica.Get("command")), proxy: harness.Strings(services.Get("nginx.entrypoint"))}
	for name, value := range replica.Get("environment").Map() {
		d.env = append(d.env, name+"="+value.Str)
	}
	d.probes = regexp.MustCompile(`/\w+z\b`).FindAllString(instruction(t, "HEALTHCHECK"), -1)
	_, d.volume, _ = strings.Cut(replica.Get("volumes.0").Str, ":")
	d.grace, _ = time.ParseDuration(replica.Get("stop_grace_period").Str)
	return d
}

func kubernetes(t *testing.T) deployment {
	all := documents(t, "replicas/kubernetes.yaml")
	pod := all.Get(`#(kind=="StatefulSet").spec.template.spec`)
	replica := pod.Get("containers.0")
	d := deployment{
		args: harness.Strings(replica.Get("args")), proxy: harness.Strings(all.Get(`#(kind=="Deployment").spec.template.spec.containers.0.command`)),
		probes: harness.Strings(replica.Get("[startupProbe,livenessProbe,readinessProbe].#.httpGet.path")),
		volume: replica.Get(`volumeMounts.#(name=="data").mountPath`).Str, grace: time.Duration(pod.Get("terminationGracePeriodSeconds").Int()) * time.Second,
	}
	for _, variable := range replica.Get("env").Array() {
		d.env = append(d.env, variable.Get("name").Str+"=$("+variable.Get("valueFrom.*.key").Str+")")
	}
	return d
}

// A cluster is a deployment that runs as processes, with other ports and folders and nothing else changed.
type cluster struct {
	*harness.Gateway // as an admin has it, through nginx
	replicas         [2]*harness.Gateway
	secrets          []string
}

func start(t *testing.T, d deployment) cluster {
	dir, front, database := t.TempDir(), harness.FreeAddress(t), postgres.Database(t)
	parts, _ := url.Parse(database)
	password, key, admin := strings.TrimPrefix(parts.User.String(), "patchbay:"), strings.TrimSpace(harness.NewKey()), rand.Text()
	swaps := []string{"postgres:5432/patchbay", parts.Host + parts.Path, "/etc/patchbay", dir, "/etc/tls", dir, " /tmp/", " " + dir + "/", "listen 8443", "listen " + front}
	for name, value := range map[string]string{
		"PUBLIC_URL": "https://" + front, "POSTGRES_PASSWORD": password, "PATCHBAY_DATABASE": database, "PATCHBAY_KEY": key, "PATCHBAY_ADMIN_TOKEN": admin,
	} {
		swaps = append(swaps, "${"+name+":?}", value, "$("+name+")", value)
	}
	fill := func(texts []string, more ...string) []string {
		return strings.Split(strings.NewReplacer(slices.Concat(swaps, more)...).Replace(strings.Join(texts, "\x00")), "\x00")
	}
	c := cluster{Gateway: harness.New(t), secrets: []string{key, admin, password}}
	for i := range c.replicas {
		g, address, volume := harness.New(t), harness.FreeAddress(t), t.TempDir()
		port := strings.TrimPrefix(address, "127.0.0.1")
		args := fill(append(harness.Strings(gjson.Parse(instruction(t, "ENTRYPOINT"))), d.args...), "patchbay", g.Program, ":7433", port)
		g.Env = append(harness.Environment(t), fill(append([]string{instruction(t, "ENV")}, d.env...), d.volume, volume)...)
		g.URL, g.Home = "http://"+address, filepath.Join(volume, "data")
		if !slices.Contains(g.Env, "PATCHBAY_HOME="+g.Home) {
			t.Fatal("the data folder is not on the volume")
		}
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Env = g.Env
		g.Process, c.replicas[i] = harness.Serve(t, address, cmd), g
		swaps = append(swaps, fmt.Sprintf("patchbay-%d:7433", i), address)
	}
	certificate := harness.NewCertificate(t, dir)
	harness.Write(t, filepath.Join(dir, "nginx.conf"), fill([]string{example(t, "replicas/nginx.conf")})[0])
	args := fill(d.proxy)
	harness.Serve(t, front, exec.Command(args[0], args[1:]...))
	c.URL, c.TLS = "https://"+front, certificate.Trust
	c.Env = append(harness.Environment(t), "PATCHBAY_URL="+c.URL, "PATCHBAY_ADMIN_TOKEN="+admin, "SSL_CERT_FILE="+certificate.Cert)
	return c
}

// replicaOf returns the index of the replica that serves a client.
func (c cluster) replicaOf(client *harness.Client) int {
	pid := client.Call("box__pid")
	return slices.IndexFunc(c.replicas[:], func(g *harness.Gateway) bool {
		return slices.ContainsFunc(harness.Descendants(g.Cmd.Process.Pid), func(id int) bool { return fmt.Sprint(id) == pid })
	})
}

// clientOn returns a client whose token nginx sends to a replica. A token that has moved would find another process.
func (c cluster) clientOn(replica int) (client *harness.Client) {
	harness.Eventually(c.T, "a token leads to the replica", func() bool {
		token := c.JSON("token", "add", "dev").Get("token").Str
		c.replicas[1].Run("agent", "list") // an admin's request brings a replica up to date
		client = c.Connect(token)
		return c.replicaOf(client) == replica
	})
	for range 8 {
		harness.Equal(c.T, "the token's replica", c.replicaOf(client), replica)
	}
	return client
}

// begin starts a call that adds a letter to a file and then waits, and returns once it has added it.
func begin(t *testing.T, client *harness.Client, ms int) (file string, failure chan error) {
	file, failure = harness.TempFile(t, ""), make(chan error, 1)
	go func() {
		_, err := client.CallTool(context.Background(), &mcp.CallToolParams{Name: "box__append", Arguments: map[string]any{"name": file, "text": "a", "ms": ms}})
		failure <- err
	}()
	harness.Eventually(t, "the call runs", func() bool { return harness.Read(t, file) != "" })
	return file, failure
}

func TestExamples(t *testing.T) {
	t.Cleanup(postgres.Stop)
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin")
	for name, d := range map[string]deployment{"compose": compose(t), "kubernetes": kubernetes(t)} {
		t.Run(name, func(t *testing.T) {
			c := start(t, d)
			harness.Equal(t, "the grace is above the drain", d.grace > daemon.DefaultDrainTimeout, true)
			for _, probe := range append(d.probes, "/readyz") {
				status, _, _ := c.replicas[1].HTTP(http.MethodGet, probe, "", "Host", "10.0.0.7:7433")
				harness.Equal(t, probe, status, http.StatusOK)
			}
			c.Agent("dev")
			c.Run("server", "add", "box", "--grant-all", "--", harness.Toolbox(t))
			harness.Contains(t, c.Run("console", "--no-browser"), c.URL+"/signin/")
			first, second := c.clientOn(0), c.clientOn(1)
			large := strings.Repeat("a", 2<<20)
			harness.Equal(t, "a large call comes back", first.Call("box__echo", "text", large) == large, true)
			follow := harness.Spawn(t, c.Command("audit", "list", "--follow", "--limit", "1"))
			harness.Eventually(t, "a stream is not held back", func() bool { return strings.Contains(follow.Output.String(), "tool.call") })
			follow.End(syscall.SIGTERM)
			for range 6 { // a run's token may lead to another replica than the one that made it
				harness.Contains(t, c.Run("run", "dev", "--", "sh", "-c", `curl -sS -H "Authorization: Bearer $PATCHBAY_TOKEN" $PATCHBAY_URL/v1/connectors`), `"box"`)
			}
			c.replicas[0].Sweep(c.secrets...)

			file, failure := begin(t, first, 600_000)
			_ = syscall.Kill(harness.Descendants(c.replicas[0].Cmd.Process.Pid)[0], syscall.SIGKILL)
			harness.Equal(t, "a call fails with its replica, and is not sent again", fmt.Sprint(<-failure != nil, harness.Read(t, file)), "truea")
			harness.Contains(t, c.Run("agent", "list"), "dev")
			for range 4 {
				harness.Equal(t, "the replica that is left", c.replicaOf(c.Connect(c.JSON("token", "add", "dev").Get("token").Str)), 1)
			}

			_, failure = begin(t, second, 500)
			harness.Equal(t, "a signal to the init drains", fmt.Sprint(c.replicas[1].Stop(syscall.SIGTERM), <-failure), "0 <nil>")
		})
	}
}
