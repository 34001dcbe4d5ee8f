package supervisor

import (
	"time"

	"xdplimit/breaker"
	"xdplimit/controlplane/instance"
	"xdplimit/controlplane/policy"
	"xdplimit/loader"
)

// Report takes an application's word on how calls to a backend ended. A name stands for all of
// its addresses. If no pool has the backend, the error wraps instance.ErrBadRequest.
func (s *Supervisor) Report(name string, outcome breaker.Outcome, count int) (err error) {
	source, err := policy.ParseSource(name)
	if err != nil {
		return instance.UnknownBackend(name)
	}
	s.lockCurrent()
	defer s.mutex.Unlock()

	err, now := instance.UnknownBackend(name), time.Now()
	for _, address := range s.published.State.Found.Addresses(source) {
		for _, p := range s.pools {
			b := p.backends[address.String()]
			if b == nil {
				continue
			}
			if err = nil; outcome == breaker.Success {
				b.lastReportOK = now
			} else {
				b.lastFault, b.lastFaultAt, s.watched[b] = "reported", now, true
			}
			b.foldSuccesses(s.kernel.Successes(b.slot), now)
			b.Record(b.generation, outcome, count)
			s.metrics.report(b, outcome, count)
			s.publish(p)
		}
	}
	return err
}

// lockCurrent takes the lock once Run has caught up with the last change, so that a report which
// follows an apply or an override meets its result.
func (s *Supervisor) lockCurrent() {
	for deadline := time.Now().Add(idleTick + time.Second); ; time.Sleep(5 * time.Millisecond) {
		stamp := s.instance.Pins.Stamp(loader.ManifestPin)
		s.mutex.Lock()
		if s.stamp == stamp || time.Now().After(deadline) {
			return
		}
		s.mutex.Unlock()
	}
}
