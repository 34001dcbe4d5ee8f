package supervisor

import (
	"context"
	"math/rand/v2"
	"time"
)

// One lost packet should not eject a backend.
const failedChecksToEject = 2

type health struct {
	due      time.Time
	checking bool
	passing  bool
	failures int
}

// healthVouches reports whether the backend has just answered an HTTP check of the daemon's own.
func (b *backend) healthVouches() bool {
	check := b.pool.settings.HealthCheck
	return check != nil && check.Path != "" && b.health.passing
}

func (s *Supervisor) checkHealth(ctx context.Context, p *pool, now time.Time) {
	check := p.settings.HealthCheck
	if check == nil {
		return
	}
	for _, b := range p.backends {
		h := &b.health
		if h.due.IsZero() {
			// Spread out, or a large pool would be checked in one burst for ever.
			h.due = now.Add(rand.N(min(check.Interval(), time.Duration(len(p.backends))*time.Millisecond)))
		}
		if h.checking || now.Before(h.due) {
			continue
		}
		h.checking = s.probe(ctx, b, check.Path, check.Timeout.Or(p.settings.Timeout()), b.takeHealth)
		if h.checking {
			h.due = now.Add(check.Interval())
		}
	}
}

func (b *backend) takeHealth(err error) {
	h := &b.health
	if b.pool.settings.HealthCheck == nil {
		return
	}
	if h.checking, h.passing = false, err == nil; h.passing {
		h.failures = 0
		b.SetHealthy(true)
		return
	}
	b.lastFault = "health check: " + err.Error()
	// One failure is enough to keep an ejected backend out.
	if h.failures++; h.failures >= failedChecksToEject || b.Share() == 0 {
		b.SetHealthy(false)
	}
}
