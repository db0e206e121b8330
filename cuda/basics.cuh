// What every kernel uses.
#pragma once

#include <cstdint>
#include <cstring>

using u32 = uint32_t;
using u64 = uint64_t;

#define INLINE __device__ __forceinline__
#define NOINLINE __device__ __noinline__
#define KERNEL extern "C" __global__ void

INLINE u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

#ifdef __CUDACC__
// The shared memory that the launch asked for.
INLINE u32* dynamic_shared() {
    extern __shared__ u32 words[];
    return words;
}
#endif

// Loads a value with 16-byte vector loads, whose addresses lie STRIDE * 16 bytes apart. The compiler would
// otherwise load a field element limb by limb.
template <class T, u32 STRIDE>
INLINE T fetch(const uint4* from) {
    T value;
    u32* words = reinterpret_cast<u32*>(&value);
#pragma unroll
    for (u32 i = 0; i < sizeof(T) / 16; i++, words += 4) {
#ifdef __CUDA_ARCH__
        asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "l"(__cvta_generic_to_global(from + i * STRIDE))
                     : "memory");
#else
        memcpy(words, from + i * STRIDE, 16);
#endif
    }
    return value;
}

template <class T>
INLINE T fetch(const T* from) {
    return fetch<T, 1>(reinterpret_cast<const uint4*>(from));
}

// Asks for a value to be brought into the L2 cache. A cache line has at least 64 bytes.
template <class T>
INLINE void prefetch([[maybe_unused]] const T* from) {
#ifdef __CUDA_ARCH__
#pragma unroll
    for (u32 offset = 0; offset < sizeof(T); offset += 64)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(from) + offset));
#endif
}

// The `value` of the even (0) or the odd (1) one of two neighbouring threads. Both must call this together.
template <class T>
INLINE T from_pair(T value, u32 which) {
#ifdef __CUDACC__
    u32* words = reinterpret_cast<u32*>(&value);
#pragma unroll
    for (u32 i = 0; i < sizeof(T) / 4; i++) words[i] = __shfl_sync(3u << (threadIdx.x & 30), words[i], which, 2);
    return value;
#else
    return from_thread(value, (threadIdx.x & ~1u) | which);
#endif
}
