package breaker_test

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"xdplimit/breaker"
)

// Eighths are exact in floating point, so the model needs no tolerance.
func drawShare(t *rapid.T, label string) float64 {
	return float64(rapid.IntRange(0, 8).Draw(t, label)) / 8
}

func drawSeconds(t *rapid.T, label string) time.Duration {
	return time.Duration(rapid.IntRange(1, 8).Draw(t, label)) * time.Second
}

func drawOutcome(t *rapid.T) breaker.Outcome {
	return rapid.SampledFrom([]breaker.Outcome{breaker.Failure, breaker.Success, breaker.Slow}).Draw(t, "outcome")
}

func drawConfig(t *rapid.T) breaker.Config {
	config := breaker.Config{
		ConsecutiveErrors: rapid.IntRange(0, 30).Draw(t, "consecutive errors"),
		FailureRate:       drawShare(t, "failure rate"),
		SlowRate:          drawShare(t, "slow rate"),
		MinCalls:          rapid.IntRange(0, 25).Draw(t, "min calls"),
		OpenFor:           drawSeconds(t, "open for"),
		HalfOpenProbes:    rapid.IntRange(1, 10).Draw(t, "probes"),
		HalfOpenDeadline:  drawSeconds(t, "deadline"),
		Ramp:              []float64{0.1, 0.5, 0.75}[:rapid.IntRange(0, 3).Draw(t, "steps")],
		RampStep:          drawSeconds(t, "ramp step"),
		MaxEjected:        drawShare(t, "max ejected"),
		MinHealthy:        drawShare(t, "min healthy"),
	}
	config.MaxOpenFor = config.OpenFor * time.Duration(rapid.IntRange(1, 10).Draw(t, "longest"))
	if rapid.Bool().Draw(t, "timed") {
		config.WindowTime = 3 * drawSeconds(t, "window")
	} else {
		config.WindowCalls = rapid.IntRange(1, 20).Draw(t, "window")
	}
	return config
}

func TestBatchesAndSinglesFollowTheModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		config, names := drawConfig(t), numbered(rapid.IntRange(1, 4).Draw(t, "backends"))
		batches, singles := newFixture(t, config, names...), newFixture(t, config, names...)
		m := &model{config: config, now: batches.now}
		for range names {
			m.backends = append(m.backends, &modelBackend{})
		}
		pick := func(t *rapid.T) (string, *modelBackend) {
			i := rapid.IntRange(0, len(names)-1).Draw(t, "backend")
			return names[i], m.backends[i]
		}
		record := func(t *rapid.T) {
			name, b := pick(t)
			generation := b.Generation - rapid.SampledFrom([]breaker.Generation{0, 0, 0, 0, 1}).Draw(t, "age")
			outcome, count := drawOutcome(t), rapid.IntRange(0, 50).Draw(t, "count")
			batches.Backend(name).Record(generation, outcome, count)
			for range count {
				singles.Backend(name).Record(generation, outcome, 1)
				m.record(b, generation, outcome)
			}
		}
		wait := func(t *rapid.T) {
			d := drawSeconds(t, "wait")
			batches.wait(d)
			singles.wait(d)
			m.wait(d)
		}
		t.Repeat(map[string]func(*rapid.T){
			// Repeated, so that health and overrides seldom mask them.
			"record": record, "record 2": record, "record 3": record, "record 4": record,
			"wait": wait, "wait 2": wait,
			"health": func(t *rapid.T) {
				name, b := pick(t)
				healthy := rapid.IntRange(0, 3).Draw(t, "health") < 3
				batches.Backend(name).SetHealthy(healthy)
				singles.Backend(name).SetHealthy(healthy)
				m.setHealthy(b, healthy)
			},
			"override": func(t *rapid.T) {
				name, b := pick(t)
				override := breaker.Override(max(rapid.IntRange(-3, 2).Draw(t, "override"), 0))
				batches.Backend(name).SetOverride(override)
				singles.Backend(name).SetOverride(override)
				m.setOverride(b, override)
			},
			"": func(t *rapid.T) {
				for i, name := range names {
					if got, want := batches.Backend(name).Snapshot(), m.backends[i].Snapshot; got != want {
						t.Fatalf("%s is %+v, want %+v", name, got, want)
					}
				}
				if got, want := batches.Transitions(), singles.Transitions(); !slices.Equal(got, want) {
					t.Fatalf("batches gave %v, singles %v", got, want)
				}
			},
		})
	})
}

func TestCapsHoldAndEveryChangeIsAnnounced(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		config, names := drawConfig(t), numbered(8)
		f := newFixture(t, config, names...)
		pick := func(t *rapid.T) *breaker.Breaker { return f.Backend(rapid.SampledFrom(names).Draw(t, "backend")) }
		type admission struct {
			state breaker.State
			share float64
		}
		published := map[*breaker.Breaker]admission{}

		t.Repeat(map[string]func(*rapid.T){
			"record": func(t *rapid.T) {
				b := pick(t)
				b.Record(b.Snapshot().Generation, drawOutcome(t), rapid.IntRange(1, 1e9).Draw(t, "count"))
			},
			"health": func(t *rapid.T) { pick(t).SetHealthy(rapid.Bool().Draw(t, "healthy")) },
			"wait":   func(t *rapid.T) { f.wait(drawSeconds(t, "wait")) },
			"backends": func(t *rapid.T) {
				names = rapid.SliceOfNDistinct(rapid.SampledFrom(numbered(8)), 1, 8, rapid.ID).Draw(t, "names")
				f.SetBackends(names)
			},
			"config": func(t *rapid.T) {
				next := drawConfig(t)
				next.MaxEjected, next.MinHealthy = config.MaxEjected, config.MinHealthy
				f.configure(next)
			},
			"": func(t *rapid.T) {
				if ejected := f.countEjected(names); !capsHold(config, ejected, len(names)) {
					t.Fatalf("%d of %d backends are ejected", ejected, len(names))
				}
				for _, transition := range f.Transitions() {
					delete(published, f.Backend(transition.Backend))
				}
				for _, name := range names {
					b := f.Backend(name)
					current := admission{b.Snapshot().State, b.Share()}
					if last, known := published[b]; known && last != current {
						t.Fatalf("%s went from %v to %v unannounced", name, last, current)
					}
					published[b] = current
				}
			},
		})
	})
}
