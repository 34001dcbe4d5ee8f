package supervisor

import (
	"context"
	"time"

	"xdplimit/breaker"
)

// A backend that has just taken a connection is not asked again for this long.
const confirmPause = 250 * time.Millisecond

// doubts is the faults that wait for the daemon's own attempt to connect.
type doubts struct {
	held    map[breaker.Outcome]int
	probing bool
	// passed and failed are when an attempt last ended so.
	passed, failed time.Time
}

func (d *doubts) isEmpty() bool { return len(d.held) == 0 && !d.probing }

func (s *Supervisor) doubt(b *backend, outcome breaker.Outcome, count int, now time.Time) {
	if d := &b.doubts; d.failed.After(d.passed) && now.Sub(d.failed) < b.pool.settings.Timeout() {
		b.Record(b.generation, outcome, count)
		return
	}
	if b.doubts.held == nil {
		b.doubts.held = map[breaker.Outcome]int{}
	}
	b.doubts.held[outcome] += count
	s.confirm(context.Background(), b, now)
}

// confirm starts an attempt to connect, if faults wait for one.
func (s *Supervisor) confirm(ctx context.Context, b *backend, now time.Time) {
	d := &b.doubts
	if len(d.held) == 0 || d.probing || now.Sub(d.passed) < confirmPause {
		return
	}
	judged, generation := d.held, b.generation
	d.probing = s.probe(ctx, b, "", b.pool.settings.Timeout(), func(err error) {
		d.probing = false
		if err == nil {
			// Faults that came during the attempt may be newer than its answer, and wait for the next.
			d.passed = time.Now()
			s.metrics.discount(b, judged[breaker.Failure]+judged[breaker.Slow])
			return
		}
		d.failed = time.Now()
		for _, outcome := range []breaker.Outcome{breaker.Failure, breaker.Slow} {
			b.Record(generation, outcome, judged[outcome])
			b.Record(b.generation, outcome, d.held[outcome])
		}
		d.held = nil
	})
	if d.probing {
		d.held = nil
	}
}
