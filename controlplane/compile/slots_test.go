package compile

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"xdplimit/controlplane/policy"
	"xdplimit/maps"
)

func TestKernelHasRoomForEveryPolicy(t *testing.T) {
	if policy.MaxRules > maps.MaxRules || 2*policy.MaxRules > maps.RuleSlots {
		t.Errorf("%d rules do not fit %d with %d slots", policy.MaxRules, maps.MaxRules, maps.RuleSlots)
	}
	if 2*policy.MaxPools > maps.PoolSlots || 2*policy.MaxBackends > maps.BackendSlots {
		t.Error("the pools do not fit")
	}
}

func TestKeysKeepTheirSlotsAndNewOnesAvoidTheOutgoing(t *testing.T) {
	const capacity = 8
	keys := rapid.SliceOfNDistinct(rapid.StringMatching("[a-l]"), 0, capacity, rapid.ID)
	rapid.Check(t, func(t *rapid.T) {
		var before Allocation
		for range 20 {
			wanted := keys.Draw(t, "keys")
			after := before.next(wanted, capacity)
			var taken []int
			for _, key := range wanted {
				slot, placed := after.Slots[key]
				old, kept := before.Slots[key]
				if !placed || slot >= capacity || slices.Contains(taken, slot) || kept && slot != old || kept == slices.Contains(after.Fresh, slot) {
					t.Fatalf("%s: %+v became %+v", key, before, after)
				}
				taken = append(taken, slot)
			}
			for _, slot := range before.Slots {
				if len(before.Slots)+len(after.Fresh) <= capacity && slices.Contains(after.Fresh, slot) {
					t.Fatalf("slot %d is reused though others are free: %+v became %+v", slot, before, after)
				}
			}
			before = after
		}
	})
}
