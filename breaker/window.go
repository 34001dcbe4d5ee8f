package breaker

import "time"

// tally counts outcomes.
type tally struct{ calls, failed, slow int64 }

func (t tally) with(outcome Outcome, count int64) tally {
	t.calls += count
	switch outcome {
	case Failure:
		t.failed += count
	case Slow:
		t.slow += count
	}
	return t
}

func (t tally) without(other tally) tally {
	return tally{t.calls - other.calls, t.failed - other.failed, t.slow - other.slow}
}

// window holds the recent outcomes.
type window interface {
	// expire forgets what has grown too old, and returns what is left.
	expire(now time.Time) tally
	// with returns what the window would hold after add.
	with(outcome Outcome, count int64) tally
	add(outcome Outcome, count int64)
}

func newWindow(config *Config, now time.Time) window {
	if config.WindowCalls > 0 {
		return &countWindow{ring: make([]Outcome, config.WindowCalls)}
	}
	return &timeWindow{start: now, width: max(config.WindowTime/timeBuckets, 1)}
}

// countWindow holds the last outcomes, one by one.
type countWindow struct {
	ring  []Outcome
	next  int64
	total tally
}

func (w *countWindow) expire(time.Time) tally { return w.total }

func (w *countWindow) with(outcome Outcome, count int64) tally {
	size := int64(len(w.ring))
	if count >= size {
		return tally{}.with(outcome, size)
	}
	total := w.total.with(outcome, count)
	for oldest := w.next + size - w.total.calls; total.calls > size; oldest++ {
		total = total.with(w.ring[oldest%size], -1)
	}
	return total
}

func (w *countWindow) add(outcome Outcome, count int64) {
	w.total = w.with(outcome, count)
	size := int64(len(w.ring))
	for range min(count, size) {
		w.ring[w.next] = outcome
		w.next = (w.next + 1) % size
	}
}

const timeBuckets = 10

// timeWindow holds outcomes in buckets of equal width, counted from its first outcome.
type timeWindow struct {
	start   time.Time
	width   time.Duration
	newest  int64
	buckets [timeBuckets]tally
	total   tally
}

func (w *timeWindow) expire(now time.Time) tally {
	current := int64(now.Sub(w.start) / w.width)
	for age := range min(current-w.newest, timeBuckets) {
		bucket := &w.buckets[(current-age)%timeBuckets]
		w.total = w.total.without(*bucket)
		*bucket = tally{}
	}
	w.newest = max(w.newest, current)
	return w.total
}

func (w *timeWindow) with(outcome Outcome, count int64) tally { return w.total.with(outcome, count) }

func (w *timeWindow) add(outcome Outcome, count int64) {
	bucket := &w.buckets[w.newest%timeBuckets]
	*bucket = bucket.with(outcome, count)
	w.total = w.total.with(outcome, count)
}
