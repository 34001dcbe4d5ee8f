package bpf_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"xdplimit/controlplane/policy"
	"xdplimit/testenv"
	"xdplimit/testenv/frame"
)

// plainBucket is the textbook token bucket, kept as what it owes, so that huge bursts lose no precision.
type plainBucket struct {
	perSecond, burst, owed float64
}

func (b *plainBucket) wait(d time.Duration) { b.owed = max(b.owed-b.perSecond*d.Seconds(), 0) }
func (b *plainBucket) tokens() float64      { return b.burst - b.owed }

var modelRates = []string{
	"1/h", "7/h", "5/min", "100/15min", "1/s", "3/s", "30/s", "1000/s", "1001/s", "33333/s", "14.88M/s", "595M/s",
	"1kB/h", "9600bit/s", "1MiB/s", "100mbit/s", "777mbit/s", "10gbit/s", "37gbit/s", "400gbit/s",
}

// The program rounds its costs up, so it lies between a plain bucket and a slightly stingier one.
// Both are charged for whatever the program admits.
func TestTokenBucketMatchesPlainModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rate, err := policy.ParseRate(rapid.SampledFrom(modelRates).Draw(t, "rate"))
		testenv.Check(t, err)
		smallest, largest := 1.0, 1e10
		if rate.Unit == policy.Bytes {
			smallest, largest = policy.FullFrameBytes, 1e13
		}
		largest = math.Floor(min(largest, rate.PerSecond()*(120*year).Seconds()))
		burst := min(largest, rapid.SampledFrom([]float64{1, 2, 5, 40, 1000, 1e6, 1e13}).Draw(t, "burst")*smallest)
		per := rapid.SampledFrom([]string{"source", "destination", "all"}).Draw(t, "per")
		k := oneRule(t, fmt.Sprintf("rate: %v, burst: %.0f, per: %s", rate, burst, per))

		rounding := 0.0003
		if rate.PerSecond() > 1e7 {
			rounding = 0.005
		}
		exact := plainBucket{perSecond: rate.PerSecond(), burst: burst}
		stingy := plainBucket{perSecond: rate.PerSecond() * (1 - rounding), burst: burst}
		if rate.Unit == policy.Bytes {
			stingy.burst *= 1 - rounding
		}

		packet := rapid.SampledFrom([]frame.Packet{alice, alice6}).Draw(t, "packet")
		now := time.Duration(rapid.Int64Range(0, int64(3*year)).Draw(t, "uptime"))
		for range rapid.IntRange(1, 30).Draw(t, "volleys") {
			packet.Length = rapid.SampledFrom([]int{64, 65, 577, 1514, 9000}).Draw(t, "length")
			cost := 1.0
			if rate.Unit == policy.Bytes {
				cost = float64(packet.Length)
			}
			silence := time.Duration(rapid.Float64Range(0, 4).Draw(t, "intervals") * cost / rate.PerSecond() * 1e9)
			if rapid.IntRange(0, 15).Draw(t, "long") == 15 {
				silence = year
			}
			now += silence
			k.Clock.Set(now)
			exact.wait(silence)
			stingy.wait(silence)

			for range rapid.IntRange(1, 50).Draw(t, "packets") {
				if !k.passes(packet.Bytes()) {
					if stingy.tokens() >= cost {
						t.Fatalf("refused a cost of %v with %v tokens", cost, stingy.tokens())
					}
					continue
				}
				if exact.tokens() < cost*(1-1e-9) {
					t.Fatalf("admitted a cost of %v with %v tokens", cost, exact.tokens())
				}
				exact.owed += cost
				stingy.owed += cost
			}
		}
	})
}

func TestLargeBurstsDrainAndRefill(t *testing.T) {
	for _, c := range []struct {
		keys           string
		length         int
		burst, refills int
		slack          float64
	}{
		{"rate: 1/h, burst: 1000000", 64, 1_000_000, 365 * 24, 0},
		{"rate: 1/h, burst: 1000", 64, 1000, 1000, 0},
		{"rate: 595M/s, burst: 1M", 64, 1_000_000, 1_000_000, 0},
		{"rate: 400gbit/s", 50_000, 1_000_000, 1_000_000, 0.0001},
		{"rate: 400gbit/s, burst: 64MB", 64, 1_000_000, 1_000_000, 0.005},
	} {
		t.Run(c.keys, func(t *testing.T) {
			k := oneRule(t, c.keys)
			packet := with(alice, func(p *frame.Packet) { p.Length = c.length })
			for i, want := range []int{c.burst, c.refills} {
				k.Clock.Set(time.Duration(i) * year)
				if got := k.offerMany(packet, want+1000); got > want || float64(got) < float64(want)*(1-c.slack) {
					t.Errorf("in year %d, %d passed, want %d", i, got, want)
				}
			}
		})
	}
}

// Fine time wraps after 2.28 years.
func TestLongSilenceNeverLooksLikeDebt(t *testing.T) {
	k := oneRule(t, "rate: 1M/s, burst: 10")
	var now time.Duration
	for silence := year / 4; silence < 5*year; silence += year / 4 {
		now += silence
		k.Clock.Set(now)
		expect(t, fmt.Sprint("passed after ", silence), k.offer(alice, 12), 10)
	}
}

// Field report 22.
func TestRefillKeepsItsRemainder(t *testing.T) {
	const burst, seconds = 2, 10
	for _, rate := range []int{1, 3, 1000} {
		k := oneRule(t, fmt.Sprintf("rate: %d/s, burst: %d", rate, burst))
		passed := 0
		for n := 0; n <= 10*rate*seconds; n++ {
			k.Clock.Set(time.Hour + time.Duration(n)*time.Second/time.Duration(10*rate))
			passed += k.offer(alice, 1)
		}
		if want := burst + rate*seconds; passed > want || passed < want-1 {
			t.Errorf("at %d/s, %d passed, want %d", rate, passed, want)
		}

		k.offer(alice, burst)
		k.Clock.Set(time.Hour)
		expect(t, "passed at an earlier time", k.offer(alice, 5), 0)
	}
}

// Field report 25.
func TestDefaultBurstIsOnePeriod(t *testing.T) {
	for rate, want := range map[string]int{"30/s": 30, "100/15min": 100, "0.5/s": 1, "1/h": 1, "0/s": 0, "0mbit/s": 0, "6400B/s": 100} {
		packet := with(alice, func(p *frame.Packet) { p.Length = 64 })
		expect(t, rate, oneRule(t, "rate: "+rate).offer(packet, 200), want)
	}
}

// Field reports 1 and 21. Past 3,520 bytes a test run spreads a frame over several buffers.
func TestFramesAreChargedInFull(t *testing.T) {
	for _, length := range []int{64, 1514, 1600, 7306, 9000, 65000} {
		for _, packet := range []frame.Packet{alice, alice6} {
			packet.Length = length
			k := oneRule(t, fmt.Sprintf("rate: 1kB/s, burst: %d", 31*length-1))
			expect(t, fmt.Sprint("frames of ", length), k.offer(packet, 40), 30)
			expect(t, "bytes counted", k.traffic("pass", "admitted").Bytes, uint64(30*length))
		}
	}
}

func TestFrameLargerThanTheBurst(t *testing.T) {
	jumbo := with(alice, func(p *frame.Packet) { p.Length = 9000 })
	expect(t, "under a burst that was set", oneRule(t, "rate: 3kB/s, burst: 3kB").offer(jumbo, 3), 0)

	k := oneRule(t, "rate: 3kB/s")
	expect(t, "under the default burst", k.offer(jumbo, 3), 1)
	k.Clock.Set(2900 * time.Millisecond)
	expect(t, "before it is paid for", k.offer(jumbo, 3), 0)
	k.Clock.Set(3100 * time.Millisecond)
	expect(t, "after it is paid for", k.offer(jumbo, 3), 1)
}

// Field report 26.
func TestRefusedPacketsDoNotDrainLaterRules(t *testing.T) {
	k := load(t, smallTable+"rules: [{name: each, rate: 10/s}, {name: ceiling, per: all, rate: 25/s}]")
	for step := range 100 {
		k.Clock.Set(time.Duration(step) * 125 * time.Millisecond)
		k.offer(alice, 125)
		expect(t, "the polite source", k.offer(bob, 1), 1)
	}
	expect(t, "dropped by the ceiling", k.report().Rules[1].Dropped, 0)
}

func TestDryRunCountsAndGoesOn(t *testing.T) {
	k := load(t, smallTable+"rules: [{name: trial, rate: 2/s, dry-run: true}, {name: real, rate: 5/s}]")
	expect(t, "passed", k.offer(alice, 8), 5)
	trial := k.report().Rules[0]
	expect(t, "would drop", trial.WouldDrop, 6)
	expect(t, "passed the dry run", trial.Passed, 8)
	expect(t, "dropped by the dry run", trial.Dropped, 0)
	expect(t, "passed only as a dry run", k.traffic("pass", "dry-run").Packets, 3)
}
