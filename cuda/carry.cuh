// Carry chains: PTX on the device, plain C++ under the emulator.
#pragma once

#include "basics.cuh"

// One multi-limb addition or subtraction. The device has a single carry flag, so two chains must not be
// interleaved. `started` is a compile-time constant once the loops are unrolled.
class CarryChain {
#ifdef __CUDA_ARCH__
    bool started = false;

public:
    INLINE u32 add(u32 a, u32 b) {
        u32 sum;
        if (started) asm volatile("addc.cc.u32 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
        else asm volatile("add.cc.u32 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
        started = true;
        return sum;
    }

    INLINE u32 sub(u32 a, u32 b) {
        u32 difference;
        if (started) asm volatile("subc.cc.u32 %0, %1, %2;" : "=r"(difference) : "r"(a), "r"(b));
        else asm volatile("sub.cc.u32 %0, %1, %2;" : "=r"(difference) : "r"(a), "r"(b));
        started = true;
        return difference;
    }

    // (high, low) += a * b. The assembler turns each pair into one 64-bit multiply-add.
    INLINE void add_product(u32& low, u32& high, u32 a, u32 b) {
        if (started) asm volatile("madc.lo.cc.u32 %0, %1, %2, %0;" : "+r"(low) : "r"(a), "r"(b));
        else asm volatile("mad.lo.cc.u32 %0, %1, %2, %0;" : "+r"(low) : "r"(a), "r"(b));
        asm volatile("madc.hi.cc.u32 %0, %1, %2, %0;" : "+r"(high) : "r"(a), "r"(b));
        started = true;
    }
#else
    u32 carry = 0;

public:
    INLINE u32 add(u32 a, u32 b) {
        u64 sum = u64(a) + b + carry;
        carry = u32(sum >> 32);
        return u32(sum);
    }

    INLINE u32 sub(u32 a, u32 b) {
        u64 difference = u64(a) - b - carry;
        carry = u32(difference >> 63);
        return u32(difference);
    }

    INLINE void add_product(u32& low, u32& high, u32 a, u32 b) {
        u64 product = u64(a) * b;
        low = add(low, u32(product));
        high = add(high, u32(product >> 32));
    }
#endif
};
