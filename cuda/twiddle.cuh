// Multiplication by a twiddle factor, using precomputed multiples of the factor.
//
// The other operand is cut into pieces of PIECE limbs, and the table has the factor times the weight of each piece.
// The sum of the pieces' products is then only PIECE + 1 limbs longer than the prime, so the Montgomery reduction
// has only that many limbs to clear. That makes 64 + 6 * (PIECE + 1) word multiplications instead of 112.
#pragma once

#include "field.cuh"

// A sum of rows a * b, in two accumulators as in `MontgomeryProduct`, but with room for any carry. The result is
// the sum divided by 2^(32 * REDUCED_LIMBS), modulo the prime.
template <int REDUCED_LIMBS>
class ShortProduct {
    static constexpr int N = Fr::N;
    u32 accumulators[2][REDUCED_LIMBS + N + 2] = {};

public:
    INLINE void add_row(int row, const Fr& a, u32 b) {
        u32* aligned = accumulators[row & 1] + row;
        u32* shifted = accumulators[~row & 1] + row;
        CarryChain odd, even;
#pragma unroll
        for (int j = 1; j < N; j += 2) odd.add_product(shifted[j], shifted[j + 1], a.limbs[j], b);
        shifted[N + 1] = odd.add(shifted[N + 1], 0);
#pragma unroll
        for (int j = 0; j < N; j += 2) even.add_product(aligned[j], aligned[j + 1], a.limbs[j], b);
        aligned[N] = even.add(aligned[N], 0);
    }

    // Like `MontgomeryProduct::reduce_limb`, this adds x * (R - prime) for the limb x, and leaves x in that limb.
    INLINE void reduce_limb(int row) {
        u32* aligned = accumulators[row & 1] + row;
        u32* shifted = accumulators[~row & 1] + row;
        CarryChain odd, even;
        if (row > 0) aligned[0] = odd.add(aligned[0], shifted[0]);
        u32 x = aligned[0];
        shifted[1] = odd.add(shifted[1], x);
        shifted[2] = odd.add(shifted[2], 0);
#pragma unroll
        for (int j = 3; j < N; j += 2) odd.add_product(shifted[j], shifted[j + 1], x, ~ScalarPrime::modulus(j));
        shifted[N + 1] = odd.add(shifted[N + 1], 0);
#pragma unroll
        for (int j = 2; j < N; j += 2) even.add_product(aligned[j], aligned[j + 1], x, ~ScalarPrime::modulus(j));
        aligned[N] = even.add(aligned[N], 0);
    }

    // Subtracts every x * R. The result lies between minus the prime and the prime, so its top bit is its sign.
    INLINE Fr finish() const {
        Fr out;
        CarryChain merge, borrows;
#pragma unroll
        for (int j = 0; j < N; j++)
            out.limbs[j] = merge.add(accumulators[0][REDUCED_LIMBS + j], accumulators[1][REDUCED_LIMBS + j]);
#pragma unroll
        for (int j = 0; j < REDUCED_LIMBS; j++)
            out.limbs[N - REDUCED_LIMBS + j] = borrows.sub(out.limbs[N - REDUCED_LIMBS + j], accumulators[j & 1][j]);
        if (out.limbs[N - 1] >> 31) out.add_prime();
        return out;
    }
};

// value * factor / 2^32
INLINE Fr times_word(const Fr& value, u32 factor) {
    ShortProduct<1> product;
    product.add_row(0, value, factor);
    product.reduce_limb(0);
    return product.finish();
}

// `twiddle` in gpu/ntt.rs makes these.
struct Twiddle {
    static constexpr int PIECE = 2, PIECES = Fr::N / PIECE;
    // Entry k is the factor times 2^(32 * (PIECE * (k + 1) + 1)), not in Montgomery form.
    Fr multiples[PIECES];

    INLINE Fr operator*(const Fr& value) const {
        ShortProduct<PIECE + 1> product;
#pragma unroll
        for (int row = 0; row < PIECE; row++) {
#pragma unroll
            for (int k = 0; k < PIECES; k++) product.add_row(row, multiples[k], value.limbs[PIECE * k + row]);
            product.reduce_limb(row);
        }
        product.reduce_limb(PIECE);
        return product.finish();
    }
};
