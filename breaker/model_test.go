package breaker_test

import (
	"cmp"
	"slices"
	"time"

	"xdplimit/breaker"
)

// model states the rules plainly: it keeps every call, takes them one at a time and counts everything afresh.
type model struct {
	config   breaker.Config
	now      time.Time
	backends []*modelBackend // in order of name
}

type modelBackend struct {
	breaker.Snapshot
	override  breaker.Override
	unhealthy bool
	waiting   bool
	closedFor time.Duration
	calls     []modelCall
}

type modelCall struct {
	outcome breaker.Outcome
	at      time.Time
}

func (m *model) enter(b *modelBackend, state breaker.State, cause breaker.Cause) {
	b.State, b.Cause, b.Step, b.Until = state, cause, 0, time.Time{}
	b.calls, b.waiting, b.closedFor = nil, false, 0
	b.Generation++
	switch {
	case b.override != breaker.Auto:
	case state == breaker.Open:
		if b.Ejections == 0 || m.config.OpenFor<<(b.Ejections-1) < m.config.MaxOpenFor {
			b.Ejections++
		}
		b.Until = m.now.Add(min(m.config.OpenFor<<(b.Ejections-1), m.config.MaxOpenFor))
	case state == breaker.HalfOpen:
		b.Until = m.now.Add(m.config.HalfOpenDeadline)
	case state == breaker.Recovering && len(m.config.Ramp) == 0:
		b.State = breaker.Closed
	case state == breaker.Recovering:
		b.Until = m.now.Add(m.config.RampStep)
	}
}

func (m *model) window(b *modelBackend) []modelCall {
	if m.config.WindowCalls > 0 {
		return b.calls[max(len(b.calls)-m.config.WindowCalls, 0):]
	}
	tenth := func(at time.Time) time.Duration { return at.Sub(b.calls[0].at) / (m.config.WindowTime / 10) }
	return slices.DeleteFunc(slices.Clone(b.calls), func(c modelCall) bool { return tenth(m.now)-tenth(c.at) >= 10 })
}

func countOf(calls []modelCall, outcome breaker.Outcome) float64 {
	count := 0.0
	for _, c := range calls {
		if c.outcome == outcome {
			count++
		}
	}
	return count
}

func (m *model) fault(b *modelBackend, rated []modelCall, outOf int, failureRate float64) breaker.Cause {
	runStart := len(b.calls)
	for runStart > 0 && b.calls[runStart-1].outcome != breaker.Success {
		runStart--
	}
	run := int(countOf(b.calls[runStart:], breaker.Failure))
	switch {
	case b.unhealthy:
		return breaker.CauseHealthCheck
	case m.config.ConsecutiveErrors > 0 && run >= m.config.ConsecutiveErrors:
		return breaker.CauseConsecutiveErrors
	case len(rated) == 0:
	case failureRate > 0 && countOf(rated, breaker.Failure) >= failureRate*float64(outOf):
		return breaker.CauseFailureRate
	case m.config.SlowRate > 0 && countOf(rated, breaker.Slow) >= m.config.SlowRate*float64(outOf):
		return breaker.CauseSlowCalls
	}
	return breaker.CauseNone
}

func (m *model) probesFail(b *modelBackend, outOf int) bool {
	return m.fault(b, b.calls, outOf, cmp.Or(m.config.FailureRate, 0.5)) != breaker.CauseNone
}

func capsHold(config breaker.Config, ejected, size int) bool {
	return ejected == 0 || (ejected == 1 || float64(ejected) <= config.MaxEjected*float64(size)) &&
		float64(size-ejected) >= config.MinHealthy*float64(size)
}

func (m *model) hasRoom() bool {
	ejected := 1
	for _, b := range m.backends {
		if isEjected(b.State) {
			ejected++
		}
	}
	return capsHold(m.config, ejected, len(m.backends))
}

func (m *model) judge(b *modelBackend) {
	rated := m.window(b)
	if len(rated) < min(m.config.MinCalls, cmp.Or(m.config.WindowCalls, m.config.MinCalls)) {
		rated = nil
	}
	cause := m.fault(b, rated, len(rated), m.config.FailureRate)
	b.waiting = cause != breaker.CauseNone
	if b.waiting && m.hasRoom() {
		m.enter(b, breaker.Open, cause)
	}
}

func (m *model) fillRoom() {
	for _, b := range m.backends {
		if (b.waiting || b.unhealthy) && b.override == breaker.Auto && !isEjected(b.State) && m.hasRoom() {
			m.judge(b)
		}
	}
}

func (m *model) record(b *modelBackend, generation breaker.Generation, outcome breaker.Outcome) {
	if generation != b.Generation || b.override != breaker.Auto || b.State == breaker.Open {
		return
	}
	b.calls = append(b.calls, modelCall{outcome, m.now})
	switch {
	case b.State != breaker.HalfOpen:
		m.judge(b)
	case m.probesFail(b, m.config.HalfOpenProbes):
		m.enter(b, breaker.Open, breaker.CauseProbesFailed)
	case len(b.calls) == m.config.HalfOpenProbes:
		m.enter(b, breaker.Recovering, breaker.CauseProbesPassed)
	}
	m.fillRoom()
}

func (m *model) setHealthy(b *modelBackend, healthy bool) {
	falls := !healthy && !b.unhealthy && b.override == breaker.Auto
	b.unhealthy = !healthy
	if falls && b.State == breaker.HalfOpen {
		m.enter(b, breaker.Open, breaker.CauseHealthCheck)
	} else if falls && b.State != breaker.Open {
		m.judge(b)
	}
}

func (m *model) setOverride(b *modelBackend, override breaker.Override) {
	if override == b.override {
		return
	}
	b.override = override
	if override == breaker.ForcedOpen {
		m.enter(b, breaker.Open, breaker.CauseOverride)
	} else {
		m.enter(b, breaker.Closed, breaker.CauseOverride)
	}
	m.fillRoom()
}

func (m *model) wait(d time.Duration) {
	m.now = m.now.Add(d)
	for _, b := range m.backends {
		switch {
		case b.State == breaker.Closed:
			for b.closedFor += d; b.closedFor >= m.config.OpenFor; b.closedFor -= m.config.OpenFor {
				b.Ejections = max(b.Ejections-1, 0)
			}
		case b.override != breaker.Auto, m.now.Before(b.Until), b.State == breaker.Open && b.unhealthy:
		case b.State == breaker.Open:
			m.enter(b, breaker.HalfOpen, breaker.CauseOpenTimeOver)
		case b.State == breaker.HalfOpen && m.probesFail(b, len(b.calls)):
			m.enter(b, breaker.Open, breaker.CauseDeadline)
		case b.State == breaker.HalfOpen:
			m.enter(b, breaker.Recovering, breaker.CauseDeadline)
		case b.Step == len(m.config.Ramp)-1:
			m.enter(b, breaker.Closed, breaker.CauseRampDone)
		default:
			b.Step, b.Until, b.Cause = b.Step+1, m.now.Add(m.config.RampStep), breaker.CauseRampStep
		}
	}
	m.fillRoom()
}
