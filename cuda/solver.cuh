// Completes a partial witness by solving its blocks' rows, as r1cs/solver.rs does. The threads of a warp have the same
// rows of different blocks, so they read the same terms and never diverge.
#pragma once

#include "field.cuh"
#include "slots.cuh"

constexpr u32 SOLVER_THREADS = 32;

// An entry of `unknowns` is a wide variable of the block, perhaps with this bit, or NO_UNKNOWN. Both must match
// gpu/solver.rs.
constexpr u32 NEGATED_UNKNOWN = 1u << 31;
constexpr u32 NO_UNKNOWN = ~0u;

struct BlockRows {
    const u32* starts;   // three for each row: of its terms in a, in b, and in c without the unknown
    const uint2* terms;  // a slot, and an index into the coefficients, where 0 stands for one
    const u32* unknowns;
    const u32* outside;  // for each block, the slots of the preamble that it reads
    const Fr* coefficients;
    u32 outside_per_block, first_bit, bits_per_block, first_wide, wide_per_block, padding;
};

// Where one block's slots lead.
struct BlockValues {
    const u32* outside;
    const u32* bits;
    u32 first_bit;
    const Fr* preamble;
    Fr* own;
};

// A term whose loads have been issued. It is value * coefficient if `is_scaled`, and otherwise `value`.
struct Operands {
    Fr value, coefficient;
    bool is_scaled;
};

INLINE Operands load_term(const BlockRows& rows, const BlockValues& values, u32 index) {
    uint2 term = rows.terms[index];
    bool is_outside = term.x & SLOT_OUTSIDE;
    u32 slot = is_outside ? values.outside[term.x & SLOT_INDEX] : term.x;
    Operands operands{Fr::zero(), Fr::zero(), (slot & SLOT_WIDE) && term.y};
    if (slot & SLOT_WIDE) operands.value = fetch((is_outside ? values.preamble : values.own) + (slot & SLOT_INDEX));
    else if (bit_at(values.bits, is_outside ? slot : values.first_bit + slot)) operands.value = fetch(rows.coefficients + term.y);
    if (operands.is_scaled) operands.coefficient = fetch(rows.coefficients + term.y);
    return operands;
}

// There are too few warps to hide a load's latency, so each term is loaded during the product of the one before.
INLINE Fr sum_of_terms(const BlockRows& rows, const BlockValues& values, u32 start, u32 end) {
    Fr sum = Fr::zero();
    if (start == end) return sum;
    Operands next = load_term(rows, values, start);
#pragma unroll 1
    for (u32 i = start + 1; i <= end; i++) {
        Operands term = next;
        if (i < end) next = load_term(rows, values, i);
        sum = sum + (term.is_scaled ? term.value * term.coefficient : term.value);
    }
    return sum;
}

// Thread i solves the rows from `spans[blockIdx.y].x` up to `.y` of block `first_block` + i, and sets that block's
// word of `broken` if one does not hold. `wide` has the preamble's values, and then those of the launch's blocks.
// What the rows read from outside their span must be there already.
KERNEL __launch_bounds__(SOLVER_THREADS)
    solve_rows(const BlockRows* __restrict__ descriptor, const uint2* spans, u32 first_block, u32 blocks, const u32* bits,
               Fr* wide, u32* broken) {
    const BlockRows rows = *descriptor;
    u32 i = thread_index(), block = first_block + i;
    if (i >= blocks) return;
    BlockValues values{rows.outside + block * rows.outside_per_block, bits, rows.first_bit + block * rows.bits_per_block,
                       wide, wide + rows.first_wide + i * rows.wide_per_block};
    uint2 span = spans[blockIdx.y];
    for (u32 row = span.x; row < span.y; row++) {
        // a * b - c, in a loop so that the kernel has only two copies of the product.
        Fr excess = Fr::zero();
#pragma unroll 1
        for (u32 matrix = 0; matrix < 3; matrix++) {
            Fr sum = sum_of_terms(rows, values, rows.starts[3 * row + matrix], rows.starts[3 * row + matrix + 1]);
            excess = matrix == 0 ? sum : matrix == 1 ? excess * sum : excess - sum;
        }
        u32 unknown = rows.unknowns[row];
        if (unknown != NO_UNKNOWN) values.own[unknown & SLOT_INDEX] = unknown & NEGATED_UNKNOWN ? -excess : excess;
        else if (!excess.is_zero()) broken[block] = 1;
    }
}

// Copies the `count` listed variables of block blockIdx.y from `packed`, where they lie end to end, to their places in
// `wide`, or the other way if `packs`. Both begin with block 0.
KERNEL copy_variables(const u32* variables, u32 count, u32 wide_per_block, u32 packs, Fr* packed, Fr* wide) {
    u32 i = thread_index();
    if (i >= count) return;
    packed += blockIdx.y * count + i;
    wide += blockIdx.y * wide_per_block + variables[i];
    if (packs) *packed = fetch(wide);
    else *wide = fetch(packed);
}
