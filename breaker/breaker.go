// Package breaker decides which backends of a pool get new calls. It does no I/O and reads only the clock it is given.
//
// Each backend goes round four states:
//
//	Closed      to Open, on a run of errors, a rate of failed or slow calls, or a failed health check
//	Open        to HalfOpen, when its time is over and the backend is healthy
//	HalfOpen    to Recovering or back to Open, by its probes, and at the latest at a deadline
//	Recovering  to Closed after the last step of the ramp, or to Open by the rules of Closed
//
// Open and HalfOpen count as ejected, and the pool caps how many backends are. Time moves a breaker only
// in [Pool.Advance], which the owner calls regularly. Nothing here is safe for concurrent use.
package breaker

import "time"

// Breaker is the state of one backend. Once its backend has left the pool, it stays closed.
type Breaker struct {
	pool *Pool
	name string

	state      State
	generation Generation
	override   Override
	cause      Cause
	unhealthy  bool
	removed    bool
	until      time.Time
	step       int

	// While closed, ejections is the back-off level as it was at decayFrom. An idle backend thus needs no timer.
	ejections int
	decayFrom time.Time

	// Each generation starts these afresh.
	window     window // nil until the first outcome
	errorRun   int64
	probes     tally
	probesSent int
	rampCredit float64
}

// Share returns the share of new calls to admit. It is 0 when half-open, since probes are counted apart.
func (b *Breaker) Share() float64 {
	switch b.state {
	case Closed:
		return 1
	case Recovering:
		return b.pool.config.Ramp[b.step]
	default:
		return 0
	}
}

// Allow says whether to make a call, and returns the generation to record its outcome with.
// Half-open admits HalfOpenProbes calls in all, and the ramp spreads its share evenly.
func (b *Breaker) Allow() (Generation, bool) {
	switch b.state {
	case Closed:
		return b.generation, true
	case HalfOpen:
		if b.probesSent < b.pool.config.HalfOpenProbes {
			b.probesSent++
			return b.generation, true
		}
	case Recovering:
		b.rampCredit += b.Share()
		if b.rampCredit >= 1-tolerance {
			b.rampCredit--
			return b.generation, true
		}
	}
	return b.generation, false
}

// SetHealthy takes a health check's verdict. An unhealthy backend is ejected as soon as the pool has room,
// and stays open past its time until it is healthy again. Under an override the verdict is kept for later.
func (b *Breaker) SetHealthy(healthy bool) {
	if b.removed || b.unhealthy == !healthy {
		return
	}
	b.unhealthy = !healthy
	switch {
	case healthy || b.override != Auto || b.state == Open:
	case b.state == HalfOpen:
		b.open(CauseHealthCheck, evidence{}.describe(CauseHealthCheck, "probes"), b.pool.now())
	default:
		b.judge(b.pool.now())
	}
}

// SetOverride forces the breaker open or closed whatever its outcomes, its health and the pool's caps say.
// Going back to Auto closes it, with an empty window.
func (b *Breaker) SetOverride(override Override) {
	if b.removed || override == b.override || override > ForcedClosed {
		return
	}
	now := b.pool.now()
	b.override = override
	switch override {
	case ForcedOpen:
		b.enter(Open, time.Time{}, CauseOverride, "forced open", now)
	case ForcedClosed:
		b.enter(Closed, time.Time{}, CauseOverride, "forced closed", now)
	case Auto:
		b.enter(Closed, time.Time{}, CauseOverride, "back to automatic", now)
	}
	b.pool.ejectWaiting(now)
}

// Snapshot returns the breaker's present state.
func (b *Breaker) Snapshot() Snapshot {
	ejections := b.ejections
	if ejections > 0 {
		ejections -= b.decayedLevels(b.pool.now())
	}
	return Snapshot{
		State:      b.state,
		Generation: b.generation,
		Until:      b.until,
		Step:       b.step,
		Ejections:  ejections,
		Cause:      b.cause,
	}
}

// Restore carries on from a snapshot, with an empty window, no transition and no regard for the pool's caps.
// A snapshot holds no override: one that was forced open is restored as closed, and an override that is
// already set keeps its state.
func (b *Breaker) Restore(snapshot Snapshot) {
	if b.removed {
		return
	}
	b.generation, b.ejections, b.decayFrom = snapshot.Generation, max(snapshot.Ejections, 0), b.pool.now()
	if b.override != Auto {
		return
	}
	b.cause = snapshot.Cause
	state, steps := snapshot.State, len(b.pool.config.Ramp)
	switch {
	case state == HalfOpen, state == Open && !snapshot.Until.IsZero():
		b.reset(state, snapshot.Until)
	case state == Recovering && steps > 0:
		b.reset(state, snapshot.Until)
		b.step = min(max(snapshot.Step, 0), steps-1)
	default:
		b.reset(Closed, time.Time{})
	}
}
