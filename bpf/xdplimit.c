//go:build ignore

/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The XDP program. A call costs more than the whole of the common path, so that path is inlined,
 * and everything else goes through global functions, which the verifier reads only once.
 */
#include "classify.h"
#include "essential.h"
#include "exported.h"
#include "gate.h"
#include "limit.h"
#include "parse_plain.h"

char _license[] SEC("license") = "Dual MIT/GPL";

#define WALK_ENDED -1

/* Returns an outcome, or WALK_ENDED. */
static __always_inline int step(struct cpu_counters *cpu, struct matches *matches,
                                const struct packet *packet)
{
	u64 rule;

	switch (next_match(matches, &rule)) {
	case STEP_MATCH:
		return apply_rule(cpu, rule, packet);
	case STEP_MISS:
		return PASS_ADMITTED;
	default:
		return WALK_ENDED;
	}
}

__noinline int walk_step(struct matches *matches, const struct packet *packet)
{
	return matches && packet ? step(this_cpu_counters(), matches, packet) : WALK_ENDED;
}

static __always_inline u32 walk_to_end(struct matches *matches, const struct packet *packet,
                                       u32 steps, u32 outcome)
{
#pragma nounroll
	for (; steps < config.max_steps; steps++) {
		int result = walk_step(matches, packet);

		if (result == WALK_ENDED)
			break;
		if (result == DROP_RATE_LIMIT)
			return result;
		outcome |= result & PASS_DRY_RUN;
	}
	return outcome;
}

__noinline int admit_to_reserve(const struct packet *packet, u32 index)
{
	return packet &&
	       admit(table_at(config.reserves + index * sizeof(struct rule)), packet, true);
}

static __always_inline bool reserve_admits(const struct packet *packet, enum reserve reserve)
{
	return admit_to_reserve(packet, 2 * reserve) && admit_to_reserve(packet, 2 * reserve + 1);
}

static __always_inline enum outcome judge_general(struct xdp_md *ctx, struct general_packet *parsed,
                                                  const struct interface *interface)
{
	switch (parse_general(ctx, parsed)) {
	case NOT_IP:
		return PASS_NOT_IP;
	case MALFORMED:
		return config.enforces ? DROP_MALFORMED : PASS_MALFORMED;
	case PARSED:
		break;
	}

	/* Past its reserve, an essential packet is treated as any other. */
	enum reserve reserve = reserve_for(parsed);

	if (reserve != RESERVES && reserve_admits(&parsed->packet, reserve))
		return PASS_ESSENTIAL;

	enum gate gate =
	    may_be_ejected(&parsed->packet, interface) ? gate_for(&parsed->packet) : GATE_PASS;

	if (gate == GATE_REJECT && reserve_admits(&parsed->packet, RESERVE_REJECT))
		return DROP_BREAKER_REJECT;
	/* A flood of SYNs goes on to the rules. An ICMP error is larger than its cause, so UDP does
	 * not. */
	if (gate == GATE_DROP || (gate == GATE_REJECT && !(parsed->packet.kind & KIND_NEW)))
		return DROP_BREAKER;

	struct matches matches;

	classify(&matches, &parsed->packet, interface);
	return walk_to_end(&matches, &parsed->packet, 0, PASS_ADMITTED);
}

__noinline int limit_general(struct xdp_md *ctx)
{
	const struct interface *interface = interface_of(ctx);
	struct general_packet parsed = {};
	u32 outcome = judge_general(ctx, &parsed, interface);

	return finish(this_cpu_counters(), interface, outcome, parsed.packet.length);
}

static __always_inline int limit_plain(struct cpu_counters *cpu, const struct interface *interface,
                                       const struct packet *packet)
{
	u32 outcome = PASS_ADMITTED;
	struct matches matches;

	classify(&matches, packet, interface);
#pragma unroll
	for (u32 steps = 0; steps < INLINE_STEPS; steps++) {
		int result = steps < config.max_steps ? step(cpu, &matches, packet) : WALK_ENDED;

		if (result == WALK_ENDED)
			return finish(cpu, interface, outcome, packet->length);
		if (result == DROP_RATE_LIMIT)
			return finish(cpu, interface, DROP_RATE_LIMIT, packet->length);
		outcome |= result;
	}
	if (config.max_steps > INLINE_STEPS && may_match_more(&matches)) {
		/* Only copies go to memory, so that the steps above can work in registers. */
		struct packet copy = *packet;
		struct matches rest = matches;

		outcome = walk_to_end(&rest, &copy, INLINE_STEPS, outcome);
	}
	return finish(cpu, interface, outcome, packet->length);
}

SEC("xdp.frags")
int xdplimit(struct xdp_md *ctx)
{
	struct cpu_counters *cpu = this_cpu_counters();
	const struct interface *interface = interface_of(ctx);
	const void *next = (const void *)(long)ctx->data;
	const void *end = (const void *)(long)ctx->data_end;
	struct packet packet;
	__be16 ethertype = parse_plain_ethernet(&packet, &next, end);

	/* A copy for each family, so that its masks and keys become immediates. */
	if (likely(ethertype == bpf_htons(ETH_P_IP) && parse_plain_ipv4(&packet, next, end) &&
	           !may_be_ejected(&packet, interface)))
		return limit_plain(cpu, interface, &packet);
	if (likely(ethertype == bpf_htons(ETH_P_IPV6) && parse_plain_ipv6(&packet, next, end) &&
	           !may_be_ejected(&packet, interface)))
		return limit_plain(cpu, interface, &packet);
	return limit_general(ctx);
}
