// Converts base points between their three forms: upstream's standard encoding (big-endian, uncompressed), the
// Montgomery encoding that prepared files and additions in XYZZ coordinates use, and the form of hessian.cuh.
#pragma once

#include "hessian.cuh"
#include "inverse.cuh"

// The infinity flag, in a point's first four bytes read as a little-endian word.
constexpr u32 INFINITY_FLAG = 0x40;

// Reverses a value's bytes. This also swaps c0 and c1 of an Fp2, as the files do.
template <class F>
INLINE F byte_reversed(const F& value) {
    constexpr int WORDS = sizeof(F) / 4;
    F out;
    const u32* from = reinterpret_cast<const u32*>(&value);
    u32* to = reinterpret_cast<u32*>(&out);
#pragma unroll
    for (int j = 0; j < WORDS; j++) to[j] = __byte_perm(from[WORDS - 1 - j], 0, 0x0123);
    return out;
}

INLINE Fp to_montgomery(const Fp& value) { return value.to_montgomery(); }
INLINE Fp2 to_montgomery(const Fp2& value) { return {value.c0.to_montgomery(), value.c1.to_montgomery()}; }
INLINE Fp from_montgomery(const Fp& value) { return value.from_montgomery(); }
INLINE Fp2 from_montgomery(const Fp2& value) { return {value.c0.from_montgomery(), value.c1.from_montgomery()}; }

// A quarter of the curve's constant term.
INLINE Fp quarter_b(const Fp&) { return Fp::one(); }
INLINE Fp2 quarter_b(const Fp2&) { return {Fp::one(), Fp::one()}; }

// Whether the point is on the curve, and x is not zero. Only two points of order 3 have x = 0.
template <class F>
INLINE bool is_valid(const Affine<F>& point) {
    F half_b = quarter_b(point.x) + quarter_b(point.x), cube = point.x.squared() * point.x;
    return (cube + half_b + half_b - point.y.squared()).is_zero() && !cube.is_zero();
}

template <class F>
INLINE Affine<F> encoded(const Affine<F>& point) {
    Affine<F> out{byte_reversed(from_montgomery(point.x)), byte_reversed(from_montgomery(point.y))};
    if (point.is_infinity()) *reinterpret_cast<u32*>(&out) = INFINITY_FLAG;
    return out;
}

// Copies points from `raw` to `bases`, which may be the same array, and decodes them if `is_standard`. If `first_bad`
// is not null, it is lowered to the least i whose point is not valid. If `bases` is null, nothing is copied.
template <class F>
INLINE void decode(const Affine<F>* raw, u32 count, u32 is_standard, Affine<F>* bases, u32* first_bad) {
    u32 i = thread_index();
    if (i >= count) return;
    Affine<F> point = fetch(raw + i);
    u32* flags = reinterpret_cast<u32*>(&point);
    bool infinite = is_standard ? *flags == INFINITY_FLAG : point.is_infinity();
    if (is_standard) {
        if (infinite) *flags = 0;
        point = {to_montgomery(byte_reversed(point.x)), to_montgomery(byte_reversed(point.y))};
    }
    if (first_bad && (infinite ? !(point.x.is_zero() && point.y.is_zero()) : !is_valid(point))) atomicMin(first_bad, i);
    if (bases) bases[i] = point;
}

#define DECODE_KERNEL(group, F)                                                                                 \
    KERNEL decode_##group(const Affine<F>* raw, u32 count, u32 is_standard, Affine<F>* bases, u32* first_bad) { \
        decode(raw, count, is_standard, bases, first_bad);                                                      \
    }

DECODE_KERNEL(g1, Fp)
DECODE_KERNEL(g2, Fp2)

// Converts valid points. Point i goes to the index `first` + i of `bases` or, if `reversed_bits` is not zero, to that
// index with so many bits reversed. It may go to where it came from.
//
// A thread takes every n-th point, for n threads, and inverts the product of their x once (Montgomery's batch
// inversion). `scratch` has room for one product for each point.
KERNEL __launch_bounds__(128, 4)
    to_hessian(const Affine<Fp>* points, u32 count, u32 first, u32 reversed_bits, HessianBase* bases, Fp* scratch) {
    u32 threads = gridDim.x * blockDim.x, i = thread_index();
    if (i >= count) return;
    Fp product = Fp::one();
#pragma unroll 1
    for (; i < count; i += threads) {
        if (i + threads < count) prefetch(&points[i + threads].x);
        Fp x = fetch(&points[i].x);
        scratch[i] = product;
        if (!x.is_zero()) product = product * x;
    }
    Fp inverse = inverse_of(product * root_of_minus_three());
#pragma unroll 1
    while (i >= threads) {
        i -= threads;
        if (i >= threads) prefetch(points + i - threads), prefetch(scratch + i - threads);
        Fp x = fetch(&points[i].x);
        HessianBase base{};
        if (!x.is_zero()) {
            Fp scale = inverse * fetch(scratch + i);
            inverse = inverse * x;
            base = HessianBase::of(fetch(&points[i].y), scale);
        }
        bases[reversed_bits ? __brev(first + i) >> (32 - reversed_bits) : first + i] = base;
    }
}

// to[i] = from[indices[i]], for items of `quads` times 16 bytes.
KERNEL gather(const uint4* from, const u32* indices, u32 count, u32 quads, uint4* to) {
    u32 i = thread_index();
    if (i >= count) return;
    for (u32 j = 0; j < quads; j++) to[u64(i) * quads + j] = from[u64(indices[i]) * quads + j];
}
