/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Charges one packet to one rule. */
#pragma once

#include "buckets.h"
#include "meter.h"

/* `general` is for rules that the any_* constants do not describe. */
#define maybe(feature) (general || config.any_##feature)

static __always_inline bool admit_keyed(const struct meter *meter, u64 key, u64 now, u64 cost)
{
	struct way *way = find_way(key);
	u64 seen;

	if (likely(way)) {
		seen = READ_ONCE(way->full_at);
	} else {
		way = vacant_way(key, now, &seen);
		if (likely(!holds(READ_ONCE(way->tag), key))) {
			WRITE_ONCE(way->tag, key ^ TAG_REFUSED);

			u64 found =
			    __sync_val_compare_and_swap(&way->full_at, seen, key + now + cost);

			if (likely(found == seen))
				return true;
		}
		seen = READ_ONCE(way->full_at);
	}

	if (spend(meter, &way->full_at, seen, key + now, cost))
		return true;
	/* With a small burst, debt alone cannot tell an abuser from a newcomer. */
	if (unlikely(READ_ONCE(way->tag) != key))
		__sync_val_compare_and_swap(&way->tag, key ^ TAG_REFUSED, key);
	return false;
}

static __always_inline bool admit(const struct rule *rule, const struct packet *packet,
                                  bool general)
{
	const struct meter *meter = &rule->meter;
	u64 cost = cost_of(meter, packet->length, maybe(per_byte));

	if (maybe(max_cost) && unlikely(cost > meter->max_cost))
		return false;

	u64 now = time_for(meter->traits, maybe(precise));

	if (maybe(per_all) && rule->scope == PER_ALL) {
		u64 slot = rule->shared_slot;

		if (unlikely(slot >= SHARED_SLOTS))
			return true;

		u64 *full_at = &bucket_table()->shared[slot].full_at;
		u64 seen = READ_ONCE(*full_at);

		return spend(meter, full_at, seen, now, cost);
	}

	union address address = packet->source;

	if (maybe(per_destination) && rule->scope == PER_DESTINATION)
		address = packet->destination;

	u64 key =
	    key_for(&rule->keying[packet->ipv6 & 1], &address, meter->traits, maybe(long_prefix));

	return admit_keyed(meter, key, now, cost);
}

/* Returns PASS_ADMITTED, PASS_DRY_RUN or DROP_RATE_LIMIT, and counts it against the rule. */
static __always_inline enum outcome apply_rule(struct cpu_counters *cpu, u64 index,
                                               const struct packet *packet)
{
	const struct rule *rule = rule_at(index);

	if (admit(rule, packet, false)) {
		counters_of(cpu, rule)->passed++;
		return PASS_ADMITTED;
	}
	if (config.any_dry_run && rule->dry_run) {
		counters_of(cpu, rule)->would_drop++;
		return PASS_DRY_RUN;
	}
	counters_of(cpu, rule)->dropped++;
	return DROP_RATE_LIMIT;
}
