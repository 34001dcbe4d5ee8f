package maps

import (
	"encoding/binary"
	"maps"
	"math"
	"math/bits"
	"slices"

	"xdplimit/bpf"
)

type term = bpf.KernelTerm

const (
	termKind        = bpf.KernelTermTERM_KIND
	termPort        = bpf.KernelTermTERM_PORT
	termSourcePort  = bpf.KernelTermTERM_SOURCE_PORT
	termSource      = bpf.KernelTermTERM_SOURCE
	termDestination = bpf.KernelTermTERM_DESTINATION
	termInterface   = bpf.KernelTermTERM_INTERFACE
)

// chooseTerms turns on the terms that tell rules apart, and lets the most selective one lead
// if it leaves few enough candidates.
func (e *encoder) chooseTerms() {
	var mostRules [bpf.KernelTermTERMS]int
	note := func(t term, rules RuleSet) {
		mostRules[t] = max(mostRules[t], rules.size())
		e.config.RowTerms |= uint32(flag(rules != e.all)) << t
	}
	for _, rules := range e.Kinds {
		note(termKind, rules)
	}
	for t, lists := range map[term][][]Span{
		termPort: {e.Ports}, termSourcePort: {e.SourcePorts}, termSource: e.Sources[:], termDestination: e.Destinations[:],
	} {
		for _, spans := range lists {
			for i := range spans {
				note(t, spans[i].Rules)
			}
		}
	}
	for _, attached := range e.allInterfaces() {
		note(termInterface, attached.Rules)
	}

	// A term that is off has every rule in its rows, so it is never fewer than one that is on.
	fewest := slices.Min(mostRules[:])
	e.config.MaxSteps = uint32(fewest)
	for t, most := range mostRules {
		if most == fewest && most <= int(bpf.KernelBoundsINLINE_STEPS) && e.uses(term(t)) {
			e.config.LeadTerm = 1 << t
		}
	}
	e.config.RowTerms &^= e.config.LeadTerm
}

func (e *encoder) uses(t term) bool {
	return (e.config.RowTerms|e.config.LeadTerm)&(1<<t) != 0
}

func (e *encoder) appendTerms() {
	if e.uses(termKind) {
		var entries [Kinds]uint32
		for kind, rules := range e.Kinds {
			entries[kind] = e.selected(termKind, rules)
		}
		e.config.Kinds = e.appendEntries(entries[:])
	}
	e.config.Ports = e.portTable(termPort, e.Ports)
	e.config.SourcePorts = e.portTable(termSourcePort, e.SourcePorts)
	e.config.Sources = e.addressIndexes(termSource, e.Sources)
	e.config.Destinations = e.addressIndexes(termDestination, e.Destinations)
	e.appendInterfaces()
}

type selection struct {
	rules  RuleSet
	asList bool
}

// selected returns the offset of what a value of the term selects, storing each distinct one once.
func (e *encoder) selected(t term, rules RuleSet) uint32 {
	key := selection{rules, e.config.LeadTerm == 1<<t}
	offset, stored := e.stored[key]
	if !stored {
		words := rules[:(len(e.Rules)+63)/64]
		if key.asList {
			offset = e.append(listOf(words))
		} else {
			offset = e.append(rowOf(words))
		}
		e.stored[key] = offset
	}
	return offset
}

func listOf(words []uint64) (list []byte) {
	for i, word := range words {
		for ; word != 0; word &= word - 1 {
			list = binary.NativeEndian.AppendUint16(list, uint16(64*i+bits.TrailingZeros64(word)))
		}
	}
	return binary.NativeEndian.AppendUint16(list, uint16(MaxRules))
}

func rowOf(words []uint64) []byte {
	var summary uint64
	for i, word := range words {
		summary |= uint64(flag(word != 0)) << i
	}
	row := binary.NativeEndian.AppendUint64(nil, summary)
	for _, word := range words {
		row = binary.NativeEndian.AppendUint64(row, word)
	}
	return row
}

func (e *encoder) portTable(t term, spans []Span) uint32 {
	if !e.uses(t) {
		return 0
	}
	entries := make([]uint32, math.MaxUint16+1)
	end := len(entries)
	for _, span := range slices.Backward(spans) {
		selected, start := e.selected(t, span.Rules), int(span.From.Low)
		for port := start; port < end; port++ {
			entries[bits.ReverseBytes16(uint16(port))] = selected
		}
		end = start
	}
	return e.appendEntries(entries)
}

func (e *encoder) addressIndexes(t term, families [Families][]Span) (roots [Families]uint32) {
	if !e.uses(t) {
		return roots
	}
	for family, spans := range families {
		root := e.addressIndex(t, spans)
		roots[family] = root.offset
		e.config.AddressDepth = max(e.config.AddressDepth, root.depth)
	}
	return roots
}

// allInterfaces ends in the one that takes packets from any other device. A lone interface is
// that one itself, which spares the lookup.
func (e *encoder) allInterfaces() []Interface {
	if len(e.Interfaces) == 1 {
		return e.Interfaces
	}
	elsewhere := Interface{Rules: e.Elsewhere}
	if len(e.Interfaces) > 0 {
		elsewhere.CounterSlot = e.Interfaces[0].CounterSlot
	}
	return append(slices.Clone(e.Interfaces), elsewhere)
}

func (e *encoder) appendInterfaces() {
	var last entry
	byIndex := map[uint64]entry{}
	for _, attached := range e.allInterfaces() {
		value := bpf.KernelInterface{Row: e.selected(termInterface, attached.Rules), CounterSlot: uint32(attached.CounterSlot)}
		last = entry{offset: e.append(bytesOf(&value))}
		for _, index := range attached.Indexes {
			byIndex[uint64(index)] = last
		}
	}

	steps := []step{{0, last}}
	for _, index := range slices.Sorted(maps.Keys(byIndex)) {
		steps = appendStep(appendStep(steps, index, byIndex[index]), index+1, last)
	}
	root := e.rangeIndex(steps, false)
	e.config.Interfaces, e.config.InterfaceDepth = root.offset, root.depth
}
