//! Groups bases by bucket, with `cuda/sort.cuh`.

use super::device::{ALIGNMENT, Buffer, Gpu, Grid, launch};
use crate::failure::Result;

const THREADS: usize = 1024;
const TILE_KEYS: usize = 24 * THREADS;
/// For each of the two levels, its static shared memory, and what each item takes as it passes through.
const BINNING_STATIC_BYTES: usize = 37 << 10;
const BINNING_ITEM_BYTES: usize = 6;
const SORTING_STATIC_BYTES: usize = 5 << 10;
const SORTING_ITEM_BYTES: usize = 4;
/// Each of the two levels sorts by at most this many bits.
const LEVEL_BITS: u32 = 12;
pub const MAX_BUCKETS: usize = 1 << (2 * LEVEL_BITS);

pub struct Sorter {
    gpu: Gpu,
    /// The input: for each set of buckets, a key for each base.
    pub keys: Buffer,
    /// The output: the bases, bucket by bucket, and where each bucket starts.
    pub entries: Buffer,
    pub offsets: Buffer,
    binned: Buffer,
    cursors: Buffer,
    starts: Buffer,
}

/// The second level writes an offset for every bucket of every bin, and the last bin may reach past the last bucket.
fn offset_bytes(buckets: usize) -> usize {
    4 * (buckets.next_power_of_two() + 1)
}

impl Sorter {
    /// The memory that [`Self::within`] needs.
    pub fn bytes(keys: usize, buckets: usize) -> usize {
        16 * keys + offset_bytes(buckets) + (8 << LEVEL_BITS) + 7 * ALIGNMENT
    }

    pub fn within(gpu: &Gpu, keys: usize, buckets: usize, mut memory: Buffer) -> Self {
        let (entries, offsets) = (memory.take_front(4 * keys), memory.take_front(offset_bytes(buckets)));
        let (cursors, starts) = (memory.take_front(4 << LEVEL_BITS), memory.take_front((4 << LEVEL_BITS) + 4));
        let (keys, binned) = (memory.take_front(4 * keys), memory.take_front(8 * keys));
        Self { gpu: gpu.clone(), keys, entries, offsets, binned, cursors, starts }
    }

    /// Sorts `count` keys for each of `sets` sets, which have `buckets` buckets in all. About `nonzero` of a set's keys
    /// name a bucket.
    pub fn sort(&self, count: usize, nonzero: usize, sets: usize, buckets: usize) -> Result<()> {
        assert!(4 * count * sets <= self.keys.bytes() && offset_bytes(buckets) <= self.offsets.bytes());
        let shared_bytes = self.gpu.driver.limits().shared_bytes;
        let tile_capacity = (shared_bytes - BINNING_STATIC_BYTES) / BINNING_ITEM_BYTES;
        let bin_capacity = (shared_bytes - SORTING_STATIC_BYTES) / SORTING_ITEM_BYTES;
        // One level serves few buckets. With two, an average bin should fit in shared memory.
        let key_bits = buckets.next_power_of_two().ilog2();
        let bin_bits = (nonzero * sets).div_ceil(bin_capacity).next_power_of_two().ilog2().min(LEVEL_BITS);
        let low_bits = if key_bits <= LEVEL_BITS { 0 } else { key_bits.saturating_sub(bin_bits).clamp(1, LEVEL_BITS) };
        let bins = buckets.div_ceil(1 << low_bits);

        let blocks = |count: usize| Grid::covering(count * THREADS, THREADS);
        let tiles = blocks(count.div_ceil(TILE_KEYS)).rows(sets);
        let starts = if low_bits == 0 { &self.offsets } else { &self.starts };
        self.cursors.zero(0, self.cursors.bytes())?;
        launch!(self.gpu, "count_bins", tiles, &self.keys, count, low_bits, &self.cursors)?;
        launch!(self.gpu, "place_bins", blocks(1), &self.cursors, bins, starts)?;
        let Self { gpu, keys, cursors, binned, entries, offsets, .. } = self;
        let grid = tiles.with_shared_memory(tile_capacity * BINNING_ITEM_BYTES);
        launch!(gpu, "fill_bins", grid, keys, count, low_bits, tile_capacity, cursors, binned, entries)?;
        if low_bits > 0 {
            let grid = blocks(bins).with_shared_memory(bin_capacity * SORTING_ITEM_BYTES);
            launch!(gpu, "sort_bins", grid, binned, starts, low_bits, bin_capacity, entries, offsets)?;
        }
        Ok(())
    }
}
