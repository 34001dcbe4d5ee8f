package maps

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// ErrLayout means that a map does not have the shape that this version gives it.
var ErrLayout = errors.New("unexpected layout")

// Region is a map of one large value, which both the program and Go address directly.
type Region struct {
	*ebpf.Map
}

func regionSpec(name string, size, flags uint32) *ebpf.MapSpec {
	return &ebpf.MapSpec{Name: name, Type: ebpf.Array, KeySize: 4, ValueSize: size, MaxEntries: 1, Flags: flags}
}

func newRegion(name string, size, flags uint32) (Region, error) {
	return newMap(regionSpec(name, size, flags))
}

func newMap(spec *ebpf.MapSpec) (Region, error) {
	m, err := ebpf.NewMap(spec)
	if err != nil {
		return Region{}, fmt.Errorf("create map %s: %w", spec.Name, err)
	}
	return Region{m}, nil
}

// NewConstant returns a frozen region, whose contents the verifier treats as constants.
func NewConstant(name string, contents []byte) (Region, error) {
	region, err := newRegion(name, uint32(len(contents)), unix.BPF_F_RDONLY_PROG)
	if err != nil {
		return Region{}, err
	}
	if err = region.Put(uint32(0), contents); err == nil {
		err = region.Freeze()
	}
	if err != nil {
		region.Close()
		return Region{}, fmt.Errorf("fill map %s: %w", name, err)
	}
	return region, nil
}

// Contents returns a copy of the region.
func (r Region) Contents() ([]byte, error) {
	contents, err := r.LookupBytes(uint32(0))
	if err != nil {
		return nil, fmt.Errorf("read %v: %w", r.Map, err)
	}
	return contents, nil
}

func (r Region) isMappable() bool {
	return r.Type() == ebpf.Array && r.MaxEntries() == 1 && r.Flags() == unix.BPF_F_MMAPABLE
}

// view maps the region for the length of the call, so that an idle process holds none of it.
func (r Region) view(protection int, use func(memory unsafe.Pointer)) error {
	memory, err := r.mmap(protection)
	if err != nil {
		return err
	}
	use(unsafe.Pointer(unsafe.SliceData(memory)))
	return unix.Munmap(memory)
}

const readWrite = unix.PROT_READ | unix.PROT_WRITE

func (r Region) mmap(protection int) ([]byte, error) {
	memory, err := unix.Mmap(r.FD(), 0, int(r.ValueSize()), protection, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %v into memory: %w", r.Map, err)
	}
	return memory, nil
}
