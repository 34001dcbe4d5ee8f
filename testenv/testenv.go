// Package testenv builds test hosts out of network namespaces, and runs the real binary on them.
// The tests, the demo and the benchmark all stand on it.
package testenv

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// T is the part of testing.T that this package uses.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// Check fails on an error.
func Check(t T, err error) {
	if err != nil {
		t.Helper()
		t.Fatalf("%v", err)
	}
}

// Eventually fails unless the condition comes to hold within a generous time.
func Eventually(t T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// Script is a T for a program that is not a test.
type Script struct {
	cleanups []func()
}

// Helper does nothing.
func (*Script) Helper() {}

// Cleanup adds to what Close does.
func (s *Script) Cleanup(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

// Fatalf ends the program.
func (s *Script) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	s.Close()
	os.Exit(1)
}

// Close runs the cleanups, last first.
func (s *Script) Close() {
	cleanups := s.cleanups
	s.cleanups = nil
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
}

// ThreadTime returns the CPU time that the calling thread has used.
func ThreadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // cannot fail for this clock
	return time.Duration(now.Nano())
}

// OnCPU runs the function on a thread of its own, bound to the nth CPU that the process may use.
func OnCPU(n int, run func() error) error {
	return onOwnThread(func() error {
		var allowed, one unix.CPUSet
		if err := unix.SchedGetaffinity(0, &allowed); err != nil {
			return err
		}
		for cpu, seen := 0, 0; seen < allowed.Count(); cpu++ {
			if !allowed.IsSet(cpu) {
				continue
			}
			if seen++; seen > n {
				one.Set(cpu)
				if err := unix.SchedSetaffinity(0, &one); err != nil {
					return err
				}
				return run()
			}
		}
		return fmt.Errorf("this needs %d CPUs, and there are %d", n+1, allowed.Count())
	})
}

// The main thread cannot end, so keep onOwnThread off it.
func init() { runtime.LockOSThread() }

// onOwnThread runs the function on a thread that ends with it, so that it may change the thread freely.
func onOwnThread(run func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- run()
	}()
	return <-done
}
