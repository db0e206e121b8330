// Fp[u] / (u^2 + 1), the field of G2's coordinates.
#pragma once

#include "field.cuh"

struct Fp2 {
    Fp c0, c1;

    static INLINE Fp2 zero() { return {Fp::zero(), Fp::zero()}; }
    static INLINE Fp2 one() { return {Fp::one(), Fp::zero()}; }
    INLINE bool is_zero() const { return c0.is_zero() && c1.is_zero(); }

    INLINE Fp2 operator+(const Fp2& other) const { return {c0 + other.c0, c1 + other.c1}; }
    INLINE Fp2 operator-(const Fp2& other) const { return {c0 - other.c0, c1 - other.c1}; }
    INLINE Fp2 operator-() const { return {-c0, -c1}; }
    INLINE Fp2 operator*(const Fp2& other) const { return multiply(*this, other); }
    INLINE Fp2 squared() const { return square(*this); }

    static INLINE Fp2 sum_of_products(const Fp2& a, const Fp2& b, const Fp2& c, const Fp2& d) {
        return a * b + c * d;
    }

    INLINE Fp2 inverse() const {
        Fp2 conjugate{c0, -c1};
        return conjugate * Fp2{(*this * conjugate).c0.inverse(), Fp::zero()};
    }

private:
    // Out of line: inlined, one point addition would not fit the instruction cache.
    static OUTLINE Fp2 multiply(Fp2 a, Fp2 b) {
        return {Fp::sum_of_products(a.c0, b.c0, -a.c1, b.c1), Fp::sum_of_products(a.c0, b.c1, a.c1, b.c0)};
    }

    static OUTLINE Fp2 square(Fp2 a) { return {(a.c0 + a.c1) * (a.c0 - a.c1), (a.c0 + a.c0) * a.c1}; }
};
