package breaker

import (
	"errors"
	"fmt"
	"time"
)

// Limits on a Config. They bound a breaker's memory and the cost of Record.
const (
	MaxWindowCalls    = 10_000
	MaxHalfOpenProbes = 10_000
)

// Config holds the settings that a pool's breakers share. Rates and shares run from 0 to 1.
type Config struct {
	// ConsecutiveErrors trips a breaker at this many failures in a row. Zero turns it off.
	ConsecutiveErrors int
	// FailureRate and SlowRate trip a breaker at or above this share of the window. Zero turns one off.
	FailureRate, SlowRate float64

	// The window holds the last WindowCalls outcomes, or those of the last WindowTime, which expire a tenth
	// at a time. Exactly one of the two is set.
	WindowCalls int
	WindowTime  time.Duration
	// MinCalls is how many outcomes the window needs before its rates count. It is lowered to WindowCalls.
	MinCalls int

	// OpenFor is the first open time. It doubles on each repeat up to MaxOpenFor, and each OpenFor
	// spent closed takes one repeat back.
	OpenFor, MaxOpenFor time.Duration

	// Half-open is decided by HalfOpenProbes outcomes, or by those that are in at HalfOpenDeadline.
	HalfOpenProbes   int
	HalfOpenDeadline time.Duration

	// Ramp lists the rising shares that a recovering backend gets, each for RampStep. It may be empty.
	Ramp     []float64
	RampStep time.Duration

	// MaxEjected bounds the ejected share of the pool, though it always lets one backend go.
	// MinHealthy is the share that must stay, without exception.
	MaxEjected, MinHealthy float64
}

// DefaultConfig returns the settings of a pool that names none.
func DefaultConfig() Config {
	return Config{
		ConsecutiveErrors: 5,
		FailureRate:       0.5,
		SlowRate:          0.8,
		WindowCalls:       100,
		MinCalls:          20,
		OpenFor:           30 * time.Second,
		MaxOpenFor:        5 * time.Minute,
		HalfOpenProbes:    10,
		HalfOpenDeadline:  10 * time.Second,
		Ramp:              []float64{0.1, 0.5},
		RampStep:          5 * time.Second,
		MaxEjected:        0.5,
	}
}

// Validate reports the first setting that is out of range.
func (c Config) Validate() error {
	switch {
	case c.ConsecutiveErrors < 0:
		return errors.New("consecutive-errors must not be negative")
	case !isShare(c.FailureRate):
		return errors.New("failure-rate must be from 0% to 100%")
	case !isShare(c.SlowRate):
		return errors.New("slow-rate must be from 0% to 100%")
	case c.WindowCalls < 0 || c.WindowTime < 0 || (c.WindowCalls == 0) == (c.WindowTime == 0):
		return errors.New("window must be either a positive number of calls or a positive duration")
	case c.WindowCalls > MaxWindowCalls:
		return fmt.Errorf("window must be at most %d calls: use a duration for more", MaxWindowCalls)
	case c.MinCalls < 0:
		return errors.New("min-calls must not be negative")
	case c.OpenFor <= 0:
		return errors.New("open-for must be positive")
	case c.MaxOpenFor < c.OpenFor:
		return fmt.Errorf("max-open-for (%v) must be at least open-for (%v)", c.MaxOpenFor, c.OpenFor)
	case c.HalfOpenProbes < 1 || c.HalfOpenProbes > MaxHalfOpenProbes:
		return fmt.Errorf("half-open-probes must be from 1 to %d", MaxHalfOpenProbes)
	case c.HalfOpenDeadline <= 0:
		return errors.New("half-open-deadline must be positive")
	case !isRamp(c.Ramp):
		return errors.New("ramp must rise, from above 0% to below 100%")
	case len(c.Ramp) > 0 && c.RampStep <= 0:
		return errors.New("ramp-step must be positive")
	case !isShare(c.MaxEjected):
		return errors.New("max-ejected must be from 0% to 100%")
	case !isShare(c.MinHealthy):
		return errors.New("min-healthy must be from 0% to 100%")
	}
	return nil
}

func isShare(value float64) bool { return value >= 0 && value <= 1 }

func isRamp(shares []float64) bool {
	previous := 0.0
	for _, share := range shares {
		if !isShare(share) || share <= previous {
			return false
		}
		previous = share
	}
	return previous < 1
}

func (c *Config) minCalls() int64 {
	if c.WindowCalls > 0 {
		return int64(min(c.MinCalls, c.WindowCalls))
	}
	return int64(c.MinCalls)
}

// backOff returns the level that follows another ejection, and its open time.
// Levels stop where the time does, so that a long outage takes no longer to forget.
func (c *Config) backOff(level int) (int, time.Duration) {
	next, openFor := 1, c.OpenFor
	for next <= level && openFor < c.MaxOpenFor {
		next++
		openFor += min(openFor, c.MaxOpenFor-openFor)
	}
	return next, openFor
}
