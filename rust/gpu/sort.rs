//! Groups bases by bucket, with `cuda/sort.cuh`.

use super::device::{Buffer, Gpu, Grid, launch};
use crate::failure::Result;

const THREADS: usize = 1024;
const KEYS_PER_THREAD: usize = 16;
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

impl Sorter {
    pub fn new(gpu: &Gpu, keys: usize, buckets: usize) -> Result<Self> {
        Ok(Self {
            gpu: gpu.clone(),
            keys: gpu.allocate(4 * keys)?,
            entries: gpu.allocate(4 * keys)?,
            offsets: gpu.allocate(4 * (buckets + 1))?,
            binned: gpu.allocate(8 * keys)?,
            cursors: gpu.allocate(4 << LEVEL_BITS)?,
            starts: gpu.allocate((4 << LEVEL_BITS) + 4)?,
        })
    }

    pub fn capacity(&self) -> usize {
        self.keys.bytes() / 4
    }

    /// Sorts `count` keys for each of `sets` sets, which have `buckets` buckets in all.
    pub fn sort(&self, count: usize, sets: usize, buckets: usize) -> Result<()> {
        assert!(count * sets <= self.capacity() && 4 * buckets.next_power_of_two() < self.offsets.bytes());
        // One level serves few buckets. With two, a bin should hold about a tile's worth of keys.
        let key_bits = buckets.next_power_of_two().ilog2();
        let bin_bits = (count * sets / (THREADS * KEYS_PER_THREAD)).max(1).ilog2().min(LEVEL_BITS);
        let low_bits = if key_bits <= LEVEL_BITS { 0 } else { (key_bits - bin_bits).min(LEVEL_BITS) };
        let bins = buckets.div_ceil(1 << low_bits);
        let tiles = Grid::covering(count.div_ceil(KEYS_PER_THREAD), THREADS).rows(sets);
        let starts = if low_bits == 0 { &self.offsets } else { &self.starts };
        self.cursors.zero(0, self.cursors.bytes())?;
        launch!(self.gpu, "count_bins", tiles, &self.keys, count, low_bits, &self.cursors)?;
        launch!(self.gpu, "place_bins", Grid::covering(1, THREADS), &self.cursors, bins, starts)?;
        launch!(self.gpu, "fill_bins", tiles, &self.keys, count, low_bits, &self.cursors, &self.binned, &self.entries)?;
        if low_bits > 0 {
            let grid = Grid::covering(bins * THREADS, THREADS);
            launch!(self.gpu, "sort_bins", grid, &self.binned, starts, low_bits, &self.entries, &self.offsets)?;
        }
        Ok(())
    }
}
