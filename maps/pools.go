package maps

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"xdplimit/bpf"
)

// PoolMap is one of the maps that exist while a policy has pools.
type PoolMap string

// The maps.
const (
	LeaseMap       PoolMap = "leases"
	ObservationMap PoolMap = "observed"
	CallMap        PoolMap = "calls"
	EventMap       PoolMap = "events"
)

// PoolMaps lists them.
var PoolMaps = []PoolMap{LeaseMap, ObservationMap, CallMap, EventMap}

const eventRingBytes = 256 << 10

func (m PoolMap) spec() *ebpf.MapSpec {
	name := "xdplimit_" + string(m)
	switch m {
	case LeaseMap:
		return regionSpec(name, uint32(unsafe.Sizeof(bpf.KernelLeases{})), unix.BPF_F_MMAPABLE)
	case ObservationMap:
		return regionSpec(name, uint32(unsafe.Sizeof(bpf.KernelObservations{})), unix.BPF_F_MMAPABLE)
	case CallMap:
		return regionSpec(name, uint32(unsafe.Sizeof(bpf.KernelCallTable{})), unix.BPF_F_MMAPABLE)
	default:
		return &ebpf.MapSpec{Name: name, Type: ebpf.RingBuf, MaxEntries: eventRingBytes}
	}
}

// New creates the map, empty.
func (m PoolMap) New() (Region, error) {
	return newMap(m.spec())
}

// Check reports whether a pinned map is this one. Its error wraps ErrLayout.
func (m PoolMap) Check(region Region) error {
	if m.spec().Compatible(region.Map) != nil {
		return fmt.Errorf("%s: %w", m, ErrLayout)
	}
	return nil
}

// PoolState is the open maps.
type PoolState map[PoolMap]Region

// Close closes them.
func (s PoolState) Close() {
	for _, region := range s {
		region.Close()
	}
}

// Breakers is the leases and the observations, mapped into memory.
type Breakers struct {
	leases       *bpf.KernelLeases
	observations *bpf.KernelObservations
	mapped       [][]byte
}

// Breakers maps them. They stay valid until their own Close.
func (s PoolState) Breakers() (*Breakers, error) {
	leases, err := s[LeaseMap].mmap(readWrite)
	if err != nil {
		return nil, err
	}
	observations, err := s[ObservationMap].mmap(readWrite)
	if err != nil {
		return nil, errors.Join(err, unix.Munmap(leases))
	}
	return &Breakers{
		leases:       (*bpf.KernelLeases)(unsafe.Pointer(unsafe.SliceData(leases))),
		observations: (*bpf.KernelObservations)(unsafe.Pointer(unsafe.SliceData(observations))),
		mapped:       [][]byte{leases, observations},
	}, nil
}

// Close unmaps them.
func (b *Breakers) Close() error {
	return errors.Join(unix.Munmap(b.mapped[0]), unix.Munmap(b.mapped[1]))
}

// Reset clears these slots, which no running program may be using.
func (b *Breakers) Reset(poolSlots, backendSlots []int) {
	for _, slot := range poolSlots {
		b.observations.Pools[slot] = bpf.KernelPoolCounters{}
	}
	for _, slot := range backendSlots {
		b.observations.Backends[slot], b.leases.Backends[slot] = bpf.KernelBackendCounters{}, bpf.KernelLease{}
	}
}
