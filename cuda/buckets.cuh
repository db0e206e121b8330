// Pippenger's bucket method. `accumulate` adds the sorted bases into their buckets, and `fold` reduces the buckets
// to one sum for each bit of the bucket number. MSMs and bit sums both use these kernels.
//
// An entry is a base's index with its sign, as sort.cuh orders them. The entries are cut into equal shares, whatever
// the buckets' sizes, so a bucket can span several shares. The share that has a bucket's first entry is added to the
// bucket itself. Each other share's part of that bucket goes to a point of its own, its spill, and `merge_spills` then
// adds the spills to their buckets.
//
// The kernels are generic in `Sum`, the running sum of one share: `HessianSum` or `XyzzSum`. It is the work of
// `Sum::LANES` neighbouring threads. A bucket of all-zero bytes is infinity in both.
#pragma once

#include "hessian.cuh"
#include "keys.cuh"
#include "xyzz_sum.cuh"

constexpr u32 MERGE_FAN_IN = 8;

// This thread's share of the entries.
struct Share {
    u32 number, length, begin, end;

    INLINE Share(const u32* offsets, u32 bucket_count, u32 lanes) {
        u32 total = offsets[bucket_count], shares = gridDim.x * blockDim.x / lanes;
        number = thread_index() / lanes;
        length = (total + shares - 1) / shares;
        begin = number * length;
        end = min(begin + length, total);
    }
};

// The bucket in [low, high) that holds entry `position`.
INLINE u32 bucket_holding(const u32* offsets, u32 low, u32 high, u32 position) {
    while (high - low > 1) {
        u32 middle = (low + high) / 2;
        if (offsets[middle] <= position) low = middle;
        else high = middle;
    }
    return low;
}

// The first bucket after `bucket` that is not empty. Its entries start at `position`. It is usually near, so this
// is an exponential search.
INLINE u32 bucket_starting_at(const u32* offsets, u32 bucket, u32 bucket_count, u32 position) {
    u32 low = bucket + 1, high = low + 1;
    while (offsets[high] <= position) low = high, high = min(2 * high - bucket, bucket_count);
    return bucket_holding(offsets, low, high, position);
}

// `are_empty` says that every bucket holds infinity, which saves reading them.
template <class Sum, class Point>
INLINE void accumulate(const typename Sum::Base* bases, const u32* __restrict__ entries, const u32* __restrict__ offsets,
                       u32 bucket_count, bool are_empty, Point* buckets, Point* spills) {
    Share share(offsets, bucket_count, Sum::LANES);
    if (share.begin >= share.end) return;
    u32 bucket = bucket_holding(offsets, 0, bucket_count, share.begin), bucket_end = offsets[bucket + 1];
    bool is_spill = offsets[bucket] < share.begin;
    Point* destination = is_spill ? spills + share.number : buckets + bucket;
    Sum sum;
    if (is_spill || are_empty) sum.clear();
    else sum.load(destination);
    u32 next = entries[share.begin];
#pragma unroll 1
    for (u32 position = share.begin; position < share.end; position++) {
        u32 entry = next;
        next = entries[min(position + 1, share.end - 1)];
        if (position == bucket_end) {
            sum.store(destination);
            bucket = bucket_starting_at(offsets, bucket, bucket_count, position);
            bucket_end = offsets[bucket + 1], destination = buckets + bucket;
            if (are_empty) sum.clear();
            else sum.load(destination);
        }
        prefetch(bases + (next & ~NEGATE));
        sum.add(bases + (entry & ~NEGATE), entry & NEGATE);
    }
    sum.store(destination);
}

// One level of a tree reduction over each bucket's spills, which are adjacent. `stride` is 1 at the first level and
// is multiplied by MERGE_FAN_IN at each later one. The level that covers all of a bucket's spills adds their sum to
// the bucket.
// `max_spills` starts at zero. The first level raises it to the most spills of any bucket that is left unfinished,
// so that later levels can usually return at once.
template <class Sum, class Point>
INLINE void merge_spills(const u32* offsets, u32 bucket_count, u32 stride, Point* buckets, Point* spills, u32* max_spills) {
    if (stride > 1 && stride >= *max_spills) return;
    Share share(offsets, bucket_count, Sum::LANES);
    if (share.begin >= share.end) return;
    u32 bucket = bucket_holding(offsets, 0, bucket_count, share.begin);
    if (offsets[bucket] == share.begin) return;
    u32 first = offsets[bucket] / share.length + 1;
    u32 count = (offsets[bucket + 1] - 1) / share.length + 1 - first;
    u32 rank = share.number - first, span = stride * MERGE_FAN_IN;
    if (rank % span != 0 || (stride > 1 && stride >= count)) return;
    bool is_root = span >= count;
    if (stride == 1 && rank == 0 && !is_root) atomicMax(max_spills, count);
    Point* destination = is_root ? buckets + bucket : spills + first + rank;
    Sum sum;
    sum.load(destination);
#pragma unroll 1
    for (u32 i = is_root ? rank : rank + stride; i < min(rank + span, count); i += stride) sum.add(spills + first + i);
    sum.store(destination);
}

// One level of the bucket reduction, in place, on sets of 2^bits buckets. The host launches it for each `level`
// from bits - 1 down to 0. At the end, bucket 2^k holds the sum of the buckets whose number has bit k set, and
// bucket 0 the sum of all. Like the usual running sum this takes two additions a bucket, but the additions of a
// level are independent.
template <class Sum, class Point>
INLINE void fold(Point* buckets, u32 bits, u32 level) {
    u32 addition = thread_index() / Sum::LANES, half = 1u << level, region = addition >> level;
    if (region >= bits - level) return;
    u32 start = region ? half << region : 0;
    Point* low = buckets + (u64(blockIdx.y) << bits) + start + (addition & (half - 1));
    prefetch(low + half);
    Sum sum;
    sum.load(low);
    sum.add(low + half);
    sum.store(low);
}

// Copies out each folded set's sums (one for each bit, then the total) as Jacobian points.
template <class Point, class Coordinate>
INLINE void collect(const Point* buckets, u32 bits, Coordinate* out) {
    u32 bit = thread_index();
    if (bit > bits) return;
    Point sum = buckets[(u64(blockIdx.y) << bits) + (bit < bits ? 1u << bit : 0)];
    sum.write_jacobian(out + 3 * (blockIdx.y * (bits + 1) + bit));
}

#define BUCKET_KERNELS(suffix, Sum, blocks_per_multiprocessor)                                                         \
    KERNEL __launch_bounds__(SUM_THREADS, blocks_per_multiprocessor)                                                   \
        accumulate_##suffix(const Sum::Base* bases, const u32* entries, const u32* offsets, u32 bucket_count,          \
                            u32 are_empty, Sum::Point* buckets, Sum::Point* spills) {                                  \
        accumulate<Sum>(bases, entries, offsets, bucket_count, are_empty, buckets, spills);                            \
    }                                                                                                                  \
    KERNEL __launch_bounds__(SUM_THREADS, blocks_per_multiprocessor)                                                   \
        merge_spills_##suffix(const u32* offsets, u32 bucket_count, u32 stride, Sum::Point* buckets,                   \
                              Sum::Point* spills, u32* max_spills) {                                                   \
        merge_spills<Sum>(offsets, bucket_count, stride, buckets, spills, max_spills);                                 \
    }                                                                                                                  \
    KERNEL __launch_bounds__(SUM_THREADS, blocks_per_multiprocessor)                                                   \
        fold_##suffix(Sum::Point* buckets, u32 bits, u32 level) {                                                      \
        fold<Sum>(buckets, bits, level);                                                                               \
    }                                                                                                                  \
    KERNEL collect_##suffix(const Sum::Point* buckets, u32 bits, Sum::Coordinate* out) { collect(buckets, bits, out); }

BUCKET_KERNELS(hessian, HessianSum, 4)
BUCKET_KERNELS(g1, G1Sum, 3)
BUCKET_KERNELS(g2, G2Sum, 3)
