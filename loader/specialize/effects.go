package specialize

import (
	"slices"

	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
)

const (
	registerCount = int(asm.R10) + 1
	slotBytes     = 8
	slotCount     = 512 / slotBytes
	maxArguments  = 5
)

// places is a set of registers and stack slots. Slot 0 is just below the frame pointer.
type places struct {
	registers, slots uint64
}

func registers(list ...asm.Register) (p places) {
	for _, register := range list {
		p.registers |= 1 << register
	}
	return p
}

func (p places) with(q places) places { return places{p.registers | q.registers, p.slots | q.slots} }
func (p places) without(q places) places {
	return places{p.registers &^ q.registers, p.slots &^ q.slots}
}
func (p places) overlaps(q places) bool { return p.without(q) != p }

// effect is what one instruction does to registers and private slots.
type effect struct {
	reads, writes places
	// partial means that what is written keeps some of its old value.
	partial bool
	// pure means that the instruction does nothing else.
	pure bool
}

// effects knows what the instructions of one function do.
type effects struct {
	arities map[string]int
	// privateFrom is the first stack slot that no pointer can reach.
	privateFrom int
}

// privateSlots finds the slots below the lowest stack address that the function takes. A compiler
// keeps spills there, and points at an object's first byte, from which it reaches only upwards.
func privateSlots(body asm.Instructions) int {
	from := 0
	for i, ins := range body {
		if ins.Src != asm.RFP || ins.OpCode.Class() == asm.LdXClass {
			continue
		}
		if ins.OpCode != asm.Mov.Op(asm.RegSource) {
			return slotCount
		}
		next := i + 1 + slices.IndexFunc(body[i+1:], func(later asm.Instruction) bool {
			return later.Dst == ins.Dst || later.Src == ins.Dst || later.OpCode.Class().IsJump()
		})
		if body[next].OpCode != asm.Add.Op(asm.ImmSource) || body[next].Dst != ins.Dst {
			return slotCount
		}
		from = max(from, int(slotBytes-1-body[next].Constant)/slotBytes)
	}
	return from
}

// slot returns the private slot at base+offset, if that is one.
func (e effects) slot(base asm.Register, offset int16) (int, bool) {
	slot := (-1 - int(offset)) / slotBytes
	return slot, base == asm.RFP && offset < 0 && slot >= e.privateFrom && slot < slotCount
}

func (e effects) slotAt(base asm.Register, offset int16) (p places) {
	if slot, private := e.slot(base, offset); private {
		p.slots = 1 << slot
	}
	return p
}

func (e effects) of(ins *asm.Instruction) effect {
	op := ins.OpCode
	var source places
	if op.Source() == asm.RegSource && op.ALUOp() != asm.Swap || op.Class() == asm.StXClass {
		source = registers(ins.Src)
	}
	dst := registers(ins.Dst)

	switch {
	case op.ALUOp() == asm.Mov:
		return effect{reads: source, writes: dst, pure: true}
	case op.Class().IsALU():
		return effect{reads: source.with(dst), writes: dst, pure: true}
	case op.IsDWordLoad():
		return effect{writes: dst, pure: true}
	case op.Class() == asm.LdXClass:
		return effect{reads: registers(ins.Src).with(e.slotAt(ins.Src, ins.Offset)), writes: dst, pure: true}
	case op.Mode() == asm.AtomicMode:
		return e.ofAtomic(ins)
	case op.Class().IsStore():
		slot := e.slotAt(ins.Dst, ins.Offset)
		return effect{reads: source.with(dst), writes: slot, partial: op.Size() != asm.DWord, pure: slot != places{}}
	case op.JumpOp() == asm.Exit:
		return effect{reads: registers(asm.R0)}
	case op.JumpOp() == asm.Call:
		arguments := places{registers: 1<<(1+e.arity(ins)) - 1}.without(registers(asm.R0))
		return effect{reads: arguments, writes: places{registers: 1<<(1+maxArguments) - 1}}
	case op.Class().IsJump():
		return effect{reads: source.with(dst)}
	}
	// Not something that we know: it may read and write anything.
	everything := places{1<<registerCount - 1, 1<<slotCount - 1}
	return effect{reads: everything, writes: everything}
}

func (e effects) ofAtomic(ins *asm.Instruction) effect {
	slot := e.slotAt(ins.Dst, ins.Offset)
	result := effect{reads: registers(ins.Dst, ins.Src).with(slot), writes: slot}
	switch ins.OpCode.AtomicOp() {
	case asm.AddAtomic, asm.AndAtomic, asm.OrAtomic, asm.XorAtomic:
	case asm.CmpXchg:
		result.reads, result.writes = result.reads.with(registers(asm.R0)), slot.with(registers(asm.R0))
	default:
		result.writes = slot.with(registers(ins.Src))
	}
	return result
}

// arity is at least the number of arguments that a call reads.
func (e effects) arity(call *asm.Instruction) int {
	if arity, known := e.arities[call.Reference()]; known && call.IsFunctionCall() {
		return arity
	}
	takesNone := []asm.BuiltinFunc{asm.FnJiffies64, asm.FnKtimeGetNs, asm.FnGetSmpProcessorId}
	if call.IsBuiltinCall() && slices.Contains(takesNone, asm.BuiltinFunc(call.Constant)) {
		return 0
	}
	return maxArguments
}

func arities(bodies map[string]asm.Instructions) map[string]int {
	counts := map[string]int{}
	for name, body := range bodies {
		if info := btf.FuncMetadata(&body[0]); info != nil {
			if prototype, ok := info.Type.(*btf.FuncProto); ok {
				counts[name] = len(prototype.Params)
			}
		}
	}
	return counts
}
