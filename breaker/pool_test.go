package breaker_test

import (
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"xdplimit/breaker"
)

func numbered(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	return names
}

func TestCapsWhenEveryBackendFails(t *testing.T) {
	for _, test := range []struct {
		size                   int
		maxEjected, minHealthy float64
		want                   int
	}{
		{3, 0.67, 0, 2}, // Field report 27.
		{3, 0.66, 0, 1},
		{3, 1, 0, 3},
		{3, 0, 0, 1},
		{1, 0.5, 0, 1},
		{1, 0.5, 0.01, 0},
		{10, 1, 0.7, 3},
		{100, 0.29, 0, 29},
	} {
		config := breaker.DefaultConfig()
		config.MaxEjected, config.MinHealthy = test.maxEjected, test.minHealthy
		names := numbered(test.size)
		f := newFixture(t, config, names...)
		for _, name := range names {
			f.calls(name, "FFFFF")
		}
		if got := f.countEjected(names); got != test.want {
			t.Errorf("%+v: %d ejected", test, got)
		}
	}
}

func TestRoomGoesToABackendStillAtFault(t *testing.T) {
	config := breaker.DefaultConfig()
	config.ConsecutiveErrors, config.WindowCalls, config.WindowTime = 0, 0, time.Minute
	config.MinCalls, config.MaxEjected = 2, 0
	f := newFixture(t, config, "a", "expired", "healed", "sick")
	f.Backend("a").SetOverride(breaker.ForcedOpen)
	f.calls("expired", "FF")
	f.wait(time.Minute)
	f.calls("healed", "FF...")
	f.calls("sick", "FF.")
	f.wantTransitions("a closed > open, override: forced open")

	f.Backend("a").SetOverride(breaker.Auto)
	f.wantTransitions(
		"a open > closed, override: back to automatic",
		"sick closed > open, failure rate: 2 of 3 calls failed",
	)
}

func TestShrinkingReadmitsTheLikeliestToWork(t *testing.T) {
	f := newFixture(t, breaker.DefaultConfig(), append(numbered(4), "forced", "open", "probing", "down")...)
	f.bringTo("probing", breaker.HalfOpen)
	f.Backend("forced").SetOverride(breaker.ForcedOpen)
	f.Backend("down").SetHealthy(false)
	f.bringTo("open", breaker.Open)
	survivor := f.Backend("down")

	f.SetBackends([]string{"forced", "open", "probing", "down"})
	f.wantTransitions(
		"probing half-open > closed, pool shrank: 4 of 4 backends were ejected",
		"open open > closed, pool shrank: 3 of 4 backends were ejected",
	)
	if f.Backend("down") != survivor || f.Backend("0") != nil {
		t.Error("only survivors should keep their breakers")
	}
}

func TestRemovedBreakerLeavesThePoolAlone(t *testing.T) {
	f := newFixture(t, breaker.DefaultConfig(), "a", "b")
	f.bringTo("a", breaker.Open)
	removed := f.Backend("a")
	f.SetBackends([]string{"b", "c"})
	removed.Record(removed.Snapshot().Generation, breaker.Failure, 5)
	removed.SetHealthy(false)
	removed.SetOverride(breaker.ForcedOpen)
	removed.Restore(breaker.Snapshot{State: breaker.HalfOpen})
	f.wait(time.Hour)
	f.calls("b", "FFFFF")
	f.wantTransitions("b closed > open, consecutive errors: 5 errors in a row")
}

func TestOnlyANewSizeRestartsTheWindow(t *testing.T) {
	for size, want := range map[int]breaker.State{100: breaker.Open, 50: breaker.Closed} {
		config := breaker.DefaultConfig()
		f := newFixture(t, config, "a")
		f.calls("a", strings.Repeat(".F", 9)+".")
		config.WindowCalls, config.OpenFor = size, time.Minute
		f.configure(config)
		f.calls("a", "F")
		f.wantState("a", want)
	}
}

func TestRecoveringFollowsANewRamp(t *testing.T) {
	config := breaker.DefaultConfig()
	f := newFixture(t, config, "a")
	f.bringTo("a", breaker.Recovering)
	f.wait(config.RampStep)
	f.Transitions()
	for _, config.Ramp = range [][]float64{{0.2, 0.5}, {0.25}, nil} {
		f.configure(config)
	}
	f.wantTransitions(
		"a recovering > recovering, ramp step: admitting 25% of calls",
		"a recovering > closed, ramp done: admitting all calls",
	)
}

func TestHealthyBackendsAreCheap(t *testing.T) {
	names := numbered(10_000)
	var before, idle, busy runtime.MemStats
	runtime.ReadMemStats(&before)
	f := newFixture(t, breaker.DefaultConfig(), names...)
	runtime.ReadMemStats(&idle)
	for _, name := range names {
		f.Backend(name).Record(0, breaker.Success, 1000)
	}
	runtime.ReadMemStats(&busy)

	if bytes := (idle.TotalAlloc - before.TotalAlloc) / 10_000; bytes > 256 {
		t.Errorf("an idle backend takes %d bytes", bytes)
	}
	if bytes := (busy.TotalAlloc - idle.TotalAlloc) / 10_000; bytes > 192 {
		t.Errorf("a window takes %d bytes", bytes)
	}
	if allocations := testing.AllocsPerRun(100, func() {
		f.Backend("0").Record(0, breaker.Success, 7)
		f.Advance()
	}); allocations != 0 {
		t.Errorf("healthy traffic allocates %v times", allocations)
	}
}

func BenchmarkAdvanceWithTenOfTenThousandOpen(b *testing.B) {
	names := numbered(10_000)
	f := newFixture(b, breaker.DefaultConfig(), names...)
	for _, name := range names[:10] {
		f.bringTo(name, breaker.Open)
	}
	for b.Loop() {
		f.Advance()
	}
	f.wantTransitions()
}
