//! Pippenger's bucket method, with `cuda/buckets.cuh`: add the bases into buckets, then fold (reduce) the buckets.
//! That header explains entries, shares and spills.

use std::marker::PhantomData;
use std::ops::RangeInclusive;

use super::device::{ALIGNMENT, Address, Buffer, Gpu, Grid, launch};
use super::sort::Sorter;
use crate::failure::Result;
use crate::groth16::Point;

const THREADS: usize = 128;
/// The most shares that the entries are cut into. Each share is one thread's, and needs room for a spill.
pub const MAX_SHARES: usize = 1 << 19;
const MERGE_FAN_IN: usize = 8;
/// Shorter shares would spend more on merging than on adding.
const MIN_SHARE: usize = 16;
/// A wave is the threads that a card runs at once. A pass is cut into more than one wave of shares only if each share
/// then still has this many entries.
const SHARE_OF_SHORT_BUCKETS: usize = 80;
/// Replaces `SHARE_OF_SHORT_BUCKETS` where a bucket spans several shares, as in a bit sum. Most threads of a warp are
/// then idle while the spills are merged, so by count each spill takes as long as about 16 additions.
const SHARE_OF_LONG_BUCKETS: usize = 160;
/// The wave of the largest cards, rounded up: 170 multiprocessors with 384 threads each.
const LARGEST_WAVE: usize = 1 << 16;
/// The length of a share for batched affine additions. Shorter shares would spend too much on inversions, and the
/// kernel cannot take longer ones.
const PAIRED_SHARE: RangeInclusive<usize> = 192..=768;
/// How many waves of blocks the batched affine kernel is launched with, if there are enough entries.
const PAIRED_WAVES: usize = 4;
/// With fewer entries than this in the average bucket, too few of them form pairs.
const MIN_PAIRED_BUCKET: usize = 12;
/// The `max_spills` of `cuda/buckets.cuh`, and then the `ScratchPool` of `cuda/pairs.cuh`.
const COUNTER_BYTES: usize = (4 * (3 + MAX_SHARES / THREADS)).next_multiple_of(ALIGNMENT);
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
    pub fn buckets(self) -> usize {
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

/// A pass's buckets start at number `first` of the `total` that its sum keeps.
#[derive(Clone, Copy, Debug)]
pub struct BucketPlace {
    pub first: usize,
    pub total: usize,
}

impl BucketPlace {
    pub fn alone(shape: Shape) -> Self {
        Self { first: 0, total: shape.buckets() }
    }
}

/// What one pass adds, and to which buckets.
#[derive(Clone, Copy)]
pub struct PassShape {
    pub shape: Shape,
    pub place: BucketPlace,
    /// The number of bases. Each has a key for each set of buckets.
    pub count: usize,
    /// For the first piece the buckets are cleared. For a later one they hold the sums of the earlier pieces.
    pub is_first_piece: bool,
}

impl PassShape {
    fn most_entries(self) -> usize {
        self.count * self.shape.sets
    }
}

/// The buckets of one pass, and the memory that it works in.
pub struct Buckets<P> {
    pub(super) gpu: Gpu,
    pass: PassShape,
    sums: Buffer,
    spills: Buffer,
    counters: Buffer,
    sorter: Sorter,
    /// The cells of `cuda/pairs.cuh`. They overlap the sorter's input, which is not needed once the sort is done.
    scratch: Buffer,
    most_paired_blocks: usize,
    group: PhantomData<P>,
}

impl<P: Point> Buckets<P> {
    /// A bucket is a point in XYZZ coordinates.
    pub const BUCKET_BYTES: usize = 2 * P::BYTES;

    /// The least memory that a pass takes besides the buckets, with room to align what follows those.
    pub fn working_bytes(entries: usize, buckets: usize) -> usize {
        let sorter_bytes = Sorter::own_bytes(entries, buckets) + Sorter::borrowed_bytes(entries);
        let bytes = ALIGNMENT + most_shares(entries) * Self::BUCKET_BYTES + COUNTER_BYTES + sorter_bytes;
        bytes.next_multiple_of(ALIGNMENT)
    }

    pub fn within(gpu: &Gpu, pass: PassShape, mut memory: Buffer, most_paired_blocks: usize) -> Self {
        let kept = memory.take_front(pass.place.total * Self::BUCKET_BYTES);
        let sums = kept.slice(pass.place.first * Self::BUCKET_BYTES, pass.shape.buckets() * Self::BUCKET_BYTES);
        let spills = memory.take_front(most_shares(pass.most_entries()) * Self::BUCKET_BYTES);
        let counters = memory.take_front(COUNTER_BYTES);
        let sorter = Sorter::within(gpu, pass.most_entries(), pass.shape.buckets(), &mut memory);
        let gpu = gpu.clone();
        Self { gpu, pass, sums, spills, counters, sorter, scratch: memory, most_paired_blocks, group: PhantomData }
    }

    /// Where a kernel of `cuda/keys.cuh` must write, before [`Self::add`].
    pub fn keys(&self) -> &Buffer {
        &self.sorter.keys
    }

    /// Adds the bases to the buckets that their keys name.
    pub fn add(&self, bases: Address) -> Result<()> {
        let Self { gpu, pass, sums, spills, counters, sorter, .. } = self;
        let buckets = pass.shape.buckets();
        if pass.is_first_piece {
            sums.zero(0, sums.bytes())?;
        }
        counters.zero(0, COUNTER_BYTES)?;
        sorter.sort(pass.count, pass.shape.sets, buckets)?;
        let shares = match self.add_in_pairs(bases)? {
            Some(shares) => shares,
            None => self.add_in_xyzz(bases)?,
        };
        let merge = format!("merge_spills_{}", P::GROUP);
        let grid = Grid::covering(shares, THREADS);
        let strides = std::iter::successors(Some(1), |stride| Some(stride * MERGE_FAN_IN));
        for stride in strides.take_while(|&stride: &usize| stride < shares) {
            launch!(gpu, &merge, grid, &sorter.offsets, buckets, stride, sums, spills, counters)?;
        }
        Ok(())
    }

    /// Returns the number of shares.
    fn add_in_xyzz(&self, bases: Address) -> Result<usize> {
        let Self { gpu, pass, sorter: Sorter { entries, offsets, .. }, sums, spills, .. } = self;
        let (kernel, buckets) = (format!("accumulate_{}", P::GROUP), pass.shape.buckets());
        let wave = gpu.driver.resident_blocks(&kernel, THREADS)? * THREADS;
        let shares = share_count(pass.most_entries(), buckets, wave, gpu.driver.limits().threads_to_fill);
        let grid = Grid::covering(shares, THREADS);
        launch!(gpu, &kernel, grid, bases, entries, offsets, buckets, pass.is_first_piece, sums, spills)?;
        Ok(shares)
    }

    /// Runs `cuda/pairs.cuh` and returns the number of shares. Returns `None`, and launches nothing, where batched
    /// affine additions would be slower.
    fn add_in_pairs(&self, bases: Address) -> Result<Option<usize>> {
        let Self { gpu, pass, sorter: Sorter { entries, offsets, .. }, sums, spills, scratch, .. } = self;
        let (most_entries, buckets) = (pass.most_entries(), pass.shape.buckets());
        if !gpu.driver.limits().has_hbm || most_entries < MIN_PAIRED_BUCKET * buckets {
            return Ok(None);
        }
        let kernel = format!("accumulate_pairs_{}", P::GROUP);
        let coordinate_bytes = P::BYTES / 2;
        let part_count = gpu.driver.resident_blocks(&kernel, THREADS)?.min(self.most_paired_blocks);
        // A cell has three coordinates, and a thread needs one cell for every two entries.
        let threads = part_count * THREADS;
        let cells = (scratch.bytes() / (threads * 3 * coordinate_bytes)).clamp(1, PAIRED_SHARE.end() / 2);
        let wanted_waves = PAIRED_WAVES.min(most_entries / (threads * PAIRED_SHARE.start()));
        let shares = threads * most_entries.div_ceil(threads * 2 * cells).max(wanted_waves);
        if most_entries / shares < *PAIRED_SHARE.start() || shares > most_shares(most_entries) {
            return Ok(None);
        }
        let grid = Grid::covering(shares, THREADS);
        let pool = self.counters.at(size_of::<u32>());
        launch!(
            gpu,
            &kernel,
            grid,
            bases,
            entries,
            offsets,
            buckets,
            pass.is_first_piece,
            sums,
            spills,
            scratch,
            cells,
            part_count,
            pool
        )?;
        Ok(Some(shares))
    }

    /// Writes what [`Shape::read_result`] reads. The buckets do not survive it.
    pub fn fold(&self, result: &Buffer) -> Result<()> {
        let Self { gpu, pass: PassShape { shape, .. }, sums, .. } = self;
        assert!(shape.result_bytes::<P>() <= result.bytes());
        let [fold, collect] = ["fold", "collect"].map(|kernel| format!("{kernel}_{}", P::GROUP));
        for level in (0..shape.bits).rev() {
            let grid = Grid::covering(((shape.bits - level) as usize) << level, THREADS).rows(shape.sets);
            launch!(gpu, &fold, grid, sums, shape.bits, level)?;
        }
        let grid = Grid::covering(shape.bits as usize + 1, 32).rows(shape.sets);
        launch!(gpu, &collect, grid, sums, shape.bits, result)?;
        #[cfg(feature = "planted-faults")]
        super::planted::corrupt_if_triggered(result)?;
        Ok(())
    }
}

/// The most shares that so many entries are cut into, on any card.
fn most_shares(entries: usize) -> usize {
    let shares = entries.div_ceil(MIN_SHARE).min((entries / SHARE_OF_SHORT_BUCKETS).max(LARGEST_WAVE));
    shares.next_multiple_of(THREADS).min(MAX_SHARES)
}

/// How many shares the entries are cut into for additions in XYZZ coordinates. The card runs `wave` threads at once.
fn share_count(entries: usize, buckets: usize, wave: usize, threads_to_fill: usize) -> usize {
    let share = if entries > buckets * SHARE_OF_LONG_BUCKETS { SHARE_OF_LONG_BUCKETS } else { SHARE_OF_SHORT_BUCKETS };
    let waves = (entries / (wave * share)).max(1);
    (waves * wave).min(threads_to_fill).min(most_shares(entries))
}

#[cfg(test)]
mod tests {
    #[test]
    fn shares_come_in_whole_waves_and_are_longer_for_long_buckets() {
        let shares = |entries, buckets| super::share_count(entries, buckets, 51_200, 409_600);
        assert_eq!([160, 8_000_000, 20_000_000].map(|entries| shares(entries, 8)), [128, 51_200, 102_400]);
        assert_eq!([shares(130_000_000, 1024), shares(20_000_000, 1 << 19)], [409_600, 204_800]);
    }
}
