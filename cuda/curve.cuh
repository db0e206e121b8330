// Points on y^2 = x^3 + b over Fp (G1) or Fp2 (G2). Every addition is complete: it takes
// equal points, opposite points and infinity. All-zero bytes are infinity in both forms.
#pragma once

#include "fp2.cuh"

template <class F>
struct Affine {
    F x, y;

    // Neither curve has a point of order two, so y alone tells.
    INLINE bool is_infinity() const { return y.is_zero(); }
};

// The point (x / zz, y / zzz), where zz^3 = zzz^2.
template <class F>
struct Xyzz {
    F x, y, zz, zzz;

    static INLINE Xyzz infinity() { return {F::zero(), F::zero(), F::zero(), F::zero()}; }
    INLINE bool is_infinity() const { return zz.is_zero(); }

    // With 0 for 1 / zzz, infinity stays infinity.
    INLINE Affine<F> affine(const F& over_zzz) const { return {x * (over_zzz * zz).squared(), y * over_zzz}; }

    INLINE void add(const Affine<F>& point) {
        if (point.is_infinity()) return;
        if (is_infinity()) {
            *this = {point.x, point.y, F::one(), F::one()};
            return;
        }
        F run = point.x * zz - x;
        F rise = point.y * zzz - y;
        add_chord(run, rise);
    }

    INLINE void add(const Xyzz& point) {
        if (point.is_infinity()) return;
        if (is_infinity()) {
            *this = point;
            return;
        }
        // Over a common denominator the rest is the mixed addition.
        x = x * point.zz;
        y = y * point.zzz;
        F run = point.x * zz - x;
        F rise = point.y * zzz - y;
        zz = zz * point.zz;
        zzz = zzz * point.zzz;
        add_chord(run, rise);
    }

private:
    // Adds the point that lies `run` / zz to the right and `rise` / zzz above.
    INLINE void add_chord(const F& run, const F& rise) {
        if (run.is_zero()) {
            *this = rise.is_zero() ? doubled(*this) : infinity();
            return;
        }
        F run2 = run.squared();
        F run3 = run2 * run;
        zz = zz * run2;
        zzz = zzz * run3;
        F scaled_x = x * run2;
        x = rise.squared() - run3 - scaled_x - scaled_x;
        y = F::sum_of_products(rise, scaled_x - x, -y, run3);
    }

    // Rare, so kept out of the hot loops' code.
    static OUTLINE Xyzz doubled(Xyzz point) {
        F run = point.y + point.y;
        F run2 = run.squared();
        F run3 = run2 * run;
        F scaled_x = point.x * run2;
        F x2 = point.x.squared();
        F rise = x2 + x2 + x2;
        F x = rise.squared() - scaled_x - scaled_x;
        F y = F::sum_of_products(rise, scaled_x - x, -point.y, run3);
        return {x, y, point.zz * run2, point.zzz * run3};
    }
};
