/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Recognises the start of an HTTP/1.x request, and works out where the request will end. */
#pragma once

#include "sighting.h"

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

/* Capitals, a space, and the start of a path, of `*` or of a URL. */
static __always_inline bool is_request_line(const union line_start *line)
{
	for (int i = 0; i < LINE_START_BYTES - 1; i++) {
		u8 next = line->bytes[i + 1];

		if (line->bytes[i] < 'A' || line->bytes[i] > 'Z')
			return i >= 3 && line->bytes[i] == ' ' &&
			       (next == '/' || next == '*' || next == 'h');
	}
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
	case TEXT4('H', 'E', 'A', 'D'):
		return is_request_line(&line) ? METHOD_BODILESS : NO_METHOD;
	case TEXT4('C', 'O', 'N', 'N'):
		return line.words[1] == TEXT4('E', 'C', 'T', ' ') ? METHOD_CONNECT : NO_METHOD;
	case TEXT4('P', 'R', 'I', ' '): /* HTTP/2 */
		return NO_METHOD;
	}
	return is_request_line(&line) ? METHOD_OTHER : NO_METHOD;
}

enum {
	SCAN_CHUNK = 32,
	MAX_HEAD_BYTES = 4096,
	MAX_BODY_BYTES = 1 << 30,
	LAST_CHUNK_BYTES = 5,
};

/* What the headers say about the body. */
struct head {
	u64 recent; /* the last eight bytes, newest lowest, with letters in lower case */
	u64 body_bytes;
	u64 in_length; /* the value of Content-Length is being read */
	u64 chunked;
	u64 bytes; /* of the headers and their blank line, once that is found */
};

/* As `recent` holds them. Setting the bit that lowers a letter changes CR and LF too. */
#define ENDS_LENGTH 0x2d6c656e6774683aULL  /* "-length:" */
#define ENDS_CHUNKED 0x6368756e6b65642dULL /* "chunked\r" */
#define ENDS_HEADERS 0x2d2a2d2a            /* "\r\n\r\n" */
#define LOWER_CASE 0x20

/* Returns whether the headers end in this chunk of the segment. */
__noinline int scan_chunk(struct __sk_buff *skb, const struct sighting *seen, struct head *head,
                          u32 from)
{
	u8 chunk[SCAN_CHUNK] = {};

	if (!seen || !head)
		return false;

	u64 bytes = bounded(seen->payload_bytes - from < SCAN_CHUNK ? seen->payload_bytes - from - 1
	                                                            : SCAN_CHUNK - 1,
	                    SCAN_CHUNK) +
	            1;

	if (bpf_skb_load_bytes(skb, seen->payload + from, chunk, bytes))
		return false;
#pragma nounroll
	for (u64 i = 0; i < SCAN_CHUNK; i++) {
		u64 byte = chunk[i];
		/* In memory, so that the verifier sees one state at each turn and not every
		 * history. */
		u64 recent = READ_ONCE(head->recent) << 8 | byte | LOWER_CASE;

		WRITE_ONCE(head->recent, recent);
		if (byte == '\n') {
			head->in_length = false;
			if ((u32)recent == ENDS_HEADERS) {
				head->bytes = from + i + 1;
				return true;
			}
		} else if (recent == ENDS_LENGTH) {
			head->in_length = true;
			head->body_bytes = 0;
		} else if (recent == ENDS_CHUNKED) {
			head->chunked = true;
		} else if (READ_ONCE(head->in_length) && byte - '0' < 10 &&
		           head->body_bytes < MAX_BODY_BYTES) {
			head->body_bytes = head->body_bytes * 10 + (byte - '0');
		}
	}
	return false;
}

/* Returns false unless the headers are all in this segment. */
__noinline int scan_head(struct __sk_buff *skb, const struct sighting *seen, struct head *head)
{
	if (!seen)
		return false;
#pragma nounroll
	for (u32 from = 0; from < MAX_HEAD_BYTES && from < seen->payload_bytes; from += SCAN_CHUNK)
		if (scan_chunk(skb, seen, head, from))
			return true;
	return false;
}
