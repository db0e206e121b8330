// Fixed-base scalar multiplication from a table of windows, with output in either encoding. Only the test set-up
// needs it.
#pragma once

#include "bases.cuh"
#include "inverse.cuh"

// Points that share one inversion.
constexpr u32 FIXED_BASE_BATCH = 16;

// table[w << width | d] is d * 2^(w * width) times the point; `width` divides 32.
template <class F>
INLINE void multiples(const Affine<F>* table, u32 width, const Fr* scalars, u32 count, u32 is_standard, Affine<F>* out) {
    u32 first = thread_index() * FIXED_BASE_BATCH;
    if (first >= count) return;
    u32 batch = min(count - first, FIXED_BASE_BATCH);
    Xyzz<F> points[FIXED_BASE_BATCH];
#pragma unroll 1
    for (u32 i = 0; i < batch; i++) {
        Fr scalar = scalars[first + i].from_montgomery();
        Xyzz<F> sum = Xyzz<F>::infinity();
#pragma unroll 1
        for (u32 bit = 0; bit < 256; bit += width) {
            u32 digit = scalar.limbs[bit / 32] >> bit % 32 & ((1u << width) - 1);
            sum.add(table[bit / width << width | digit]);
        }
        points[i] = sum;
    }
    to_affine<FIXED_BASE_BATCH>(points, batch, [&](u32 i, const Affine<F>& point) { out[first + i] = is_standard ? encoded(point) : point; });
}

KERNEL multiples_g1(const Affine<Fp>* table, u32 width, const Fr* scalars, u32 count, u32 is_standard, Affine<Fp>* out) {
    multiples(table, width, scalars, count, is_standard, out);
}

KERNEL multiples_g2(const Affine<Fp2>* table, u32 width, const Fr* scalars, u32 count, u32 is_standard, Affine<Fp2>* out) {
    multiples(table, width, scalars, count, is_standard, out);
}
