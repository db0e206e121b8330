// A variant of `accumulate` that adds affine points and shares their inversions (Montgomery's batch inversion). An
// addition takes 6 products instead of 10, but several times the memory traffic.
//
// A thread sums each group of PAIR_GROUP entries of its share as a binary tree, with one inversion for each level
// of the whole share. The tree is a segmented reduction: it never adds across the start of a bucket. That leaves
// one sum for each bucket in each group, and those sums are added to the buckets in XYZZ coordinates.
//
// A run is a stretch of one bucket's entries that has been summed. For each odd multiple m of 2^k, level k adds the
// run that ends before entry m to the run that starts at entry m. The sum is stored in a cell of the thread's
// scratch memory.
//
// On an H100 the multiplier and DRAM both limit this kernel. Operands stay in global memory, since a fourth block on
// each multiprocessor does not pay for staging them in shared memory.
#pragma once

#include "buckets.cuh"
#include "inverse.cuh"

constexpr u32 PAIR_LEVELS = 5;
constexpr u32 PAIR_GROUP = 1u << PAIR_LEVELS;
constexpr u32 MAX_PAIRED_SHARE = 768;

template <class F>
class PairTree {
    static constexpr u32 LANES = 32;
    // An operand is an entry or, with this flag, the cell of a sum.
    static constexpr u32 SUMMED = 1u << 30, NO_CELL = ~0u;

    const Affine<F>* bases;
    const u32* __restrict__ entries;
    u32 length;
    // A bit for each entry that starts a bucket, and for the share's end.
    const u32* starts;
    // Each cell has a sum's x, its y and a prefix product. The lanes of a warp interleave them.
    F* scratch;

    INLINE F* sum_x(u32 cell) const { return scratch + cell * 3 * LANES; }
    INLINE F* sum_y(u32 cell) const { return sum_x(cell) + LANES; }
    INLINE F* prefix(u32 cell) const { return sum_x(cell) + 2 * LANES; }

    INLINE const F* x_of(u32 operand) const {
        u32 index = operand & (SUMMED - 1);
        return operand & SUMMED ? sum_x(index) : &bases[index].x;
    }

    INLINE Affine<F> unsigned_point(u32 operand) const {
        const F* x = x_of(operand);
        return {fetch(x), fetch(x + (operand & SUMMED ? LANES : 1))};
    }

    INLINE Affine<F> point(u32 operand) const {
        Affine<F> found = unsigned_point(operand);
        if (operand & NEGATE) found.y = -found.y;
        return found;
    }

    // The operand for the run that starts at `position`. A run of one entry is that entry's base. A longer run is
    // in cell position / 2, which no other run uses, because the next long run starts at least two entries later.
    INLINE u32 run_at(u32 position, bool is_single) const { return is_single ? entries[position] : SUMMED | position / 2; }

    // Two neighbouring runs, and the cell of their sum: NO_CELL if a bucket starts between them.
    struct Pair {
        u32 left, right, cell;
    };

    INLINE u32 last_pair(u32 level) const { return (length - (1u << level) - 1) >> (level + 1); }

    INLINE Pair pair_at(u32 level, u32 index) const {
        u32 middle = (2 * index + 1) << level, bit = middle % 32, word = starts[middle / 32];
        u32 begin = middle - 1 - __clz((word | 1u << (bit - (1u << level))) << (32 - bit));
        return {run_at(begin, begin == middle - 1), run_at(middle, level == 0 || word >> bit & 2),
                word >> bit & 1 ? NO_CELL : begin / 2};
    }

    // Whether the chord formula adds this pair, and in `dx` the denominator of the slope. `dx` is 1 for a pair that
    // spans two buckets, and for an exceptional pair: equal or opposite points, or a point whose x is 0, as that of
    // infinity is.
    static INLINE bool has_chord(const Pair& pair, const F& left_x, const F& right_x, F& dx) {
        dx = right_x - left_x;
        bool has = pair.cell != NO_CELL && !dx.is_zero() && !left_x.is_zero() && !right_x.is_zero();
        if (!has) dx = F::one();
        return has;
    }

    // The forward pass of the batch inversion: returns the product of a level's denominators, and stores each
    // prefix product. Here and in `add_chords`, points are fetched one iteration before their use, and their
    // entries two iterations before.
    INLINE F multiply_denominators(u32 level) const {
        u32 last = last_pair(level);
        Pair pair = pair_at(level, 0), next = pair_at(level, min(1u, last));
        F product = F::one(), left_x = fetch(x_of(pair.left)), right_x = fetch(x_of(pair.right));
#pragma unroll 1
        for (u32 i = 0; i <= last; i++) {
            F dx;
            has_chord(pair, left_x, right_x, dx);
            pair = next;
            left_x = fetch(x_of(pair.left)), right_x = fetch(x_of(pair.right));
            next = pair_at(level, min(i + 2, last));
            *prefix(i) = product;
            product = F::product_of(product, dx);
        }
        return product;
    }

    // The backward pass: adds the pairs by the chord formula, from the last to the first, and sets a bit in
    // `exceptional` for each pair that the formula cannot add.
    INLINE void add_chords(u32 level, F inverse, u32* exceptional) const {
        u32 last = last_pair(level);
        Pair pair = pair_at(level, last), next = pair_at(level, last - (last > 0));
        F product_before = fetch(prefix(last));
        Affine<F> left = unsigned_point(pair.left), right = unsigned_point(pair.right);
#pragma unroll 1
        for (u32 i = last + 1; i-- > 0;) {
            F dx;
            bool is_added = has_chord(pair, left.x, right.x, dx);
            if (pair.left & NEGATE) left.y = -left.y;
            if (pair.right & NEGATE) right.y = -right.y;
            F slope = (right.y - left.y) * (inverse * product_before);
            F x = slope.squared() - left.x - right.x;
            F y = slope * (left.x - x) - left.y;
            if (is_added) *sum_x(pair.cell) = x, *sum_y(pair.cell) = y;
            else if (pair.cell != NO_CELL) exceptional[i / 32] |= 1u << i % 32;

            u32 ahead = i - (i > 0);
            pair = next;
            product_before = fetch(prefix(ahead));
            left = unsigned_point(pair.left), right = unsigned_point(pair.right);
            next = pair_at(level, ahead - (ahead > 0));
            inverse = F::product_of(inverse, dx);
        }
    }

    // Adds an exceptional pair, with an inversion of its own. Such pairs do occur: variables with the same column
    // of A have equal bases, and a few of those become neighbours in a bit sum.
    INLINE void add_exceptional(const Pair& pair) const {
        Affine<F> left = point(pair.left), right = point(pair.right), sum = left.is_infinity() ? right : left;
        if (!left.is_infinity() && !right.is_infinity()) {
            F dx = right.x - left.x, dy = right.y - left.y;
            if (dx.is_zero() && dy.is_zero()) {
                F x2 = left.x.squared();
                dx = left.y + left.y, dy = x2 + x2 + x2;
            }
            bool are_opposite = dx.is_zero();
            F slope = dy * inverse_of(dx);
            sum.x = slope.squared() - left.x - right.x;
            sum.y = slope * (left.x - sum.x) - left.y;
            if (are_opposite) sum = {F::zero(), F::zero()};
        }
        *sum_x(pair.cell) = sum.x, *sum_y(pair.cell) = sum.y;
    }

public:
    // The block has `cells` cells for each thread in `block_scratch`.
    INLINE PairTree(const Affine<F>* bases, const u32* entries, u32 length, const u32* starts, F* block_scratch, u32 cells)
        : bases(bases), entries(entries), length(length), starts(starts),
          scratch(block_scratch + threadIdx.x / LANES * cells * 3 * LANES + threadIdx.x % LANES) {}

    INLINE void sum_levels() const {
#pragma unroll 1
        for (u32 level = 0; level < PAIR_LEVELS && 1u << level < length; level++) {
            u32 exceptional[MAX_PAIRED_SHARE / 64] = {};
            add_chords(level, inverse_of(multiply_denominators(level)), exceptional);
#pragma unroll 1
            for (u32 word = 0; word <= last_pair(level) / 32; word++)
                for (u32 bits = exceptional[word]; bits; bits &= bits - 1)
                    add_exceptional(pair_at(level, 32 * word + __ffs(bits) - 1));
        }
    }

    // Returns the sum of the run that starts at `position`, and moves `position` past that run. `sum_levels` must
    // have been called.
    INLINE Affine<F> take_run(u32& position) const {
        u32 rest_of_group = PAIR_GROUP - position % PAIR_GROUP;
        u32 run_length = __ffs(starts[position / 32] >> position % 32 >> 1 | 1u << (rest_of_group - 1));
        u32 operand = run_at(position, run_length == 1);
        position += run_length;
        return point(operand);
    }
};

// Sets a bit for each later entry of the share that starts a bucket, and for the share's end.
INLINE void mark_starts(const u32* offsets, u32 bucket_count, const Share& share, u32* starts) {
    u32 length = share.end - share.begin, bucket = bucket_holding(offsets, 0, bucket_count, share.begin);
    for (u32 word = 0; word <= length / 32; word++) starts[word] = 0;
    for (u32 start = 0; start < length;) {
        start = min(offsets[bucket + 1] - share.begin, length);
        starts[start / 32] |= 1u << start % 32;
        if (start < length) bucket = bucket_starting_at(offsets, bucket, bucket_count, share.begin + start);
    }
}

// Lends the parts of the scratch memory to thread blocks. There are only `part_count` parts, as many as the blocks
// that can be resident at once. The first blocks each take one, and every later block takes the next from a queue
// of released parts.
struct ScratchPool {
    u32 blocks_begun, blocks_ended;
    // Each item is a part's number plus one, or zero until a block releases a part. The host zeroes the counters
    // and the queue before each launch.
    INLINE u32* queue() { return reinterpret_cast<u32*>(this + 1); }

    // Every thread of the block must call this and `release`.
    INLINE u32 acquire(u32 part_count) {
        __shared__ u32 taken;
        if (threadIdx.x == 0) {
            u32 number = atomicAdd(&blocks_begun, 1), found = number < part_count ? number + 1 : 0;
            while (!found) found = atomicAdd(&queue()[number - part_count], 0);
            taken = found - 1;
        }
        __syncthreads();
        return taken;
    }

    INLINE void release(u32 part) {
        __threadfence();
        __syncthreads();
        if (threadIdx.x == 0) atomicAdd(&queue()[atomicAdd(&blocks_ended, 1)], part + 1);
    }
};

// A share has at most MAX_PAIRED_SHARE entries, and at most twice `cells`. A multiprocessor favours its oldest
// warps, so several waves of short shares keep it busier than one wave of long shares.
template <class F>
INLINE void accumulate_pairs(const Affine<F>* bases, const u32* entries, const u32* __restrict__ offsets,
                             u32 bucket_count, bool are_empty, Xyzz<F>* buckets, Xyzz<F>* spills, F* scratch, u32 cells,
                             u32 part_count, ScratchPool* pool) {
    u32 part = pool->acquire(part_count);
    Share share(offsets, bucket_count);
    if (share.begin < share.end) {
        u32 length = share.end - share.begin, starts[MAX_PAIRED_SHARE / 32 + 1];
        mark_starts(offsets, bucket_count, share, starts);
        F* block_scratch = scratch + u64(part) * BUCKET_THREADS * cells * 3;
        PairTree<F> tree(bases, entries + share.begin, length, starts, block_scratch, cells);
        tree.sum_levels();
        BucketCursor<F> cursor(offsets, bucket_count, share.begin, are_empty, buckets, spills + thread_index());
#pragma unroll 1
        for (u32 position = 0; position < length;) {
            cursor.advance_to(share.begin + position);
            cursor.sum.add(tree.take_run(position));
        }
        cursor.finish();
    }
    pool->release(part);
}

#define PAIR_KERNEL(group, F, blocks_per_multiprocessor)                                                           \
    KERNEL __launch_bounds__(BUCKET_THREADS, blocks_per_multiprocessor)                                            \
        accumulate_pairs_##group(const Affine<F>* bases, const u32* entries, const u32* offsets, u32 bucket_count, \
                                 u32 are_empty, Xyzz<F>* buckets, Xyzz<F>* spills, F* scratch, u32 cells,          \
                                 u32 part_count, ScratchPool* pool) {                                              \
        accumulate_pairs(bases, entries, offsets, bucket_count, are_empty, buckets, spills, scratch, cells,        \
                         part_count, pool);                                                                        \
    }

PAIR_KERNEL(g1, Fp, 3)
PAIR_KERNEL(g2, Fp2, 2)
