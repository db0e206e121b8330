// G1 in Jacobian coordinates, whose doubling takes two products fewer than XYZZ's. The formulas
// are dbl-1998-cmo-2 and madd-2004-hmv of the Explicit-Formulas Database, for a = 0.
#pragma once

#include "curve.cuh"

// The point (x / z^2, y / z^3), or infinity if z is zero.
struct Jacobian {
    Fp x = Fp::zero(), y = Fp::zero(), z = Fp::zero();

    INLINE void double_in_place() {
        if (z.is_zero()) return;
        Fp run = y + y, half_run2 = y.squared();
        z = z * run;
        half_run2 = half_run2 + half_run2;
        Fp run2 = half_run2 + half_run2, scaled_x = x * run2, x2 = x.squared(), rise = x2 + x2 + x2;
        x = rise.squared() - scaled_x - scaled_x;
        y = Fp::sum_of_products(rise, scaled_x - x, -half_run2, run2);
    }

    // `point` is not infinity. Gives false, and adds nothing, if it is this very point.
    INLINE bool add_other(const Affine<Fp>& point) {
        if (z.is_zero()) {
            x = point.x, y = point.y, z = Fp::one();
            return true;
        }
        Fp zz = z.squared(), run = point.x * zz - x, rise = point.y * (zz * z) - y;
        if (run.is_zero() && rise.is_zero()) return false;
        z = z * run;
        Fp run2 = run.squared(), run3 = run2 * run, scaled_x = x * run2;
        x = rise.squared() - run3 - scaled_x - scaled_x;
        y = Fp::sum_of_products(rise, scaled_x - x, -y, run3);
        return true;
    }
};
