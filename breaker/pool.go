package breaker

import (
	"slices"
	"time"
)

// Pool holds the breakers of backends that stand in for each other, and caps how many are ejected.
type Pool struct {
	config      Config
	now         func() time.Time
	backends    map[string]*Breaker
	ejected     int
	timed       roster // neither closed nor forced
	waiting     roster // found at fault when there was no room
	transitions []Transition
}

// NewPool returns a pool with no backends that reads the time from now.
func NewPool(config Config, now func() time.Time) (*Pool, error) {
	pool := &Pool{now: now}
	if err := pool.SetConfig(config); err != nil {
		return nil, err
	}
	return pool, nil
}

// SetConfig replaces the settings. Breakers keep their states and end times, even under tighter caps, and their
// windows unless the size changed. A recovering backend takes its share from the new ramp, or closes if there is none.
func (p *Pool) SetConfig(config Config) error {
	if err := config.Validate(); err != nil {
		return err
	}
	now, old := p.now(), p.config
	for _, b := range p.backends {
		b.decay(now)
		if config.WindowCalls != old.WindowCalls || config.WindowTime != old.WindowTime {
			b.window = nil
		}
	}
	p.config = config
	p.config.Ramp = slices.Clone(config.Ramp)
	for _, b := range p.timed.where(func(b *Breaker) bool { return b.state == Recovering }) {
		b.fitRamp(old.Ramp[b.step], now)
	}
	p.ejectWaiting(now)
	return nil
}

// SetBackends replaces the set of backends. Survivors keep their breakers, and newcomers start closed.
// If the pool shrinks so that too many are ejected, enough of them are closed.
func (p *Pool) SetBackends(names []string) {
	old := p.backends
	p.backends = make(map[string]*Breaker, len(names))
	for _, name := range names {
		b := old[name]
		if b == nil {
			b = &Breaker{pool: p, name: name}
		}
		p.backends[name] = b
	}
	for name, b := range old {
		if p.backends[name] == nil {
			b.removed, b.unhealthy = true, false
			b.reset(Closed, time.Time{})
		}
	}
	now := p.now()
	if len(p.backends) < len(old) {
		p.readmitExcess(now)
	}
	p.ejectWaiting(now)
}

// Backend returns the named backend's breaker, or nil.
func (p *Pool) Backend(name string) *Breaker { return p.backends[name] }

// Advance ends every state and ramp step whose time is over. Closed backends that wait for nothing cost it nothing.
func (p *Pool) Advance() {
	now := p.now()
	for _, b := range p.timed.where(func(b *Breaker) bool { return b.due(now) }) {
		b.timeOut(now)
	}
	p.ejectWaiting(now)
}

// Transitions returns what has happened since the last call, oldest first. They pile up until it is called.
func (p *Pool) Transitions() []Transition {
	transitions := p.transitions
	p.transitions = nil
	return transitions
}
