package maps

import (
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
	"net"
	"slices"
	"strconv"
	"unsafe"

	"xdplimit/bpf"
)

// Image is a policy's constants, laid out as the program reads them.
type Image struct {
	Config []byte
	Tables []byte
	// Rules is an array, each element RuleBytes long.
	Rules []byte
}

// RuleBytes is the size of one rule.
const RuleBytes = int(unsafe.Sizeof(bpf.KernelRule{}))

// Target is where an Image will run.
type Target struct {
	Machine
	BucketBytes uint32
	// SuppliedClock makes the program read a Clock in place of the kernel's.
	SuppliedClock bool
}

// Digest identifies the image.
func (i Image) Digest() []byte {
	hash := sha256.New()
	hash.Write(i.Config)
	hash.Write(i.Tables)
	hash.Write(i.Rules)
	return hash.Sum(nil)
}

// encoder appends to the tables and fills in the config that points into them.
type encoder struct {
	*Tables
	target Target
	config bpf.KernelConfig
	out    []byte
	rules  []bpf.KernelRule
	all    RuleSet
	rows   map[RuleSet]uint32
	// listed is the rules that each lead term's shortlists may have.
	listed [termCount]RuleSet
}

// Encode lays the tables out.
func (t *Tables) Encode(target Target) Image {
	e := encoder{Tables: t, target: target, rows: map[RuleSet]uint32{}}
	e.config = bpf.KernelConfig{
		HashKeys:      [2]uint64{t.Secret.derive("hash 0") | 1, t.Secret.derive("hash 1") | 1},
		TickNs:        uint64(target.Tick),
		Cpus:          uint32(target.CPUs),
		WayMask:       target.BucketBytes - BucketBytes,
		RuleCount:     uint32(len(t.Rules)),
		MaxSteps:      uint32(len(t.Rules)),
		Enforces:      flag(t.Enforces),
		SuppliedClock: flag(target.SuppliedClock),
	}
	const deBruijn = 0x03f79d71b4cb0a89 // as in lowest_bit
	for position := range 64 {
		e.config.BitPositions[uint64(deBruijn)<<position>>58] = uint8(position)
	}

	e.encodeRules()
	e.appendReserves()
	e.chooseTerms()
	e.appendTerms()
	e.appendPools()

	// The program masks each offset, and reads at most TABLE_REACH bytes from there.
	size := 1 << bits.Len(uint(len(e.out)-1))
	e.config.TableMask = uint32(size - 1)
	e.out = append(e.out, make([]byte, size+int(bpf.KernelBoundsTABLE_REACH)-len(e.out))...)
	rules := e.ruleArray()
	return Image{Config: slices.Clone(bytesOf(&e.config)), Tables: e.out, Rules: rules}
}

// ruleArray repeats the rules up to a power of two, which leaves alike the fields that were.
func (e *encoder) ruleArray() (array []byte) {
	if len(e.rules) == 0 {
		return make([]byte, RuleBytes)
	}
	e.config.RuleMask = 1<<bits.Len(uint(len(e.rules)-1)) - 1
	for i := range int(e.config.RuleMask) + 1 {
		array = append(array, bytesOf(&e.rules[i%len(e.rules)])...)
	}
	return array
}

func (e *encoder) encodeRules() {
	for i, rule := range e.Rules {
		encoded := e.rule(rule)
		e.rules = append(e.rules, encoded)
		e.all.Put(i, true)

		e.config.AnyPerByte |= encoded.Meter.PerByte
		e.config.AnyMaxCost |= flag(rule.Limit.InBytes || rule.Limit.Amount == 0)
		e.config.AnyDryRun |= encoded.DryRun
		e.config.AnyPrecise |= flag(encoded.Meter.Traits&uint32(bpf.KernelTagBitTAG_PRECISE) != 0)
		e.config.AnyLongPrefix |= flag(encoded.Keying[IPv6].Mask[1] != 0)
		e.config.AnyPerDestination |= flag(rule.Scope == PerDestination)
		e.config.AnyPerAll |= flag(rule.Scope == PerAll)
	}
}

func (e *encoder) appendReserves() {
	e.config.Reserves = uint32(len(e.out))
	for i, reserve := range e.Reserves {
		// Whole addresses, since all of a link's hosts share fe80::/64.
		perSource := e.rule(Rule{
			Identity: "reserve " + strconv.Itoa(i), Limit: reserve.PerSource, PrefixBits: [Families]int{32, 128},
		})
		total := e.rule(Rule{Limit: reserve.Total, Scope: PerAll, SharedSlot: RuleSlots + i})
		e.append(bytesOf(&perSource))
		e.append(bytesOf(&total))
	}
}

func (e *encoder) rule(rule Rule) bpf.KernelRule {
	encoded := bpf.KernelRule{
		Meter:       rule.Limit.meter(e.target.Machine),
		CounterSlot: uint16(rule.CounterSlot),
		SharedSlot:  uint16(rule.SharedSlot),
		Scope:       uint8(rule.Scope),
		DryRun:      flag(rule.DryRun),
	}
	for family, length := range rule.PrefixBits {
		mask := net.CIDRMask(length, 128)
		encoded.Keying[family] = bpf.KernelKeying{
			Mask: [2]uint64{binary.NativeEndian.Uint64(mask), binary.NativeEndian.Uint64(mask[8:])},
			Seed: e.Secret.derive(strconv.Itoa(family) + " " + rule.Identity),
		}
	}
	return encoded
}

// append returns the offset of the value, which it aligns to eight bytes.
func (e *encoder) append(value []byte) uint32 {
	offset := len(e.out)
	e.out = append(append(e.out, value...), make([]byte, -len(value)&7)...)
	return uint32(offset)
}

func sliceBytes[T uint16 | uint32](entries []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(entries))), len(entries)*int(unsafe.Sizeof(T(0))))
}

func (s Secret) derive(purpose string) uint64 {
	sum := sha256.Sum256(append(s[:], purpose...))
	return binary.LittleEndian.Uint64(sum[:])
}

func flag(set bool) uint8 {
	if set {
		return 1
	}
	return 0
}

type sharedStruct interface {
	bpf.KernelConfig | bpf.KernelRule | bpf.KernelRangeNode | bpf.KernelInterface | bpf.KernelPool | bpf.KernelBackend | bpf.KernelEvent
}

// bytesOf views a generated struct, which has the C layout, as bytes.
func bytesOf[T sharedStruct](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}
