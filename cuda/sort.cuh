// Groups bases by bucket with a two-level counting sort: into bins by the high bits of the
// key, then each bin by the low bits. Both levels put their items in order in shared memory
// first, because scattered words reach device memory several times slower than runs do.
//
// The result is `entries` (a base's index, with NEGATE) and `offsets` (where each bucket's
// entries start, and then their total). Row blockIdx.y of `keys` is one window.
#pragma once

#include "keys.cuh"

constexpr u32 SORT_THREADS = 1024;
constexpr u32 SORT_COUNTERS = 4096;

INLINE void clear_counters(u32* counters) {
    for (u32 i = threadIdx.x; i < SORT_COUNTERS; i += SORT_THREADS) counters[i] = 0;
    __syncthreads();
}

// Replaces each counter with the sum of those before it.
INLINE void running_totals(u32* counters) {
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
        counters[me * EACH + i] = before;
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

// This block's keys: up to `most` of them, and fewer than 2^16.
struct Tile {
    u32 first, count;
    const u32* keys;

    INLINE Tile(const u32* all, u32 total, u32 most)
        : first(blockIdx.x * most), count(min(most, total - first)), keys(all + u64(blockIdx.y) * total + first) {}

    INLINE void count_into(u32* counters, u32 low_bits) const {
        clear_counters(counters);
        for_each(keys, count, [&](u32, u32 key) {
            if (key != NO_BUCKET) atomicAdd(&counters[bin_of(key, low_bits)], 1);
        });
        __syncthreads();
    }
};

KERNEL __launch_bounds__(SORT_THREADS) count_bins(const u32* keys, u32 count, u32 tile_keys, u32 low_bits, u32* sizes) {
    __shared__ u32 counters[SORT_COUNTERS];
    Tile(keys, count, tile_keys).count_into(counters, low_bits);
    for (u32 bin = threadIdx.x; bin < SORT_COUNTERS; bin += SORT_THREADS)
        if (counters[bin]) atomicAdd(&sizes[bin], counters[bin]);
}

// One block. Turns the bins' sizes in `cursors` into their starts, and copies those to `starts`.
KERNEL __launch_bounds__(SORT_THREADS) place_bins(u32* cursors, u32 bins, u32* starts) {
    __shared__ u32 counters[SORT_COUNTERS];
    for (u32 bin = threadIdx.x; bin < SORT_COUNTERS; bin += SORT_THREADS) counters[bin] = cursors[bin];
    running_totals(counters);
    for (u32 bin = threadIdx.x; bin < bins; bin += SORT_THREADS) {
        if (bin == bins - 1) starts[bins] = counters[bin] + cursors[bin];
        starts[bin] = cursors[bin] = counters[bin];
    }
}

// Needs six bytes of shared memory for each key of a tile. With no low bits a bin is a bucket,
// and the entries are final.
KERNEL __launch_bounds__(SORT_THREADS)
    fill_bins(const u32* keys, u32 count, u32 tile_keys, u32 low_bits, u32* cursors, uint2* binned, u32* entries) {
    __shared__ u32 counters[SORT_COUNTERS], shifts[SORT_COUNTERS];
    u32* staged_keys = dynamic_shared();
    uint16_t* staged_places = reinterpret_cast<uint16_t*>(staged_keys + tile_keys);
    Tile tile(keys, count, tile_keys);
    tile.count_into(counters, low_bits);
    for (u32 bin = threadIdx.x; bin < SORT_COUNTERS; bin += SORT_THREADS)
        shifts[bin] = counters[bin] ? atomicAdd(&cursors[bin], counters[bin]) : 0;
    running_totals(counters);
    for (u32 bin = threadIdx.x; bin < SORT_COUNTERS; bin += SORT_THREADS) shifts[bin] -= counters[bin];
    __syncthreads();
    for_each(tile.keys, tile.count, [&](u32 i, u32 key) {
        if (key == NO_BUCKET) return;
        u32 rank = atomicAdd(&counters[bin_of(key, low_bits)], 1);
        staged_keys[rank] = key;
        staged_places[rank] = uint16_t(i);
    });
    __syncthreads();
    for (u32 rank = threadIdx.x; rank < counters[SORT_COUNTERS - 1]; rank += SORT_THREADS) {
        u32 key = staged_keys[rank], place = shifts[bin_of(key, low_bits)] + rank;
        u32 entry = (key & NEGATE) | (tile.first + staged_places[rank]);
        if (low_bits) binned[place] = uint2{entry, key & ((1u << low_bits) - 1)};
        else entries[place] = entry;
    }
}

// One block a bin. Its first `room` entries pass through shared memory.
KERNEL __launch_bounds__(SORT_THREADS)
    sort_bins(const uint2* binned, const u32* starts, u32 low_bits, u32 room, u32* entries, u32* offsets) {
    __shared__ u32 counters[SORT_COUNTERS];
    u32* staged = dynamic_shared();
    u32 begin = starts[blockIdx.x], count = starts[blockIdx.x + 1] - begin;
    clear_counters(counters);
    for_each(binned + begin, count, [&](u32, uint2 item) { atomicAdd(&counters[item.y], 1); });
    running_totals(counters);
    for (u32 low = threadIdx.x; low < 1u << low_bits; low += SORT_THREADS)
        offsets[blockIdx.x << low_bits | low] = begin + counters[low];
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) offsets[gridDim.x << low_bits] = begin + count;
    __syncthreads();
    for_each(binned + begin, count, [&](u32, uint2 item) {
        u32 rank = atomicAdd(&counters[item.y], 1);
        if (rank < room) staged[rank] = item.x;
        else entries[begin + rank] = item.x;
    });
    __syncthreads();
    for (u32 rank = threadIdx.x; rank < min(count, room); rank += SORT_THREADS) entries[begin + rank] = staged[rank];
}
