package policy

import (
	"errors"
	"fmt"
	"slices"
)

var errTooManyValues = fmt.Errorf("the rules match on more than %d addresses and ports in all: merge some into prefixes or ranges",
	MaxMatchValues)

func (p Policy) checkSize() error {
	if len(p.Rules) > MaxRules {
		return fmt.Errorf("a policy may have at most %d rules: merge some, since one rule can match many ports and prefixes", MaxRules)
	}
	values := 0
	for i := range p.Rules {
		values += p.Rules[i].Match.values()
	}
	if values > MaxMatchValues {
		return errTooManyValues
	}
	return nil
}

// check finds keys that are missing or contradict each other, and names the one to blame.
func (r Rule) check() (key string, err error) {
	if r.Name == "" {
		return "name", errors.New("the rule has no name: add one, such as `name: dns`")
	}
	switch {
	case r.Rate.Period == 0:
		key, err = "rate", errors.New("it has no rate: give one, such as 200/s")
	case r.Per == PerAll && r.Prefix != PrefixLengths{}:
		key, err = "prefix", errors.New("`per: all` is one bucket, so prefix has no meaning: remove it")
	default:
		if key, err = "burst", r.checkBurst(); err == nil {
			key, err = "match", r.Match.check()
		}
	}
	if err != nil {
		return key, fmt.Errorf("rule %s: %w", r.Name, err)
	}
	return "", nil
}

func (r Rule) checkBurst() error {
	const secondsInYear = 365.25 * 24 * 3600
	burst := float64(r.effectiveBurst())
	switch {
	case r.Rate.Amount == 0:
		return nil
	case r.Rate.Unit == Packets && r.Burst.inBytes:
		return fmt.Errorf("burst %v is in bytes but rate %v is in packets: write the burst as a number of packets", r.Burst, r.Rate)
	case r.Rate.Unit == Bytes && burst < FullFrameBytes:
		return fmt.Errorf("a burst of %.0f bytes is less than one frame, which could never pass: write %dB or more", burst, FullFrameBytes)
	case r.Rate.Unit == Packets && burst > maxBurstPackets, burst > maxBurstBytes:
		return fmt.Errorf("a burst of %.0f %s is too large: write one of at most 10G packets or 10TB", burst, r.Rate.Unit)
	case burst/r.Rate.PerSecond() > maxRefillYears*secondsInYear:
		return fmt.Errorf("a burst of %.0f takes over %d years to refill at %v: lower the burst or raise the rate", burst, maxRefillYears, r.Rate)
	}
	return nil
}

func (m Match) check() error {
	for _, protocol := range m.Protocols {
		if m.NeedsPorts() && !HasPorts(protocol.number) {
			return fmt.Errorf("protocol %v has no ports: remove the ports, or give it a rule of its own", protocol)
		}
	}
	if m.New && slices.ContainsFunc(m.Protocols, func(p Protocol) bool { return p.number != protocolTCP }) {
		return errors.New("`new` matches TCP connection attempts only: remove it, or make the protocol tcp")
	}
	return nil
}
