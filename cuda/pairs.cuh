// `accumulate_g1` with batched affine additions: 6 multiplications each instead of 10, for
// several times the memory traffic.
//
// A thread takes its share a tile at a time. It adds the tile's neighbours in pairs, then those
// sums in pairs, and so on, with one inversion a level and no regard for buckets. Then it walks
// the buckets, and adds to each the largest of these sums that lie wholly inside it.
#pragma once

#include "buckets.cuh"
#include "inverse.cuh"

constexpr u32 PAIR_LEVELS = 4;
constexpr u32 PAIR_BLOCKS_PER_MULTIPROCESSOR = 3;

// Level 0 is the tile's bases; level k holds sums of 2^k of them. Where a pair has equal x or
// an operand with x = 0 (as infinity has), its sum gets x = 0 and the walk takes its halves.
class PairTree {
    static constexpr u32 QUADS = sizeof(Fp) / 16, LANES = 32;
    const Affine<Fp>* bases;
    // The lanes of a warp interleave their sums, 16 bytes at a time.
    uint4* sums;
    u32 capacity;

    INLINE uint4* place(u32 level, u32 index, u32 coordinate) const {
        u32 first = capacity - (2 * capacity >> level);
        return sums + ((first + index) * 2 + coordinate) * QUADS * LANES;
    }

    INLINE Fp load(u32 level, u32 index, u32 coordinate) const { return fetch<Fp, LANES>(place(level, index, coordinate)); }

    INLINE void store(u32 level, u32 index, u32 coordinate, const Fp& value) const {
        const u32* limbs = value.limbs;
#pragma unroll
        for (u32 i = 0; i < QUADS; i++, limbs += 4)
            place(level, index, coordinate)[i * LANES] = uint4{limbs[0], limbs[1], limbs[2], limbs[3]};
    }

    // A sum's operands. They are fetched one step ahead of their use, and their entries two.
    struct Pair {
        Affine<Fp> a, b;
        uint2 entries;
    };

    INLINE uint2 entries_of(u32 level, u32 index) const {
        return level > 1 ? uint2{0, 0} : uint2{entries[2 * index], entries[2 * index + 1]};
    }

    template <bool WITH_Y>
    INLINE void fetch_pair(u32 level, u32 index, uint2 its_entries, Pair& pair) const {
        pair.entries = its_entries;
        if (level > 1) {
            pair.a.x = load(level - 1, 2 * index, 0), pair.b.x = load(level - 1, 2 * index + 1, 0);
            if (WITH_Y) pair.a.y = load(level - 1, 2 * index, 1), pair.b.y = load(level - 1, 2 * index + 1, 1);
        } else {
            const Affine<Fp>*a = bases + (its_entries.x & ~NEGATE), *b = bases + (its_entries.y & ~NEGATE);
            pair.a.x = fetch(&a->x), pair.b.x = fetch(&b->x);
            if (WITH_Y) pair.a.y = fetch(&a->y), pair.b.y = fetch(&b->y);
        }
    }

    // The denominator of a pair's slope, or 1 if the pair is left unsummed.
    static INLINE bool is_summable(const Fp& left, const Fp& right, Fp& run) {
        run = right - left;
        bool summable = !run.is_zero() && !left.is_zero() && !right.is_zero();
        if (!summable) run = Fp::one();
        return summable;
    }

public:
    const u32* __restrict__ entries;

    // `capacity` is a multiple of 2^PAIR_LEVELS, and each thread has room for that many points.
    INLINE PairTree(const Affine<Fp>* bases, uint4* scratch, u32 capacity) : bases(bases), capacity(capacity) {
        sums = scratch + u64(thread_index() / LANES) * capacity * 2 * QUADS * LANES + thread_index() % LANES;
    }

    INLINE Affine<Fp> point(u32 level, u32 index) const {
        return level ? Affine<Fp>{load(level, index, 0), load(level, index, 1)} : signed_base(bases, entries[index]);
    }

    // Makes `count` sums of `level` from the one below. Until then each sum's x holds the
    // product of the denominators before it.
    INLINE void sum_pairs(u32 level, u32 count) const {
        Fp product = Fp::one(), run;
        Pair pair;
        Affine<Fp>&a = pair.a, &b = pair.b;
        u32 last = count - 1;
        fetch_pair<false>(level, 0, entries_of(level, 0), pair);
        uint2 upcoming = entries_of(level, min(1u, last));
#pragma unroll 1
        for (u32 i = 0; i < count; i++) {
            is_summable(a.x, b.x, run);
            fetch_pair<false>(level, min(i + 1, last), upcoming, pair);
            upcoming = entries_of(level, min(i + 2, last));
            store(level, i, 0, product);
            product = Fp::product_of(product, run);
        }

        Fp inverse = inverse_of(product), product_before = load(level, last, 0);
        fetch_pair<true>(level, last, entries_of(level, last), pair);
        upcoming = entries_of(level, last - (last > 0));
#pragma unroll 1
        for (u32 i = count; i-- > 0;) {
            bool summable = is_summable(a.x, b.x, run);
            if (pair.entries.x & NEGATE) a.y = -a.y;
            if (pair.entries.y & NEGATE) b.y = -b.y;
            Fp slope = (b.y - a.y) * (inverse * product_before);
            Fp sum_x = slope.squared() - a.x - b.x;
            store(level, i, 0, summable ? sum_x : Fp::zero());
            store(level, i, 1, slope * (a.x - sum_x) - a.y);
            u32 next = i - (i > 0);
            product_before = load(level, next, 0);
            fetch_pair<true>(level, next, upcoming, pair);
            upcoming = entries_of(level, next - (next > 0));
            inverse = Fp::product_of(inverse, run);
        }
    }
};

KERNEL __launch_bounds__(BUCKET_THREADS, PAIR_BLOCKS_PER_MULTIPROCESSOR)
    accumulate_pairs(const Affine<Fp>* bases, const u32* __restrict__ entries, const u32* __restrict__ offsets,
                     u32 bucket_count, Xyzz<Fp>* buckets, Xyzz<Fp>* spills, uint4* scratch, u32 tile_capacity) {
    Share share(offsets, bucket_count);
    if (share.begin >= share.end) return;
    Walk<Fp> walk(offsets, bucket_count, share.begin, buckets, spills);
    PairTree tree(bases, scratch, tile_capacity);
    // The blocks on a multiprocessor start with unequal tiles. Then one of them computes
    // while another waits for memory.
    u32 length = tile_capacity * (blockIdx.x * PAIR_BLOCKS_PER_MULTIPROCESSOR / gridDim.x + 1) / PAIR_BLOCKS_PER_MULTIPROCESSOR;
#pragma unroll 1
    for (u32 first = share.begin; first < share.end; first += length, length = tile_capacity) {
        length = min(length, share.end - first);
        tree.entries = entries + first;
        // The running sum waits in memory, to free its registers.
        walk.finish();
#pragma unroll 1
        for (u32 level = 1; level <= PAIR_LEVELS && length >> level; level++) tree.sum_pairs(level, length >> level);
        walk.sum = fetch(walk.home);
#pragma unroll 1
        for (u32 done = 0; done < length;) {
            walk.reach(first + done);
            u32 room = min(walk.bucket_end - first, length) - done, level = PAIR_LEVELS;
            while (done & ((1u << level) - 1) || room >> level == 0) level--;
            Affine<Fp> point;
            for (;; level--) {
                point = tree.point(level, done >> level);
                if (level == 0 || !point.x.is_zero()) break;
            }
            walk.sum.add(point);
            done += 1u << level;
        }
    }
    walk.finish();
}
