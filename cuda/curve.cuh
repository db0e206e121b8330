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
    INLINE Affine<F> affine(const F& zzz_inverse) const { return {x * (zzz_inverse * zz).squared(), y * zzz_inverse}; }

    INLINE void add(const Affine<F>& point) {
        if (point.is_infinity()) return;
        if (is_infinity()) {
            *this = {point.x, point.y, F::one(), F::one()};
            return;
        }
        F p = point.x * zz - x;
        F r = point.y * zzz - y;
        finish_addition(p, r);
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
        F p = point.x * zz - x;
        F r = point.y * zzz - y;
        zz = zz * point.zz;
        zzz = zzz * point.zzz;
        finish_addition(p, r);
    }

private:
    // Adds the point that lies `p` / zz to the right and `r` / zzz above.
    INLINE void finish_addition(const F& p, const F& r) {
        if (p.is_zero()) {
            *this = r.is_zero() ? doubled(*this) : infinity();
            return;
        }
        F pp = p.squared();
        F ppp = pp * p;
        zz = zz * pp;
        zzz = zzz * ppp;
        F q = x * pp;
        x = r.squared() - ppp - q - q;
        y = F::sum_of_products(r, q - x, -y, ppp);
    }

    // Rare, so kept out of the hot loops' code.
    static NOINLINE Xyzz doubled(Xyzz point) {
        F u = point.y + point.y;
        F v = u.squared();
        F w = v * u;
        F s = point.x * v;
        F xx = point.x.squared();
        F m = xx + xx + xx;
        F x = m.squared() - s - s;
        F y = F::sum_of_products(m, s - x, -point.y, w);
        return {x, y, point.zz * v, point.zzz * w};
    }
};
