package telemetry

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"patchbay/internal/audit"
)

func TestSeriesAreCappedAndNoCallIsLost(t *testing.T) {
	m := newMetrics()
	m.count(Subject{"tools/call", "odd", "odd", "caf\xe9"}, Ending{Outcome: audit.OK}, time.Millisecond)
	for i := range maxCounters + 49 {
		name := fmt.Sprint("n", i)
		m.count(Subject{"tools/call", name, name, name}, Ending{Outcome: audit.OK}, time.Millisecond)
	}
	m.count(Subject{"tools/call", "n0", "n0", "n0"}, Ending{Outcome: audit.OK}, time.Millisecond)
	page := httptest.NewRecorder()
	m.handler(func() State { return State{} }).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for text, want := range map[string]int{
		"\npatchbay_calls_total{": maxCounters + 1, "\npatchbay_agent_calls_total{": maxCounters + 1, "\npatchbay_call_duration_seconds_count{": maxHistograms + 1,
		`server="(other)",tool="(other)"} 50` + "\n": 1, `{agent="(other)",outcome="ok"} 50` + "\n": 1, `{agent="n0",outcome="ok"} 2` + "\n": 1,
		"tool=\"caf\uFFFD\"} 1\n": 1,
	} {
		if got := strings.Count(page.Body.String(), text); got != want {
			t.Errorf("%q is there %d times, want %d", text, got, want)
		}
	}
}

func BenchmarkCount(b *testing.B) {
	o := &Observer{metrics: newMetrics()}
	for b.Loop() {
		ctx, call := o.Begin(b.Context(), nil)
		call.Send(ctx, nil)
		call.End(Subject{"tools/call", "dev", "github", "list_pull_requests"}, Ending{Outcome: audit.OK})
	}
}
