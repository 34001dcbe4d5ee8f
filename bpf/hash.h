/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The secret-keyed hash behind every tag. */
#pragma once

#include "state.h"

static __always_inline u64 mix(u64 value)
{
	value *= config.hash_keys[0];
	value ^= value >> 32;
	return value * config.hash_keys[1];
}
