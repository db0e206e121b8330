// Evaluates the rows of A and B from a block template and a compact witness.
// Block blockIdx.y of a region uses the same matrices at its own place in the witness.
#pragma once

#include "field.cuh"
#include "slots.cuh"

constexpr u32 ROW_THREADS = 128;
// Rows with more terms than this get ROW_LANES threads each. gpu/rows.rs lists them.
constexpr u32 LONG_ROW_TERMS = 16;
constexpr u32 ROW_LANES = 16;

struct Matrix {
    const u32* starts;
    const uint2* terms;  // a slot, and an index into the coefficients, where 0 stands for one
};

struct Region {
    Matrix a, b;
    const u32* outside;  // for each block, the slots that it reads beyond its own
    const u32* long_rows;
    u32 rows, long_row_count, outside_per_block, first_row;
    u32 first_bit, bits_per_block, first_wide, wide_per_block;
};

struct Values {
    const Fr* coefficients;
    const u32* bits;
    const Fr* wide;
};

// The sum of every `step`th term of a row, from term `lane`.
INLINE Fr row_sum(const Region& region, const Matrix& matrix, const Values& values, u32 row, u32 lane, u32 step) {
    Fr sum = Fr::zero();
#pragma unroll 1
    for (u32 i = matrix.starts[row] + lane, end = matrix.starts[row + 1]; i < end; i += step) {
        uint2 term = matrix.terms[i];
        u32 slot = term.x;
        if (slot & SLOT_OUTSIDE) slot = region.outside[blockIdx.y * region.outside_per_block + (slot & SLOT_INDEX)];
        else if (slot & SLOT_WIDE) slot += region.first_wide + blockIdx.y * region.wide_per_block;
        else slot += region.first_bit + blockIdx.y * region.bits_per_block;

        if (slot & SLOT_WIDE) {
            Fr value = fetch(values.wide + (slot & SLOT_INDEX));
            sum = sum + (term.y ? value * fetch(values.coefficients + term.y) : value);
        } else if (bit_at(values.bits, slot)) {
            sum = sum + fetch(values.coefficients + term.y);
        }
    }
    return sum;
}

// Without `b_out`, `a_out` gets the product.
INLINE void store_row(const Region& region, u32 row, const Fr& a, const Fr& b, Fr* a_out, Fr* b_out) {
    u64 place = region.first_row + u64(blockIdx.y) * region.rows + row;
    a_out[place] = b_out ? a : a * b;
    if (b_out) b_out[place] = b;
}

KERNEL __launch_bounds__(ROW_THREADS) short_rows(const Region* __restrict__ of, const Fr* coefficients,
                                                 const u32* bits, const Fr* wide, Fr* a_out, Fr* b_out) {
    const Region& region = *of;
    Values values{coefficients, bits, wide};
    u32 row = thread_index();
    if (row >= region.rows) return;
    u32 terms = region.a.starts[row + 1] - region.a.starts[row] + region.b.starts[row + 1] - region.b.starts[row];
    if (terms > LONG_ROW_TERMS) return;
    Fr a = row_sum(region, region.a, values, row, 0, 1);
    Fr b = row_sum(region, region.b, values, row, 0, 1);
    store_row(region, row, a, b, a_out, b_out);
}

KERNEL __launch_bounds__(ROW_THREADS) long_rows(const Region* __restrict__ of, const Fr* coefficients,
                                                const u32* bits, const Fr* wide, Fr* a_out, Fr* b_out) {
    __shared__ Fr a[ROW_THREADS], b[ROW_THREADS];
    const Region& region = *of;
    Values values{coefficients, bits, wide};
    u32 me = threadIdx.x, lane = me % ROW_LANES, listed = thread_index() / ROW_LANES;
    bool exists = listed < region.long_row_count;
    u32 row = exists ? region.long_rows[listed] : 0;
    if (exists) {
        a[me] = row_sum(region, region.a, values, row, lane, ROW_LANES);
        b[me] = row_sum(region, region.b, values, row, lane, ROW_LANES);
    }
    for (u32 gap = ROW_LANES / 2; gap > 0; gap /= 2) {
        __syncthreads();
        if (exists && lane < gap) {
            a[me] = a[me] + a[me + gap];
            b[me] = b[me] + b[me + gap];
        }
    }
    if (exists && lane == 0) store_row(region, row, a[me], b[me], a_out, b_out);
}
