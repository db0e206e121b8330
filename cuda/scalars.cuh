// The layout of an MSM's scalars. Each group of SCALAR_GROUP scalars is stored limb by limb, so that a window reads
// only the limbs with its own digits. A scalar is a two's complement integer, not in Montgomery form, whose
// magnitude is below 2^254.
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

// `value` is canonical: below the prime, and not in Montgomery form. From 2^254 up it is stored as the negative
// number value - prime.
INLINE void store_scalar(u32* scalars, u32 index, Fr value) {
    if (value.limbs[Fr::N - 1] >> 30) {
        CarryChain chain;
#pragma unroll
        for (u32 j = 0; j < Fr::N; j++) value.limbs[j] = chain.sub(value.limbs[j], ScalarPrime::modulus(j));
    }
    store_limbs(scalars, index, value);
}

// Stores canonical values as scalars. Scalar i is value `first` + i or, if `reversed_bits` is not zero, the value
// whose index is that with so many bits reversed.
KERNEL arrange_scalars(const Fr* values, u32 first, u32 count, u32 reversed_bits, u32* scalars) {
    u32 i = thread_index(), index = first + i;
    if (i >= count) return;
    store_scalar(scalars, i, fetch(values + (reversed_bits ? __brev(index) >> (32 - reversed_bits) : index)));
}
