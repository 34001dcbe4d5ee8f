package specialize

import (
	"slices"

	"github.com/cilium/ebpf/asm"
)

// eachInstruction visits every instruction with its effect and the places that are read after it
// before they are written. Reads by dead instructions do not count.
func (f *function) eachInstruction(visit func(ins *asm.Instruction, effect effect, live places)) {
	needed := map[*block]places{} // on entry to each block
	walk := func(b *block, visiting bool) places {
		live := needed[b.next].with(needed[b.taken])
		if b.branch != nil {
			live = live.with(f.of(b.branch).reads)
		}
		for i := len(b.body) - 1; i >= 0; i-- {
			effect := f.of(&b.body[i])
			if visiting {
				visit(&b.body[i], effect, live)
			}
			if effect.isDead(live) {
				continue
			}
			if !effect.partial {
				live = live.without(effect.writes)
			}
			live = live.with(effect.reads)
		}
		return live
	}

	for changed := true; changed; {
		changed = false
		for _, b := range slices.Backward(f.blocks) {
			if live := walk(b, false); live != needed[b] {
				needed[b], changed = live, true
			}
		}
	}
	for _, b := range f.blocks {
		walk(b, true)
	}
}

func (e effect) isDead(live places) bool {
	return e.pure && !e.writes.overlaps(live)
}

// removeDeadCode deletes pure instructions whose result nothing needs, and reports whether there were any.
func (f *function) removeDeadCode() (removed bool) {
	f.eachInstruction(func(ins *asm.Instruction, effect effect, live places) {
		if effect.isDead(live) {
			ins.OpCode, removed = asm.InvalidOpCode, true
		}
	})
	for _, b := range f.blocks {
		b.body = slices.DeleteFunc(b.body, func(ins asm.Instruction) bool { return ins.OpCode == asm.InvalidOpCode })
	}
	return removed
}
