// An element of Fp2 that two neighbouring threads share: the even one holds c0, and the odd one c1. A sum of points of
// G2 then takes each thread no more registers than a sum of G1 does, where one thread alone would spill them.
//
// Both threads of a pair must make the same calls.
#pragma once

#include "field.cuh"

struct SplitFp2 {
    Fp own;

    static INLINE SplitFp2 zero() { return {Fp::zero()}; }
    static INLINE SplitFp2 one() { return {has_c1() ? Fp::zero() : Fp::one()}; }

    INLINE bool is_zero() const {
        u32 is_own_zero = own.is_zero();
        return is_own_zero & from_pair(is_own_zero, !has_c1());
    }

    INLINE SplitFp2 operator+(const SplitFp2& other) const { return {own + other.own}; }
    INLINE SplitFp2 operator-(const SplitFp2& other) const { return {own - other.own}; }
    INLINE SplitFp2 operator-() const { return {-own}; }
    INLINE SplitFp2 operator*(const SplitFp2& other) const { return {product(own, other.own)}; }
    INLINE SplitFp2 squared() const { return {square(own)}; }

    static INLINE SplitFp2 sum_of_products(const SplitFp2& a, const SplitFp2& b, const SplitFp2& c, const SplitFp2& d) {
        return a * b + c * d;
    }

private:
    static INLINE bool has_c1() { return threadIdx.x & 1; }

    // (a0 b0 - a1 b1, a0 b1 + a1 b0)
    static NOINLINE Fp product(Fp a, Fp b) {
        Fp a0 = from_pair(a, 0), a1 = from_pair(a, 1), others_b = from_pair(b, !has_c1());
        if (!has_c1()) others_b = others_b.complement();
        return Fp::inlined_sum_of_products(a0, b, a1, others_b);
    }

    // ((a0 + a1)(a0 - a1), 2 a0 a1)
    static NOINLINE Fp square(Fp a) {
        Fp a0 = from_pair(a, 0), others = from_pair(a, !has_c1());
        if (!has_c1()) a = a - others;
        return Fp::product_of(a0 + others, a);
    }
};
