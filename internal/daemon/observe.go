package daemon

import (
	"fmt"
	"net/http"

	"patchbay/internal/admin"
	"patchbay/internal/audit"
	"patchbay/internal/telemetry"
)

// observation is all that shows a gateway to its operators.
type observation struct {
	*telemetry.Observer
	stream *telemetry.Stream // nil unless one is asked for
}

func observe(options Options, journal *audit.Journal) (o observation, err error) {
	if options.AuditStream != "" {
		if o.stream, err = telemetry.StartStream(journal, options.AuditStream, options.Home.StreamMark(), options.Log); err != nil {
			return o, fmt.Errorf("--audit-stream: %w", err)
		}
	}
	o.Observer = telemetry.New(options.Log)
	return o, nil
}

// close comes after the last call, and before the journal's.
func (o observation) close() {
	if o.Close(); o.stream != nil {
		o.stream.Close()
	}
}

func (o observation) page(a *admin.Admin) http.Handler {
	return o.Metrics(func() telemetry.State {
		state := a.Gauges()
		state.Unstreamed = o.stream.Lag()
		return state
	})
}
