// Groups bases by bucket with a two-level counting sort: into bins by the high bits of the
// key, then each bin by the low bits. Both levels put their items in order in shared memory
// first, because scattered words reach device memory several times slower than contiguous ones do.
//
// The result is `entries` (a base's index, with NEGATE) and `offsets` (where each bucket's
// entries start, and then their total). Row blockIdx.y of `keys` is one window.
//
// Zero scalars are not compacted away first, since that pass would cost what it saves here. The sort does not run
// beside the NTTs or the additions, since each of them fills a multiprocessor's registers alone.
#pragma once

#include "keys.cuh"

constexpr u32 SORT_THREADS = 1024;
constexpr u32 SORT_COUNTERS = 4096;
// A tile is the keys of one thread block. They are held in registers, so a tile's size does not depend on the
// amount of shared memory.
constexpr u32 KEYS_PER_THREAD = 24;
constexpr u32 TILE_KEYS = KEYS_PER_THREAD * SORT_THREADS;

INLINE void clear_counters(u32* counters) {
    for (u32 i = threadIdx.x; i < SORT_COUNTERS; i += SORT_THREADS) counters[i] = 0;
    __syncthreads();
}

// Replaces each counter with the sum of those before it.
INLINE void exclusive_scan(u32* counters) {
    constexpr u32 EACH = SORT_COUNTERS / SORT_THREADS, GROUP = 32;
    __shared__ u32 of_thread[SORT_THREADS], of_group[SORT_THREADS / GROUP];
    u32 thread = threadIdx.x, total = 0;
    __syncthreads();
    for (u32 i = 0; i < EACH; i++) total += counters[thread * EACH + i];
    of_thread[thread] = total;
    __syncthreads();
    u32 before = 0;
    for (u32 other = thread - thread % GROUP; other < thread; other++) before += of_thread[other];
    if (thread % GROUP == GROUP - 1) of_group[thread / GROUP] = before + total;
    __syncthreads();
    for (u32 group = 0; group < thread / GROUP; group++) before += of_group[group];
    for (u32 i = 0; i < EACH; i++) {
        u32 count = counters[thread * EACH + i];
        counters[thread * EACH + i] = before;
        before += count;
    }
    __syncthreads();
}

// Calls `visit(i, item)` for this thread's share of `count` items, with several reads in flight.
template <class T, class Visit>
INLINE void for_each(const T* __restrict__ items, u32 count, Visit visit) {
    constexpr u32 AHEAD = 8;
    for (u32 first = threadIdx.x; first < count; first += AHEAD * SORT_THREADS) {
        T read[AHEAD];
#pragma unroll
        for (u32 k = 0; k < AHEAD; k++) read[k] = items[min(first + k * SORT_THREADS, count - 1)];
#pragma unroll
        for (u32 k = 0; k < AHEAD; k++)
            if (first + k * SORT_THREADS < count) visit(first + k * SORT_THREADS, read[k]);
    }
}

INLINE u32 bin_of(u32 key, u32 low_bits) { return (key & ~NEGATE) >> low_bits; }

// This thread's keys of its block's tile.
struct Tile {
    u32 keys[KEYS_PER_THREAD];

    static INLINE u32 first() { return blockIdx.x * TILE_KEYS; }
    static INLINE u32 position(u32 k) { return k * SORT_THREADS + threadIdx.x; }

    INLINE Tile(const u32* __restrict__ all, u32 count) {
        const u32* row = all + u64(blockIdx.y) * count + first();
#pragma unroll
        for (u32 k = 0; k < KEYS_PER_THREAD; k++)
            keys[k] = position(k) < count - first() ? row[position(k)] : NO_BUCKET;
    }
};

KERNEL __launch_bounds__(SORT_THREADS) count_bins(const u32* keys, u32 count, u32 low_bits, u32* sizes) {
    __shared__ u32 counters[SORT_COUNTERS];
    Tile tile(keys, count);
    clear_counters(counters);
#pragma unroll
    for (u32 key : tile.keys)
        if (key != NO_BUCKET) atomicAdd(&counters[bin_of(key, low_bits)], 1);
    __syncthreads();
    for (u32 bin = threadIdx.x; bin < SORT_COUNTERS; bin += SORT_THREADS)
        if (counters[bin]) atomicAdd(&sizes[bin], counters[bin]);
}

// Launched as one block. Replaces each bin's size in `cursors` with the bin's start, and copies that to `starts`.
KERNEL __launch_bounds__(SORT_THREADS) place_bins(u32* cursors, u32 bins, u32* starts) {
    __shared__ u32 counters[SORT_COUNTERS];
    for (u32 bin = threadIdx.x; bin < SORT_COUNTERS; bin += SORT_THREADS) counters[bin] = cursors[bin];
    exclusive_scan(counters);
    for (u32 bin = threadIdx.x; bin < bins; bin += SORT_THREADS) {
        if (bin == bins - 1) starts[bins] = counters[bin] + cursors[bin];
        starts[bin] = cursors[bin] = counters[bin];
    }
}

// The first level: moves each key of a tile to its bin. The keys pass through shared memory in bin order,
// `capacity` of them at a time, at six bytes each. If `low_bits` is zero, a bin is a bucket, and this writes the
// final entries.
KERNEL __launch_bounds__(SORT_THREADS)
    fill_bins(const u32* keys, u32 count, u32 low_bits, u32 capacity, u32* cursors, uint2* binned, u32* entries) {
    __shared__ u32 counters[SORT_COUNTERS], shifts[SORT_COUNTERS], in_last_bin;
    u32* staged_keys = dynamic_shared();
    uint16_t* staged_positions = reinterpret_cast<uint16_t*>(staged_keys + capacity);
    Tile tile(keys, count);
    clear_counters(counters);
    // Each key's rank within its bin of the tile, two to a register.
    u32 ranks[KEYS_PER_THREAD / 2] = {};
#pragma unroll
    for (u32 k = 0; k < KEYS_PER_THREAD; k++)
        if (tile.keys[k] != NO_BUCKET) ranks[k / 2] |= atomicAdd(&counters[bin_of(tile.keys[k], low_bits)], 1) << k % 2 * 16;
    __syncthreads();
    for (u32 bin = threadIdx.x; bin < SORT_COUNTERS; bin += SORT_THREADS)
        shifts[bin] = counters[bin] ? atomicAdd(&cursors[bin], counters[bin]) : 0;
    if (threadIdx.x == 0) in_last_bin = counters[SORT_COUNTERS - 1];
    exclusive_scan(counters);
    for (u32 bin = threadIdx.x; bin < SORT_COUNTERS; bin += SORT_THREADS) shifts[bin] -= counters[bin];
    u32 kept = counters[SORT_COUNTERS - 1] + in_last_bin;
    // Turn the ranks within a bin into ranks within the tile.
#pragma unroll
    for (u32 k = 0; k < KEYS_PER_THREAD; k++)
        if (tile.keys[k] != NO_BUCKET) ranks[k / 2] += counters[bin_of(tile.keys[k], low_bits)] << k % 2 * 16;

#pragma unroll 1
    for (u32 done = 0; done < kept; done += capacity) {
        __syncthreads();
#pragma unroll
        for (u32 k = 0; k < KEYS_PER_THREAD; k++) {
            u32 i = (ranks[k / 2] >> k % 2 * 16 & 0xffff) - done;
            if (tile.keys[k] != NO_BUCKET && i < capacity)
                staged_keys[i] = tile.keys[k], staged_positions[i] = uint16_t(Tile::position(k));
        }
        __syncthreads();
#pragma unroll 2
        for (u32 i = threadIdx.x; i < min(capacity, kept - done); i += SORT_THREADS) {
            u32 key = staged_keys[i], position = shifts[bin_of(key, low_bits)] + done + i;
            u32 entry = (key & NEGATE) | (Tile::first() + staged_positions[i]);
            if (low_bits) binned[position] = uint2{entry, key & ((1u << low_bits) - 1)};
            else entries[position] = entry;
        }
    }
}

// The second level: each block sorts one bin by the low bits. The launch's `words` of shared memory hold
// a counter for each bucket, and the bin's first entries pass through the rest.
KERNEL __launch_bounds__(SORT_THREADS)
    sort_bins(const uint2* binned, const u32* starts, u32 low_bits, u32 words, u32* entries, u32* offsets) {
    u32 *counters = dynamic_shared(), *staged = counters + (1u << low_bits), capacity = words - (1u << low_bits);
    u32 begin = starts[blockIdx.x], count = starts[blockIdx.x + 1] - begin;
    clear_counters(counters);
    for_each(binned + begin, count, [&](u32, uint2 item) { atomicAdd(&counters[item.y], 1); });
    exclusive_scan(counters);
    for (u32 low = threadIdx.x; low < 1u << low_bits; low += SORT_THREADS)
        offsets[blockIdx.x << low_bits | low] = begin + counters[low];
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) offsets[gridDim.x << low_bits] = begin + count;
    __syncthreads();
    for_each(binned + begin, count, [&](u32, uint2 item) {
        u32 rank = atomicAdd(&counters[item.y], 1);
        if (rank < capacity) staged[rank] = item.x;
        else entries[begin + rank] = item.x;
    });
    __syncthreads();
    for (u32 rank = threadIdx.x; rank < min(count, capacity); rank += SORT_THREADS)
        entries[begin + rank] = staged[rank];
}
