// Package peers holds the BPF programs that tests and benchmarks run beside the product.
package peers

import (
	"cmp"
	"runtime"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"xdplimit/testenv"
)

// ipv4SourceOffset is where the source address lies in an untagged IPv4 frame.
const ipv4SourceOffset = 26

func load(t testenv.T, packetsPerSecond uint64, sources uint32) *PeersObjects {
	t.Helper()
	spec, err := LoadPeers()
	testenv.Check(t, err)
	var objects PeersObjects
	testenv.Check(t, cmp.Or(
		spec.Variables[PeersVarPacketsPerSecond].Set(packetsPerSecond),
		spec.Variables[PeersVarSourceCount].Set(sources),
		spec.Variables[PeersVarSourceOffset].Set(uint32(ipv4SourceOffset)),
		spec.LoadAndAssign(&objects, nil)))
	t.Cleanup(func() { objects.Close() })
	return &objects
}

// Empty returns a program that drops every frame unread.
func Empty(t testenv.T) *ebpf.Program {
	return load(t, 0, 0).EmptyDrop
}

// Textbook returns the usual XDP limiter, with a burst of one second.
func Textbook(t testenv.T, packetsPerSecond uint64) *ebpf.Program {
	return load(t, packetsPerSecond, 0).Textbook
}

// Scatter returns a program that gives an IPv4 frame one of that many sources, at random, and then
// runs the subject. Every such program draws the same sequence.
func Scatter(t testenv.T, subject *ebpf.Program, sources uint32) *ebpf.Program {
	t.Helper()
	objects := load(t, 0, sources)
	testenv.Check(t, objects.Subject.Put(uint32(0), subject))
	return objects.Scatter
}

// Repeat runs the program on the frame exactly that many times, and returns the CPU time taken.
func Repeat(program *ebpf.Program, frame []byte, times int) (time.Duration, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// A signal would make the library start the run again.
	var all, before unix.Sigset_t
	for i := range all.Val {
		all.Val[i] = ^all.Val[i]
	}
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &all, &before); err != nil {
		return 0, err
	}

	// The kernel's own figure is in whole nanoseconds, and wall time includes two RCU waits.
	start := testenv.ThreadTime()
	_, err := program.Run(&ebpf.RunOptions{Data: frame, Repeat: uint32(times)})
	return testenv.ThreadTime() - start, cmp.Or(err, unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil))
}
