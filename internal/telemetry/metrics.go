package telemetry

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"patchbay/internal/audit"
	"patchbay/internal/buildinfo"
)

// The caps on the sets of labels in one metric. Past its cap, a new name counts as overflow, which no key can be.
const (
	maxCounters   = 2000
	maxHistograms = 200
	overflow      = "(other)"
)

// State is what the gauges show.
type State struct {
	Agents, Processes, Approvals int
	Servers                      map[string]int // by state
	Degraded                     map[string]int // by key
	Paused, Recording, Current   bool
	Unstreamed                   int64 // bytes of the journal
}

type metrics struct {
	calls, byAgent capped[prometheus.Counter]
	durations      capped[prometheus.Observer]
	refusals       *prometheus.CounterVec
	redactions     prometheus.Counter
	inFlight       atomic.Int64
	all            []prometheus.Collector
}

// labels are the values of one series: first those that are names, which only a cap bounds, and then those of a fixed set.
type labels struct{ names, fixed [2]string }

// A capped metric has a bounded number of series.
type capped[M any] struct {
	limit  int
	create func(labels) M

	mu     sync.RWMutex
	series map[labels]M
}

func (c *capped[M]) with(l labels) M {
	c.mu.RLock()
	series, found := c.series[l]
	if !found && len(c.series) >= c.limit {
		l.names = [2]string{overflow, overflow}
		series, found = c.series[l]
	}
	if c.mu.RUnlock(); found {
		return series
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, found = c.series[l]; !found && len(c.series) >= c.limit {
		l.names = [2]string{overflow, overflow}
	} else if c.series == nil {
		c.series = map[labels]M{}
	}
	c.series[l] = c.create(l)
	return c.series[l]
}

func newMetrics() *metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	calls := counter("patchbay_calls_total", "Requests that were decided on, for a server.", "server", "tool", "method", "outcome")
	byAgent := counter("patchbay_agent_calls_total", "The same requests, by agent.", "agent", "outcome")
	durations := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "patchbay_call_duration_seconds", Help: "Time from request to reply of the calls that were not denied, with any wait for approval.",
		Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300},
	}, []string{"server"})
	m := &metrics{
		refusals:   counter("patchbay_token_refusals_total", "Requests that were refused for their token.", "event"),
		redactions: prometheus.NewCounter(prometheus.CounterOpts{Name: "patchbay_redactions_total", Help: "Calls in which a server sent back a secret."}),
	}
	m.calls.limit, m.byAgent.limit, m.durations.limit = maxCounters, maxCounters, maxHistograms
	m.calls.create = func(l labels) prometheus.Counter {
		// A server names its tools, and Prometheus panics at a label that is not UTF-8.
		return calls.WithLabelValues(l.names[0], strings.ToValidUTF8(l.names[1], "\uFFFD"), l.fixed[0], l.fixed[1])
	}
	m.byAgent.create = func(l labels) prometheus.Counter { return byAgent.WithLabelValues(l.names[0], l.fixed[0]) }
	m.durations.create = func(l labels) prometheus.Observer { return durations.WithLabelValues(l.names[0]) }
	m.all = []prometheus.Collector{calls, byAgent, durations, m.refusals, m.redactions}
	return m
}

func (m *metrics) count(s Subject, e Ending, took time.Duration) {
	m.inFlight.Add(-1)
	m.calls.with(labels{[2]string{s.Server, s.Item}, [2]string{s.Method, e.Outcome}}).Inc()
	m.byAgent.with(labels{[2]string{s.Agent}, [2]string{e.Outcome}}).Inc()
	if e.Outcome != audit.Denied {
		m.durations.with(labels{names: [2]string{s.Server}}).Observe(took.Seconds())
	}
	if e.Redacted {
		m.redactions.Inc()
	}
}

// handler builds the registry at the first scrape, which keeps it out of the start and of an idle gateway's memory.
func (m *metrics) handler(state func() State) http.Handler {
	page := sync.OnceValue(func() http.Handler {
		registry := prometheus.NewRegistry()
		registry.MustRegister(m.all...)
		registry.MustRegister(gauges{m, state}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8})
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { page().ServeHTTP(w, r) })
}

// gauges are read at each scrape.
type gauges struct {
	*metrics
	state func() State
}

// Describe implements [prometheus.Collector].
func (gauges) Describe(chan<- *prometheus.Desc) {}

// Collect implements [prometheus.Collector].
func (g gauges) Collect(out chan<- prometheus.Metric) {
	gauge := func(name, help string, value int64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("patchbay_"+name, help, nil, labels), prometheus.GaugeValue, float64(value))
	}
	s, flag := g.state(), map[bool]int64{true: 1}
	gauge("build_info", "Always 1.", 1, prometheus.Labels{"version": buildinfo.Version()})
	gauge("calls_in_flight", "Calls under way.", g.inFlight.Load(), nil)
	gauge("approvals_waiting", "Calls that wait for a person.", int64(s.Approvals), nil)
	gauge("agents", "Agents.", int64(s.Agents), nil)
	gauge("server_processes", "Running processes of servers.", int64(s.Processes), nil)
	gauge("paused", "1 while every agent is paused.", flag[s.Paused], nil)
	gauge("audit_writable", "1 while calls can be recorded.", flag[s.Recording], nil)
	gauge("configuration_current", "0 while a replica refuses calls because it cannot confirm its configuration.", flag[s.Current], nil)
	gauge("audit_stream_lag_bytes", "How much of the journal waits to be streamed.", s.Unstreamed, nil)
	for state, count := range s.Servers {
		gauge("servers", "Servers of all layers.", int64(count), prometheus.Labels{"state": state})
	}
	for _, key := range slices.Sorted(maps.Keys(s.Degraded))[:min(len(s.Degraded), maxHistograms)] {
		gauge("servers_degraded", "Degraded servers with one key.", int64(s.Degraded[key]), prometheus.Labels{"server": key})
	}
}
