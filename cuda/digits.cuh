// BLS12-381's base field as polynomials in u = 0xd201000000010000, the curve's parameter without its sign.
//
// The prime is a short polynomial in u: 3p = E(u), where E(t) = t^6 + 2t^5 - 2t^3 - t + 1. An element is a polynomial
// d(t) with six unsigned coefficients of 64 bits, its digits, and stands for d(u) / (u^3 * 2^64) modulo p. Two changes
// leave d(u) the same modulo p: adding a multiple of E, and replacing a factor t by u. So a product is reduced by
// additions and 12 word multiplications, where Montgomery's reduction takes 144.
//
// Any six digits are a valid operand. Every result is normal: each of its digits lies between 0.08u and 1.13u. A value
// has several normal forms, so nothing here compares two.
#pragma once

#include "field.cuh"

constexpr u32 U_HIGH = 0xd2010000;  // u = U_HIGH * 2^32 + 2^16

INLINE u64 joined(u32 low, u32 high) { return u64(high) << 32 | low; }

// The 32 bits of (high, low) from bit `shift` up.
INLINE u32 bits_from(u32 low, u32 high, int shift) {
#ifdef __CUDA_ARCH__
    return __funnelshift_r(low, high, shift);
#else
    return u32(joined(low, high) >> shift);
#endif
}

// A coefficient of a product of polynomials: an integer of 160 bits in two's complement.
class Coefficient {
    template <bool SUBTRACT>
    INLINE Coefficient combined(const Coefficient& other) const {
        Coefficient out;
        CarryChain chain;
#ifdef __CUDA_ARCH__
        // The assembler merges two additions into one of three inputs only if the top two limbs are one operand.
        constexpr int SINGLE_LIMBS = 3;
#else
        constexpr int SINGLE_LIMBS = 5;
#endif
#pragma unroll
        for (int j = 0; j < SINGLE_LIMBS; j++)
            out.limbs[j] = SUBTRACT ? chain.sub(limbs[j], other.limbs[j]) : chain.add(limbs[j], other.limbs[j]);
#ifdef __CUDA_ARCH__
        u64 top = joined(limbs[3], limbs[4]), other_top = joined(other.limbs[3], other.limbs[4]);
        if (SUBTRACT) asm volatile("subc.u64 %0, %0, %1;" : "+l"(top) : "l"(other_top));
        else asm volatile("addc.u64 %0, %0, %1;" : "+l"(top) : "l"(other_top));
        out.limbs[3] = u32(top), out.limbs[4] = u32(top >> 32);
#endif
        return out;
    }

public:
    u32 limbs[5];

    INLINE u64 low() const { return joined(limbs[0], limbs[1]); }
    INLINE Coefficient operator+(const Coefficient& other) const { return combined<false>(other); }
    INLINE Coefficient operator-(const Coefficient& other) const { return combined<true>(other); }

    INLINE Coefficient doubled() const {
        Coefficient out{{limbs[0] << 1}};
#pragma unroll
        for (int j = 1; j < 5; j++) out.limbs[j] = bits_from(limbs[j - 1], limbs[j], 31);
        return out;
    }
};

// A sum of products of two digits. The partial products that start at limb 1 have an accumulator of their own, because
// a 64-bit multiply-add needs an aligned register pair. The flags are compile-time constants once the loops are
// unrolled: an accumulator's first product cannot carry.
class Column {
    Coefficient even{};
    u32 odd[3] = {};
    bool has_even = false, has_odd = false;

    INLINE void add_odd(u32 a, u32 b) {
        CarryChain chain;
        chain.add_product(odd[0], odd[1], a, b);
        if (has_odd) odd[2] = chain.add(odd[2], 0);
        has_odd = true;
    }

public:
    INLINE Column() {}
    // Starting from a value adds it at no cost.
    INLINE Column(const Coefficient& start) : even(start), has_even(true) {}

    // Each digit is two limbs.
    INLINE void add_product(const u32* a, const u32* b) {
        CarryChain chain;
        chain.add_product(even.limbs[0], even.limbs[1], a[0], b[0]);
        chain.add_product(even.limbs[2], even.limbs[3], a[1], b[1]);
        if (has_even) even.limbs[4] = chain.add(even.limbs[4], 0);
        has_even = true;
        add_odd(a[0], b[1]), add_odd(a[1], b[0]);
    }

    INLINE Coefficient sum() const {
        Coefficient out = even;
        CarryChain chain;
#pragma unroll
        for (int j = 1; j < 5; j++) out.limbs[j] = chain.add(even.limbs[j], j < 4 ? odd[j - 1] : 0);
        return out;
    }
};

struct alignas(16) Digits {
    u32 limbs[12];

    // u^3 * 2^64 = u^4 + (2^64 - u) * u^3
    static INLINE Digits one() { return {{0, 0, 0, 0, 0, 0, 0xffff0000, ~U_HIGH, 1, 0, 0, 0}}; }

    // Whether all bytes are zero, for a value that is otherwise normal or `one()`.
    INLINE bool is_blank() const { return limbs[7] == 0; }

    // For a factor of at most 4 either way.
    template <int FACTOR>
    INLINE Digits times() const {
        u64 low[6];
        int32_t tops[6];
#pragma unroll
        for (int i = 0; i < 6; i++) {
            low[i] = joined(limbs[2 * i], limbs[2 * i + 1]) * u64(int64_t(FACTOR));
            tops[i] = limbs[2 * i + 1] >> 24;
        }
        return normal<FACTOR>(low, tops);
    }

    INLINE Digits operator*(const Digits& other) const {
        return reduced([&](int k, Column column) { return add_column(column, k, *this, other), column.sum(); });
    }

    // a * b + c * d with one reduction.
    static INLINE Digits sum_of_products(const Digits& a, const Digits& b, const Digits& c, const Digits& d) {
        return reduced([&](int k, Column column) {
            add_column(column, k, a, b), add_column(column, k, c, d);
#ifdef __CUDA_ARCH__
            // Short of registers, the assembler starts several columns at once, runs out of predicates for their
            // carries, and saves those with hundreds of LOP3s. It moves nothing across `pmevent`, which only signals
            // a profiler. A test counts the LOP3s.
            if (k == 5) asm volatile("pmevent 0;");
#endif
            return column.sum();
        });
    }

    // Word j of `value` has the weight 2^(64j) / 2^384. Row j of the table is that times u^3 * 2^128 modulo p, in
    // base u, and `divided` takes the second 2^64 away.
    static INLINE Digits of(const Fp& value) {
        constexpr u64 WEIGHTS[6][6] = {
            {0x06c130d9b6415d1d, 0x3ad3677247ec7b53, 0x43554a7a6e1e5cb9, 0x2f96754da2a8cb7f, 0xd0ae38acba6bcd4e, 0x2d4a8e0be1e52327},
            {0x0d6d7c887e008bb6, 0x1b364b0e57f2dd12, 0x17171f4398ce8cdc, 0x77614b638dda5481, 0xb68d3aa3acd2fa06, 0x052226ed2c679452},
            {0x30faeb577a344b9d, 0x70b8958f755f82c2, 0x6b408eeb4a580570, 0x4becee65149d9133, 0x26b037e5dd9e3673, 0x4106f42d4a7ce696},
            {0x460127572756aaac, 0x2044f95655564eac, 0x8c024eacaaab5558, 0x8c00aaaaaaab5554, 0x45feb1535555aaa8, 0x45ff83545555aaaa},
            {0, 0, 0, 1, 0, 0},
            {0, 0, 0, 0x2dfeffffffff0000, 1, 0},
        };
        Coefficient r[6];
#pragma unroll
        for (int i = 0; i < 6; i++) {
            Column column;
#pragma unroll
            for (int j = 0; j < 6; j++) {
                const u32 weight[2] = {u32(WEIGHTS[j][i]), u32(WEIGHTS[j][i] >> 32)};
                if (WEIGHTS[j][i]) column.add_product(value.limbs + 2 * j, weight);
            }
            r[i] = column.sum();
        }
        return divided(r, {});
    }

    // The value times a constant, u^3 * 2^64 / 2^384, which projective coordinates can ignore. It is Horner's rule.
    INLINE Fp scaled_value() const {
        Fp u = Fp::zero(), digit = Fp::zero(), sum = Fp::zero();
        u.limbs[0] = 1 << 16, u.limbs[1] = U_HIGH;
        u = u.to_montgomery();
#pragma unroll
        for (int i = 5; i >= 0; i--) {
            digit.limbs[0] = limbs[2 * i], digit.limbs[1] = limbs[2 * i + 1];
            sum = sum * u + digit;
        }
        return sum;
    }

private:
    static INLINE void add_column(Column& column, int k, const Digits& a, const Digits& b) {
#pragma unroll
        for (int i = 0; i < 6; i++)
            if (k - i >= 0 && k - i < 6) column.add_product(a.limbs + 2 * i, b.limbs + 2 * (k - i));
    }

    // Reduces a polynomial c of degree 10. `column(k, start)` returns c_k + start.
    //
    // Subtracting (f0 + f1 t + f2 t^2 + g t^4) * E clears c_0, c_1, c_2 and c_10. What is left is t^3 times
    // r_0 + ... + r_5 t^5 + top t^6, and dropping that factor divides by u^3.
    //
    // In units of 2^128, a sum of two products has 0 <= c_k <= 2 min(k + 1, 11 - k). So f0, f1, f2 and g are at most
    // 2, 6, 12 and 2, and |top| is at most 4.
    template <class Columns>
    static INLINE Digits reduced(Columns column) {
        Coefficient f0 = column(0, Column()), f1 = column(1, f0), f2 = column(2, f1), g = column(10, Column());
        Coefficient twice_f0 = f0.doubled(), twice_f1 = f1.doubled(), twice_f2 = f2.doubled(), twice_g = g.doubled();
        Coefficient top = column(9, Column()) - twice_g;
        Coefficient r[6] = {
            column(3, f2) + twice_f0,
            column(4, twice_f1) - g,
            column(5, twice_f2) + g - twice_f0,
            column(6, Column()) - twice_f1 - f0,
            column(7, twice_g) - twice_f2 - f1,
            column(8, Column()) - f2,
        };
        return divided(r, top);
    }

    // (r_0 + ... + r_5 t^5 + top t^6) / 2^64, by one step of Montgomery's reduction.
    //
    // It subtracts m * E. The low 64 bits of m make the value at u a multiple of 2^64; since u^4 = 0 modulo 2^64,
    // only r_0 to r_3 decide them. The other bits of m leave a top coefficient q = top - m of 64 bits. Then, from the
    // top down, s_i = r_i + u * q is split into h_i * 2^64 + q. The last q is zero, so h is the quotient.
    //
    // In units of 2^128, |m| <= 4 and u * q < 1. The largest s_i is then s_2 < 12 + 24 + 2 + 1, so |h_i| < 39 * 2^64.
    static INLINE Digits divided(Coefficient* r, Coefficient top) {
        constexpr u64 INVERSE = 0xd204000100010001;  // 1 / E(u) mod 2^64
        u64 value = r[0].low() + (r[1].low() << 16);
        value = joined(u32(value), u32(value >> 32) + r[1].limbs[0] * U_HIGH + r[2].limbs[0] + (r[3].limbs[0] << 16));
        u64 factor = value * INVERSE;
        Coefficient rest = top - Coefficient{{u32(factor), u32(factor >> 32)}};
        Coefficient m{{u32(factor), u32(factor >> 32), rest.limbs[2], rest.limbs[3], rest.limbs[4]}};
        Coefficient twice_m = m.doubled();
        r[0] = r[0] - m, r[1] = r[1] + m, r[3] = r[3] + twice_m, r[5] = r[5] - twice_m;

        u32 q_low = rest.limbs[0], q_high = rest.limbs[1];
        u64 low[6];
        int32_t tops[6];
#pragma unroll
        for (int i = 5; i >= 0; i--) {
            // u * q = (q_low << 16 mod 2^32) + middle * 2^32 + q_high * U_HIGH * 2^64
            u32* s = r[i].limbs;
            u64 middle = u64(q_low) * U_HIGH + (joined(q_low, q_high) >> 16);
            CarryChain chain;
            s[0] = chain.add(s[0], q_low << 16);
            s[1] = chain.add(s[1], u32(middle));
            chain.add_product(s[2], s[3], q_high, U_HIGH);
            s[4] = chain.add(s[4], 0);
            q_low = s[0], q_high = s[1];
            // The estimate leaves out the high word of `middle`, which is far below its precision.
            low[i] = joined(s[2], s[3]) + (middle >> 32), tops[i] = bits_from(s[3], s[4], 24);
        }
        return normal<1>(low, tops);
    }

    // The normal form of six signed digits h_i, given h_i mod 2^64 and the estimate h_i = FACTOR * tops[i] * 2^56.
    //
    // Digit i borrows k_i = floor(1.1 - h_i / u) times u from the next digit, and digit 5 borrows from t^6 = t^6 - E.
    // That brings each between 0.1u and 1.1u. The estimate errs by under |FACTOR| * 0.005u, and what the other digits
    // borrow is under 2^8. The result is below 2^64 = 1.21u, so arithmetic modulo 2^64 gives it exactly. With
    // |h_i| < 39 * 2^64, the product that gives k_i stays below 2^29.
    template <int FACTOR>
    static INLINE Digits normal(const u64* low, const int32_t* tops) {
        constexpr int32_t RECIPROCAL = 39945;  // 2^79 / u
        constexpr int32_t BIAS = 11 * (1 << 23) / 10, E[6] = {1, -1, 0, -2, 0, 2};
        int32_t k[6];
#pragma unroll
        for (int i = 0; i < 6; i++) k[i] = (tops[i] * (-FACTOR * RECIPROCAL) + BIAS) >> 23;
        Digits out;
#pragma unroll
        for (int i = 0; i < 6; i++) {
            int32_t change = k[i] * 65536 - (i ? k[i - 1] : 0) + E[i] * k[5];
            u64 digit = joined(u32(low[i]), u32(low[i] >> 32) + k[i] * U_HIGH) + int64_t(change);
            out.limbs[2 * i] = u32(digit), out.limbs[2 * i + 1] = u32(digit >> 32);
        }
        return out;
    }
};
