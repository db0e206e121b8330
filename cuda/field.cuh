// Prime fields in Montgomery form, always fully reduced. The memory layout is blst's.
#pragma once

#include "primes.cuh"

// The running sum of a Montgomery multiplication by coarsely integrated operand scanning (CIOS; Koc, Acar and
// Kaliski): each row a * b[i] is followed by the reduction of limb i.
// A 64-bit multiply-add needs an aligned register pair, so the partial products that start at even limbs and those
// that start at odd limbs go to separate accumulators, which are added at the end. After row i the sum must fit in
// i + N + 1 limbs, which the prime's spare bits ensure.
template <class Prime>
class MontgomeryProduct {
    static constexpr int N = Prime::LIMBS;
    u32 accumulators[2][2 * N] = {};

public:
    // The scalar prime is 1 - 2^32 modulo 2^64, so subtracting x * prime clears a limb whose value is x.
    // `reduce_limb` adds x * (R - prime) instead, because the two lowest limbs of R - prime need no multiplication.
    // `Field::finish` then subtracts every x * R.
    static constexpr bool SUBTRACTS = Prime::NEGATED_INVERSE == ~0u;

    // Adds a[from..N] * b, shifted up by `row` limbs.
    INLINE void add_row(int row, const u32* a, u32 b, int from = 0) {
        u32* aligned = accumulators[row & 1] + row;
        u32* shifted = accumulators[~row & 1] + row;
        CarryChain odd, even;
#pragma unroll
        for (int j = 1; j < N; j += 2)
            if (j >= from) odd.add_product(shifted[j], shifted[j + 1], a[j], b);
#pragma unroll
        for (int j = 0; j < N; j += 2)
            if (j >= from) even.add_product(aligned[j], aligned[j + 1], a[j], b);
        if (from < N - 1) shifted[N] = even.add(shifted[N], 0);
    }

    // Adds the multiple of the prime that clears limb `row`.
    INLINE void reduce_limb(int row) {
        u32* aligned = accumulators[row & 1] + row;
        u32* shifted = accumulators[~row & 1] + row;
        CarryChain odd, even;
        if (row > 0) aligned[0] = odd.add(aligned[0], shifted[0]);
        u32 factor = SUBTRACTS ? aligned[0] : aligned[0] * Prime::NEGATED_INVERSE;
        if (SUBTRACTS) {
            shifted[1] = odd.add(shifted[1], factor);
            shifted[2] = odd.add(shifted[2], 0);
        }
        constexpr int FROM = SUBTRACTS ? 2 : 0;
        constexpr u32 FLIP = SUBTRACTS ? ~0u : 0;
#pragma unroll
        for (int j = FROM + 1; j < N; j += 2) odd.add_product(shifted[j], shifted[j + 1], factor, Prime::modulus(j) ^ FLIP);
#pragma unroll
        for (int j = FROM; j < N; j += 2) even.add_product(aligned[j], aligned[j + 1], factor, Prime::modulus(j) ^ FLIP);
        shifted[N] = even.add(shifted[N], 0);
    }

    INLINE void subtracted_factors(u32* out) const {
#pragma unroll
        for (int j = 0; j < N; j++) out[j] = accumulators[j & 1][j];
    }

    INLINE void upper_half(u32* out) const {
        CarryChain chain;
#pragma unroll
        for (int j = 0; j < N; j++) out[j] = chain.add(accumulators[0][N + j], accumulators[1][N + j]);
    }
};

template <class Prime>
struct alignas(16) Field {
    static constexpr int N = Prime::LIMBS;
    u32 limbs[N];

    static INLINE Field zero() { return Field{}; }

    static INLINE Field one() {
        Field out;
#pragma unroll
        for (int j = 0; j < N; j++) out.limbs[j] = Prime::r(j);
        return out;
    }

    INLINE bool is_zero() const {
        u32 any = 0;
#pragma unroll
        for (int j = 0; j < N; j++) any |= limbs[j];
        return any == 0;
    }

    // Brings a value below twice the prime into range.
    INLINE Field reduced() const {
        Field less;
        CarryChain chain;
#pragma unroll
        for (int j = 0; j < N; j++) less.limbs[j] = chain.sub(limbs[j], Prime::modulus(j));
        bool in_range = chain.sub(0, 0);
#pragma unroll
        for (int j = 0; j < N; j++) less.limbs[j] = in_range ? limbs[j] : less.limbs[j];
        return less;
    }

    INLINE Field operator+(const Field& other) const {
        Field sum;
        CarryChain chain;
#pragma unroll
        for (int j = 0; j < N; j++) sum.limbs[j] = chain.add(limbs[j], other.limbs[j]);
        return sum.reduced();
    }

    INLINE Field operator-(const Field& other) const {
        Field difference;
        CarryChain borrows;
#pragma unroll
        for (int j = 0; j < N; j++) difference.limbs[j] = borrows.sub(limbs[j], other.limbs[j]);
        if (borrows.sub(0, 0)) difference.add_prime();
        return difference;
    }

    // Brings a negative value into range. A predicated addition is shorter than adding a masked prime.
    INLINE void add_prime() {
        CarryChain chain;
#pragma unroll
        for (int j = 0; j < N; j++) limbs[j] = chain.add(limbs[j], Prime::modulus(j));
    }

    INLINE Field operator-() const { return zero() - *this; }

    // The prime less the value: the negative, but the prime itself for zero. A product takes that as an operand.
    INLINE Field complement() const {
        Field out;
        CarryChain chain;
#pragma unroll
        for (int j = 0; j < N; j++) out.limbs[j] = chain.sub(Prime::modulus(j), limbs[j]);
        return out;
    }

    // Fp's products are calls: inlined, a point addition would not fit the instruction cache.
    INLINE Field operator*(const Field& other) const { return N > 8 ? called_product(*this, other) : product_of(*this, other); }

    // a * b + c * d with one reduction.
    static NOINLINE Field sum_of_products(Field a, Field b, Field c, Field d) { return inlined_sum_of_products(a, b, c, d); }

    static INLINE Field inlined_sum_of_products(const Field& a, const Field& b, const Field& c, const Field& d) {
        static_assert(Prime::LIMBS == 12, "needs two spare bits");
        MontgomeryProduct<Prime> product;
#pragma unroll
        for (int i = 0; i < N; i++) {
            product.add_row(i, a.limbs, b.limbs[i]);
            product.add_row(i, c.limbs, d.limbs[i]);
            product.reduce_limb(i);
        }
        return finish(product);
    }

    INLINE Field squared() const { return square(*this); }

    // Computes each cross product once: row i multiplies limb i by itself and by twice the limbs above it.
    static NOINLINE Field square(Field value) {
        const u32* limbs = value.limbs;
        static_assert(Prime::LIMBS == 12, "needs two spare bits");
        u32 row[N];
#pragma unroll
        for (int j = 1; j < N; j++) row[j] = limbs[j] << 1 | limbs[j - 1] >> 31;
        MontgomeryProduct<Prime> product;
#pragma unroll
        for (int i = 0; i < N; i++) {
            row[i] = limbs[i];
            if (i + 1 < N) row[i + 1] = limbs[i + 1] << 1;
            product.add_row(i, row, limbs[i], i);
            product.reduce_limb(i);
        }
        return finish(product);
    }

    INLINE Field to_montgomery() const {
        Field factor;
#pragma unroll
        for (int j = 0; j < N; j++) factor.limbs[j] = Prime::r_squared(j);
        return *this * factor;
    }

    INLINE Field from_montgomery() const { return *this * Field{{1}}; }

    // The product, always inlined. Loads can stay in flight across inlined code, but not across a call.
    static INLINE Field product_of(const Field& a, const Field& b) {
        MontgomeryProduct<Prime> product;
#pragma unroll
        for (int i = 0; i < N; i++) {
            product.add_row(i, a.limbs, b.limbs[i]);
            product.reduce_limb(i);
        }
        return finish(product);
    }

private:
    static NOINLINE Field called_product(Field a, Field b) { return product_of(a, b); }

    static INLINE Field finish(const MontgomeryProduct<Prime>& product) {
        Field out, factors;
        product.upper_half(out.limbs);
        if (!MontgomeryProduct<Prime>::SUBTRACTS) return out.reduced();
        product.subtracted_factors(factors.limbs);
        return out - factors;
    }
};

using Fp = Field<BasePrime>;
using Fr = Field<ScalarPrime>;
