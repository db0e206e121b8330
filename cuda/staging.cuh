// A thread's own field elements in shared memory, which arrive while it computes.
//
// Loads into registers must complete before a call, and take registers that more resident warps
// would use better. Ampere's asynchronous copies do neither. Without them the copies are plain.
#pragma once

#include "basics.cuh"

// For a block of THREADS threads, whose launch asks for the shared memory of every place used.
template <class F, u32 THREADS>
class Staging {
    static constexpr u32 QUADS = sizeof(F) / 16;
    uint4* mine = reinterpret_cast<uint4*>(dynamic_shared()) + threadIdx.x;

public:
    INLINE void request(u32 place, const F* from) const {
#pragma unroll
        for (u32 i = 0; i < QUADS; i++) {
            uint4* to = mine + (place * QUADS + i) * THREADS;
            const uint4* quad = reinterpret_cast<const uint4*>(from) + i;
#if __CUDA_ARCH__ >= 800
            asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(u32(__cvta_generic_to_shared(to))),
                         "l"(__cvta_generic_to_global(quad))
                         : "memory");
#else
            *to = *quad;
#endif
        }
    }

    // Closes a group of requests.
    INLINE void commit() const {
#if __CUDA_ARCH__ >= 800
        asm volatile("cp.async.commit_group;" ::: "memory");
#endif
    }

    // Waits for all groups but the latest PENDING.
    template <u32 PENDING>
    INLINE void wait() const {
#if __CUDA_ARCH__ >= 800
        asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
    }

    INLINE F operator[](u32 place) const {
        F value;
        u32* words = reinterpret_cast<u32*>(&value);
#pragma unroll
        for (u32 i = 0; i < QUADS; i++, words += 4) {
            uint4 quad = mine[(place * QUADS + i) * THREADS];
            words[0] = quad.x, words[1] = quad.y, words[2] = quad.z, words[3] = quad.w;
        }
        return value;
    }
};
