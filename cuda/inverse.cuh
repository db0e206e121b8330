// Inversion by Bernstein and Yang's safegcd ("Fast constant-time gcd computation and modular inversion"), in
// batches of 30 division steps. This is the half-delta variant (hddivstep), whose delta starts at 1/2 and not at
// the paper's 1. It loops until g is zero, so it is NOT constant-time. It takes a tenth of the multiplications of
// an exponentiation by p - 2.
#pragma once

#include "curve.cuh"

// A signed integer in limbs of 30 bits; the top limb holds the sign.
struct Signed30 {
    static constexpr int LIMBS = 13, BITS = 30;
    static constexpr u32 MASK = (1u << BITS) - 1;
    int32_t limbs[LIMBS];

    // `word` gives the 32-bit words of a number below 2^384.
    template <class Word>
    static INLINE Signed30 of(Word word) {
        Signed30 out;
#pragma unroll
        for (int i = 0; i < LIMBS; i++) {
            int at = i * BITS / 32;
            out.limbs[i] = u32((word(at) | u64(at < 11 ? word(at + 1) : 0) << 32) >> i * BITS % 32) & MASK;
        }
        return out;
    }

    static INLINE Signed30 prime() {
        return of([](int i) { return BasePrime::modulus(i); });
    }

    INLINE bool is_negative() const { return limbs[LIMBS - 1] < 0; }

    INLINE bool is_zero() const {
        int32_t any = 0;
#pragma unroll
        for (int i = 0; i < LIMBS; i++) any |= limbs[i];
        return any == 0;
    }

    // (a * x + b * y + c * prime) / 2^(30 * DROPPED). The division must be exact.
    template <int DROPPED>
    static INLINE Signed30 combine(int32_t a, const Signed30& x, int32_t b, const Signed30& y, int32_t c) {
        Signed30 out, p = prime();
        int64_t sum = 0;
#pragma unroll
        for (int i = 0; i < LIMBS; i++) {
            sum += int64_t(a) * x.limbs[i] + int64_t(b) * y.limbs[i] + int64_t(c) * p.limbs[i];
            if (i >= DROPPED) out.limbs[i - DROPPED] = i - DROPPED == LIMBS - 1 ? int32_t(sum) : int32_t(sum & MASK);
            sum >>= BITS;
        }
        if (DROPPED) out.limbs[LIMBS - 1] = int32_t(sum);
        return out;
    }

    // (a * x + b * y) / 2^30 modulo the prime. The multiple of the prime that makes the division exact adds at most
    // half the prime to the result's magnitude.
    static INLINE Signed30 combine_modulo(int32_t a, const Signed30& x, int32_t b, const Signed30& y) {
        u32 low = u32(a) * u32(x.limbs[0]) + u32(b) * u32(y.limbs[0]);
        return combine<1>(a, x, b, y, int32_t(low * BasePrime::NEGATED_INVERSE << 2) >> 2);
    }

    INLINE Fp reduced() const {
        Signed30 value = *this;
        while (!value.is_negative()) value = combine<0>(1, value, 0, value, -1);
        while (value.is_negative()) value = combine<0>(1, value, 0, value, 1);
        Fp out;
#pragma unroll
        for (int j = 0; j < Fp::N; j++) {
            int at = j * 32 / BITS;
            out.limbs[j] = u32((u64(value.limbs[at]) | u64(value.limbs[at + 1]) << BITS) >> j * 32 % BITS);
        }
        return out;
    }
};

// The inverse of zero is zero. Modulo the prime, the loop keeps f = d * value / R^2 and g = e * value / R^2. It
// ends with f = 1 or -1, so that d or -d is the inverse in Montgomery form.
static NOINLINE Fp inverse_of(Fp value) {
    Signed30 f = Signed30::prime(), g = Signed30::of([&](int i) { return value.limbs[i]; });
    Signed30 d{}, e = Signed30::of([](int i) { return BasePrime::r_squared(i); });
    int32_t twice_delta = 1;
    while (!g.is_zero()) {
        // The lowest limbs of f and g determine 30 division steps, whose transition matrix is (u v; q r) / 2^30.
        u32 low_f = f.limbs[0], low_g = g.limbs[0], u = 1, v = 0, q = 0, r = 1;
#pragma unroll 5
        for (int step = 0; step < Signed30::BITS; step++) {
            bool odd = low_g & 1, swap = odd && twice_delta > 0;
            auto advance = [=](u32& upper, u32& lower) {
                u32 before = lower;
                lower += swap ? 0 - upper : odd ? upper : 0;
                if (swap) upper = before;
            };
            advance(low_f, low_g), advance(u, q), advance(v, r);
            twice_delta = 2 + (swap ? -twice_delta : twice_delta);
            low_g >>= 1, u <<= 1, v <<= 1;
        }
        Signed30 next_f = Signed30::combine<1>(u, f, v, g, 0), next_d = Signed30::combine_modulo(u, d, v, e);
        g = Signed30::combine<1>(q, f, r, g, 0), e = Signed30::combine_modulo(q, d, r, e);
        f = next_f, d = next_d;
    }
    return f.is_negative() ? -d.reduced() : d.reduced();
}

// The conjugate divided by the norm.
INLINE Fp2 inverse_of(const Fp2& value) {
    Fp norm_inverse = inverse_of(Fp::sum_of_products(value.c0, value.c0, value.c1, value.c1));
    return {value.c0 * norm_inverse, -value.c1 * norm_inverse};
}

// Converts `count` points, at most MOST, to affine coordinates by Montgomery's batch inversion, and calls `put(i,
// affine)` for each.
template <u32 MOST, class F, class Put>
INLINE void to_affine(const Xyzz<F>* points, u32 count, Put put) {
    F products_before[MOST], product = F::one();
#pragma unroll 1
    for (u32 i = 0; i < count; i++) {
        products_before[i] = product;
        if (!points[i].is_infinity()) product = product * points[i].zzz;
    }
    F inverse = inverse_of(product);
#pragma unroll 1
    for (u32 i = count; i-- > 0;) {
        F zzz_inverse = F::zero();
        if (!points[i].is_infinity()) zzz_inverse = inverse * products_before[i], inverse = inverse * points[i].zzz;
        put(i, points[i].affine(zzz_inverse));
    }
}
