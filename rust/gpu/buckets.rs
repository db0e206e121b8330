//! Pippenger's bucket method, with `cuda/buckets.cuh`: add the bases into buckets, then fold (reduce) the buckets.
//! That header explains entries, shares and spills.

use std::ops::RangeInclusive;

use super::device::{ALIGNMENT, Address, Buffer, Gpu, Grid, launch};
use super::sort::{MAX_BUCKETS, Sorter};
use crate::failure::Result;
use crate::groth16::{MAX_BATCH, Point};

const THREADS: usize = 128;
/// The most shares that the entries are cut into. Each share is one thread's, and needs room for a spill.
pub const MAX_SHARES: usize = 1 << 19;
const MERGE_FAN_IN: usize = 8;
/// Shorter shares would spend more on merging than on adding.
const MIN_SHARE: usize = 16;
/// The least share where a bucket spans several shares, as in a bit sum. Most threads of a warp are then idle while
/// the spills are merged, so by count each spill takes as long as about 16 additions.
const MIN_SHARE_OF_LONG_BUCKETS: usize = 160;
/// The length of a share for batched affine additions. Shorter shares would spend too much on inversions, and the
/// kernel cannot take longer ones.
const PAIRED_SHARE: RangeInclusive<usize> = 192..=768;
/// How many waves of blocks the batched affine kernel is launched with, if there are enough entries.
const PAIRED_WAVES: usize = 4;
/// With fewer entries than this in the average bucket, too few of them form pairs.
const MIN_PAIRED_BUCKET: usize = 8;
/// The `max_spills` of `cuda/buckets.cuh`, and then the `ScratchPool` of `cuda/pairs.cuh`.
const COUNTER_BYTES: usize = (4 * (3 + MAX_SHARES / THREADS)).next_multiple_of(ALIGNMENT);
/// In bytes, for each base of the longest vector. More scratch memory gains almost nothing.
const SCRATCH_PER_BASE: usize = 20;
/// The size of a G2 bucket; a G1 bucket has half of it.
const LARGEST_BUCKET: usize = 384;
/// Room for what one fold gives: a Jacobian point of G2 for each bit of a scalar.
pub const FOLD_RESULT_BYTES: usize = 256 * 288;

/// An element of the base field, as the card and blst both lay it out.
pub type FpLimbs = [u64; 6];

/// `sets` sets of `2^bits` buckets.
#[derive(Clone, Copy)]
pub struct Shape {
    pub sets: usize,
    pub bits: u32,
}

impl Shape {
    fn buckets(self) -> usize {
        self.sets << self.bits
    }

    /// The bytes of its fold's result.
    pub fn result_bytes<P: Point>(self) -> usize {
        self.sets * (self.bits as usize + 1) * 3 * P::BYTES / 2
    }

    /// Parses a fold's result. Each set has a sum for each bit k, of the buckets whose number has bit k set, and
    /// then the sum of all its buckets.
    pub fn read_result<P: Point>(self, result: &[FpLimbs]) -> Vec<Vec<P>> {
        let sums = result.chunks(3 * P::BYTES / 96).map(P::from_jacobian).collect::<Vec<P>>();
        sums.chunks(self.bits as usize + 1).take(self.sets).map(<[P]>::to_vec).collect()
    }
}

/// All the memory that MSMs and bit sums need.
pub struct Buckets {
    pub(super) gpu: Gpu,
    pub(super) sorter: Sorter,
    /// The cells of `cuda/pairs.cuh`. They overlap the sorter's input, which is not needed once the sort is done.
    scratch: Buffer,
    buckets: Buffer,
    spills: Buffer,
    counters: Buffer,
    /// The most blocks of the batched affine kernel that may work at once. The self-test lowers it, so that a small
    /// MSM is enough for that kernel.
    pub(super) most_paired_blocks: usize,
}

/// How large the parts of [`Buckets`] are. `longest` is the most bases that are added at once.
#[derive(Clone, Copy)]
pub struct BucketSizes {
    longest: usize,
    keys: usize,
    g1_buckets: usize,
    bucket_bytes: usize,
    spill_bytes: usize,
}

impl BucketSizes {
    /// Short vectors sort several windows at once, to fill the card.
    pub fn new(longest: usize) -> Self {
        Self::with_keys(longest, longest.max((longest * 32).min(1 << 25)))
    }

    /// For a card that has no memory to spare.
    pub fn small(longest: usize) -> Self {
        Self::with_keys(longest, longest * 4)
    }

    fn with_keys(longest: usize, keys: usize) -> Self {
        let g1_buckets = (longest.next_power_of_two() / 64).clamp(2 << MAX_BATCH, MAX_BUCKETS);
        let threads = keys.div_ceil(MIN_SHARE).next_multiple_of(THREADS).min(MAX_SHARES);
        let bucket_bytes = g1_buckets / 2 * LARGEST_BUCKET;
        Self { longest, keys, g1_buckets, bucket_bytes, spill_bytes: threads * LARGEST_BUCKET }
    }

    pub fn least_bytes(self) -> usize {
        self.bytes(0)
    }

    pub fn best_bytes(self) -> usize {
        self.bytes(SCRATCH_PER_BASE * self.longest)
    }

    fn bytes(self, scratch: usize) -> usize {
        let Self { keys, g1_buckets, bucket_bytes, spill_bytes, .. } = self;
        let sorter_bytes = Sorter::own_bytes(keys, g1_buckets) + Sorter::borrowed_bytes(keys).max(scratch);
        (bucket_bytes + spill_bytes + COUNTER_BYTES + sorter_bytes).next_multiple_of(ALIGNMENT)
    }
}

impl Buckets {
    pub fn new(gpu: &Gpu, longest: usize) -> Result<Self> {
        let sizes = BucketSizes::new(longest);
        Ok(Self::within(gpu, sizes, gpu.allocate(sizes.best_bytes())?))
    }

    pub fn within(gpu: &Gpu, sizes: BucketSizes, mut memory: Buffer) -> Self {
        let BucketSizes { longest, keys, g1_buckets, bucket_bytes, spill_bytes } = sizes;
        let buckets = memory.take_front(bucket_bytes);
        let spills = memory.take_front(spill_bytes);
        let counters = memory.take_front(COUNTER_BYTES);
        let sorter = Sorter::within(gpu, keys, g1_buckets, &mut memory);
        let scratch = memory.slice(0, memory.bytes().min(SCRATCH_PER_BASE * longest));
        Self { gpu: gpu.clone(), sorter, scratch, buckets, spills, counters, most_paired_blocks: usize::MAX }
    }

    pub fn capacity<P: Point>(&self) -> usize {
        self.buckets.bytes() / (2 * P::BYTES)
    }

    /// Sums `count` bases into the buckets that the sorter's keys name.
    pub fn fill<P: Point>(&self, shape: Shape, bases: Address, count: usize) -> Result<()> {
        let Sorter { entries, offsets, .. } = &self.sorter;
        let buckets = shape.buckets();
        let most_entries = count * shape.sets;
        self.buckets.zero(0, buckets * 2 * P::BYTES)?;
        self.counters.zero(0, COUNTER_BYTES)?;
        self.sorter.sort(count, shape.sets, buckets)?;
        let shares = match self.add_in_pairs::<P>(bases, most_entries, buckets)? {
            Some(shares) => shares,
            None => {
                let kernel = format!("accumulate_{}", P::GROUP);
                let wave = self.gpu.driver.resident_blocks(&kernel, THREADS)? * THREADS;
                let shares = share_count(most_entries, buckets, wave, self.gpu.driver.limits().threads_to_fill);
                let grid = Grid::covering(shares, THREADS);
                launch!(self.gpu, &kernel, grid, bases, entries, offsets, buckets, &self.buckets, &self.spills)?;
                shares.next_multiple_of(THREADS)
            }
        };
        let merge = format!("merge_spills_{}", P::GROUP);
        let grid = Grid::covering(shares, THREADS);
        let strides = std::iter::successors(Some(1), |stride| Some(stride * MERGE_FAN_IN));
        for stride in strides.take_while(|&stride: &usize| stride < shares) {
            launch!(self.gpu, &merge, grid, offsets, buckets, stride, &self.buckets, &self.spills, &self.counters)?;
        }
        Ok(())
    }

    /// Runs `cuda/pairs.cuh` and returns the number of shares. Returns `None`, and launches nothing, where batched
    /// affine additions would be slower.
    fn add_in_pairs<P: Point>(&self, bases: Address, most_entries: usize, buckets: usize) -> Result<Option<usize>> {
        if !self.gpu.driver.limits().has_hbm || most_entries < MIN_PAIRED_BUCKET * buckets {
            return Ok(None);
        }
        let kernel = format!("accumulate_pairs_{}", P::GROUP);
        let coordinate_bytes = P::BYTES / 2;
        let part_count = self.gpu.driver.resident_blocks(&kernel, THREADS)?.min(self.most_paired_blocks);
        // A cell has three coordinates, and a thread needs one cell for every two entries.
        let threads = part_count * THREADS;
        let cells = (self.scratch.bytes() / (threads * 3 * coordinate_bytes)).clamp(1, PAIRED_SHARE.end() / 2);
        let wanted_waves = PAIRED_WAVES.min(most_entries / (threads * PAIRED_SHARE.start()));
        let shares = threads * most_entries.div_ceil(threads * 2 * cells).max(wanted_waves);
        if most_entries / shares < *PAIRED_SHARE.start()
            || shares > MAX_SHARES.min(self.spills.bytes() / (2 * P::BYTES))
        {
            return Ok(None);
        }
        let Self { gpu, sorter: Sorter { entries, offsets, .. }, buckets: sums, spills, scratch, .. } = self;
        let grid = Grid::covering(shares, THREADS);
        let scratch_pool = self.counters.at(size_of::<u32>());
        launch!(
            gpu,
            &kernel,
            grid,
            bases,
            entries,
            offsets,
            buckets,
            sums,
            spills,
            scratch,
            cells,
            part_count,
            scratch_pool
        )?;
        Ok(Some(shares))
    }

    /// Writes what [`Shape::read_result`] reads.
    pub fn fold<P: Point>(&self, shape: Shape, result: &Buffer) -> Result<()> {
        assert!(shape.result_bytes::<P>() <= result.bytes());
        let [fold, collect] = ["fold", "collect"].map(|kernel| format!("{kernel}_{}", P::GROUP));
        for level in (0..shape.bits).rev() {
            let grid = Grid::covering(((shape.bits - level) as usize) << level, THREADS).rows(shape.sets);
            launch!(self.gpu, &fold, grid, &self.buckets, shape.bits, level)?;
        }
        let grid = Grid::covering(shape.bits as usize + 1, 32).rows(shape.sets);
        launch!(self.gpu, &collect, grid, &self.buckets, shape.bits, result)?;
        #[cfg(feature = "planted-faults")]
        super::planted::corrupt_if_triggered(result)?;
        Ok(())
    }
}

/// How many shares the entries are cut into for additions in XYZZ coordinates. The card runs `wave` threads at once.
fn share_count(entries: usize, buckets: usize, wave: usize, threads_to_fill: usize) -> usize {
    let most = entries.div_ceil(MIN_SHARE).min(threads_to_fill);
    let waves = (entries / (wave * MIN_SHARE_OF_LONG_BUCKETS)).max(1);
    if buckets < most { most.min(waves * wave) } else { most }
}

#[cfg(test)]
mod tests {
    #[test]
    fn long_buckets_get_long_shares_in_whole_waves() {
        let shares = |entries, buckets| super::share_count(entries, buckets, 50_000, 400_000);
        assert_eq!([160, 8_000_000, 20_000_000].map(|entries| shares(entries, 8)), [10, 50_000, 100_000]);
        assert_eq!([shares(130_000_000, 1024), shares(8_000_000, 1 << 19)], [400_000; 2]);
    }
}
