// Evaluates the rows of one R1CS matrix from a template and a compact witness. blockIdx.y selects a repeat of the
// region. All repeats use the same matrix, each at its own offsets in the witness.
#pragma once

#include "scalars.cuh"
#include "slots.cuh"

constexpr u32 ROW_THREADS = 128;
// Rows with more terms than this get ROW_LANES threads each. gpu/rows.rs lists them.
constexpr u32 LONG_ROW_TERMS = 16;
constexpr u32 ROW_LANES = 16;

// What to do with a row's value x. v is the row's element of `vector`, and s its element of `scalars`. The numbers
// must match `RowUse` in gpu/rows.rs.
enum RowUse : u32 {
    STORE,          // v = x
    MULTIPLY,       // v = x * v
    BEGIN_SCALAR,   // s = x * v, then v = x
    FINISH_SCALAR,  // s = s + x * v
};

struct Region {
    const u32* starts;
    const uint2* terms;  // a slot, and an index into the coefficients, where 0 stands for one
    const u32* outside;  // for each repeat, the slots of the preamble that it reads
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
INLINE Fr row_sum(const Region& region, const Values& values, u32 row, u32 lane, u32 step) {
    Fr sum = Fr::zero();
#pragma unroll 1
    for (u32 i = region.starts[row] + lane, end = region.starts[row + 1]; i < end; i += step) {
        uint2 term = region.terms[i];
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

INLINE void use_row(const Region& region, u32 row, const Fr& x, u32 use, Fr* vector, u32* scalars) {
    u32 position = region.first_row + blockIdx.y * region.rows + row;
    // Half of all rows are zero, and need not read the vector.
    Fr product = use == STORE || x.is_zero() ? x : x * fetch(vector + position);
    if (use == BEGIN_SCALAR) store_limbs(scalars, position, product);
    if (use == FINISH_SCALAR) store_scalar(scalars, position, load_limbs(scalars, position) + product);
    else vector[position] = use == MULTIPLY ? product : x;
}

KERNEL __launch_bounds__(ROW_THREADS)
    short_rows(const Region* __restrict__ descriptor, const Fr* coefficients, const u32* bits, const Fr* wide, u32 use,
               Fr* vector, u32* scalars) {
    const Region& region = *descriptor;
    u32 row = thread_index();
    if (row >= region.rows || region.starts[row + 1] - region.starts[row] > LONG_ROW_TERMS) return;
    use_row(region, row, row_sum(region, {coefficients, bits, wide}, row, 0, 1), use, vector, scalars);
}

KERNEL __launch_bounds__(ROW_THREADS)
    long_rows(const Region* __restrict__ descriptor, const Fr* coefficients, const u32* bits, const Fr* wide, u32 use,
              Fr* vector, u32* scalars) {
    __shared__ Fr sums[ROW_THREADS];
    const Region& region = *descriptor;
    u32 thread = threadIdx.x, lane = thread % ROW_LANES, listed = thread_index() / ROW_LANES;
    bool exists = listed < region.long_row_count;
    u32 row = exists ? region.long_rows[listed] : 0;
    if (exists) sums[thread] = row_sum(region, {coefficients, bits, wide}, row, lane, ROW_LANES);
    for (u32 gap = ROW_LANES / 2; gap > 0; gap /= 2) {
        __syncthreads();
        if (exists && lane < gap) sums[thread] = sums[thread] + sums[thread + gap];
    }
    if (exists && lane == 0) use_row(region, row, sums[thread], use, vector, scalars);
}
