package breaker

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// withinCaps says whether so many backends may be ejected at once.
func (p *Pool) withinCaps(ejected int) bool {
	size, out := float64(len(p.backends)), float64(ejected)
	fewEnoughOut := ejected <= 1 || out/size <= p.config.MaxEjected+tolerance
	return fewEnoughOut && (size-out)/size >= p.config.MinHealthy-tolerance
}

func (p *Pool) hasRoom() bool { return p.withinCaps(p.ejected + 1) }

// ejectWaiting gives any room to the waiting backends that are still at fault.
func (p *Pool) ejectWaiting(now time.Time) {
	// With room, judge takes a backend off the roster whichever way it decides.
	for len(p.waiting) > 0 && p.hasRoom() {
		p.waiting[0].judge(now)
	}
}

// readmitExcess closes ejected backends until the caps hold. They skip the ramp because the pool needs them now.
func (p *Pool) readmitExcess(now time.Time) {
	candidates := p.timed.where(func(b *Breaker) bool { return b.state.ejected() })
	slices.SortStableFunc(candidates, func(a, b *Breaker) int {
		return cmp.Or(cmp.Compare(a.readmissionRank(), b.readmissionRank()), a.until.Compare(b.until))
	})
	for _, b := range candidates {
		if p.withinCaps(p.ejected) {
			return
		}
		detail := fmt.Sprintf("%d of %d backends were ejected", p.ejected, len(p.backends))
		b.enter(Closed, time.Time{}, CausePoolShrank, detail, now)
	}
}

// readmissionRank is lowest for the backends that are likeliest to work.
func (b *Breaker) readmissionRank() int {
	switch {
	case b.unhealthy:
		return 2
	case b.state == Open:
		return 1
	default:
		return 0
	}
}
