// G1 in twisted Hessian coordinates, over the digits of digits.cuh. A mixed addition takes four products and three
// sums of two products, about 1,530 word multiplications against 2,600 in XYZZ coordinates, and has no special case.
//
// With s = sqrt(-3), the curve y^2 = x^3 + 4 is isomorphic to 4 X^3 + Y^3 + Z^3 = 0:
//
//     (X : Y : Z) = (s x : 2s + y : 2s - y)         x = 4X / (Y + Z),  y = 2s (Y - Z) / (Y + Z)
//
// since (2s + y)^3 + (2s - y)^3 = 12s (y^2 - 4) = -4 (s x)^3. Infinity is (0 : -1 : 1), and a point's negative is
// (X : Z : Y). The sum of two points is, by the rotated law of Bernstein, Chuengsatiansup, Kohel and Lange ("Twisted
// Hessian curves"),
//
//     X3 = Z2^2 X1 Z1 - Y1^2 X2 Y2,    Y3 = Y2^2 Y1 Z1 - 4 X1^2 X2 Z2,    Z3 = 4 X2^2 X1 Y1 - Z1^2 Y2 Z2
//
// It is complete because 4 is not a cube modulo p: it holds for equal points, opposite points and infinity.
#pragma once

#include "curve.cuh"
#include "digits.cuh"

INLINE Fp root_of_minus_three() {
    return {{0xf3181f22, 0x1dec6c36, 0x1054b457, 0xb4b9bb64, 0xe9415286, 0x25695a2b, 0x66c749bc, 0x982b6cbf,
             0x1feb7873, 0x7d58e1ae, 0x0937c0b9, 0x062c9630}};
}

// The point (1 : Y : Z), or infinity if all bytes are zero. The two points with x = 0 have no such form, but they have
// order 3 and are not in G1.
struct HessianBase {
    Digits y_and_z[2];

    // `scale` is 1 / (s x).
    static INLINE HessianBase of(const Fp& y, const Fp& scale) {
        Fp two_s = root_of_minus_three() + root_of_minus_three();
        return {{Digits::of((two_s + y) * scale), Digits::of((two_s - y) * scale)}};
    }
};

// The point (-x : -y : z), or infinity if all bytes are zero. With these signs a mixed addition negates only once.
struct HessianPoint {
    Digits x, y, z;

    // With w = Y + Z, this is (4X w : 2s (Y - Z) w^2 : w).
    INLINE void write_jacobian(Fp* out) const {
        Fp minus_x = x.scaled_value(), minus_y = y.scaled_value(), plus_z = z.scaled_value();
        Fp w = plus_z - minus_y, two_w = w + w;
        out[0] = -((minus_x + minus_x) * two_w);
        out[1] = -(root_of_minus_three() * (minus_y + plus_z) * two_w * w);
        out[2] = w;
    }
};

// The threads of a block whose threads each have a `HessianSum`.
constexpr u32 SUM_THREADS = 128;

// One thread's running sum, for buckets.cuh. It lies in shared memory, which two short loops can index. Unrolled, or
// with calls, the same products would overflow the instruction cache or spend their time on moves. Four blocks fit the
// 100 KiB of shared memory that consumer cards have.
class HessianSum {
    static constexpr u32 THREADS = SUM_THREADS;
    enum Slot : u32 { X, Y, Z, B, SLOTS };

    static INLINE uint4* quads(u32 slot) {
        __shared__ uint4 slots[SLOTS][3][THREADS];
        return &slots[slot][0][threadIdx.x];
    }

    static INLINE Digits get(u32 slot) {
        uint4 a = quads(slot)[0], b = quads(slot)[THREADS], c = quads(slot)[2 * THREADS];
        return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w, c.x, c.y, c.z, c.w}};
    }

    static INLINE void put(u32 slot, const Digits& value) {
        const u32* limbs = value.limbs;
#pragma unroll
        for (u32 i = 0; i < 3; i++, limbs += 4) quads(slot)[THREADS * i] = {limbs[0], limbs[1], limbs[2], limbs[3]};
    }

    // Adds (X2 : Y2 : Z2). `factor` is Z2. A mixed addition has X2 = 1. With the sum's own signs the law is
    //
    //     b = z Z2,  a = x Z2,  e = z Y2,  d = y Y2,  c = y X2,  f = 4 x X2
    //     x = ab + cd,  y = af + ed,  z = cf - eb
    template <bool IS_MIXED>
    static INLINE void add_point(const Digits* x2, const Digits* y2, Digits factor) {
        // A nibble for each product. e, c and f / 4 replace z, y and x, while a and d stay in registers.
        constexpr u32 FROM = Z | X << 4 | Z << 8 | Y << 12 | Y << 16 | X << 20;
        Digits a, d;
#pragma unroll 1
        for (u32 step = 0; step < (IS_MIXED ? 4 : 6); step++) {
            u32 from = FROM >> 4 * step & 3;
            Digits product = get(from) * factor;
            if (step == 1) a = product, factor = fetch(y2);
            else if (!IS_MIXED && step == 3) d = product, factor = fetch(x2);
            else if (step != 3) put(step ? from : u32(B), product);
            if (IS_MIXED) d = product;
        }
        Digits first = a, second = get(B), third = get(Y), fourth = d;
#pragma unroll 1
        for (u32 slot = X; slot <= Z; slot++) {
            Digits sum = Digits::sum_of_products(first, second, third, fourth);
            if (slot == X) second = get(X).times<4>(), third = get(Z);
            if (slot == Y) first = get(Y), fourth = get(B).times<-1>();
            put(slot, sum);
        }
    }

public:
    static constexpr u32 LANES = 1;
    using Base = HessianBase;
    using Point = HessianPoint;
    using Coordinate = Fp;

    INLINE void clear() { put(X, {}), put(Y, Digits::one()), put(Z, Digits::one()); }

    INLINE void load(const Point* from) {
        Point point = fetch(from);
        if (point.z.is_blank()) clear();
        else put(X, point.x), put(Y, point.y), put(Z, point.z);
    }

    INLINE void store(Point* to) const { *to = {get(X), get(Y), get(Z)}; }

    INLINE void add(const Base* base, bool negate) {
        Digits z = fetch(base->y_and_z + !negate);
        if (!z.is_blank()) add_point<true>(nullptr, base->y_and_z + negate, z);
    }

    // (-x : -y : z) = (x : y : -z)
    INLINE void add(const Point* point) {
        Digits z = fetch(&point->z);
        if (!z.is_blank()) add_point<false>(&point->x, &point->y, z.times<-1>());
    }
};
