// Fixed-base scalar multiplication from a table of windows, with output in either encoding. Only the test set-up
// and the self-test need it.
#pragma once

#include "bases.cuh"
#include "inverse.cuh"

// table[w << width | d] is d * 2^(w * width) times the point; `width` divides 32. Each thread inverts for its one
// point, since a batch of points would need a large stack, for which CUDA sets aside memory on every thread of the card.
template <class F>
INLINE void multiples(const Affine<F>* table, u32 width, const Fr* scalars, u32 count, u32 is_standard, Affine<F>* out) {
    u32 i = thread_index();
    if (i >= count) return;
    Fr scalar = scalars[i].from_montgomery();
    Xyzz<F> sum = Xyzz<F>::infinity();
#pragma unroll 1
    for (u32 bit = 0; bit < 256; bit += width) {
        u32 digit = scalar.limbs[bit / 32] >> bit % 32 & ((1u << width) - 1);
        sum.add(table[bit / width << width | digit]);
    }
    Affine<F> point = sum.affine(sum.is_infinity() ? F::zero() : inverse_of(sum.zzz));
    out[i] = is_standard ? encoded(point) : point;
}

KERNEL multiples_g1(const Affine<Fp>* table, u32 width, const Fr* scalars, u32 count, u32 is_standard, Affine<Fp>* out) {
    multiples(table, width, scalars, count, is_standard, out);
}

KERNEL multiples_g2(const Affine<Fp2>* table, u32 width, const Fr* scalars, u32 count, u32 is_standard, Affine<Fp2>* out) {
    multiples(table, width, scalars, count, is_standard, out);
}
