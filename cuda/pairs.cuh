// `accumulate` with batched affine additions (Montgomery's simultaneous inversion): 6 products
// each instead of 10, for several times the memory traffic.
//
// A thread sums each group of PAIR_GROUP entries of its share as a binary tree, with one inversion
// for each level of the whole share. The tree is a segmented reduction: it never adds across the
// start of a bucket. What is left, one sum for each bucket in each group, is added to the buckets
// in XYZZ coordinates.
//
// A run is a stretch of one bucket's entries that has been summed. Level k joins the run that ends
// before entry m to the run that starts there, for each odd multiple m of 2^k.
#pragma once

#include "buckets.cuh"
#include "inverse.cuh"
#include "staging.cuh"

constexpr u32 PAIR_LEVELS = 4;
constexpr u32 PAIR_GROUP = 1u << PAIR_LEVELS;
constexpr u32 MAX_PAIRED_SHARE = 1024;

template <class F>
class PairTree {
    static constexpr u32 LANES = 32;
    // An operand is an entry or, with this flag, the slot of a sum.
    static constexpr u32 SUMMED = 1u << 30, NO_SLOT = ~0u;
    // The pairs whose x are on their way while the denominators are multiplied. Each takes two staged places.
    static constexpr u32 AHEAD = 3;
    // The staged places while the pairs are added.
    enum : u32 { LEFT_X, RIGHT_X, LEFT_Y, RIGHT_Y, PREFIX };

    const Affine<F>* bases;
    const u32* __restrict__ entries;
    u32 length;
    // Each slot has a sum's x, its y and a prefix product. The lanes of a warp interleave them.
    F* scratch;
    // A bit for each entry that starts a bucket, and for the share's end.
    const u32* starts;
    Staging<F, BUCKET_THREADS> staged;

    INLINE F* sum_x(u32 slot) const { return scratch + slot * 3 * LANES; }
    INLINE F* sum_y(u32 slot) const { return sum_x(slot) + LANES; }
    INLINE F* prefix(u32 slot) const { return sum_x(slot) + 2 * LANES; }

    INLINE const F* x_of(u32 operand) const {
        u32 index = operand & (SUMMED - 1);
        return operand & SUMMED ? sum_x(index) : &bases[index].x;
    }

    INLINE const F* y_of(u32 operand) const { return x_of(operand) + (operand & SUMMED ? LANES : 1); }

    static INLINE F signed_y(u32 operand, const F& y) { return operand & NEGATE ? -y : y; }

    INLINE Affine<F> point(u32 operand) const { return {fetch(x_of(operand)), signed_y(operand, fetch(y_of(operand)))}; }

    // A run of one entry is its base. A longer one has the slot of half its position, which is
    // its own because the next such run starts at least two entries later.
    INLINE u32 run_at(u32 position, bool is_single) const { return is_single ? entries[position] : SUMMED | position / 2; }

    // Two neighbouring runs, and the slot of their sum. Where a bucket starts between them, there
    // is no slot, and both operands are one and the same point.
    struct Pair {
        u32 left, right, slot;
    };

    INLINE u32 last_pair(u32 level) const { return (length - (1u << level) - 1) >> (level + 1); }

    INLINE Pair pair_at(u32 level, u32 index) const {
        u32 middle = (2 * index + 1) << level, bit = middle % 32, word = starts[middle / 32];
        if (word >> bit & 1) return {0, 0, NO_SLOT};
        u32 begin = middle - 1 - __clz((word | 1u << (bit - (1u << level))) << (32 - bit));
        return {run_at(begin, begin == middle - 1), run_at(middle, level == 0 || word >> bit & 2), begin / 2};
    }

    // Gives the denominator of a pair's slope. It is 1 if the pair has no chord: if its x are
    // equal, or if one is 0, as that of infinity is.
    static INLINE bool has_chord(const F& left_x, const F& right_x, F& run) {
        run = right_x - left_x;
        bool has = !run.is_zero() && !left_x.is_zero() && !right_x.is_zero();
        if (!has) run = F::one();
        return has;
    }

    INLINE void request_xs(u32 turn, const Pair& pair) const {
        staged.request(2 * turn, x_of(pair.left)), staged.request(2 * turn + 1, x_of(pair.right));
    }

    INLINE void request_all(u32 index, const Pair& pair) const {
        request_xs(0, pair);
        staged.request(LEFT_Y, y_of(pair.left)), staged.request(RIGHT_Y, y_of(pair.right));
        staged.request(PREFIX, prefix(index));
        staged.commit();
    }

    // Gives the product of a level's denominators, and stores each prefix of it.
    INLINE F multiply_denominators(u32 level) const {
        u32 last = last_pair(level);
#pragma unroll 1
        for (u32 i = 0; i < AHEAD; i++) request_xs(i, pair_at(level, min(i, last))), staged.commit();
        F product = F::one(), run;
        Pair upcoming = pair_at(level, min(AHEAD, last));
#pragma unroll 1
        for (u32 i = 0, turn = 0; i <= last; i++, turn = turn + 1 < AHEAD ? turn + 1 : 0) {
            staged.template wait<AHEAD - 1>();
            has_chord(staged[2 * turn], staged[2 * turn + 1], run);
            if (i + AHEAD <= last) request_xs(turn, upcoming);
            staged.commit();
            upcoming = pair_at(level, min(i + AHEAD + 1, last));
            *prefix(i) = product;
            product = F::product_of(product, run);
        }
        staged.template wait<0>();
        return product;
    }

    // Adds the pairs that have a chord, from the last to the first. It sets a bit in `unadded` for each other.
    INLINE void add_chords(u32 level, F inverse, u32* unadded) const {
        Pair pair = pair_at(level, last_pair(level));
        request_all(last_pair(level), pair);
#pragma unroll 1
        for (u32 i = last_pair(level) + 1; i-- > 0;) {
            staged.template wait<0>();
            F over_run = inverse * staged[PREFIX], run;
            Pair next = pair_at(level, i - (i > 0));
            u32 slot = has_chord(staged[LEFT_X], staged[RIGHT_X], run) ? pair.slot : NO_SLOT;
            if (slot != pair.slot) unadded[i / 32] |= 1u << i % 32;
            inverse = F::product_of(inverse, run);

            F left_y = signed_y(pair.left, staged[LEFT_Y]);
            F slope = (signed_y(pair.right, staged[RIGHT_Y]) - left_y) * over_run;
            F left_x = staged[LEFT_X], both_x = left_x + staged[RIGHT_X];
            if (i > 0) request_all(i - 1, next);
            pair = next;
            F x = slope.squared() - both_x;
            if (slot != NO_SLOT) *sum_x(slot) = x;
            F y = slope * (left_x - x) - left_y;
            if (slot != NO_SLOT) *sum_y(slot) = y;
        }
    }

    // Adds the pairs of a level that have no chord. Real parameters have next to none.
    INLINE void add_the_rest(u32 level, u32* unadded) const {
#pragma unroll 1
        for (u32 word = 0; word <= last_pair(level) / 32;) {
            if (!unadded[word]) {
                word++;
                continue;
            }
            Pair pair = pair_at(level, 32 * word + __ffs(unadded[word]) - 1);
            unadded[word] &= unadded[word] - 1;
            Xyzz<F> sum = Xyzz<F>::infinity();
#pragma unroll 1
            for (u32 side = 0; side < 2; side++) sum.add(point(side ? pair.right : pair.left));
            Affine<F> affine = sum.affine(inverse_of(sum.zzz));
            *sum_x(pair.slot) = affine.x, *sum_y(pair.slot) = affine.y;
        }
    }

public:
    // `scratch` is this thread's first slot.
    INLINE PairTree(const Affine<F>* bases, const u32* entries, u32 length, const u32* starts, F* scratch)
        : bases(bases), entries(entries), length(length), scratch(scratch), starts(starts) {}

    static INLINE F* first_slot(F* all_scratch, u32 slots_each) {
        return all_scratch + u64(thread_index() / LANES) * slots_each * 3 * LANES + thread_index() % LANES;
    }

    INLINE void sum_levels() const {
#pragma unroll 1
        for (u32 level = 0; level < PAIR_LEVELS && 1u << level < length; level++) {
            u32 unadded[MAX_PAIRED_SHARE / 64] = {};
            add_chords(level, inverse_of(multiply_denominators(level)), unadded);
            add_the_rest(level, unadded);
        }
    }

    // Once every level is summed: the run that starts at `position`, which moves past it.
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

// The blocks all stay resident, since each thread has `slots` slots of `scratch`: enough for half
// a share, which is at most MAX_PAIRED_SHARE long. A multiprocessor favours its oldest warps, so
// there are several shares for each thread, and `taken` counts those handed out.
template <class F>
INLINE void accumulate_pairs(const Affine<F>* bases, const u32* entries, const u32* __restrict__ offsets, u32 bucket_count,
                             Xyzz<F>* buckets, Xyzz<F>* spills, u32 shares, u32* taken, F* scratch, u32 slots) {
    __shared__ u32 first_share;
    for (;;) {
        if (threadIdx.x == 0) first_share = atomicAdd(taken, BUCKET_THREADS);
        __syncthreads();
        u32 index = first_share + threadIdx.x;
        __syncthreads();
        if (index >= shares) return;
        Share share(offsets, bucket_count, shares, index);
        if (share.begin >= share.end) continue;

        u32 length = share.end - share.begin, starts[MAX_PAIRED_SHARE / 32 + 1];
        mark_starts(offsets, bucket_count, share, starts);
        PairTree<F> tree(bases, entries + share.begin, length, starts, PairTree<F>::first_slot(scratch, slots));
        tree.sum_levels();
        Walk<F> walk(offsets, bucket_count, share.begin, buckets, spills + index);
#pragma unroll 1
        for (u32 position = 0; position < length;) {
            walk.reach(share.begin + position);
            walk.sum.add(tree.take_run(position));
        }
        walk.finish();
    }
}

#define PAIR_KERNEL(group, F, blocks_per_multiprocessor)                                                           \
    KERNEL __launch_bounds__(BUCKET_THREADS, blocks_per_multiprocessor)                                            \
        accumulate_pairs_##group(const Affine<F>* bases, const u32* entries, const u32* offsets, u32 bucket_count, \
                                 Xyzz<F>* buckets, Xyzz<F>* spills, u32 shares, u32* taken, F* scratch, u32 slots) { \
        accumulate_pairs(bases, entries, offsets, bucket_count, buckets, spills, shares, taken, scratch, slots);   \
    }

PAIR_KERNEL(g1, Fp, 4)
PAIR_KERNEL(g2, Fp2, 2)
