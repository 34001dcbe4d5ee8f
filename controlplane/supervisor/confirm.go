package supervisor

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"xdplimit/breaker"
	"xdplimit/maps"
)

// A backend that has just taken a connection is not asked again for this long.
const confirmPause = 250 * time.Millisecond

// doubts is the faults that wait for the daemon's own attempt to connect.
type doubts struct {
	held    held
	probing bool
	// ended is when the last attempt did, and result how.
	ended  time.Time
	result error
}

// held counts faults, and those of them that are within their callers' shares.
type held [maps.Faults]tally

func (d *doubts) isEmpty() bool { return d.held == held{} && !d.probing }

func (s *Supervisor) doubt(b *backend, fault maps.Fault, count, allowed int, now time.Time) {
	d := &b.doubts
	d.held[fault].seen += count
	d.held[fault].allowed += allowed
	if d.result != nil && now.Sub(d.ended) < b.pool.settings.Timeout() {
		s.judge(b, b.generation, d.held, d.result)
		d.held = held{}
	}
	s.confirm(context.Background(), b, now)
}

// confirm starts an attempt to connect, if faults wait for one.
func (s *Supervisor) confirm(ctx context.Context, b *backend, now time.Time) {
	d := &b.doubts
	if d.held == (held{}) || d.probing || d.result == nil && now.Sub(d.ended) < confirmPause {
		return
	}
	earlier, generation := d.held, b.generation
	d.probing = s.probe(ctx, b, "", b.pool.settings.Timeout(), func(err error) {
		d.probing, d.ended, d.result = false, time.Now(), err
		s.judge(b, generation, earlier, err)
		// Faults that came during an attempt which passed may be newer than it, and wait for the next.
		if err != nil {
			s.judge(b, b.generation, d.held, err)
			d.held = held{}
		}
	})
	if d.probing {
		d.held = held{}
	}
}

func (s *Supervisor) judge(b *backend, generation breaker.Generation, faults held, probeErr error) {
	for fault := range maps.Faults {
		believed := faults[fault].seen
		switch {
		case probeErr == nil:
			believed = 0
		case fault != maps.Reset && errors.Is(probeErr, unix.ECONNREFUSED):
			// The daemon was refused where callers were not, so it reaches something else, as past a DNAT rule.
			believed = faults[fault].allowed
		}
		b.Record(generation, outcomeOf(fault), believed)
		s.metrics.discount(b, faults[fault].seen-believed)
	}
}
