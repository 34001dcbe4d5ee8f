/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The range index: maps addresses or interface indexes to values with a few array reads. */
#pragma once

#include "state.h"

static __always_inline u32 range_step(u32 entry, u64 high, u64 low)
{
	const struct range_node *node = table_at(entry & ~RANGE_NODE);
	u64 key = node->low_half ? low : high;
	u64 index = 0;

	if (key >= node->base) {
		index = (key - node->base) >> node->shift;
		index = index < node->last ? index + 1 : node->last;
	}
	return *(const u32 *)table_at(node->entries + index * sizeof(u32));
}

/* Keys are in host order. */
static __always_inline u32 range_lookup(u32 entry, u32 depth, u64 high, u64 low)
{
	/* Apart from the loop, the first step's node is a load-time constant. */
	if (entry & RANGE_NODE)
		entry = range_step(entry, high, low);
#pragma nounroll
	for (u32 step = 1; step < depth && (entry & RANGE_NODE); step++)
		entry = range_step(entry, high, low);
	return entry;
}
