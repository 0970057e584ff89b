package telemetry

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"patchbay/e2e/harness"
)

// samples parses a page as Prometheus does, and returns each value, or a histogram's count, by its name and labels.
func samples(t *testing.T, page string) map[string]float64 {
	t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(page))
	problems, _ := promlint.New(strings.NewReader(page)).Lint()
	if err != nil || len(problems) > 0 {
		t.Fatal(err, problems)
	}
	values := map[string]float64{}
	for name, family := range families {
		for _, m := range family.Metric {
			key := name
			for _, label := range m.Label {
				key += " " + label.GetValue()
			}
			values[key] = m.Counter.GetValue() + m.Gauge.GetValue() + float64(m.Histogram.GetSampleCount())
		}
	}
	return values
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, "--public-url", "https://gateway.test")
	token, marker := equip(g)
	scraper := g.JSON("admin-token", "add", "prometheus", "--read-only").Get("token").Str
	scrape := func(token string) (int, string) {
		status, _, page := g.HTTP(http.MethodGet, "/metrics", "", "Host", "10.1.2.3:7433", "Authorization", "Bearer "+token)
		return status, page
	}
	for _, token := range []string{"", token} {
		status, _ := scrape(token)
		harness.Equal(t, "no admin", status, http.StatusUnauthorized)
	}
	misbehave(g, token, marker)
	const odd = `Zoë "Q" \ 2`
	client := g.Connect(g.Agent(odd))
	for i := range 20 {
		_, _ = client.Try(fmt.Sprint("box__made-up", i))
		_, _ = client.Try(fmt.Sprint("made-up", i, "__echo"))
	}
	g.HTTP(http.MethodPost, "/mcp", "{}", "Authorization", "Bearer pbt_made-up")
	g.Run("rule", "add", "mirror", "meta", "--approve", "--agent", "dev")
	harness.Spawn(t, g.Command("call", "--agent", "dev", "mirror", "meta"))
	harness.Eventually(t, "a call waits", func() bool { return samples(t, g.Metrics())["patchbay_approvals_waiting"] == 1 })

	_, page := scrape(scraper)
	got := samples(t, page)
	for name, want := range map[string]float64{
		"patchbay_calls_total tools/call ok box leak": 1, "patchbay_calls_total tools/call error box fail": 1,
		"patchbay_calls_total tools/call denied box ": 21, "patchbay_calls_total tools/call denied  ": 20,
		"patchbay_agent_calls_total dev ok": 1, "patchbay_agent_calls_total " + odd + " denied": 40,
		"patchbay_call_duration_seconds box": 2, "patchbay_redactions_total": 2, "patchbay_token_refusals_total agent.authenticate": 1,
		"patchbay_calls_in_flight": 1, "patchbay_agents": 2, "patchbay_servers ready": 2, "patchbay_audit_writable": 1,
	} {
		harness.Equal(t, name, got[name], want)
	}
	harness.Equal(t, "a made-up label, and the process", []bool{strings.Contains(page, "made-up"), got["process_resident_memory_bytes"] > 0}, []bool{false, true})
	g.Sweep(marker)
}
