//! Pippenger's bucket method, with `cuda/buckets.cuh`: add the bases into buckets, then fold (reduce) the buckets.
//! That header explains entries, shares and spills.

use std::marker::PhantomData;

use super::coordinates::Coordinates;
use super::device::{ALIGNMENT, Address, Buffer, Gpu, Grid, launch};
use super::sort::Sorter;
use crate::failure::Result;
use crate::groth16::Point;

const THREADS: usize = 128;
/// The most shares that the entries are cut into. Each needs room for a spill.
pub const MAX_SHARES: usize = 1 << 19;
const MERGE_FAN_IN: usize = 8;
/// Shorter shares would spend more on merging than on adding.
const MIN_SHARE: usize = 16;
/// A wave is the shares that a card adds at once. A pass is cut into more than one wave of shares only if each share
/// then still has this many entries.
const SHARE_OF_SHORT_BUCKETS: usize = 80;
/// Replaces `SHARE_OF_SHORT_BUCKETS` where a bucket spans several shares, as in a bit sum. Most threads of a warp are
/// then idle while the spills are merged, so by count each spill takes as long as about 16 additions.
const SHARE_OF_LONG_BUCKETS: usize = 160;
/// The wave of the largest cards: 170 multiprocessors with 512 threads each.
const LARGEST_WAVE: usize = 170 * 512;
/// The `max_spills` of `cuda/buckets.cuh`.
const COUNTER_BYTES: usize = ALIGNMENT;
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
    pub coordinates: Coordinates,
    pub shape: Shape,
    pub place: BucketPlace,
    /// The number of bases. Each has a key for each set of buckets.
    pub count: usize,
    /// About how many of the bases have a scalar other than zero.
    pub nonzero: usize,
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
    max_spills: Buffer,
    sorter: Sorter,
    group: PhantomData<P>,
}

impl<P: Point> Buckets<P> {
    /// The memory that a pass takes besides the buckets, with room to align what follows those.
    pub fn working_bytes(coordinates: Coordinates, entries: usize, buckets: usize) -> usize {
        let spill_bytes = most_shares(entries) * coordinates.bucket_bytes::<P>();
        (ALIGNMENT + spill_bytes + COUNTER_BYTES + Sorter::bytes(entries, buckets)).next_multiple_of(ALIGNMENT)
    }

    pub fn within(gpu: &Gpu, pass: PassShape, mut memory: Buffer) -> Self {
        let bucket_bytes = pass.coordinates.bucket_bytes::<P>();
        let kept = memory.take_front(pass.place.total * bucket_bytes);
        let sums = kept.slice(pass.place.first * bucket_bytes, pass.shape.buckets() * bucket_bytes);
        let spills = memory.take_front(most_shares(pass.most_entries()) * bucket_bytes);
        let max_spills = memory.take_front(COUNTER_BYTES);
        let sorter = Sorter::within(gpu, pass.most_entries(), pass.shape.buckets(), memory);
        Self { gpu: gpu.clone(), pass, sums, spills, max_spills, sorter, group: PhantomData }
    }

    /// Where a kernel of `cuda/keys.cuh` must write, before [`Self::add`].
    pub fn keys(&self) -> &Buffer {
        &self.sorter.keys
    }

    /// Adds the bases to the buckets that their keys name.
    pub fn add(&self, bases: Address) -> Result<()> {
        let Self { gpu, pass, sums, spills, max_spills, sorter, .. } = self;
        let Sorter { entries, offsets, .. } = sorter;
        let buckets = pass.shape.buckets();
        if pass.is_first_piece {
            sums.zero(0, sums.bytes())?;
        }
        max_spills.zero(0, COUNTER_BYTES)?;
        sorter.sort(pass.count, pass.nonzero, pass.shape.sets, buckets)?;

        let [accumulate, merge] = ["accumulate", "merge_spills"].map(|name| pass.coordinates.kernel::<P>(name));
        let lanes = lanes::<P>();
        let wave = gpu.driver.resident_blocks(&accumulate, THREADS)? * THREADS / lanes;
        let shares = share_count(pass.most_entries(), buckets, wave, gpu.driver.limits().threads_to_fill / lanes);
        let grid = Grid::covering(shares * lanes, THREADS);
        launch!(gpu, &accumulate, grid, bases, entries, offsets, buckets, pass.is_first_piece, sums, spills)?;
        let strides = std::iter::successors(Some(1), |stride| Some(stride * MERGE_FAN_IN));
        for stride in strides.take_while(|&stride: &usize| stride < shares) {
            launch!(gpu, &merge, grid, offsets, buckets, stride, sums, spills, max_spills)?;
        }
        Ok(())
    }

    /// Writes what [`Shape::read_result`] reads. The buckets do not survive it.
    pub fn fold(&self, result: &Buffer) -> Result<()> {
        let Self { gpu, pass: PassShape { coordinates, shape, .. }, sums, .. } = self;
        assert!(shape.result_bytes::<P>() <= result.bytes());
        let [fold, collect] = ["fold", "collect"].map(|name| coordinates.kernel::<P>(name));
        for level in (0..shape.bits).rev() {
            let grid =
                Grid::covering((lanes::<P>() * (shape.bits - level) as usize) << level, THREADS).rows(shape.sets);
            launch!(gpu, &fold, grid, sums, shape.bits, level)?;
        }
        let grid = Grid::covering(shape.bits as usize + 1, 32).rows(shape.sets);
        launch!(gpu, &collect, grid, sums, shape.bits, result)?;
        #[cfg(feature = "planted-faults")]
        super::planted::corrupt_if_triggered(result)?;
        Ok(())
    }
}

/// How many threads make one addition together: one for each element of the base field in a coordinate.
fn lanes<P: Point>() -> usize {
    P::BYTES / 2 / size_of::<FpLimbs>()
}

/// The most shares that so many entries are cut into, on any card.
fn most_shares(entries: usize) -> usize {
    let shares = entries.div_ceil(MIN_SHARE).min((entries / SHARE_OF_SHORT_BUCKETS).max(LARGEST_WAVE));
    shares.next_multiple_of(THREADS).min(MAX_SHARES)
}

/// How many shares the entries are cut into. It is a whole number of waves, and at most `enough`.
fn share_count(entries: usize, buckets: usize, wave: usize, enough: usize) -> usize {
    let share = if entries > buckets * SHARE_OF_LONG_BUCKETS { SHARE_OF_LONG_BUCKETS } else { SHARE_OF_SHORT_BUCKETS };
    let waves = (entries / (wave * share)).max(1);
    (waves * wave).min(enough).min(most_shares(entries))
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
