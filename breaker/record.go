package breaker

import "time"

// maxBatch keeps an absurd count from overflowing a tally.
const maxBatch = 1 << 40

// Record takes the outcome of count calls that were admitted in the given generation, and ignores those of any other.
// The result is that of count single calls, at a cost that the window's size bounds.
func (b *Breaker) Record(generation Generation, outcome Outcome, count int) {
	if b.removed || b.override != Auto || generation != b.generation || count <= 0 || outcome > Slow {
		return
	}
	now := b.pool.now()
	switch b.state {
	case Closed, Recovering:
		b.recordCalls(outcome, min(int64(count), maxBatch), now)
	case HalfOpen:
		b.recordProbes(outcome, count, now)
	}
}

func (b *Breaker) recordCalls(outcome Outcome, count int64, now time.Time) {
	if b.window == nil {
		b.window = newWindow(&b.pool.config, now)
	}
	held := b.window.expire(now)
	if b.pool.hasRoom() {
		// Calls after the one that ejects would be late.
		count = b.callsUntilFault(held, outcome, count)
	}
	b.window.add(outcome, count)
	b.errorRun = runAfter(b.errorRun, outcome, count)
	b.judge(now)
}

// callsUntilFault returns how many of count equal outcomes it takes to break a rule, or count if they break none.
func (b *Breaker) callsUntilFault(held tally, outcome Outcome, count int64) int64 {
	config := &b.pool.config
	faultAfter := func(calls int64) bool {
		return evidence{b.window.with(outcome, calls), runAfter(b.errorRun, outcome, calls)}.fault(config) != CauseNone
	}
	// Equal outcomes move each rate one way. A falling rate trips when it is first judged or never,
	// and any other fault lasts once it has begun, so a binary search finds it.
	if firstJudged := min(max(config.minCalls()-held.calls, 1), count); faultAfter(firstJudged) {
		count = firstJudged
	} else if !faultAfter(count) {
		return count
	}
	for harmless := int64(0); count-harmless > 1; {
		if middle := (harmless + count) / 2; faultAfter(middle) {
			count = middle
		} else {
			harmless = middle
		}
	}
	return count
}

// judge ejects a closed or recovering backend that is at fault, or has it wait for room.
func (b *Breaker) judge(now time.Time) {
	seen := evidence{errorRun: b.errorRun}
	if b.window != nil {
		seen.tally = b.window.expire(now)
	}
	fault := seen.fault(&b.pool.config)
	if b.unhealthy {
		fault = CauseHealthCheck
	}
	if fault != CauseNone && b.pool.hasRoom() {
		b.open(fault, seen.describe(fault, "calls"), now)
		return
	}
	b.pool.waiting.set(b, fault != CauseNone)
}

func (b *Breaker) recordProbes(outcome Outcome, count int, now time.Time) {
	config := &b.pool.config
	wanted := int64(config.HalfOpenProbes)
	for range count {
		b.probes = b.probes.with(outcome, 1)
		b.errorRun = runAfter(b.errorRun, outcome, 1)
		seen := evidence{b.probes, b.errorRun}
		if fault := seen.probeFault(config, wanted); fault != CauseNone {
			b.open(CauseProbesFailed, seen.describe(fault, "probes"), now)
			return
		}
		if seen.calls >= wanted {
			b.startRamp(CauseProbesPassed, seen.describe(CauseNone, "probes"), now)
			b.pool.ejectWaiting(now)
			return
		}
	}
}
