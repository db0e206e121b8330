//! The bucket method, with `cuda/buckets.cuh`: clear, add chunks of bases, then fold.

use super::device::{Address, Buffer, Gpu, Grid, launch};
use super::sort::{MAX_BUCKETS, Sorter};
use crate::failure::Result;
use crate::groth16::{MAX_BATCH, Point};

pub const THREADS: usize = 128;
const MERGE_FAN_IN: usize = 8;
/// Shorter shares would spend more on merging than on adding.
const MIN_SHARE: usize = 16;
/// Shorter tiles would spend too much on inversions, and smaller buckets waste the pairs' sums.
const MIN_TILE: usize = 256;
const MIN_PAIRED_BUCKET: usize = 16;
/// The bases in one sum of the top level.
const PAIRED_RUN: usize = 16;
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
    /// 32 bytes for each base of the longest vector. Others may use it between sums.
    pub(super) scratch: Buffer,
    buckets: Buffer,
    spills: Buffer,
    results: Buffer,
}

impl Buckets {
    /// For vectors of up to `longest` bases.
    pub fn new(gpu: &Gpu, longest: usize) -> Result<Self> {
        // Short vectors sort several windows at once, to fill the card.
        let keys = longest.max((longest * 32).min(1 << 25));
        let g1_buckets = (longest.next_power_of_two() / 64).clamp(2 << MAX_BATCH, MAX_BUCKETS);
        Ok(Self {
            gpu: gpu.clone(),
            sorter: Sorter::new(gpu, keys, g1_buckets)?,
            scratch: gpu.allocate(32 * longest)?,
            buckets: gpu.allocate(g1_buckets * LARGEST_BUCKET / 2)?,
            spills: gpu.allocate(gpu.driver.limits().threads_to_fill * LARGEST_BUCKET)?,
            results: gpu.allocate(MAX_RESULTS * LARGEST_BUCKET)?,
        })
    }

    pub fn capacity<P: Point>(&self) -> usize {
        self.buckets.bytes() / (2 * P::BYTES)
    }

    pub fn clear<P: Point>(&self, shape: Shape) -> Result<()> {
        self.buckets.zero(0, shape.buckets() * 2 * P::BYTES)
    }

    /// Adds a chunk of `count` bases to the buckets that the sorter's keys name.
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
        let results = self.results.download::<[u64; 6]>(shape.sets * sums * limbs)?;
        Ok(results.chunks(sums * limbs).map(|set| set.chunks(limbs).map(P::from_jacobian).collect()).collect())
    }
}
