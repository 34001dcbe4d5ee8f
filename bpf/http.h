/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Follows the requests on a cleartext HTTP/1.x connection, one at a time. */
#pragma once

#include "admission.h"
#include "reject.h"

/* Enough for the longest method and its space, or for "HTTP/1.1 503". */
#define LINE_START_BYTES 12
#define TEXT4(a, b, c, d) ((u32)(a) | (u32)(b) << 8 | (u32)(c) << 16 | (u32)(d) << 24)

union line_start {
	u8 bytes[LINE_START_BYTES];
	u32 words[LINE_START_BYTES / 4];
};

enum method {
	NO_METHOD,
	METHOD_BODILESS,
	METHOD_OTHER,
	METHOD_CONNECT,
};

static __always_inline bool read_line_start(struct __sk_buff *skb, const struct sighting *seen,
                                            union line_start *line)
{
	return seen->payload_bytes >= sizeof(*line) &&
	       !bpf_skb_load_bytes(skb, seen->payload, line, sizeof(*line));
}

/* A method is three or more capitals and then a space. */
static __always_inline bool starts_with_word(const union line_start *line)
{
	for (int i = 0; i < LINE_START_BYTES; i++)
		if (line->bytes[i] < 'A' || line->bytes[i] > 'Z')
			return i >= 3 && line->bytes[i] == ' ';
	return false;
}

/* Returns enum method. */
__noinline int method_of(struct __sk_buff *skb, const struct sighting *seen)
{
	union line_start line;

	if (!seen || !read_line_start(skb, seen, &line))
		return NO_METHOD;
	switch (line.words[0]) {
	case TEXT4('G', 'E', 'T', ' '):
		return METHOD_BODILESS;
	case TEXT4('P', 'R', 'I', ' '): /* HTTP/2 */
		return NO_METHOD;
	}

	if (!starts_with_word(&line))
		return NO_METHOD;
	switch (line.words[0]) {
	case TEXT4('H', 'E', 'A', 'D'):
	case TEXT4('D', 'E', 'L', 'E'):
	case TEXT4('O', 'P', 'T', 'I'):
		return METHOD_BODILESS;
	case TEXT4('C', 'O', 'N', 'N'):
		return METHOD_CONNECT;
	}
	return METHOD_OTHER;
}

/*
 * Starts the backend's clock if the request looks finished: one without a body at its blank line,
 * and any other once its body has begun. A caller that dawdles must not make the backend slow.
 */
static __always_inline void time_request(struct __sk_buff *skb, const struct sighting *seen,
                                         struct call *call)
{
	u32 ending = 0;

	if (seen->payload_bytes >= sizeof(ending))
		bpf_skb_load_bytes(skb, seen->payload + seen->payload_bytes - sizeof(ending),
		                   &ending, sizeof(ending));

	bool finished =
	    (ending == TEXT4('\r', '\n', '\r', '\n')) == !!(call->flags & CALL_BODILESS);

	call->started_ns = seen->now_ns;
	if (finished)
		WRITE_ONCE(call->deadline_ns, seen->now_ns + pool_for(seen)->slow_ns);
	else
		keep_alive(call, seen->now_ns);
	WRITE_ONCE(call->phase, finished ? PHASE_SENT : PHASE_SENDING);
}

static __always_inline bool awaits_response(u32 phase)
{
	return phase >= PHASE_SENDING && phase <= PHASE_OVERDUE;
}

static __always_inline void set_flag(struct call *call, u64 flag, bool set)
{
	if (set == !!(call->flags & flag))
		return;
	if (set)
		__sync_fetch_and_or(&call->flags, flag);
	else
		__sync_fetch_and_and(&call->flags, ~flag);
}

/* Handles new data from the caller. Returns the TC verdict. */
__noinline int on_request_data(struct __sk_buff *skb, const struct sighting *seen, u32 index)
{
	struct call *call = call_at(index);
	u32 phase = READ_ONCE(call->phase);

	if (!seen)
		return TC_PASS;
	call->caller_next = seen->seq + seen->payload_bytes;

	/* If the caller has acknowledged more, then the response went by unread. */
	if (awaits_response(phase) && !after(seen->ack, call->expected)) {
		if (phase != PHASE_OVERDUE)
			time_request(skb, seen, call);
		return TC_PASS;
	}

	enum method method = method_of(skb, seen);

	if (method == NO_METHOD) {
		keep_alive(call, seen->now_ns);
		WRITE_ONCE(call->phase, PHASE_IDLE);
		return TC_PASS;
	}
	if (!pool_for(seen)->drains && !breaker_admits(seen->slot, call->flags & CALL_PREPAID)) {
		end_call(index, seen->tag);
		return reset_both_ends(skb, seen);
	}

	set_flag(call, CALL_PREPAID, false);
	set_flag(call, CALL_BODILESS, method != METHOD_OTHER);
	set_flag(call, CALL_TUNNEL, method == METHOD_CONNECT);
	call->generation = generation_of(lease_at(seen->slot));
	call->expected = seen->ack;
	time_request(skb, seen, call);
	return TC_PASS;
}

/* Returns zero if the segment does not start with a status line. */
static __always_inline u32 status_of(struct __sk_buff *skb, const struct sighting *seen)
{
	union line_start line;

	if (!read_line_start(skb, seen, &line) || line.words[0] != TEXT4('H', 'T', 'T', 'P'))
		return 0;
	return (line.bytes[9] & 0xf) * 100 + (line.bytes[10] & 0xf) * 10 + (line.bytes[11] & 0xf);
}

static __always_inline bool is_failure(const struct pool *pool, u32 status)
{
	u64 bit = bounded(status - FIRST_STATUS, 8 * sizeof(pool->failure_statuses));

	return status >= FIRST_STATUS && status <= LAST_STATUS &&
	       pool->failure_statuses[bit / 8] >> bit % 8 & 1;
}

/*
 * Handles a segment from the backend while a request waits. The status is read only where the
 * response must start, since a body can look like a status line.
 */
__noinline int on_response(struct __sk_buff *skb, const struct sighting *seen, u32 index)
{
	const u32 switching_protocols = 101;
	struct call *call = call_at(index);
	u32 phase = READ_ONCE(call->phase);

	if (!seen || !awaits_response(phase))
		return 0;
	if (!seen->payload_bytes || seen->seq != call->expected) {
		if (phase == PHASE_SENT && !after(call->caller_next, seen->ack))
			move_on(call, phase, PHASE_RECEIVED);
		return 0;
	}

	const struct pool *pool = pool_for(seen);
	u32 status = status_of(skb, seen);

	if (status / 100 == 1 && status != switching_protocols) {
		/* The final response may be in this segment too, so only more of the request
		 * restarts the clock. */
		call->expected += seen->payload_bytes;
		if (phase != PHASE_OVERDUE && move_on(call, phase, PHASE_SENDING))
			keep_alive(call, seen->now_ns);
		return 0;
	}

	bool tunnel =
	    status == switching_protocols || (call->flags & CALL_TUNNEL && status / 100 == 2);

	keep_alive(call, seen->now_ns);
	if (!move_on(call, phase, tunnel ? PHASE_OPAQUE : PHASE_IDLE) || !status ||
	    phase == PHASE_OVERDUE)
		return 0;
	if (unlikely(is_failure(pool, status)))
		record_fault(call, FAULT_STATUS, status);
	else if (phase == PHASE_SENDING)
		record_success(call);
	else
		record_answer(call, pool, seen->now_ns);
	return 0;
}
