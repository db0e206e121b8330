// Points on y^2 = x^3 + b over Fp (G1) or Fp2 (G2). Every addition is complete: it handles equal points, opposite
// points and infinity. All-zero bytes are infinity, in affine and in XYZZ coordinates.
//
// The formulas and their letters are those of the Explicit-Formulas Database (EFD), for short Weierstrass curves
// with a = 0.
#pragma once

#include "fp2.cuh"

template <class F>
struct Affine {
    F x, y;

    // Neither curve has a point of order two, so y is zero only for infinity.
    INLINE bool is_infinity() const { return y.is_zero(); }
};

// The point (x / zz, y / zzz), where zz^3 = zzz^2.
template <class F>
struct Xyzz {
    F x, y, zz, zzz;

    static INLINE Xyzz infinity() { return {F::zero(), F::zero(), F::zero(), F::zero()}; }
    INLINE bool is_infinity() const { return zz.is_zero(); }

    // For infinity, pass zero as `zzz_inverse`: the result is then the affine infinity.
    INLINE Affine<F> affine(const F& zzz_inverse) const { return {x * (zzz_inverse * zz).squared(), y * zzz_inverse}; }

    INLINE void write_jacobian(F* out) const { out[0] = x * zz, out[1] = y * zzz, out[2] = zz; }

    // Mixed addition: madd-2008-s.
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

    // General addition: add-2008-s.
    INLINE void add(const Xyzz& point) {
        if (point.is_infinity()) return;
        if (is_infinity()) {
            *this = point;
            return;
        }
        // x and y become the formula's U1 and S1, and from there on it matches the mixed addition.
        x = x * point.zz;
        y = y * point.zzz;
        F p = point.x * zz - x;
        F r = point.y * zzz - y;
        zz = zz * point.zz;
        zzz = zzz * point.zzz;
        finish_addition(p, r);
    }

private:
    // The part that both additions share. `p` / zz and `r` / zzz are the differences of the two points' affine x
    // and y.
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

    // dbl-2008-s-1. Doublings are rare, so this is a call and stays out of the hot loops' code.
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
