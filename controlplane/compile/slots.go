package compile

import (
	"xdplimit/controlplane/policy"
	"xdplimit/maps"
)

// Slots places rules and interfaces in the pinned maps. They keep their places from one policy
// to the next, which is how counters and shared buckets survive a change.
type Slots struct {
	Interfaces Allocation `json:"interfaces"` // counters, by name
	Rules      Allocation `json:"rules"`      // counters, by name
	Shared     Allocation `json:"shared"`     // buckets of `per: all` rules, by identity
}

// Allocation gives each key a slot.
type Allocation struct {
	Slots map[string]int `json:"slots"`
	// Cursor goes round, so that a freed slot rests as long as it can before it is used again.
	Cursor int `json:"cursor"`
	// Fresh is the slots that Next has just handed out. They hold whatever their last user left.
	Fresh []int `json:"-"`
}

// Next returns the slots for the policy that follows the one that has s.
func (s Slots) Next(p policy.Policy, interfaces []Interface) Slots {
	var interfaceNames, ruleNames, identities []string
	for _, attached := range interfaces {
		interfaceNames = append(interfaceNames, attached.Name)
	}
	for _, rule := range p.Rules {
		ruleNames = append(ruleNames, rule.Name)
		if rule.Per == policy.PerAll {
			identities = append(identities, identity(rule.Effective()))
		}
	}
	return Slots{
		Interfaces: s.Interfaces.next(interfaceNames, maps.InterfaceSlots),
		Rules:      s.Rules.next(ruleNames, maps.RuleSlots),
		Shared:     s.Shared.next(identities, maps.RuleSlots),
	}
}

// next avoids the slots of departing keys while there are others, since the outgoing program
// still writes to them. There must be no more keys than capacity.
func (a Allocation) next(keys []string, capacity int) Allocation {
	next := Allocation{Slots: make(map[string]int, len(keys)), Cursor: a.Cursor}
	held, taken := make([]bool, capacity), make([]bool, capacity)
	for _, slot := range a.Slots {
		held[slot] = true
	}
	for _, key := range keys {
		if slot, kept := a.Slots[key]; kept {
			next.Slots[key], taken[slot] = slot, true
		}
	}
	for _, key := range keys {
		if _, kept := a.Slots[key]; kept {
			continue
		}
		for tried := 0; taken[next.Cursor] || held[next.Cursor] && tried < capacity; tried++ {
			next.Cursor = (next.Cursor + 1) % capacity
		}
		next.Slots[key], taken[next.Cursor] = next.Cursor, true
		next.Fresh = append(next.Fresh, next.Cursor)
	}
	return next
}
