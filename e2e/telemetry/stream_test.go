package telemetry

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"patchbay/e2e/harness"
)

func record(g *harness.Gateway) string { return g.Run("audit", "list", "--json", "--limit", "0") }

func TestStreamToAFile(t *testing.T) {
	t.Parallel()
	g := harness.New(t)
	file := filepath.Join(g.Dir, "audit.jsonl")
	g.Fails("--audit-stream: open", "serve", "--listen", "127.0.0.1:0", "--audit-stream", filepath.Join(file, "below"))
	g.Fails("otlp needs OTEL_EXPORTER_OTLP_ENDPOINT", "serve", "--listen", "127.0.0.1:0", "--audit-stream", "otlp")
	token, marker := equip(g.Start())
	client := g.Connect(token)
	for range 600 { // more than a batch
		client.Call("box__echo")
	}
	g.Stop(syscall.SIGTERM)
	g.Start("--audit-stream", file)
	harness.Eventually(t, "what came before is streamed", func() bool { return harness.Read(t, file) == record(g) })
	if err := os.Rename(file, file+".1"); err != nil {
		t.Fatal(err)
	}
	misbehave(g, token, marker)
	g.Stop(syscall.SIGTERM)
	streamed := func() string { return harness.Read(t, file+".1") + harness.Read(t, file) }
	atStop := streamed()
	harness.Equal(t, "all is there at the stop", atStop == record(g.Start("--audit-stream", file)), true)
	g.Agent("other")
	harness.Eventually(t, "each record is there once", func() bool { return streamed() == record(g) })

	g.Stop(syscall.SIGTERM)
	harness.Write(t, filepath.Join(g.Home, "audit-stream.json"), `{"cursor":99999999,"time":"`+gjson.Get(atStop, "time").Str+`"}`)
	g.Start("--audit-stream", file).Agent("late")
	harness.Eventually(t, "a mark past the journal's end hides nothing", func() bool { return strings.Contains(streamed(), `"agent":"late"`) })
	_, _ = g.Seen.Write([]byte(streamed()))
	g.Sweep(marker)
}

func TestAnOutageAndACrashLoseNothing(t *testing.T) {
	t.Parallel()
	g := harness.New(t)
	c := newCollector(g)
	g.Env = append(g.Env, "OTEL_TRACES_EXPORTER=none")
	token, marker := equip(g.Start("--audit-stream", "otlp"))
	streamed := func() (lines []string) {
		_, logs := c.got()
		for _, log := range logs {
			if line := log.Body().Str() + "\n"; !slices.Contains(lines, line) {
				lines = append(lines, line)
			}
		}
		return lines
	}
	lag := func() float64 { return samples(t, g.Metrics())["patchbay_audit_stream_lag_bytes"] }
	harness.Eventually(t, "the changes are streamed", func() bool { return len(streamed()) == 3 && lag() == 0 })
	c.down.Store(true)
	misbehave(g, token, marker)
	harness.Eventually(t, "the outage shows", func() bool { return strings.Contains(g.Output.String(), "cannot send audit records") && lag() > 0 })
	g.Stop(syscall.SIGKILL)
	refused := c.refusals.Load()
	g.Start("--audit-stream", "otlp")
	harness.Eventually(t, "it has tried again", func() bool { return c.refusals.Load() > refused })
	c.down.Store(false)
	harness.Eventually(t, "the collector has the whole record, in order", func() bool { return strings.Join(streamed(), "") == record(g) })

	_, logs := c.got()
	last, entry := logs[len(logs)-1], g.Audit("--outcome", "denied")[0]
	harness.Equal(t, "the last record", []any{last.EventName(), last.SeverityNumber().String(), last.Timestamp().AsTime(), last.Attributes().AsRaw()},
		[]any{"patchbay.tool.call", "Warn", entry.Get("time").Time(), map[string]any{
			"patchbay.audit.chain": entry.Get("chain").Str, "patchbay.audit.seq": entry.Get("seq").Int(), "patchbay.event": "tool.call", "patchbay.actor": entry.Get("actor").Str,
			"patchbay.agent": "dev", "patchbay.server": "box", "patchbay.outcome": "denied",
		}})
	g.Sweep(marker, collectorKey)
}

func TestEveryLineIsJSON(t *testing.T) {
	t.Parallel()
	g := harness.New(t)
	newCollector(g).down.Store(true)
	g.Env = append(g.Env, "OTEL_TRACES_SAMPLER=broken", "OTEL_RESOURCE_ATTRIBUTES=broken")
	token, marker := equip(g.Start("--log-format", "json", "--audit-stream", "-"))
	misbehave(g, token, marker)
	second := g.Fails(`"level":"ERROR"`, "serve", "--log-format", "json")
	g.Sweep(marker, collectorKey)
	recorded := record(g)
	g.Stop(syscall.SIGTERM)
	var records string
	for line := range strings.Lines(g.Output.String() + second) {
		if !gjson.Valid(line) {
			t.Errorf("not JSON: %s", line)
		} else if !gjson.Get(line, "level").Exists() {
			records += line
		}
	}
	harness.Equal(t, "the records", records, recorded)
	harness.Contains(t, g.Output.String(), "OpenTelemetry has a problem")
}

func TestAReaderThatStallsOrLeavesHarmsNoCall(t *testing.T) {
	t.Parallel()
	g := harness.Start(t)
	token, _ := equip(g)
	g.Stop(syscall.SIGTERM)
	serve := g.Command("serve", "--listen", strings.TrimPrefix(g.URL, "http://"), "--audit-stream", "-")
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	serve.Stdout = writer
	process := harness.Serve(t, strings.TrimPrefix(g.URL, "http://"), serve)
	client := g.Connect(token)
	for range 100 { // far more than the pipe holds
		client.Call("box__echo", "text", strings.Repeat("x", 3000))
	}
	harness.Equal(t, "the stall shows", samples(t, g.Metrics())["patchbay_audit_stream_lag_bytes"] > 200_000, true)
	_ = reader.Close()
	harness.Eventually(t, "it is logged", func() bool { return strings.Contains(process.Output.String(), "broken pipe") })
	status, _, _ := g.HTTP(http.MethodGet, "/readyz", "")
	harness.Equal(t, "the gateway", []any{status, client.Call("box__echo", "text", "hi")}, []any{200, "hi"})
}
