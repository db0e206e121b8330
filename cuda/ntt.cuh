// One pass of a number-theoretic transform (NTT): many small transforms of 2^stages elements, with 3 to 9 stages,
// whose elements lie 2^stride_bits apart. Below, j is an element's index within its small transform. A thread keeps
// eight elements in registers for three radix-2 stages, and then exchanges them with other threads through shared
// memory.
//
// Decimation in frequency (Gentleman-Sande) takes natural order to bit-reversed order, and decimation in time
// (Cooley-Tukey) takes it back, so no pass only permutes. The twiddle factors between passes, which include any
// scaling, come from tables that gpu/ntt.rs makes.
#pragma once

#include "twiddle.cuh"

constexpr u32 NTT_THREADS = 128;
// Three blocks fit the 100 KiB of shared memory that consumer cards have.
constexpr u32 NTT_BLOCKS_PER_MULTIPROCESSOR = 3;
constexpr u32 NTT_TILE_BITS = 10;
constexpr u32 NTT_MAX_STAGES = 9;

struct NttPass {
    Fr* data;
    u32 size_bits, stages, stride_bits;
    // Element j of column c is scaled by low[j][c's lowest low_bits] * high[j][c's other bits].
    // Either table may be null.
    const Fr *low, *high;
    u32 low_bits;
};

// The eight elements that a thread holds while it works on bits `bit`..`bit` + 3 of j.
class NttElements {
    const NttPass& pass;
    u32 column_bits, transform, first, bit;
    Fr elements[8];

    INLINE u32 j(u32 e) const { return first | e << bit; }
    INLINE u32 column() const { return transform & ((1u << pass.stride_bits) - 1); }

    INLINE u64 address(u32 e) const {
        u64 outer = transform >> pass.stride_bits;
        return (outer << pass.stages | j(e)) << pass.stride_bits | column();
    }

    // Swizzled so that eight neighbouring threads never share a bank.
    INLINE u32 tile_index(u32 e) const {
        u32 index = j(e) << column_bits | (threadIdx.x & ((1u << column_bits) - 1));
        return index ^ (index >> 3 & 6);
    }

    INLINE void select_bits(u32 at_bit) {
        u32 rank = threadIdx.x >> column_bits;
        bit = at_bit;
        first = rank >> bit << (bit + 3) | (rank & ((1u << bit) - 1));
    }

public:
    INLINE NttElements(const NttPass& of, u32 at_bit) : pass(of), column_bits(NTT_TILE_BITS - of.stages) {
        transform = blockIdx.x << column_bits | (threadIdx.x & ((1u << column_bits) - 1));
        select_bits(at_bit);
    }

    // False for the spare threads of a vector smaller than one tile.
    INLINE bool exists() const { return transform < 1u << (pass.size_bits - pass.stages); }

    INLINE void load() {
#pragma unroll
        for (u32 e = 0; e < 8; e++) elements[e] = exists() ? fetch(pass.data + address(e)) : Fr::zero();
    }

    INLINE void multiply_by(const Fr* other) {
        if (!other || !exists()) return;
#pragma unroll
        for (u32 e = 0; e < 8; e++) elements[e] = elements[e] * fetch(other + address(e));
    }

    INLINE void store() const {
        if (!exists()) return;
#pragma unroll
        for (u32 e = 0; e < 8; e++) pass.data[address(e)] = elements[e];
    }

    INLINE void subtract_from(Fr* minuend) const {
        if (!exists()) return;
#pragma unroll
        for (u32 e = 0; e < 8; e++) minuend[address(e)] = fetch(minuend + address(e)) - elements[e];
    }

    // Multiplies coefficient k, whose index is k with its bits reversed, by k / 2^32.
    INLINE void ramp() {
#pragma unroll
        for (u32 e = 0; e < 8; e++)
            elements[e] = times_word(elements[e], __brev(u32(address(e))) >> (32 - pass.size_bits));
    }

    INLINE void scale() {
#pragma unroll 1
        for (u32 part = 0; part < 2; part++) {
            const Fr* table = part ? pass.high : pass.low;
            if (!table) return;
            u32 bits = part ? pass.stride_bits - pass.low_bits : pass.low_bits;
            u32 index = part ? column() >> pass.low_bits : column() & ((1u << bits) - 1);
            // Each factor is fetched one product ahead, since it comes from beyond the L1 cache.
            Fr next = fetch(table + (j(0) << bits | index));
#pragma unroll
            for (u32 e = 0; e < 8; e++) {
                Fr factor = next;
                if (e < 7) next = fetch(table + (j(e + 1) << bits | index));
                elements[e] = elements[e] * factor;
            }
        }
    }

    INLINE void exchange(u32 at_bit) {
        __shared__ uint4 tile[2][1 << NTT_TILE_BITS];
        // A thread overwrites only the entries of the tile that it read last, so one barrier is enough.
#pragma unroll
        for (u32 e = 0; e < 8; e++) {
            const u32* limbs = elements[e].limbs;
            tile[0][tile_index(e)] = uint4{limbs[0], limbs[1], limbs[2], limbs[3]};
            tile[1][tile_index(e)] = uint4{limbs[4], limbs[5], limbs[6], limbs[7]};
        }
        __syncthreads();
        select_bits(at_bit);
#pragma unroll
        for (u32 e = 0; e < 8; e++) {
            uint4 low = tile[0][tile_index(e)], high = tile[1][tile_index(e)];
            elements[e] = Fr{{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
        }
    }

    // The butterflies across bit `bit` + STAGE of j. Entry m + i of `roots` is the i-th power of
    // the root of order 2m, with the entries interleaved 16 bytes at a time.
    template <bool IN_FREQUENCY, u32 STAGE>
    INLINE void butterflies(const uint4* roots) {
        constexpr u32 GAP = 1u << STAGE;
#pragma unroll
        for (u32 offset = 0; offset < GAP; offset++) {
            bool is_one = offset == 0 && bit == 0;
            u32 m = GAP << bit;
            Twiddle twiddle = fetch<Twiddle, 1u << NTT_MAX_STAGES>(roots + m + (j(offset) & (m - 1)));
#pragma unroll
            for (u32 e = offset; e < 8; e += 2 * GAP) {
                Fr &low = elements[e], &high = elements[e + GAP];
                if (!IN_FREQUENCY && !is_one) high = twiddle * high;
                Fr difference = low - high;
                low = low + high;
                high = difference;
                if (IN_FREQUENCY && !is_one) high = twiddle * high;
            }
        }
    }

    // Runs the stages from the top three bits of j down to the lowest. If the number of stages is not a multiple of
    // three, the first round is the short one.
    INLINE void decimate_in_frequency(const uint4* roots) {
#pragma unroll 1
        for (u32 left = pass.stages; left > 0;) {
            u32 now = (left - 1) % 3 + 1;
            butterflies<true, 2>(roots);
            if (now > 1) butterflies<true, 1>(roots);
            if (now > 2) butterflies<true, 0>(roots);
            left -= now;
            if (left > 0) exchange(left - 3);
        }
    }

    // Runs the stages from the lowest three bits of j up to the top.
    INLINE void decimate_in_time(const uint4* roots) {
#pragma unroll 1
        for (u32 done = 0; done < pass.stages;) {
            u32 now = min(pass.stages - done, 3u);
            if (done > 0) exchange(done + now - 3);
            if (now > 2) butterflies<false, 0>(roots);
            if (now > 1) butterflies<false, 1>(roots);
            butterflies<false, 2>(roots);
            done += now;
        }
    }
};

#define NTT_KERNEL KERNEL __launch_bounds__(NTT_THREADS, NTT_BLOCKS_PER_MULTIPROCESSOR)

// The input is first multiplied elementwise by `factor`, unless that is null. If `minuend` is not null, the result
// is subtracted from `minuend` and is not stored in `data`.
NTT_KERNEL ntt_in_frequency(Fr* data, u32 size_bits, u32 stages, u32 stride_bits, const uint4* roots, const Fr* low,
                            const Fr* high, u32 low_bits, const Fr* factor, Fr* minuend) {
    NttPass pass{data, size_bits, stages, stride_bits, low, high, low_bits};
    NttElements elements(pass, stages - 3);
    elements.load();
    elements.multiply_by(factor);
    elements.decimate_in_frequency(roots);
    elements.scale();
    if (minuend) elements.subtract_from(minuend);
    else elements.store();
}

NTT_KERNEL ntt_in_time(Fr* data, u32 size_bits, u32 stages, u32 stride_bits, const uint4* roots, const Fr* low,
                       const Fr* high, u32 low_bits) {
    NttPass pass{data, size_bits, stages, stride_bits, low, high, low_bits};
    NttElements elements(pass, 0);
    elements.load();
    elements.scale();
    elements.decimate_in_time(roots);
    elements.store();
}

// The last pass of an interpolation and the first of an evaluation, which work on the same elements.
NTT_KERNEL ntt_round_trip(Fr* data, u32 size_bits, u32 stages, u32 stride_bits, const uint4* roots, const Fr* low,
                          const Fr* high, u32 low_bits, const uint4* evaluation_roots, u32 with_ramp) {
    NttPass pass{data, size_bits, stages, stride_bits, low, high, low_bits};
    NttElements elements(pass, stages - 3);
    elements.load();
    elements.decimate_in_frequency(roots);
    elements.scale();
    if (with_ramp) elements.ramp();
    elements.decimate_in_time(evaluation_roots);
    elements.store();
}
