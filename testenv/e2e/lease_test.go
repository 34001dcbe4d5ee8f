package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"xdplimit/breaker"
	"xdplimit/testenv"
)

func TestLeaseEndsWithoutTheDaemonAndANewOneCarriesOn(t *testing.T) {
	t.Parallel()
	s := newSite(t, onThisHost, false)
	backend := s.serve("breaker: {open-for: 1h}")
	s.trip(backend)
	until := s.Breaker(backend.Address).Until

	s.daemon.Stop(os.Kill)
	s.expectRefused(backend)
	s.Run("rule", "set", "other", "--rate", "1M/s")
	s.startDaemon()
	time.Sleep(4500 * time.Millisecond)
	s.expectRefused(backend)
	if b := s.Breaker(backend.Address); b.Until.Sub(until).Abs() > time.Second || b.Cause != breaker.CauseConsecutiveErrors {
		t.Errorf("open until %v became %+v", until, b)
	}

	s.daemon.Stop(os.Kill)
	killed := time.Now()
	testenv.Eventually(t, "the backend is reachable", func() bool { return s.connect(backend) == nil })
	expect(t, "within the lease", time.Since(killed) < 5*time.Second, true)
	expect(t, "state", s.Breaker(backend.Address).State, breaker.Closed)
}

func TestFullEventBufferIsCountedAndLosesNothing(t *testing.T) {
	t.Parallel()
	const calls = 9000
	s := newSite(t, dialled, false)
	backend := s.serve(fmt.Sprintf("breaker: {consecutive-errors: %d, failure-rate: 0%%}", calls))
	backend.Become(testenv.Killed)

	testenv.Check(t, s.daemon.Process.Signal(syscall.SIGSTOP))
	s.caller.Host.Do(func() error {
		for range calls {
			if _, err := net.Dial("tcp", s.target(backend.Address)); !errors.Is(err, syscall.ECONNREFUSED) {
				return fmt.Errorf("connecting to a closed port gave %w", err)
			}
		}
		return nil
	})
	expect(t, "events were lost", s.Status().Calls.LostEvents > 0, true)
	testenv.Check(t, s.daemon.Process.Signal(syscall.SIGCONT))
	s.await(fmt.Sprintf("%d errors in a row", calls))
}

func TestNewDaemonIgnoresWhatWentWrongBeforeIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, dialled, false)
	backend := s.serve(quickBreaker)
	s.daemon.Stop(os.Kill)
	backend.Become(testenv.BlackHoled)
	calling(func() { _ = s.connect(backend) }, func() { time.Sleep(300 * time.Millisecond) })
	backend.Become(testenv.Healthy)

	s.startDaemon()
	testenv.Eventually(t, "the timeouts are counted", func() bool { return s.Breaker(backend.Address).Failures >= 5 })
	time.Sleep(200 * time.Millisecond)
	s.expectNoEjection()
}
