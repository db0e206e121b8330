// Says which bucket each base goes to. A key is a bucket number, with the top bit set if the
// base is to be subtracted, or NO_BUCKET.
#pragma once

#include "scalars.cuh"
#include "slots.cuh"

constexpr u32 NEGATE = 1u << 31;
constexpr u32 NO_BUCKET = ~0u;

// Writes a key for each scalar and each of `windows` windows of `width` bits, from `first_bit` up. The digits are
// signed by Booth recoding: a window's top bit counts as negative and is added to the next window, so each digit
// can be read alone, with no carry. Digit d goes to bucket |d| - 1.
KERNEL digit_keys(const u32* __restrict__ scalars, u32 first, u32 count, u32 first_bit, u32 width, u32 windows, u32* keys) {
    u32 i = thread_index();
    if (i >= count) return;
    auto limb = [&](u32 j) { return scalars[limb_position(first + i, j)]; };
    for (u32 window = 0; window < windows; window++) {
        // The window and the bit below it lie in one limb or in two.
        u32 start = first_bit + window * width, below = start - (start > 0), top = start + width - 1;
        u64 pair = limb(below / 32) | u64(limb(top / 32)) << 32;
        u32 bits = u32(pair >> below % 32) << (start == 0);
        bits &= (2u << width) - 1;
        u32 negative = bits >> width;
        u32 magnitude = (bits + 1) >> 1;
        if (negative) magnitude = (1u << width) - magnitude;
        u32 key = negative * NEGATE | window << (width - 1) | (magnitude - 1);
        keys[u64(window) * count + i] = magnitude ? key : NO_BUCKET;
    }
}

// Maps each base of a vector to its variable's slot, as `Query` in r1cs/query.rs does. In memory these four numbers
// are followed by the slots of the first `head` bases, then those of the circuit's first block.
struct Query {
    u32 head, per_block, bits_per_block, wide_per_block;

    INLINE u32 slot(u32 base) const {
        u32 block = base < head ? 0 : (base - head) / per_block;
        u32 first = reinterpret_cast<const u32*>(this + 1)[base - block * per_block];
        return first + block * (first & SLOT_WIDE ? wide_per_block : bits_per_block);
    }
};

// Writes the keys of a bit sum. Bit w of a base's bucket number is the value of its variable in witness w. `bitmaps`
// has `bitmap_words` words of each witness's bitmap, from the slot `first_slot` on.
KERNEL bit_keys(const Query* query, u32 first, u32 count, const u32* bitmaps, u32 first_slot, u32 bitmap_words,
                u32 witnesses, u32* keys) {
    u32 i = thread_index();
    if (i >= count) return;
    u32 slot = query->slot(first + i), pattern = 0;
    if (!(slot & SLOT_WIDE))
        for (u32 w = 0; w < witnesses; w++) pattern |= bit_at(bitmaps + u64(w) * bitmap_words, slot - first_slot) << w;
    keys[i] = pattern ? pattern : NO_BUCKET;
}

// Writes the value of the variable of base `first` + i as scalar i of an MSM.
KERNEL wide_scalars(const Query* query, u32 first, u32 count, const Fr* values, const u32* bits, u32* scalars) {
    u32 i = thread_index();
    if (i >= count) return;
    u32 slot = query->slot(first + i);
    // Not `Fr{{bit}}`, whose other limbs nvcc 13.0 leaves undefined.
    Fr scalar = Fr::zero();
    if (slot & SLOT_WIDE) scalar = fetch(values + (slot & SLOT_INDEX)).from_montgomery();
    else scalar.limbs[0] = bit_at(bits, slot);
    store_scalar(scalars, i, scalar);
}
