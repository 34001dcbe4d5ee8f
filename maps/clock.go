package maps

import (
	"encoding/binary"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// Clock is the time as a program built with Target.SuppliedClock reads it.
type Clock struct {
	Region
	memory []byte
}

// NewClock returns a clock that stands at zero.
func NewClock() (*Clock, error) {
	region, err := newRegion("xdplimit_clock", 8, unix.BPF_F_MMAPABLE)
	if err != nil {
		return nil, err
	}
	memory, err := region.mmap(readWrite)
	if err != nil {
		region.Close()
		return nil, err
	}
	return &Clock{region, memory}, nil
}

// Set moves the clock.
func (c *Clock) Set(now time.Duration) {
	binary.NativeEndian.PutUint64(c.memory, uint64(now))
}

// Close releases the clock.
func (c *Clock) Close() error {
	return errors.Join(unix.Munmap(c.memory), c.Region.Close())
}
