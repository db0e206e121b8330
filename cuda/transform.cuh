// The two steps of an NTT over G1, on affine points in place. Preparing parameters needs them.
#pragma once

#include "inverse.cuh"
#include "jacobian.cuh"

constexpr u32 TRANSFORM_THREADS = 128;

// The GLV decomposition (Gallant, Lambert and Vanstone). With z the curve's parameter, z^2 * (x, y) = (beta * x,
// -y) for a cube root of unity beta. So a scalar splits into two halves of 128 bits that share their doublings.
class GlvScalar {
    using u128 = unsigned __int128;
    // Each half is stored plus 0x88...8, so that a nibble minus 8 is a signed digit. The carry out of that addition
    // is the top digit.
    u128 halves[2];
    bool carries[2];

public:
    static constexpr int DIGITS = 33, LARGEST_DIGIT = 8;

    static INLINE Fp beta() {
        return {{0x798a64e8, 0x30f1361b, 0x7ece5a2a, 0xf3b8ddab, 0xc61577f7, 0x16a8ca3a, 0x74fd029b, 0xc26a2ff8,
                 0x60701c6e, 0x3636b766, 0x241b6160, 0x051ba4ab}};
    }

    // `magnitude` is an integer below 2^254, not in Montgomery form. Long division by z^2 gives the halves: the
    // remainder first, then the quotient.
    INLINE explicit GlvScalar(const Fr& magnitude) {
        constexpr u128 Z_SQUARED = u128(0xac45a4010001a402) << 64 | 0x100000000, BIAS = ~u128(0) / 15 * 8;
        u128 low = 0, remainder = 0;
#pragma unroll
        for (int j = 3; j >= 0; j--)
            low = low << 32 | magnitude.limbs[j], remainder = remainder << 32 | magnitude.limbs[4 + j];
#pragma unroll 1
        for (u32 bit = 0; bit < 128; bit++) {
            bool overflows = remainder >> 127;
            remainder = remainder << 1 | low >> 127, low <<= 1;
            if (overflows || remainder >= Z_SQUARED) remainder -= Z_SQUARED, low |= 1;
        }
        halves[0] = remainder + BIAS, halves[1] = low + BIAS;
        carries[0] = halves[0] < BIAS, carries[1] = halves[1] < BIAS;
    }

    INLINE int digit(u32 half, int position) const {
        return position == DIGITS - 1 ? carries[half] : int(halves[half] >> 4 * position & 15) - 8;
    }
};

// Scalar multiplication with signed 4-bit windows over both halves. `point` must not be infinity.
INLINE Affine<Fp> multiple(const Affine<Fp>& point, const GlvScalar& scalar) {
    // Entry i is i + 1 times the point. After the conversion to affine coordinates, zz is reused for beta * x.
    Xyzz<Fp> table[GlvScalar::LARGEST_DIGIT], entry = Xyzz<Fp>::infinity();
#pragma unroll 1
    for (u32 i = 0; i < GlvScalar::LARGEST_DIGIT; i++) entry.add(point), table[i] = entry;
    to_affine<GlvScalar::LARGEST_DIGIT>(table, GlvScalar::LARGEST_DIGIT, [&](u32 i, const Affine<Fp>& affine) {
        table[i].x = affine.x, table[i].y = affine.y, table[i].zz = affine.x * GlvScalar::beta();
    });

    Jacobian sum;
#pragma unroll 1
    for (int position = GlvScalar::DIGITS - 1; position >= 0; position--) {
#pragma unroll 1
        for (u32 half = 0; half < 2; half++) {
            int digit = scalar.digit(half, position);
            u32 doublings = half && position ? 4 : 0;
            if (digit) {
                const Xyzz<Fp>& term = table[(digit < 0 ? -digit : digit) - 1];
                doublings += !sum.add_unless_equal({half ? term.zz : term.x, (digit < 0) != bool(half) ? -term.y : term.y});
            }
#pragma unroll 1
            for (; doublings > 0; doublings--) sum.double_in_place();
        }
    }
    Fp z_inverse = inverse_of(sum.z), zz_inverse = z_inverse.squared();
    return {sum.x * zz_inverse, sum.y * (zz_inverse * z_inverse)};
}

// Multiplies point i by scalars[i / repeat % scalar_count]. Points with the same scalar go to neighbouring threads,
// so that a warp skips zero digits together.
KERNEL __launch_bounds__(TRANSFORM_THREADS, 3)
    scale_points(Affine<Fp>* points, u32 count, const Fr* scalars, u32 scalar_count, u32 repeat) {
    u32 thread = thread_index(), period = scalar_count * repeat, periods = count / period;
    if (thread >= count) return;
    Affine<Fp>* address = points + thread % periods * period + thread / periods;
    Affine<Fp> point = fetch(address);
    Fr magnitude = fetch(scalars + thread / periods / repeat).from_montgomery();
    if (magnitude.limbs[Fr::N - 1] >> 30) magnitude = -magnitude, point.y = -point.y;
    Fr less_one = magnitude;
    less_one.limbs[0] ^= 1;
    *address = point.is_infinity() || less_one.is_zero() ? point : multiple(point, GlvScalar(magnitude));
}

// Replaces each two points `gap` apart with their sum and their difference.
KERNEL __launch_bounds__(TRANSFORM_THREADS, 3) point_butterflies(Affine<Fp>* points, u32 count, u32 gap) {
    u32 thread = thread_index();
    if (thread >= count / 2) return;
    Affine<Fp>* low = points + thread / gap * 2 * gap + thread % gap;
    Xyzz<Fp> results[2];
#pragma unroll 1
    for (u32 i = 0; i < 2; i++) {
        Affine<Fp> left = fetch(low), right = fetch(low + gap);
        if (i) right.y = -right.y;
        Xyzz<Fp> sum = left.is_infinity() ? Xyzz<Fp>::infinity() : Xyzz<Fp>{left.x, left.y, Fp::one(), Fp::one()};
        sum.add(right);
        results[i] = sum;
    }
    to_affine<2>(results, 2, [&](u32 i, const Affine<Fp>& point) { low[i * gap] = point; });
}
