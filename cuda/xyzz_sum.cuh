// A running sum in XYZZ coordinates, for buckets.cuh.
#pragma once

#include "curve.cuh"
#include "split_fp2.cuh"

// The points' coordinates lie in F. Each of LANES neighbouring threads holds one Fp of each, as a `Part`.
template <class F, class Part>
class XyzzSum {
    Xyzz<Part> sum;

    static INLINE u32 lane() { return threadIdx.x % LANES; }
    static INLINE Part part_of(const F* coordinate) { return fetch(reinterpret_cast<const Part*>(coordinate) + lane()); }
    static INLINE Part& part_of(F* coordinate) { return reinterpret_cast<Part*>(coordinate)[lane()]; }

    static INLINE Xyzz<Part> parts_of(const Xyzz<F>* point) {
        return {part_of(&point->x), part_of(&point->y), part_of(&point->zz), part_of(&point->zzz)};
    }

public:
    static constexpr u32 LANES = sizeof(F) / sizeof(Part);
    using Base = Affine<F>;
    using Point = Xyzz<F>;
    using Coordinate = F;

    INLINE void clear() { sum = Xyzz<Part>::infinity(); }
    INLINE void load(const Point* from) { sum = parts_of(from); }

    INLINE void store(Point* to) const {
        part_of(&to->x) = sum.x, part_of(&to->y) = sum.y, part_of(&to->zz) = sum.zz, part_of(&to->zzz) = sum.zzz;
    }

    INLINE void add(const Point* point) { sum.add(parts_of(point)); }

    INLINE void add(const Base* address, bool negate) {
        Affine<Part> base{part_of(&address->x), part_of(&address->y)};
        if (negate) base.y = -base.y;
        sum.add(base);
    }
};

using G1Sum = XyzzSum<Fp, Fp>;
using G2Sum = XyzzSum<Fp2, SplitFp2>;
