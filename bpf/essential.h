/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Recognises the packets that keep a host on the network. */
#pragma once

#include "parse_general.h"

enum {
	ICMP_UNREACHABLE = 3,
	ICMP_FRAGMENTATION_NEEDED = 4,
	ICMP6_UNREACHABLE = 1,
	ICMP6_PACKET_TOO_BIG = 2,
	MLD_QUERY = 130,
	MLD_DONE = 132,
	MLD2_REPORT = 143,
	ND_ROUTER_SOLICITATION = 133,
	ND_REDIRECT = 137,
	/* Hosts ignore neighbour discovery that a router has forwarded, and so do we. */
	ND_HOP_LIMIT = 255,
	MULTICAST_HOP_LIMIT = 1,
};

static __always_inline enum reserve icmp6_reserve(u8 type, u8 hop_limit)
{
	if (type == ICMP6_PACKET_TOO_BIG)
		return RESERVE_PATH_MTU;
	if (type >= ND_ROUTER_SOLICITATION && type <= ND_REDIRECT && hop_limit == ND_HOP_LIMIT)
		return RESERVE_NEIGHBOUR;
	if (((type >= MLD_QUERY && type <= MLD_DONE) || type == MLD2_REPORT) &&
	    hop_limit == MULTICAST_HOP_LIMIT)
		return RESERVE_MULTICAST;
	return RESERVES;
}

/* Returns RESERVES for an ordinary packet. Fragments are always ordinary. */
static __always_inline enum reserve reserve_for(const struct general_packet *parsed)
{
	const struct packet *packet = &parsed->packet;

	if (packet->kind == IPPROTO_UDP && is_dhcp_port(packet->port, packet->ipv6) &&
	    is_dhcp_port(packet->source_port, packet->ipv6))
		return RESERVE_DHCP;
	if (packet->ipv6)
		return packet->kind == IPPROTO_ICMPV6
		           ? icmp6_reserve(parsed->icmp_type, parsed->hop_limit)
		           : RESERVES;
	if (packet->kind == IPPROTO_ICMP && parsed->icmp_type == ICMP_UNREACHABLE &&
	    parsed->icmp_code == ICMP_FRAGMENTATION_NEEDED)
		return RESERVE_PATH_MTU;
	if (packet->kind == IPPROTO_IGMP && parsed->hop_limit == MULTICAST_HOP_LIMIT)
		return RESERVE_MULTICAST;
	return RESERVES;
}
