package breaker

import "fmt"

const (
	// tolerance lets a share equal a setting that was rounded on its way from a percentage.
	tolerance = 1e-12
	// fallbackProbeRate judges probes when FailureRate is off, or a dead backend could pass them.
	fallbackProbeRate = 0.5
)

// evidence is what a backend is judged by.
type evidence struct {
	tally
	errorRun int64
}

func runAfter(run int64, outcome Outcome, count int64) int64 {
	switch outcome {
	case Success:
		return 0
	case Failure:
		return run + count
	default:
		return run
	}
}

// fault returns the rule that a closed or recovering backend breaks, if there is one.
func (e evidence) fault(config *Config) Cause {
	if e.calls < config.minCalls() {
		e.tally = tally{}
	}
	return e.brokenRule(config, config.FailureRate, e.calls)
}

// probeFault returns the rule that a half-open backend breaks even if the rest of so many probes succeed.
func (e evidence) probeFault(config *Config, probes int64) Cause {
	failureRate := config.FailureRate
	if failureRate == 0 {
		failureRate = fallbackProbeRate
	}
	return e.brokenRule(config, failureRate, max(probes, e.calls))
}

func (e evidence) brokenRule(config *Config, failureRate float64, calls int64) Cause {
	switch {
	case config.ConsecutiveErrors > 0 && e.errorRun >= int64(config.ConsecutiveErrors):
		return CauseConsecutiveErrors
	case reaches(e.failed, calls, failureRate):
		return CauseFailureRate
	case reaches(e.slow, calls, config.SlowRate):
		return CauseSlowCalls
	default:
		return CauseNone
	}
}

func reaches(part, whole int64, rate float64) bool {
	return rate > 0 && part > 0 && float64(part)/float64(whole) >= rate-tolerance
}

// describe puts into words what broke the rule, or what went well if none was broken.
func (e evidence) describe(rule Cause, noun string) string {
	switch {
	case rule == CauseHealthCheck:
		return "the health check failed"
	case rule == CauseConsecutiveErrors && e.errorRun == 1:
		return "1 error"
	case rule == CauseConsecutiveErrors:
		return fmt.Sprintf("%d errors in a row", e.errorRun)
	case rule == CauseFailureRate:
		return fmt.Sprintf("%d of %d %s failed", e.failed, e.calls, noun)
	case rule == CauseSlowCalls:
		return fmt.Sprintf("%d of %d %s were slow", e.slow, e.calls, noun)
	case e.calls == 0:
		return fmt.Sprintf("no %s ended", noun)
	default:
		return fmt.Sprintf("%d of %d %s succeeded", e.calls-e.failed-e.slow, e.calls, noun)
	}
}
