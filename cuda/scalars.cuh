// An MSM's scalars. They lie limb by limb, in groups, so that a window reads only its own digits.
// Each is a plain integer below 2^254 in size, in two's complement.
#pragma once

#include "field.cuh"

constexpr u32 SCALAR_GROUP = 256;

INLINE u64 limb_position(u32 scalar, u32 limb) {
    return (u64(scalar / SCALAR_GROUP) * Fr::N + limb) * SCALAR_GROUP + scalar % SCALAR_GROUP;
}

INLINE Fr load_limbs(const u32* scalars, u32 index) {
    Fr value;
#pragma unroll
    for (u32 j = 0; j < Fr::N; j++) value.limbs[j] = scalars[limb_position(index, j)];
    return value;
}

INLINE void store_limbs(u32* scalars, u32 index, const Fr& value) {
#pragma unroll
    for (u32 j = 0; j < Fr::N; j++) scalars[limb_position(index, j)] = value.limbs[j];
}

// `value` is a plain integer below the prime.
INLINE void store_scalar(u32* scalars, u32 index, Fr value) {
    if (value.limbs[Fr::N - 1] >> 30) {
        CarryChain chain;
#pragma unroll
        for (u32 j = 0; j < Fr::N; j++) value.limbs[j] = chain.sub(value.limbs[j], ScalarPrime::modulus(j));
    }
    store_limbs(scalars, index, value);
}

// Makes scalars of plain integers. With `reversed_bits`, scalar i is the value in the bit-reversed place of i.
KERNEL arrange_scalars(const Fr* values, u32 count, u32 reversed_bits, u32* scalars) {
    u32 i = thread_index();
    if (i < count) store_scalar(scalars, i, fetch(values + (reversed_bits ? __brev(i) >> (32 - reversed_bits) : i)));
}
