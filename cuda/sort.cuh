// Groups bases by bucket with a two-level counting sort: into bins by the high bits of the
// key, then each bin by the low bits. Both levels count in shared memory and write close
// together, where one level would scatter single words over all of device memory.
//
// The result is `entries` (a base's index, with NEGATE) and `offsets` (where each bucket's
// entries start, and then their total). Row blockIdx.y of `keys` is one window.
#pragma once

#include "keys.cuh"

constexpr u32 SORT_THREADS = 1024;
constexpr u32 SORT_COUNTERS = 4096;
constexpr u32 KEYS_PER_THREAD = 16;

INLINE void clear_counters(u32* counters) {
    for (u32 i = threadIdx.x; i < SORT_COUNTERS; i += SORT_THREADS) counters[i] = 0;
    __syncthreads();
}

// Replaces each counter with `base` plus the sum of those before it.
INLINE void running_totals(u32* counters, u32 base) {
    constexpr u32 EACH = SORT_COUNTERS / SORT_THREADS, GROUP = 32;
    __shared__ u32 of_thread[SORT_THREADS], of_group[SORT_THREADS / GROUP];
    u32 me = threadIdx.x, total = 0;
    __syncthreads();
    for (u32 i = 0; i < EACH; i++) total += counters[me * EACH + i];
    of_thread[me] = total;
    __syncthreads();
    u32 before = 0;
    for (u32 other = me - me % GROUP; other < me; other++) before += of_thread[other];
    if (me % GROUP == GROUP - 1) of_group[me / GROUP] = before + total;
    __syncthreads();
    for (u32 group = 0; group < me / GROUP; group++) before += of_group[group];
    for (u32 i = 0; i < EACH; i++) {
        u32 count = counters[me * EACH + i];
        counters[me * EACH + i] = base + before;
        before += count;
    }
    __syncthreads();
}

INLINE u32 tile_position(u32 step) { return (blockIdx.x * KEYS_PER_THREAD + step) * SORT_THREADS + threadIdx.x; }

INLINE void load_tile(const u32* keys, u32 count, u32* tile) {
#pragma unroll
    for (u32 step = 0; step < KEYS_PER_THREAD; step++) {
        u32 i = tile_position(step);
        tile[step] = i < count ? keys[u64(blockIdx.y) * count + i] : NO_BUCKET;
    }
}

INLINE u32 bin_of(u32 key, u32 low_bits) { return (key & ~NEGATE) >> low_bits; }

KERNEL __launch_bounds__(SORT_THREADS) count_bins(const u32* keys, u32 count, u32 low_bits, u32* sizes) {
    __shared__ u32 counters[SORT_COUNTERS];
    u32 tile[KEYS_PER_THREAD];
    load_tile(keys, count, tile);
    clear_counters(counters);
#pragma unroll
    for (u32 key : tile)
        if (key != NO_BUCKET) atomicAdd(&counters[bin_of(key, low_bits)], 1);
    __syncthreads();
    for (u32 bin = threadIdx.x; bin < SORT_COUNTERS; bin += SORT_THREADS)
        if (counters[bin]) atomicAdd(&sizes[bin], counters[bin]);
}

// One block. Turns the bins' sizes in `cursors` into their starts, and copies those to `starts`.
KERNEL __launch_bounds__(SORT_THREADS) place_bins(u32* cursors, u32 bins, u32* starts) {
    __shared__ u32 counters[SORT_COUNTERS];
    for (u32 bin = threadIdx.x; bin < SORT_COUNTERS; bin += SORT_THREADS) counters[bin] = cursors[bin];
    running_totals(counters, 0);
    for (u32 bin = threadIdx.x; bin < bins; bin += SORT_THREADS) {
        if (bin == bins - 1) starts[bins] = counters[bin] + cursors[bin];
        starts[bin] = cursors[bin] = counters[bin];
    }
}

// With no low bits a bin is a bucket, and the entries are final.
KERNEL __launch_bounds__(SORT_THREADS)
    fill_bins(const u32* keys, u32 count, u32 low_bits, u32* cursors, uint2* binned, u32* entries) {
    __shared__ u32 counters[SORT_COUNTERS];
    u32 tile[KEYS_PER_THREAD], ranks[KEYS_PER_THREAD];
    load_tile(keys, count, tile);
    clear_counters(counters);
#pragma unroll
    for (u32 step = 0; step < KEYS_PER_THREAD; step++)
        if (tile[step] != NO_BUCKET) ranks[step] = atomicAdd(&counters[bin_of(tile[step], low_bits)], 1);
    __syncthreads();
    for (u32 bin = threadIdx.x; bin < SORT_COUNTERS; bin += SORT_THREADS)
        if (counters[bin]) counters[bin] = atomicAdd(&cursors[bin], counters[bin]);
    __syncthreads();
#pragma unroll
    for (u32 step = 0; step < KEYS_PER_THREAD; step++) {
        u32 key = tile[step];
        if (key == NO_BUCKET) continue;
        u32 place = counters[bin_of(key, low_bits)] + ranks[step];
        u32 entry = (key & NEGATE) | tile_position(step);
        if (low_bits) binned[place] = uint2{entry, key & ((1u << low_bits) - 1)};
        else entries[place] = entry;
    }
}

// One block a bin.
KERNEL __launch_bounds__(SORT_THREADS)
    sort_bins(const uint2* __restrict__ binned, const u32* starts, u32 low_bits, u32* entries, u32* offsets) {
    __shared__ u32 counters[SORT_COUNTERS];
    u32 begin = starts[blockIdx.x], end = starts[blockIdx.x + 1];
    clear_counters(counters);
#pragma unroll 4
    for (u32 i = begin + threadIdx.x; i < end; i += SORT_THREADS) atomicAdd(&counters[binned[i].y], 1);
    running_totals(counters, begin);
    for (u32 low = threadIdx.x; low < 1u << low_bits; low += SORT_THREADS)
        offsets[blockIdx.x << low_bits | low] = counters[low];
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) offsets[gridDim.x << low_bits] = end;
    __syncthreads();
#pragma unroll 4
    for (u32 i = begin + threadIdx.x; i < end; i += SORT_THREADS) {
        uint2 item = binned[i];
        entries[atomicAdd(&counters[item.y], 1)] = item.x;
    }
}
