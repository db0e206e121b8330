// Where a variable's value lies in a compact witness. The encoding must match r1cs/slot.rs.
#pragma once

#include "basics.cuh"

constexpr u32 SLOT_WIDE = 1u << 30;
constexpr u32 SLOT_OUTSIDE = 1u << 31;
constexpr u32 SLOT_INDEX = SLOT_WIDE - 1;

INLINE u32 bit_at(const u32* bits, u32 index) { return bits[index / 32] >> index % 32 & 1; }
