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

    // Schoolbook multiplication, with one Montgomery reduction for each coefficient.
    INLINE Fp2 operator*(const Fp2& other) const {
        return {Fp::sum_of_products(c0, other.c0, -c1, other.c1), Fp::sum_of_products(c0, other.c1, c1, other.c0)};
    }

    static INLINE Fp2 product_of(const Fp2& a, const Fp2& b) { return a * b; }

    // Complex squaring, in two multiplications.
    INLINE Fp2 squared() const { return {(c0 + c1) * (c0 - c1), (c0 + c0) * c1}; }

    static INLINE Fp2 sum_of_products(const Fp2& a, const Fp2& b, const Fp2& c, const Fp2& d) {
        return a * b + c * d;
    }
};
