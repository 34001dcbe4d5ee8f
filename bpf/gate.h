/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Stops new calls to an ejected backend at XDP, ahead of the rules. All that needs the history of
 * a call happens at TC, after the rules, so that a packet which they drop is never taken for one.
 */
#pragma once

#include "backends.h"

enum gate {
	GATE_PASS,
	GATE_DROP,
	GATE_REJECT,
};

/* On loopback, TC has judged the packet on its way out. */
static __always_inline bool may_be_ejected(const struct packet *packet,
                                           const struct interface *interface)
{
	return config.backend_probes && !interface->loopback &&
	       (packet->kind & KIND_NEW || (u8)packet->kind != IPPROTO_TCP) &&
	       is_tcp_or_udp(packet) &&
	       (config.any_forced_open || READ_ONCE(all_leases()->any_open)) &&
	       may_be_backend(packet, &packet->destination, packet->port);
}

/* Returns enum gate. A dropped call is counted here, and a rejected one where it is answered. */
__noinline int gate_for(const struct packet *packet)
{
	if (!packet)
		return GATE_PASS;

	int slot = find_backend(packet, &packet->destination, packet->port);

	if (slot == NO_BACKEND || state_of(backend_at(slot), lease_at(slot)) != BREAKER_OPEN)
		return GATE_PASS;
	if (!pool_of(backend_at(slot))->drops)
		return GATE_REJECT;
	__sync_fetch_and_add(&counters_at(slot)->refused_ejected, 1);
	return GATE_DROP;
}
