// Arithmetic on two vectors of the scalar field, element by element.
#pragma once

#include "field.cuh"

// What becomes of v, given the other vector's element x. The numbers must match `Combination` in gpu/scalars.rs.
enum Combination : u32 {
    REPLACE_BY,     // v = x
    MULTIPLY_BY,    // v = x * v
    ADD_TO,         // v = x + v
    SUBTRACT_FROM,  // v = x - v
};

KERNEL combine(Fr* vector, const Fr* other, u32 count, u32 combination) {
    u32 i = thread_index();
    if (i >= count) return;
    Fr value = fetch(other + i);
    if (combination == MULTIPLY_BY) value = value * fetch(vector + i);
    if (combination == ADD_TO) value = value + fetch(vector + i);
    if (combination == SUBTRACT_FROM) value = value - fetch(vector + i);
    vector[i] = value;
}
