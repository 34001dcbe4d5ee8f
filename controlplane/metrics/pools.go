package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"xdplimit/breaker"
	"xdplimit/controlplane/instance"
)

var (
	breakerState = describe("breaker_state", "Whether the breaker is in the state.", "pool", "backend", "state")
	backendCalls = describe("backend_calls_total", "Calls that the kernel has seen end.", "pool", "backend", "outcome")
	refusedCalls = describe("backend_refused_calls_total", "Calls kept from the backend.", "pool", "backend", "reason")
	connections  = describe("pool_connections", "Connections that count against max-connections.", "pool")
	lostEvents   = describe("breaker_lost_events_total", "Faults that reached the daemon only as a count, since the event buffer was full.")
	untracked    = describe("untracked_calls_total", "Calls admitted unobserved, since the table of calls had no room.")
)

func (s scrape) pools(status instance.Status) {
	if len(status.Pools) == 0 {
		return
	}
	s.counter(lostEvents, status.Calls.LostEvents)
	s.counter(untracked, status.Calls.Untracked)
	for _, pool := range status.Pools {
		if pool.MaxConnections > 0 {
			s.gauge(connections, float64(pool.Connections), pool.Name)
		}
		for i := range pool.Backends {
			s.backend(&pool.Backends[i])
		}
	}
}

func (s scrape) backend(b *instance.BackendStatus) {
	address := b.Backend.String()
	for _, state := range []breaker.State{breaker.Closed, breaker.Open, breaker.HalfOpen, breaker.Recovering} {
		s.gauge(breakerState, Bool(b.State == state), b.Pool, address, state.String())
	}
	s.counter(backendCalls, b.Successes, b.Pool, address, "success")
	// These appear once they happen, which halves the scrape of a large, healthy pool.
	for _, rare := range []struct {
		description *prometheus.Desc
		label       string
		count       uint64
	}{
		{backendCalls, "failure", b.Failures}, {backendCalls, "slow", b.Slow}, {backendCalls, "late", b.Late},
		{refusedCalls, "breaker", b.RefusedEjected}, {refusedCalls, "max-connections", b.RefusedFull},
	} {
		if rare.count > 0 {
			s.counter(rare.description, rare.count, b.Pool, address, rare.label)
		}
	}
}
