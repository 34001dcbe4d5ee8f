package breaker_test

import (
	"math"
	"strings"
	"testing"
	"time"

	"xdplimit/breaker"
)

func TestInvalidSettingsAreNamed(t *testing.T) {
	type config = breaker.Config
	for _, test := range []struct {
		setting string
		edit    func(*config)
	}{
		{"consecutive-errors", func(c *config) { c.ConsecutiveErrors = -1 }},
		{"failure-rate", func(c *config) { c.FailureRate = math.NaN() }},
		{"slow-rate", func(c *config) { c.SlowRate = 1.1 }},
		{"window", func(c *config) { c.WindowCalls = 0 }},
		{"window", func(c *config) { c.WindowTime = time.Second }},
		{"window", func(c *config) { c.WindowCalls = breaker.MaxWindowCalls + 1 }},
		{"min-calls", func(c *config) { c.MinCalls = -1 }},
		{"open-for", func(c *config) { c.OpenFor = 0 }},
		{"max-open-for", func(c *config) { c.MaxOpenFor = time.Second }},
		{"half-open-probes", func(c *config) { c.HalfOpenProbes = 0 }},
		{"half-open-deadline", func(c *config) { c.HalfOpenDeadline = 0 }},
		{"ramp", func(c *config) { c.Ramp = []float64{0, 0.5} }},
		{"ramp", func(c *config) { c.Ramp = []float64{0.5, 0.5} }},
		{"ramp", func(c *config) { c.Ramp = []float64{0.5, 1} }},
		{"ramp-step", func(c *config) { c.RampStep = 0 }},
		{"max-ejected", func(c *config) { c.MaxEjected = -0.1 }},
		{"min-healthy", func(c *config) { c.MinHealthy = 2 }},
	} {
		invalid := breaker.DefaultConfig()
		test.edit(&invalid)
		if _, err := breaker.NewPool(invalid, time.Now); err == nil || !strings.HasPrefix(err.Error(), test.setting+" ") {
			t.Errorf("%+v: got %v, want an error about %s", invalid, err, test.setting)
		}
	}
}
