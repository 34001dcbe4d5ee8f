package breaker_test

import (
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"xdplimit/breaker"
)

// fixture is a pool on a clock that only the test moves.
type fixture struct {
	*breaker.Pool
	t   rapid.TB
	now time.Time
}

func newFixture(t rapid.TB, config breaker.Config, names ...string) *fixture {
	t.Helper()
	f := &fixture{t: t, now: time.Unix(1_000_000, 0)}
	pool, err := breaker.NewPool(config, func() time.Time { return f.now })
	if err != nil {
		t.Fatalf("new pool: %v", err)
	}
	f.Pool = pool
	f.SetBackends(names)
	return f
}

func (f *fixture) configure(config breaker.Config) {
	f.t.Helper()
	if err := f.SetConfig(config); err != nil {
		f.t.Fatalf("set config: %v", err)
	}
}

func (f *fixture) wait(d time.Duration) {
	f.now = f.now.Add(d)
	f.Advance()
}

// calls records one outcome for each letter: . succeeds, F fails and S is slow.
func (f *fixture) calls(name, outcomes string) {
	b := f.Backend(name)
	for _, letter := range outcomes {
		b.Record(b.Snapshot().Generation, breaker.Outcome(strings.IndexRune(".FS", letter)), 1)
	}
}

// bringTo takes a closed backend round to the state, and discards the transitions on the way.
func (f *fixture) bringTo(name string, state breaker.State) {
	f.t.Helper()
	b := f.Backend(name)
	if state != breaker.Closed {
		b.SetHealthy(false)
		b.SetHealthy(true)
	}
	for range int(state) - 1 {
		f.wait(b.Snapshot().Until.Sub(f.now))
	}
	f.wantState(name, state)
	f.Transitions()
}

func (f *fixture) wantState(name string, want breaker.State) {
	f.t.Helper()
	if got := f.Backend(name).Snapshot().State; got != want {
		f.t.Fatalf("%s is %v, want %v", name, got, want)
	}
}

func (f *fixture) wantTransitions(want ...string) {
	f.t.Helper()
	var got []string
	for _, t := range f.Transitions() {
		got = append(got, t.Backend+" "+t.From.String()+" > "+t.To.String()+", "+t.Cause.String()+": "+t.Evidence)
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("transitions:\n got %q\nwant %q", got, want)
	}
}

func (f *fixture) countEjected(names []string) int {
	count := 0
	for _, name := range names {
		if isEjected(f.Backend(name).Snapshot().State) {
			count++
		}
	}
	return count
}

func isEjected(state breaker.State) bool { return state == breaker.Open || state == breaker.HalfOpen }
