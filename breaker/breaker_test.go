package breaker_test

import (
	"cmp"
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"xdplimit/breaker"
)

func TestTransitions(t *testing.T) {
	const second = time.Second
	noRun := func(c *breaker.Config) { c.ConsecutiveErrors = 0 }
	noRules := func(c *breaker.Config) { c.ConsecutiveErrors, c.FailureRate, c.SlowRate = 0, 0, 0 }
	repeat := strings.Repeat

	for name, test := range map[string]struct {
		edit      func(*breaker.Config)
		from      breaker.State
		calls     string
		unhealthy bool
		wait      time.Duration
		want      string
	}{
		"run of errors":        {calls: "FFFFF", want: "closed > open, consecutive errors: 5 errors in a row"},
		"success breaks a run": {calls: "FFFF.FFFF"},
		"slow extends no run":  {calls: "FFFFS"},
		"slow breaks no run":   {calls: "FFFFSF", want: "closed > open, consecutive errors: 5 errors in a row"},
		"failure rate met":     {calls: repeat("F.", 10), want: "closed > open, failure rate: 10 of 20 calls failed"},
		"failure rate missed":  {calls: "." + repeat(".F", 49)},
		"too few calls":        {edit: noRun, calls: repeat("F", 19)},
		"slow rate met":        {calls: "...." + repeat("S", 16), want: "closed > open, slow calls: 16 of 20 calls were slow"},
		"slow rate missed":     {calls: "....." + repeat("S", 15)},
		"rules off":            {edit: noRules, calls: repeat("F", 200) + repeat("S", 200)},
		"unhealthy":            {unhealthy: true, want: "closed > open, health check: the health check failed"},
		"window slides": {
			edit: noRun, calls: repeat(".", 500) + repeat("F", 50),
			want: "closed > open, failure rate: 50 of 100 calls failed",
		},
		"minimum above the window": {
			edit: func(c *breaker.Config) { c.WindowCalls = 4 }, calls: "F.F.",
			want: "closed > open, failure rate: 2 of 4 calls failed",
		},

		"open ignores calls": {from: breaker.Open, calls: repeat(".", 20) + repeat("F", 20)},
		"open lasts":         {from: breaker.Open, wait: 30*second - 1},
		"open ends":          {from: breaker.Open, wait: 30 * second, want: "open > half-open, open time over: admitting probes"},
		"stall skips none":   {from: breaker.Open, wait: time.Hour, want: "open > half-open, open time over: admitting probes"},
		"held open":          {from: breaker.Open, unhealthy: true, wait: time.Hour},

		"probes undecided": {from: breaker.HalfOpen, calls: "FFFF.....", wait: 10*second - 1},
		"probes pass":      {from: breaker.HalfOpen, calls: "FFFF.....S", want: "half-open > recovering, probes passed: 5 of 10 probes succeeded"},
		"probes in a row":  {from: breaker.HalfOpen, calls: "FFFFF", want: "half-open > open, probes failed: 5 errors in a row"},
		"probes fail":      {from: breaker.HalfOpen, calls: "FFF.FF", want: "half-open > open, probes failed: 5 of 6 probes failed"},
		"probes slow":      {from: breaker.HalfOpen, calls: "SSSSSSSS", want: "half-open > open, probes failed: 8 of 8 probes were slow"},
		"probes, no rules": {edit: noRules, from: breaker.HalfOpen, calls: "FFFFF", want: "half-open > open, probes failed: 5 of 5 probes failed"},
		"probes unhealthy": {from: breaker.HalfOpen, unhealthy: true, want: "half-open > open, health check: the health check failed"},
		"deadline, bad":    {from: breaker.HalfOpen, calls: "F.", wait: 10 * second, want: "half-open > open, deadline: 1 of 2 probes failed"},
		"deadline, good":   {from: breaker.HalfOpen, calls: "F..", wait: 10 * second, want: "half-open > recovering, deadline: 2 of 3 probes succeeded"},
		"no ramp": {
			edit: func(c *breaker.Config) { c.Ramp = nil }, from: breaker.HalfOpen, calls: repeat(".", 10),
			want: "half-open > closed, probes passed: 10 of 10 probes succeeded",
		},

		"ramp step":      {from: breaker.Recovering, wait: 5 * second, want: "recovering > recovering, ramp step: admitting 50% of calls"},
		"ramp errors":    {from: breaker.Recovering, calls: "FFFFF", want: "recovering > open, consecutive errors: 5 errors in a row"},
		"ramp rate":      {from: breaker.Recovering, calls: repeat(".F", 10), want: "recovering > open, failure rate: 10 of 20 calls failed"},
		"ramp unhealthy": {from: breaker.Recovering, unhealthy: true, want: "recovering > open, health check: the health check failed"},
		"ramp done": {
			edit: func(c *breaker.Config) { c.Ramp = c.Ramp[:1] }, from: breaker.Recovering, wait: 5 * second,
			want: "recovering > closed, ramp done: admitting all calls",
		},
	} {
		t.Run(name, func(t *testing.T) {
			config := breaker.DefaultConfig()
			if test.edit != nil {
				test.edit(&config)
			}
			f := newFixture(t, config, "a")
			f.bringTo("a", test.from)
			f.calls("a", test.calls)
			f.Backend("a").SetHealthy(!test.unhealthy)
			f.wait(test.wait)
			if test.want == "" {
				f.wantTransitions()
			} else {
				f.wantTransitions("a " + test.want)
			}
		})
	}
}

func TestLateOutcomesAreIgnored(t *testing.T) {
	for _, state := range []breaker.State{breaker.HalfOpen, breaker.Recovering} {
		f := newFixture(t, breaker.DefaultConfig(), "a")
		b := f.Backend("a")
		b.Restore(breaker.Snapshot{Generation: math.MaxUint16})
		early, _ := b.Allow()
		f.bringTo("a", state)
		b.Record(early, breaker.Failure, 100)
		b.Record(early, breaker.Success, 100)
		f.wantTransitions()
	}
}

func TestRampStepsShareGenerationAndWindow(t *testing.T) {
	f := newFixture(t, breaker.DefaultConfig(), "a")
	f.bringTo("a", breaker.Recovering)
	first := f.Backend("a").Snapshot().Generation
	f.calls("a", strings.Repeat(".F", 9)+".")
	f.wait(5 * time.Second)
	f.Backend("a").Record(first, breaker.Failure, 1)
	f.wantState("a", breaker.Open)
}

// Field report 28.
func TestBreakerClosesWithoutOutcomes(t *testing.T) {
	for _, lostProbes := range []int{0, 10} {
		f := newFixture(t, breaker.DefaultConfig(), "a")
		f.bringTo("a", breaker.Open)
		f.wait(30 * time.Second)
		for range lostProbes {
			f.Backend("a").Allow()
		}
		for range 20 {
			f.wait(time.Second)
		}
		f.wantTransitions(
			"a open > half-open, open time over: admitting probes",
			"a half-open > recovering, deadline: no probes ended",
			"a recovering > recovering, ramp step: admitting 50% of calls",
			"a recovering > closed, ramp done: admitting all calls",
		)
	}
}

func TestOpenTimeDoublesAndDecays(t *testing.T) {
	config := breaker.DefaultConfig()
	config.Ramp = nil
	f := newFixture(t, config, "a")
	for i, round := range []struct{ closedFor, openFor time.Duration }{
		{0, 30}, {0, 60}, {29, 120}, {0, 240}, {0, 300}, {0, 300}, {60, 240}, {90, 60}, {3600, 30},
	} {
		f.wait(round.closedFor * time.Second)
		f.calls("a", "FFFFF")
		got := f.Backend("a").Snapshot().Until.Sub(f.now)
		if want := round.openFor * time.Second; got != want {
			t.Fatalf("ejection %d lasts %v, want %v", i+1, got, want)
		}
		f.wait(got)
		f.calls("a", "..........")
	}
}

func TestTimeWindowForgets(t *testing.T) {
	config := breaker.DefaultConfig()
	config.ConsecutiveErrors, config.WindowCalls, config.WindowTime = 0, 0, 10*time.Second
	for gap, want := range map[time.Duration]breaker.State{
		-time.Hour: breaker.Open, 10*time.Second - 1: breaker.Open, 10 * time.Second: breaker.Closed,
	} {
		f := newFixture(t, config, "a")
		f.calls("a", strings.Repeat("F", 19))
		f.wait(gap)
		f.calls("a", "F")
		f.wantState("a", want)
	}
}

func TestHugeBatchStopsAtTheDecidingCall(t *testing.T) {
	config := breaker.DefaultConfig()
	config.ConsecutiveErrors, config.WindowCalls, config.WindowTime = 0, 0, time.Minute
	f := newFixture(t, config, "a")
	f.Backend("a").Record(0, breaker.Success, 1e9)
	f.Backend("a").Record(0, breaker.Failure, math.MaxInt)
	f.wantTransitions("a closed > open, failure rate: 1000000000 of 2000000000 calls failed")
}

func TestOverridesOutrankEvidence(t *testing.T) {
	f := newFixture(t, breaker.DefaultConfig(), "a")
	b := f.Backend("a")
	b.SetOverride(breaker.ForcedOpen)
	b.SetOverride(breaker.ForcedOpen)
	f.wait(time.Hour)
	f.wantTransitions("a closed > open, override: forced open")

	b.SetOverride(breaker.ForcedClosed)
	b.SetHealthy(false)
	f.calls("a", "FFFFF")
	f.wantTransitions("a open > closed, override: forced closed")

	b.SetOverride(breaker.Auto)
	f.wantTransitions(
		"a closed > closed, override: back to automatic",
		"a closed > open, health check: the health check failed",
	)
}

func TestAllowAdmitsEachStatesShare(t *testing.T) {
	for state, want := range map[breaker.State]struct {
		share float64
		calls string
	}{
		breaker.Closed:     {1, "++++++++++++++++++++"},
		breaker.Open:       {0, "--------------------"},
		breaker.HalfOpen:   {0, "++++++++++----------"},
		breaker.Recovering: {0.1, "---------+---------+"},
	} {
		f := newFixture(t, breaker.DefaultConfig(), "a")
		f.bringTo("a", state)
		got := []byte(strings.Repeat("-", 20))
		for i := range got {
			if _, ok := f.Backend("a").Allow(); ok {
				got[i] = '+'
			}
		}
		if share := f.Backend("a").Share(); string(got) != want.calls || share != want.share {
			t.Errorf("%v admits %s with share %v, want %v", state, got, share, want)
		}
	}
}

func TestRestore(t *testing.T) {
	type snapshot = breaker.Snapshot
	until := time.Unix(1_000_001, 0)
	for name, test := range map[string]struct {
		saved, want snapshot // a zero want means the same as saved
		next        breaker.State
	}{
		"closed":    {saved: snapshot{Generation: 7, Ejections: 2, Cause: breaker.CauseRampDone}},
		"open":      {saved: snapshot{State: breaker.Open, Generation: 7, Until: until, Ejections: 3}, next: breaker.HalfOpen},
		"half-open": {saved: snapshot{State: breaker.HalfOpen, Until: until}, next: breaker.Recovering},
		"forced":    {saved: snapshot{State: breaker.Open, Generation: 7}, want: snapshot{Generation: 7}},
		"nonsense":  {saved: snapshot{State: 9, Generation: 7, Until: until, Ejections: -1}, want: snapshot{Generation: 7}},
		"step too high": {
			saved: snapshot{State: breaker.Recovering, Until: until, Step: 9},
			want:  snapshot{State: breaker.Recovering, Until: until, Step: 1},
		},
		"step too low": {
			saved: snapshot{State: breaker.Recovering, Until: until, Step: -1},
			want:  snapshot{State: breaker.Recovering, Until: until},
			next:  breaker.Recovering,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, breaker.DefaultConfig(), "a")
			f.Backend("a").Restore(test.saved)
			if got, want := f.Backend("a").Snapshot(), cmp.Or(test.want, test.saved); got != want {
				t.Fatalf("got %+v, want %+v", got, want)
			}
			f.wantTransitions()
			f.wait(time.Second)
			f.wantState("a", test.next)
		})
	}
}

func TestRestoreKeepsAnOverride(t *testing.T) {
	f := newFixture(t, breaker.DefaultConfig(), "a")
	f.Backend("a").SetOverride(breaker.ForcedOpen)
	f.Backend("a").Restore(breaker.Snapshot{Generation: 7})
	f.wantState("a", breaker.Open)
}

func TestStatesAndCausesTravelAsNames(t *testing.T) {
	sent := breaker.Transition{From: breaker.HalfOpen, Cause: breaker.CausePoolShrank}
	text, err := json.Marshal(sent)
	if err != nil || !strings.Contains(string(text), `"From":"half-open","To":"closed","Cause":"pool shrank"`) {
		t.Fatalf("got %s, %v", text, err)
	}
	var received breaker.Transition
	if err := json.Unmarshal(text, &received); err != nil || received != sent {
		t.Errorf("got %+v, %v", received, err)
	}
	if err := received.To.UnmarshalText([]byte("ajar")); err == nil {
		t.Error("an unknown state was accepted")
	}
	if got := breaker.Cause(200).String(); got != "unknown (200)" {
		t.Errorf("a newer version's cause reads %q", got)
	}
}
