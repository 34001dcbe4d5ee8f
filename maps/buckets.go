package maps

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"xdplimit/bpf"
)

type sharedBuckets [bpf.KernelBoundsSHARED_SLOTS]bpf.KernelSharedBucket

const (
	sharedBytes = uint32(unsafe.Sizeof(sharedBuckets{}))
	setBytes    = uint32(unsafe.Sizeof(bpf.KernelSet{}))
)

// BucketBytes is the memory that one bucket takes.
const BucketBytes = uint32(unsafe.Sizeof(bpf.KernelWay{}))

// Buckets holds every rule's debts: the buckets of `per: all` rules, then the table of sets.
type Buckets struct {
	Region
}

// NewBuckets creates an empty table. Its size must be a power of two.
func NewBuckets(size uint32) (Buckets, error) {
	region, err := newRegion("xdplimit_bucket", sharedBytes+size, unix.BPF_F_MMAPABLE)
	return Buckets{region}, err
}

// AsBuckets checks that a pinned map is a bucket table. Its error wraps ErrLayout.
func AsBuckets(region Region) (Buckets, error) {
	buckets := Buckets{region}
	if !region.isMappable() || region.ValueSize() < sharedBytes+setBytes || bits.OnesCount32(buckets.Size()) != 1 {
		return Buckets{}, fmt.Errorf("bucket table: %w", ErrLayout)
	}
	return buckets, nil
}

// Size returns the bytes in the table of sets.
func (b Buckets) Size() uint32 {
	return b.ValueSize() - sharedBytes
}

func (b Buckets) sets(memory unsafe.Pointer) []bpf.KernelSet {
	return unsafe.Slice((*bpf.KernelSet)(unsafe.Add(memory, sharedBytes)), b.Size()/setBytes)
}

// ResetShared fills the shared buckets in these slots, which no running program may be using.
func (b Buckets) ResetShared(slots []int) error {
	if len(slots) == 0 {
		return nil
	}
	return b.view(readWrite, func(memory unsafe.Pointer) {
		for _, slot := range slots {
			(*sharedBuckets)(memory)[slot].FullAt = 0
		}
	})
}

// Resized returns a table of another size with the same debts. Where a smaller one has no room,
// buckets that have refused a packet are kept first.
func (b Buckets) Resized(size uint32) (Buckets, error) {
	resized, err := NewBuckets(size)
	if err != nil {
		return Buckets{}, err
	}
	var inner error
	outer := b.view(unix.PROT_READ, func(from unsafe.Pointer) {
		inner = resized.view(readWrite, func(to unsafe.Pointer) {
			*(*sharedBuckets)(to) = *(*sharedBuckets)(from)
			rehash(b.sets(from), resized.sets(to))
		})
	})
	if err := cmp.Or(outer, inner); err != nil {
		resized.Close()
		return Buckets{}, err
	}
	return resized, nil
}

func rehash(from, to []bpf.KernelSet) {
	const refused = uint64(bpf.KernelTagBitTAG_REFUSED)
	for i := range from {
		for _, way := range from[i].Ways {
			if way.Tag == 0 {
				continue
			}
			ways := to[way.Tag>>bpf.KernelTagBitTAG_HOME_SHIFT/uint64(setBytes)%uint64(len(to))].Ways[:]
			room := slices.IndexFunc(ways, func(w bpf.KernelWay) bool { return w.Tag == 0 })
			if room < 0 && way.Tag&refused != 0 {
				room = slices.IndexFunc(ways, func(w bpf.KernelWay) bool { return w.Tag&refused == 0 })
			}
			if room >= 0 {
				ways[room] = way
			}
		}
	}
}
