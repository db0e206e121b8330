// Many multiples of one point, in the parameter files' form. Only test set-ups need them.
#pragma once

#include "bases.cuh"
#include "inverse.cuh"

// Points that share one inversion.
constexpr u32 FIXED_BASE_BATCH = 16;

// table[w << width | d] is d * 2^(w * width) times the point; `width` divides 32.
template <class F>
INLINE void multiples(const Affine<F>* table, u32 width, const Fr* scalars, u32 count, Affine<F>* out) {
    u32 first = thread_index() * FIXED_BASE_BATCH;
    if (first >= count) return;
    u32 batch = min(count - first, FIXED_BASE_BATCH);
    Xyzz<F> points[FIXED_BASE_BATCH];
    F products_before[FIXED_BASE_BATCH];
    F product = F::one();
#pragma unroll 1
    for (u32 i = 0; i < batch; i++) {
        Fr scalar = scalars[first + i].from_montgomery();
        Xyzz<F> sum = Xyzz<F>::infinity();
#pragma unroll 1
        for (u32 bit = 0; bit < 256; bit += width) {
            u32 digit = scalar.limbs[bit / 32] >> bit % 32 & ((1u << width) - 1);
            sum.add(table[bit / width << width | digit]);
        }
        // Infinity comes out as (0, 0) and must not zero the shared product.
        if (sum.is_infinity()) sum = {F::zero(), F::zero(), F::one(), F::one()};
        points[i] = sum;
        products_before[i] = product;
        product = product * sum.zzz;
    }
    F inverse = inverse_of(product);
#pragma unroll 1
    for (u32 i = batch; i-- > 0;) {
        F over_zzz = inverse * products_before[i];
        inverse = inverse * points[i].zzz;
        out[first + i] = encoded(points[i].affine(over_zzz));
    }
}

KERNEL multiples_g1(const Affine<Fp>* table, u32 width, const Fr* scalars, u32 count, Affine<Fp>* out) {
    multiples(table, width, scalars, count, out);
}

KERNEL multiples_g2(const Affine<Fp2>* table, u32 width, const Fr* scalars, u32 count, Affine<Fp2>* out) {
    multiples(table, width, scalars, count, out);
}
