/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Finds the rules that match a packet. Each term of the packet selects a row, a bitmap of rules,
 * and the rules that are in all of those rows match. Cost follows the matches, not the policy.
 *
 * In most policies one term, such as the port, leaves only a few candidates. That term then leads:
 * it selects a list of them in place of a row, which spares the search for set bits.
 */
#pragma once

#include "packet.h"
#include "range.h"

#define MAX_ROW_WORDS (MAX_RULES / 64)
#define PORTS 65536

struct row {
	u64 summary; /* a bit for each word that is not zero */
	u64 words[MAX_ROW_WORDS];
};

/* A walk through the matching rules, in order. */
struct matches {
	u64 words_left;
	u64 rules_left; /* of the present word */
	/* The place in the lead's list; else the word's first rule; or, with no terms, a rule. */
	u32 next;
	u32 rows[TERMS]; /* table offsets */
};

static __always_inline const struct interface *interface_of(const struct xdp_md *ctx)
{
	return table_at(
	    range_lookup(config.interfaces, config.interface_depth, ctx->ingress_ifindex, 0));
}

static __always_inline u32 direct_row(u32 table, u64 value, u64 values)
{
	/* Linux 6.1 forgets the width of a number that has been on the stack. */
	barrier_var(value);
	return ((const u32 *)table_at(table))[value % values];
}

static __always_inline u32 address_row(u32 index, const union address *address)
{
	return range_lookup(index, config.address_depth, bpf_be64_to_cpu(address->halves[0]),
	                    bpf_be64_to_cpu(address->halves[1]));
}

static __always_inline u32 row_for(enum term term, const struct packet *packet,
                                   const struct interface *interface)
{
	switch (term) {
	case TERM_KIND:
		return direct_row(config.kinds, packet->kind, KINDS);
	case TERM_PORT:
		return direct_row(config.ports, packet->port, PORTS);
	case TERM_SOURCE_PORT:
		return direct_row(config.source_ports, packet->source_port, PORTS);
	case TERM_SOURCE:
		return address_row(packet->ipv6 ? config.sources[1] : config.sources[0],
		                   &packet->source);
	case TERM_DESTINATION:
		return address_row(packet->ipv6 ? config.destinations[1] : config.destinations[0],
		                   &packet->destination);
	default:
		return interface->row;
	}
}

#define for_each_term_in(term, set)                                                                \
	_Pragma("unroll") for (int term = 0; term < TERMS; term++) if ((set) & 1 << term)

/* The AND of one u64 of each row: `at` is 0 for the summaries, and 1 + n for word n. */
static __always_inline u64 intersect(const struct matches *matches, u64 at)
{
	u64 bits = ~0ULL;

	for_each_term_in(term, config.row_terms) bits &=
	    ((const u64 *)table_at(matches->rows[term]))[at];
	return bits;
}

static __always_inline void classify(struct matches *matches, const struct packet *packet,
                                     const struct interface *interface)
{
	*matches = (struct matches){};
	for_each_term_in(term, config.row_terms) matches->rows[term] =
	    row_for(term, packet, interface);
	for_each_term_in(term, config.lead_term) matches->next = row_for(term, packet, interface);

	if (config.row_terms && !config.lead_term)
		matches->words_left = intersect(matches, 0);
}

/* Clears the lowest set bit and returns its position. BPF has no instruction for it. */
static __always_inline u64 take_lowest_bit(u64 *bits)
{
	const u64 de_bruijn = 0x03f79d71b4cb0a89;
	u64 lowest = *bits & -*bits;

	*bits ^= lowest;
	return config.bit_positions[(lowest * de_bruijn) >> 58];
}

enum step_result {
	STEP_MATCH,
	STEP_MISS,
	STEP_END,
};

static __always_inline enum step_result next_candidate(struct matches *matches, u64 *rule)
{
	*rule = *(const u16 *)table_at(matches->next);
	if (*rule >= config.rule_count)
		return STEP_END;
	matches->next += sizeof(u16);
	if (!config.row_terms)
		return STEP_MATCH;
	return likely(intersect(matches, 1 + *rule / 64) >> *rule % 64 & 1) ? STEP_MATCH
	                                                                    : STEP_MISS;
}

static __always_inline enum step_result next_set_bit(struct matches *matches, u64 *rule)
{
	if (!matches->rules_left) {
		if (!matches->words_left)
			return STEP_END;

		u64 word = take_lowest_bit(&matches->words_left) % MAX_ROW_WORDS;

		matches->next = word * 64;
		matches->rules_left = intersect(matches, 1 + word);
		if (!matches->rules_left)
			return STEP_MISS;
	}
	*rule = matches->next + take_lowest_bit(&matches->rules_left);
	return STEP_MATCH;
}

/* False if the next step is sure to be STEP_END. */
static __always_inline bool may_match_more(const struct matches *matches)
{
	return !config.row_terms || matches->rules_left || matches->words_left;
}

/* The walk ends within config.max_steps. */
static __always_inline enum step_result next_match(struct matches *matches, u64 *rule)
{
	if (config.lead_term)
		return next_candidate(matches, rule);
	if (config.row_terms)
		return next_set_bit(matches, rule);
	*rule = matches->next++;
	return *rule < config.rule_count ? STEP_MATCH : STEP_END;
}
