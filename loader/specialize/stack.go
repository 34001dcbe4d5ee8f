package specialize

import (
	"math/bits"

	"github.com/cilium/ebpf/asm"
)

// packStack closes the gaps that removed spills left, and lets slots that are never in use together
// share a place. The verifier gives a whole chain of calls only 512 bytes.
func (f *function) packStack() {
	var clashes [slotCount]uint64
	var used uint64
	f.eachInstruction(func(_ *asm.Instruction, effect effect, live places) {
		used |= effect.reads.slots | effect.writes.slots
		for set := effect.writes.slots; set != 0; set &= set - 1 {
			clashes[bits.TrailingZeros64(set)] |= live.slots
		}
	})

	var moved [slotCount]int
	for slot := f.privateFrom; slot < slotCount; slot++ {
		taken := uint64(1)<<f.privateFrom - 1
		for other := f.privateFrom; other < slot; other++ {
			if used>>other&1 != 0 && (clashes[slot]>>other|clashes[other]>>slot)&1 != 0 {
				taken |= 1 << moved[other]
			}
		}
		moved[slot] = bits.TrailingZeros64(^taken)
	}

	for _, b := range f.blocks {
		for i := range b.body {
			ins := &b.body[i]
			base := ins.Dst
			if ins.OpCode.Class() == asm.LdXClass {
				base = ins.Src
			}
			if slot, private := f.slot(base, ins.Offset); private {
				ins.Offset += int16((slot - moved[slot]) * slotBytes)
			}
		}
	}
}
