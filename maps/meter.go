package maps

import (
	"math"
	"math/bits"
	"time"

	"xdplimit/bpf"
)

// Limit is a token bucket: Amount packets or bytes in each Period, and Burst of them at once.
type Limit struct {
	Amount  float64
	Period  time.Duration
	Burst   uint64
	InBytes bool
	// AdmitsOversize lets a full bucket admit a frame that is larger than Burst.
	AdmitsOversize bool
}

const (
	smallestFrame = 60
	fullFrame     = 1514
	largestFrame  = 512 << 10 // a BIG TCP packet in generic mode

	// Whole nanoseconds never wrap, and from here up they are accurate to one part in a million.
	coarseFrom = float64(time.Millisecond)
	// Fine time wraps, so a rule that can owe more than this does not use it.
	longestFineRefill = float64(24 * time.Hour)
	// From here up, a whole cost per byte is accurate to 0.025% and makes the burst exact.
	wholeByteCostFrom = 4096
	byteCostShift     = 16

	// A CPU may stall between reading the clock and reading a bucket.
	longestStall = float64(time.Minute)
	// A packet weighs about 2^20 when buckets of different rules are ranked for eviction.
	packetWeightBits = 20
)

// meter turns the limit into the kernel's units, always rounding towards the lower rate.
func (l Limit) meter(machine Machine) bpf.KernelMeter {
	if l.Amount == 0 {
		return bpf.KernelMeter{Cost: 1} // above MaxCost
	}

	unitNs := float64(l.Period) / l.Amount
	traits := bpf.KernelTagBitTAG_REFUSED
	if l.needsPreciseClock(unitNs, float64(machine.Tick)) {
		traits |= bpf.KernelTagBitTAG_PRECISE
	}
	perNs := 1.0
	if unitNs < coarseFrom && unitNs*float64(l.Burst) <= longestFineRefill {
		traits |= bpf.KernelTagBitTAG_FINE
		perNs = 1 << bpf.KernelTagBitTAG_FINE
	}

	var meter bpf.KernelMeter
	if l.InBytes {
		meter.PerByte = 1
		if unitNs*perNs < wholeByteCostFrom {
			meter.CostShift = byteCostShift
		}
	}
	meter.Cost = uint64(math.Ceil(math.Ldexp(unitNs*perNs, int(meter.CostShift))))
	costOf := func(units uint64) uint64 {
		high, low := bits.Mul64(units, meter.Cost)
		low, carry := bits.Add64(low, 1<<meter.CostShift-1, 0)
		return (high+carry)<<(64-meter.CostShift) | low>>meter.CostShift
	}

	meter.Limit = costOf(l.Burst)
	meter.MaxCost = meter.Limit
	typical, dearest := costOf(1), costOf(1)
	if l.InBytes {
		if l.AdmitsOversize {
			meter.MaxCost = costOf(max(l.Burst, largestFrame))
		}
		typical, dearest = costOf(fullFrame), min(costOf(largestFrame), meter.MaxCost)
	}

	// Each CPU can overshoot by one packet for a moment, before it takes the cost back.
	horizon := float64(meter.MaxCost) + float64(machine.CPUs)*float64(dearest) + longestStall*perNs
	meter.Horizon = uint64(min(horizon, 1<<63))
	weight := max(bits.Len64(typical)-1-packetWeightBits, 0)
	meter.Traits = uint32(traits) | uint32(weight)<<bpf.KernelTagBitTAG_WEIGHT_SHIFT
	return meter
}

// needsPreciseClock reports whether refilling once a tick would cost the rule any of its rate.
// It does not if the bucket holds several ticks' worth, or a tick is nothing beside one packet.
func (l Limit) needsPreciseClock(unitNs, tickNs float64) bool {
	smallest, largest := 1.0, 1.0
	if l.InBytes {
		smallest, largest = smallestFrame, fullFrame
	}
	return (float64(l.Burst)-largest)*unitNs < 8*tickNs && smallest*unitNs < 200*tickNs
}
