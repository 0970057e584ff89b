package admin

import (
	"patchbay/internal/config"
	"patchbay/internal/telemetry"
)

// Gauges returns the state of the gateway for its metrics.
func (a *Admin) Gauges() telemetry.State {
	s := a.Gateway.Snapshot()
	state := telemetry.State{
		Servers: map[string]int{StateReady: 0, StateDegraded: 0, StatePending: 0, StateDisabled: 0}, Degraded: map[string]int{},
		Approvals: len(a.Gateway.Approvals().Waiting()), Paused: s.Paused(), Recording: a.Journal.Writable(), Current: a.Gateway.Current(),
	}
	for range s.Heirs(config.Global) {
		state.Agents++
	}
	for server := range s.AllServers() {
		status := a.status(s, server).State
		if state.Servers[status]++; status == StateDegraded {
			state.Degraded[server.Key]++
		}
		state.Processes += a.Gateway.Pool().Health(server.ID).Processes
	}
	return state
}
