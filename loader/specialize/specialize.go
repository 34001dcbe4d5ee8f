// Package specialize compiles load-time constants into a BPF program.
//
// The verifier removes branches that frozen maps decide, but leaves the loads that fed them, and
// the spills and arithmetic of the code that it removed. Every feature that is off would then
// cost a few instructions per packet. This package propagates the constants and deletes whatever
// no longer has an effect. The verifier checks its output like any other program.
package specialize

import (
	"fmt"

	"github.com/cilium/ebpf/asm"
)

// Constants holds the contents of frozen single-value maps, by the name that instructions refer to them by.
type Constants map[string]Constant

// Constant is the contents of one map.
type Constant struct {
	Contents []byte
	// Stride, if not zero, promises that any unknown number added to the map's own address is a
	// multiple of it. A field that is alike in all elements is then known without the index.
	Stride int
}

// Program returns instructions that behave like the given ones while the maps hold those contents.
// The entry function must come first.
func Program(program asm.Instructions, constants Constants) (asm.Instructions, error) {
	bodies := functionsOf(program)
	calls := arities(bodies)

	var out asm.Instructions
	queued := map[string]bool{program.Name(): true}
	for queue := []string{program.Name()}; len(queue) > 0; queue = queue[1:] {
		f, err := parse(bodies[queue[0]], calls)
		if err != nil {
			return nil, fmt.Errorf("specialize function %s: %w", queue[0], err)
		}
		f.propagate(constants)
		for f.simplifyJumps(); f.removeDeadCode(); {
			f.simplifyJumps()
		}
		f.packStack()
		body, err := f.emit()
		if err != nil {
			return nil, fmt.Errorf("specialize function %s: %w", queue[0], err)
		}

		out = append(out, body...)
		for _, callee := range body.FunctionReferences() {
			if !queued[callee] {
				queued[callee] = true
				queue = append(queue, callee)
			}
		}
	}
	return out, nil
}

func functionsOf(program asm.Instructions) map[string]asm.Instructions {
	bodies := map[string]asm.Instructions{}
	end := len(program)
	for i := end - 1; i >= 0; i-- {
		if name := program[i].Symbol(); name != "" {
			bodies[name], end = program[i:end], i
		}
	}
	return bodies
}
