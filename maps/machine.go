package maps

import (
	"fmt"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// Machine is what the tables depend on besides the policy.
type Machine struct {
	CPUs int           // that may ever be online
	Tick time.Duration // of the jiffies clock
}

// ThisMachine describes the running kernel.
func ThisMachine() (Machine, error) {
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return Machine{}, fmt.Errorf("count CPUs: %w", err)
	}
	var tick unix.Timespec
	if err := unix.ClockGetres(unix.CLOCK_MONOTONIC_COARSE, &tick); err != nil {
		return Machine{}, fmt.Errorf("read the clock tick: %w", err)
	}
	return Machine{CPUs: cpus, Tick: time.Duration(tick.Nano())}, nil
}
