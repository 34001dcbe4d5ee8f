package breaker

import (
	"fmt"
	"time"
)

// enter starts a new generation in the given state.
func (b *Breaker) enter(state State, until time.Time, cause Cause, detail string, now time.Time) {
	b.announce(state, cause, detail)
	b.decay(now)
	b.decayFrom = now
	b.generation++
	b.reset(state, until)
}

func (b *Breaker) announce(to State, cause Cause, detail string) {
	b.cause = cause
	b.pool.transitions = append(b.pool.transitions,
		Transition{Backend: b.name, From: b.state, To: to, Cause: cause, Evidence: detail})
}

// reset is the only writer of the state, and keeps the pool's books in step with it.
func (b *Breaker) reset(state State, until time.Time) {
	pool := b.pool
	if b.state.ejected() {
		pool.ejected--
	}
	if state.ejected() {
		pool.ejected++
	}
	pool.timed.set(b, b.override == Auto && state != Closed)
	pool.waiting.set(b, b.override == Auto && !state.ejected() && b.unhealthy)

	b.state, b.until, b.step = state, until, 0
	b.window, b.errorRun, b.probes, b.probesSent, b.rampCredit = nil, 0, tally{}, 0, 0
}

func (b *Breaker) open(cause Cause, detail string, now time.Time) {
	b.decay(now)
	level, openFor := b.pool.config.backOff(b.ejections)
	b.enter(Open, now.Add(openFor), cause, detail, now)
	b.ejections = level
}

func (b *Breaker) startRamp(cause Cause, detail string, now time.Time) {
	if len(b.pool.config.Ramp) == 0 {
		b.enter(Closed, time.Time{}, cause, detail, now)
		return
	}
	b.enter(Recovering, now.Add(b.pool.config.RampStep), cause, detail, now)
}

func (b *Breaker) announceStep() {
	b.announce(Recovering, CauseRampStep, fmt.Sprintf("admitting %.4g%% of calls", 100*b.Share()))
}

func (b *Breaker) finishRamp(now time.Time) {
	b.enter(Closed, time.Time{}, CauseRampDone, "admitting all calls", now)
}

// fitRamp keeps a recovering backend on a ramp that has just been replaced.
func (b *Breaker) fitRamp(oldShare float64, now time.Time) {
	ramp := b.pool.config.Ramp
	if len(ramp) == 0 {
		b.finishRamp(now)
		return
	}
	b.step = min(b.step, len(ramp)-1)
	if ramp[b.step] != oldShare {
		b.announceStep()
	}
}

func (b *Breaker) due(now time.Time) bool {
	heldOpen := b.state == Open && b.unhealthy
	return !heldOpen && !now.Before(b.until)
}

// timeOut ends a state or ramp step. The next is timed from now, so that a stalled owner skips none.
func (b *Breaker) timeOut(now time.Time) {
	config := &b.pool.config
	switch b.state {
	case Open:
		b.enter(HalfOpen, now.Add(config.HalfOpenDeadline), CauseOpenTimeOver, "admitting probes", now)
	case HalfOpen:
		seen := evidence{b.probes, b.errorRun}
		if fault := seen.probeFault(config, seen.calls); fault != CauseNone {
			b.open(CauseDeadline, seen.describe(fault, "probes"), now)
		} else {
			b.startRamp(CauseDeadline, seen.describe(CauseNone, "probes"), now)
		}
	case Recovering:
		if b.step+1 == len(config.Ramp) {
			b.finishRamp(now)
			return
		}
		b.step++
		b.until = now.Add(config.RampStep)
		b.announceStep()
	}
}

// decayedLevels returns how much back-off the time spent closed has taken back.
func (b *Breaker) decayedLevels(now time.Time) int {
	if b.state != Closed {
		return 0
	}
	stretches := int64(now.Sub(b.decayFrom) / b.pool.config.OpenFor)
	return int(min(max(stretches, 0), int64(b.ejections)))
}

func (b *Breaker) decay(now time.Time) {
	levels := b.decayedLevels(now)
	b.ejections -= levels
	b.decayFrom = b.decayFrom.Add(time.Duration(levels) * b.pool.config.OpenFor)
}
