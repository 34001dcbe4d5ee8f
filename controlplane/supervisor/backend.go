package supervisor

import (
	"net/netip"
	"time"

	"xdplimit/breaker"
	"xdplimit/controlplane/policy"
	"xdplimit/controlplane/store"
	"xdplimit/maps"
)

const (
	// A lease is renewed every tick. This is how long a dead daemon's last verdict stands.
	leaseLife = 4 * time.Second
	// Past its own end, a state is leased only long enough for the daemon to move it on.
	leaseGrace = time.Second
	// An application's successes say more than handshakes do, for this long after the last.
	reportsPrevail = time.Minute
)

type backend struct {
	*breaker.Breaker
	pool    *pool
	address netip.AddrPort
	slot    int
	gone    bool
	counted bool // it has series among the counters

	// generation is the one that the kernel has, and successes and lost the counts last read from it.
	generation breaker.Generation
	successes  uint64
	lost       [maps.Faults]uint32

	override store.Override // zero if it has none

	lastFault    string
	lastFaultAt  time.Time
	lastReportOK time.Time
	callers      callers
	doubts       doubts
	health       health
}

func (b *backend) forced() bool { return b.override.Backend.IsValid() }

func (b *backend) setOverride(override store.Override) {
	b.override = override
	switch {
	case !b.forced():
		b.SetOverride(breaker.Auto)
	case override.Open:
		b.SetOverride(breaker.ForcedOpen)
	default:
		b.SetOverride(breaker.ForcedClosed)
	}
}

// foldSuccesses gives the breaker the successes up to this count of the kernel's.
func (b *backend) foldSuccesses(count uint64, now time.Time) {
	if count <= b.successes {
		return
	}
	if b.pool.settings.EffectiveProtocol() != policy.TCP || now.Sub(b.lastReportOK) > reportsPrevail {
		b.Record(b.generation, breaker.Success, int(count-b.successes))
	}
	b.successes = count
}

func (b *backend) isQuiet(now time.Time) bool {
	return now.Sub(b.lastFaultAt) > callerMemory && b.doubts.isEmpty()
}

// publish leases the pool's new states to the kernel, and then logs them.
func (s *Supervisor) publish(p *pool) {
	for _, transition := range p.Transitions() {
		b := p.backends[transition.Backend]
		if b == nil {
			continue
		}
		if generation := b.Snapshot().Generation; generation != b.generation {
			b.generation, b.successes = generation, s.kernel.Successes(b.slot)
			b.doubts.held = held{}
		}
		s.lease(b, time.Now())
		if transition.To == breaker.Open {
			s.kernel.SetAnyOpen(true)
		}
		s.watched[b] = true
		s.metrics.transition(b, transition.To)

		log := s.log.With("pool", p.settings.Name, "backend", b.address, "from", transition.From, "to", transition.To,
			"cause", transition.Cause, "evidence", transition.Evidence)
		if p.settings.DryRun {
			log = log.With("dry_run", true)
		}
		if transition.To == breaker.Open && !b.forced() {
			log.Warn("breaker", "last_fault", b.lastFault)
		} else {
			log.Info("breaker")
		}
	}
}

func (s *Supervisor) lease(b *backend, now time.Time) {
	lease := maps.Lease{Snapshot: b.Snapshot(), Share: b.Share()}
	// An override is in the program itself, and must leave nothing behind when it is lifted.
	if b.forced() {
		lease.State = breaker.Closed
	}
	lease.Expiry = now.Add(min(leaseLife, max(lease.Until.Sub(now), 0)+leaseGrace))
	s.kernel.SetLease(b.slot, lease)
}
