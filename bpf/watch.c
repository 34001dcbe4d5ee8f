//go:build ignore

/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The TC programs, which run only while the policy has pools. They treat both directions alike:
 * a packet is to a backend or from one, whether that is this host, behind it, or dialled by it.
 */
#include "tcp.h"
#include "udp.h"
#include "parse_plain.h"

char _license[] SEC("license") = "Dual MIT/GPL";

static __always_inline bool is_unreachable(const struct general_packet *parsed)
{
	if (parsed->packet.ipv6)
		return parsed->packet.kind == IPPROTO_ICMPV6 &&
		       parsed->icmp_type == ICMP6_UNREACHABLE;
	return parsed->packet.kind == IPPROTO_ICMP && parsed->icmp_type == ICMP_UNREACHABLE &&
	       parsed->icmp_code != ICMP_FRAGMENTATION_NEEDED;
}

/* Fills in the backend and the tag, if one end of the packet is a backend. */
__noinline int identify(struct sighting *seen, bool to_backend)
{
	if (!seen)
		return false;

	const struct packet *packet = &seen->parsed.packet;
	const union address *backend = to_backend ? &packet->destination : &packet->source;
	const union address *caller = to_backend ? &packet->source : &packet->destination;
	int slot = find_backend(packet, backend, to_backend ? packet->port : packet->source_port);

	if (slot == NO_BACKEND)
		return false;
	seen->slot = slot;
	seen->tag = call_tag(caller, to_backend ? packet->source_port : packet->port, slot);
	seen->now_ns = coarse_ns();
	return true;
}

/* An ICMP error quotes the IP header and the first eight bytes after it. */
__noinline int on_icmp_error(struct __sk_buff *skb, struct sighting *seen)
{
	struct tcp_header quoted;

	if (!seen)
		return 0;

	struct general_packet *parsed = &seen->parsed;

	parsed->offset += ICMP_HEADER_BYTES;
	if (!(parsed->packet.ipv6 ? parse_ipv6(skb, parsed) : parse_ipv4(skb, parsed)) ||
	    !is_tcp_or_udp(&parsed->packet) || !read_header(skb, parsed, &quoted, UDP_HEADER_BYTES))
		return 0;
	parsed->packet.source_port = quoted.source_port;
	parsed->packet.port = quoted.port;
	if (!identify(seen, true) || is_marked(skb, seen))
		return 0;
	if (config.any_udp_pool && pool_for(seen)->protocol == POOL_UDP)
		return on_backend_datagram(skb, seen, true);

	int index = find_call(seen->tag);

	if (index != NO_CALL && call_at(index)->caller_next == bpf_ntohl(quoted.seq) + 1 &&
	    take_answer(skb, seen, call_at(index)))
		fail_attempt(seen, index, FAULT_UNREACHABLE);
	return 0;
}

static __always_inline bool read_segment(struct __sk_buff *skb, struct sighting *seen)
{
	struct tcp_header tcp;

	if (!read_header(skb, &seen->parsed, &tcp, sizeof(tcp)))
		return false;
	seen->seq = bpf_ntohl(tcp.seq);
	seen->ack = bpf_ntohl(tcp.ack);
	seen->tcp_flags = tcp.flags;
	seen->payload = seen->parsed.offset + (tcp.words >> 4) * 4;
	seen->payload_bytes = seen->parsed.end - seen->payload;
	return tcp.words >> 4 >= sizeof(tcp) / 4 && seen->payload <= seen->parsed.end;
}

__noinline int parse_sighting(struct __sk_buff *skb, struct sighting *seen)
{
	return seen && parse_general(skb, &seen->parsed) == PARSED;
}

__noinline int observe(struct __sk_buff *skb, bool egress)
{
	struct sighting seen = {.egress = egress};

	if (!parse_sighting(skb, &seen))
		return TC_PASS;
	if (unlikely(is_unreachable(&seen.parsed))) {
		on_icmp_error(skb, &seen);
		return TC_PASS;
	}
	if (!is_tcp_or_udp(&seen.parsed.packet))
		return TC_PASS;

	bool to_backend = identify(&seen, true);

	if ((!to_backend && !identify(&seen, false)) || is_marked(skb, &seen))
		return TC_PASS;
	if (to_backend)
		mark(skb, &seen);

	if (config.any_udp_pool && pool_for(&seen)->protocol == POOL_UDP) {
		if (to_backend)
			return on_caller_datagram(skb, &seen);
		on_backend_datagram(skb, &seen, false);
	} else if (read_segment(skb, &seen)) {
		if (to_backend)
			return on_caller_segment(skb, &seen);
		on_backend_segment(skb, &seen);
	}
	return TC_PASS;
}

static __always_inline bool is_bystander(const struct packet *packet)
{
	return !is_tcp_or_udp(packet) ||
	       (!may_be_backend(packet, &packet->destination, packet->port) &&
	        !may_be_backend(packet, &packet->source, packet->source_port));
}

/* Nearly every packet that belongs to no pool leaves here, without a call. */
static __always_inline int watch(struct __sk_buff *skb, bool egress)
{
	const void *next = (const void *)(long)skb->data;
	const void *end = (const void *)(long)skb->data_end;
	struct packet packet;
	__be16 ethertype = parse_plain_ethernet(&packet, &next, end);

	if (likely(ethertype == bpf_htons(ETH_P_IP) && parse_plain_ipv4(&packet, next, end) &&
	           is_bystander(&packet)))
		return TC_PASS;
	if (likely(ethertype == bpf_htons(ETH_P_IPV6) && parse_plain_ipv6(&packet, next, end) &&
	           is_bystander(&packet)))
		return TC_PASS;

	int verdict = observe(skb, egress);

	sweep_if_neglected();
	return verdict;
}

SEC("tc")
int xdplimit_in(struct __sk_buff *skb)
{
	return watch(skb, false);
}

SEC("tc")
int xdplimit_out(struct __sk_buff *skb)
{
	return watch(skb, true);
}

/* Attached to nothing. The daemon runs it, to find timeouts and slow calls. */
SEC("tc")
int xdplimit_sweep(__attribute__((unused)) struct __sk_buff *skb)
{
	return sweep_calls(coarse_ns());
}
