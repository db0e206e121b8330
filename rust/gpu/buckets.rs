//! The bucket method, with `cuda/buckets.cuh`: clear, add the bases, then fold.

use super::device::{ALIGNMENT, Address, Buffer, Gpu, Grid, launch};
use super::sort::{MAX_BUCKETS, Sorter};
use crate::failure::Result;
use crate::groth16::{MAX_BATCH, Point};

pub const THREADS: usize = 128;
/// The most threads that add at once. Each has a spill.
pub const MAX_THREADS: usize = 3 << 17;
const MERGE_FAN_IN: usize = 8;
/// Shorter shares would spend more on merging than on adding.
const MIN_SHARE: usize = 16;
/// Shorter tiles would spend too much on inversions, and smaller buckets waste the pairs' sums.
const MIN_TILE: usize = 256;
const MIN_PAIRED_BUCKET: usize = 16;
/// The bases in one sum of the top level.
const PAIRED_RUN: usize = 16;
/// More scratch than this, for each base of the longest vector, gains next to nothing.
const SCRATCH_PER_BASE: usize = 32;
/// The size of a G2 bucket; a G1 bucket has half of it.
const LARGEST_BUCKET: usize = 384;
/// Room for the results of all of a scalar's windows.
const MAX_RESULTS: usize = 256;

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
}

/// All the memory that MSMs and bit sums need.
pub struct Buckets {
    pub(super) gpu: Gpu,
    pub(super) sorter: Sorter,
    /// For the pairs' sums. It lies over the sorter's input, which is dead by then.
    scratch: Buffer,
    buckets: Buffer,
    spills: Buffer,
    results: Buffer,
}

/// The sorter's keys, the G1 buckets, and the bytes of the buckets, the spills and the results.
fn sizes(longest: usize) -> (usize, usize, [usize; 3]) {
    // Short vectors sort several windows at once, to fill the card.
    let keys = longest.max((longest * 32).min(1 << 25));
    let g1_buckets = (longest.next_power_of_two() / 64).clamp(2 << MAX_BATCH, MAX_BUCKETS);
    let threads = keys.div_ceil(MIN_SHARE).next_multiple_of(THREADS).min(MAX_THREADS);
    (keys, g1_buckets, [g1_buckets / 2, threads, MAX_RESULTS].map(|count| count * LARGEST_BUCKET))
}

/// `longest` is the most bases that are added at once.
impl Buckets {
    pub fn least_bytes(longest: usize) -> usize {
        Self::bytes(longest, 0)
    }

    pub fn best_bytes(longest: usize) -> usize {
        Self::bytes(longest, SCRATCH_PER_BASE * longest)
    }

    fn bytes(longest: usize, scratch: usize) -> usize {
        let (keys, g1_buckets, ours) = sizes(longest);
        let (sorters, borrowed) = Sorter::bytes(keys, g1_buckets);
        (ours.iter().sum::<usize>() + sorters + borrowed.max(scratch)).next_multiple_of(ALIGNMENT)
    }

    pub fn new(gpu: &Gpu, longest: usize) -> Result<Self> {
        Ok(Self::within(gpu, longest, gpu.allocate(Self::best_bytes(longest))?))
    }

    pub fn within(gpu: &Gpu, longest: usize, mut memory: Buffer) -> Self {
        let (keys, g1_buckets, ours) = sizes(longest);
        let [buckets, spills, results] = ours.map(|bytes| memory.cut(bytes));
        let sorter = Sorter::within(gpu, keys, g1_buckets, &mut memory);
        let scratch = memory.part(0, memory.bytes().min(SCRATCH_PER_BASE * longest));
        Self { gpu: gpu.clone(), sorter, scratch, buckets, spills, results }
    }

    pub fn capacity<P: Point>(&self) -> usize {
        self.buckets.bytes() / (2 * P::BYTES)
    }

    pub fn clear<P: Point>(&self, shape: Shape) -> Result<()> {
        self.buckets.zero(0, shape.buckets() * 2 * P::BYTES)
    }

    /// Adds `count` bases to the buckets that the sorter's keys name.
    pub fn add<P: Point>(&self, shape: Shape, bases: Address, count: usize) -> Result<()> {
        let (sorter, buckets) = (&self.sorter, shape.buckets());
        sorter.sort(count, shape.sets, buckets)?;
        let (entries, offsets) = (&sorter.entries, &sorter.offsets);
        let [accumulate, merge] = ["accumulate", "merge_spills"].map(|kernel| format!("{kernel}_{}", P::GROUP));
        let pairing = self.pairing::<P>(count * shape.sets, buckets);
        let usual_threads = (count * shape.sets).div_ceil(MIN_SHARE).min(self.gpu.driver.limits().threads_to_fill);
        let threads = pairing.map_or(usual_threads, |(threads, _)| threads);
        let grid = Grid::covering(threads, THREADS);
        match pairing {
            Some((_, tile)) => launch!(
                self.gpu,
                "accumulate_pairs",
                grid,
                bases,
                entries,
                offsets,
                buckets,
                &self.buckets,
                &self.spills,
                &self.scratch,
                tile
            ),
            None => launch!(self.gpu, &accumulate, grid, bases, entries, offsets, buckets, &self.buckets, &self.spills),
        }?;
        let strides = std::iter::successors(Some(1), |stride| Some(stride * MERGE_FAN_IN));
        for stride in strides.take_while(|&stride: &usize| stride < threads.next_multiple_of(THREADS)) {
            launch!(self.gpu, &merge, grid, &sorter.offsets, buckets, stride, &self.buckets, &self.spills)?;
        }
        Ok(())
    }

    /// The threads and the tile of `cuda/pairs.cuh`, where batched affine additions would pay.
    fn pairing<P: Point>(&self, entries: usize, buckets: usize) -> Option<(usize, usize)> {
        let threads = self.gpu.driver.limits().pairing_threads.filter(|_| P::GROUP == "g1")?;
        let tile = self.scratch.bytes() / (threads * P::BYTES) / PAIRED_RUN * PAIRED_RUN;
        (tile.min(entries / threads) >= MIN_TILE && entries >= MIN_PAIRED_BUCKET * buckets).then_some((threads, tile))
    }

    /// For each set: for each bit the sum of the buckets whose number has it, then the sum of all.
    pub fn fold<P: Point>(&self, shape: Shape) -> Result<Vec<Vec<P>>> {
        let [fold, collect] = ["fold", "collect"].map(|kernel| format!("{kernel}_{}", P::GROUP));
        for level in (0..shape.bits).rev() {
            let grid = Grid::covering(((shape.bits - level) as usize) << level, THREADS).rows(shape.sets);
            launch!(self.gpu, &fold, grid, &self.buckets, shape.bits, level)?;
        }
        let (sums, limbs) = (shape.bits as usize + 1, 3 * P::BYTES / 96);
        assert!(shape.sets * sums <= MAX_RESULTS);
        launch!(
            self.gpu,
            &collect,
            Grid::covering(sums, 32).rows(shape.sets),
            &self.buckets,
            shape.bits,
            &self.results
        )?;
        #[cfg(feature = "planted-faults")]
        super::planted::spoil(&self.results)?;
        let results = self.results.download::<[u64; 6]>(shape.sets * sums * limbs)?;
        Ok(results.chunks(sums * limbs).map(|set| set.chunks(limbs).map(P::from_jacobian).collect()).collect())
    }
}
