package supervisor

import (
	"testing"
	"time"

	"xdplimit/controlplane/policy"
	"xdplimit/maps"
)

func TestEvidenceIsWeighedAsTheManualSays(t *testing.T) {
	for _, c := range []struct {
		event    maps.Event
		protocol policy.PoolProtocol
		vouched  bool
		want     weight
	}{
		{maps.Event{Fault: maps.Timeout, Witnessed: true}, policy.TCP, true, certain},
		{maps.Event{Fault: maps.Timeout, Remote: true}, policy.TCP, false, doubted},
		{maps.Event{Fault: maps.Unreachable, Remote: true}, policy.HTTP, false, doubted},
		{maps.Event{Fault: maps.Unacknowledged, Remote: true}, policy.HTTP, false, doubted},
		{maps.Event{Fault: maps.Reset, Remote: true}, policy.TCP, false, certain},
		{maps.Event{Fault: maps.Reset, Remote: true, Witnessed: true}, policy.TCP, false, doubted},
		{maps.Event{Fault: maps.Reset, Remote: true, Doubtful: true}, policy.TCP, false, doubted},
		{maps.Event{Fault: maps.BadStatus, Remote: true}, policy.HTTP, false, certain},
		{maps.Event{Fault: maps.BadStatus, Remote: true, Witnessed: true}, policy.HTTP, false, shared},
		{maps.Event{Fault: maps.BadStatus}, policy.HTTP, true, shared},
		{maps.Event{Fault: maps.Slow}, policy.HTTP, true, certain},
		{maps.Event{Fault: maps.Slow, Remote: true, Witnessed: true}, policy.HTTP, false, shared},
		{maps.Event{Fault: maps.Unreachable, Remote: true}, policy.UDP, false, certain},
		{maps.Event{Fault: maps.Unreachable, Remote: true, Witnessed: true}, policy.UDP, false, shared},
	} {
		if got := weigh(c.event, c.protocol, c.vouched); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestOneCallersShareFollowsTheOthersFaults(t *testing.T) {
	const heavy, light = 1, 2
	var c callers
	start := time.Unix(1000, 0)
	for i, step := range []struct {
		after          time.Duration
		caller         uint32
		faults, counts int
	}{
		{0, heavy, 100, 0},
		{0, light, 1, 1},
		{0, heavy, 100, 2},
		{0, heavy, 100, 0},
		{0, light, 3, 3},
		{0, heavy, 100, 6},
		{callerMemory + time.Second, heavy, 100, 0},
	} {
		if got := c.take(step.caller, step.faults, start.Add(step.after)); got != step.counts {
			t.Errorf("step %d: %d of %d faults count, want %d", i, got, step.faults, step.counts)
		}
	}
}
