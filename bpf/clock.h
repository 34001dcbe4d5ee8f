/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Time, as a bucket's tag says to read it. No value from one clock is compared with the other. */
#pragma once

#include "state.h"

static __always_inline u64 time_for(u64 traits, bool maybe_precise)
{
	u64 ns;

	if (config.supplied_clock)
		ns = supplied_time_ns;
	else if (maybe_precise && (traits & TAG_PRECISE))
		ns = bpf_ktime_get_ns();
	else
		ns = bpf_jiffies64() * config.tick_ns; /* a load, where the line above is a call */
	return ns << (traits & TAG_FINE);
}
