// G1 in Jacobian coordinates, whose doubling takes two products fewer than XYZZ's. The formulas
// are dbl-1998-cmo-2 and madd-2004-hmv of the Explicit-Formulas Database, for a = 0.
#pragma once

#include "curve.cuh"

// The point (x / z^2, y / z^3), or infinity if z is zero.
struct Jacobian {
    Fp x = Fp::zero(), y = Fp::zero(), z = Fp::zero();

    INLINE void double_in_place() {
        if (z.is_zero()) return;
        Fp two_y = y + y;
        Fp yy = y.squared();
        z = z * two_y;
        Fp two_yy = yy + yy;
        Fp four_yy = two_yy + two_yy;
        Fp s = x * four_yy;
        Fp xx = x.squared();
        Fp m = xx + xx + xx;
        x = m.squared() - s - s;
        y = Fp::sum_of_products(m, s - x, -two_yy, four_yy);
    }

    // `point` must not be infinity. If the two points are equal, this changes nothing and returns false, and the
    // caller must double instead.
    INLINE bool add_unless_equal(const Affine<Fp>& point) {
        if (z.is_zero()) {
            x = point.x, y = point.y, z = Fp::one();
            return true;
        }
        Fp zz = z.squared();
        Fp p = point.x * zz - x;
        Fp r = point.y * (zz * z) - y;
        if (p.is_zero() && r.is_zero()) return false;
        z = z * p;
        Fp pp = p.squared();
        Fp ppp = pp * p;
        Fp q = x * pp;
        x = r.squared() - ppp - q - q;
        y = Fp::sum_of_products(r, q - x, -y, ppp);
        return true;
    }
};
