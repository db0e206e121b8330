// Inversion by Bernstein and Yang's division steps ("Fast constant-time gcd computation and
// modular inversion"), 30 at a time. It takes a tenth of the multiplications of Fermat's way.
#pragma once

#include "curve.cuh"

// A signed integer in limbs of 30 bits; the top limb holds the sign.
struct Signed {
    static constexpr int LIMBS = 13, BITS = 30;
    static constexpr u32 MASK = (1u << BITS) - 1;
    int32_t limbs[LIMBS];

    // `word` gives the 32-bit words of a number below 2^384.
    template <class Word>
    static INLINE Signed of(Word word) {
        Signed out;
#pragma unroll
        for (int i = 0; i < LIMBS; i++) {
            int at = i * BITS / 32;
            out.limbs[i] = u32((word(at) | u64(at < 11 ? word(at + 1) : 0) << 32) >> i * BITS % 32) & MASK;
        }
        return out;
    }

    static INLINE Signed prime() {
        return of([](int i) { return BasePrime::modulus(i); });
    }

    INLINE bool is_negative() const { return limbs[LIMBS - 1] < 0; }

    INLINE bool is_zero() const {
        int32_t any = 0;
#pragma unroll
        for (int i = 0; i < LIMBS; i++) any |= limbs[i];
        return any == 0;
    }

    // (a * x + b * y + c * prime) / 2^(30 * DROPPED), which must be whole.
    template <int DROPPED>
    static INLINE Signed combine(int32_t a, const Signed& x, int32_t b, const Signed& y, int32_t c) {
        Signed out, p = prime();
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

    // (a * x + b * y) / 2^30 modulo the prime. It grows by at most half the prime.
    static INLINE Signed combine_modulo(int32_t a, const Signed& x, int32_t b, const Signed& y) {
        u32 low = u32(a) * u32(x.limbs[0]) + u32(b) * u32(y.limbs[0]);
        return combine<1>(a, x, b, y, int32_t(low * BasePrime::NEGATED_INVERSE << 2) >> 2);
    }

    INLINE Fp reduced() const {
        Signed value = *this;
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

// Zero gives zero. Throughout, f and g are d and e times the value, over R^2; f ends as 1 or -1.
static OUTLINE Fp inverse_of(Fp value) {
    Signed f = Signed::prime(), g = Signed::of([&](int i) { return value.limbs[i]; });
    Signed d{}, e = Signed::of([](int i) { return BasePrime::r_squared(i); });
    int32_t delta = 1;
    while (!g.is_zero()) {
        // The lowest limbs decide 30 steps, which come to the matrix (u v; q r) over 2^30.
        u32 low_f = f.limbs[0], low_g = g.limbs[0], u = 1, v = 0, q = 0, r = 1;
#pragma unroll 5
        for (int step = 0; step < Signed::BITS; step++) {
            bool odd = low_g & 1, swap = odd && delta > 0;
            auto advance = [=](u32& upper, u32& lower) {
                u32 before = lower;
                lower += swap ? 0 - upper : odd ? upper : 0;
                if (swap) upper = before;
            };
            advance(low_f, low_g), advance(u, q), advance(v, r);
            delta = 2 + (swap ? -delta : delta);
            low_g >>= 1, u <<= 1, v <<= 1;
        }
        Signed next_f = Signed::combine<1>(u, f, v, g, 0), next_d = Signed::combine_modulo(u, d, v, e);
        g = Signed::combine<1>(q, f, r, g, 0), e = Signed::combine_modulo(q, d, r, e);
        f = next_f, d = next_d;
    }
    return f.is_negative() ? -d.reduced() : d.reduced();
}

INLINE Fp2 inverse_of(const Fp2& value) {
    Fp over_norm = inverse_of(Fp::sum_of_products(value.c0, value.c0, value.c1, value.c1));
    return {value.c0 * over_norm, -value.c1 * over_norm};
}

// Calls `put(i, affine)` for each of `count` points, at most MOST, with one inversion in all.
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
        F over_zzz = F::zero();
        if (!points[i].is_infinity()) over_zzz = inverse * products_before[i], inverse = inverse * points[i].zzz;
        put(i, points[i].affine(over_zzz));
    }
}
