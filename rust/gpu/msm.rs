//! Multi-scalar multiplication by Pippenger's method with signed (Booth) digits, a few windows at a time.
//!
//! A 32 GiB quotient gets 12 windows. docs/performance.md has the count that rules out fewer.

use std::ops::Range;

use super::buckets::{Buckets, FOLD_RESULT_BYTES, FpLimbs, Shape};
use super::device::{Address, Buffer, Grid, launch};
use crate::failure::Result;
use crate::groth16::Point;

/// A scalar's bits, with its sign.
const BITS: u32 = 255;

/// Relative times, in products of the base field: adding a base in XYZZ coordinates, adding it by a batched affine
/// addition, and folding a bucket.
const ADD_COST: usize = 10;
const PAIRED_ADD_COST: usize = 6;
const FOLD_COST: usize = 32;
/// What a pass takes whatever its size, in the same unit: about 0.8 ms on an H100. The last levels of its fold have
/// too few threads to fill the card.
const PASS_COST: usize = 20_000_000;

/// Neighbouring windows of one width, which are sorted and summed together.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    first_bit: u32,
    width: u32,
    count: u32,
}

impl Windows {
    pub fn shape(self) -> Shape {
        Shape { sets: self.count as usize, bits: self.width - 1 }
    }

    /// These windows' part of the MSM, by Horner's rule from the result of their fold.
    pub fn sum<P: Point>(self, result: &[FpLimbs]) -> P {
        let mut sum = P::identity();
        for sums in self.shape().read_result::<P>(result).iter().rev() {
            let (all, by_bit) = sums.split_last().expect("a fold ends with its total");
            // Bucket i holds digit i + 1, and a window is one bit wider than a bucket's number.
            sum = by_bit.iter().rev().fold(sum.double(), |sum, of_bit| sum.double() + of_bit) + all;
        }
        (0..self.first_bit).fold(sum, |sum, _| sum.double())
    }
}

/// The widths of `windows` windows that cover a scalar as evenly as they can.
fn widths(windows: u32) -> impl Iterator<Item = u32> {
    (0..windows).map(move |window| BITS / windows + u32::from(window < BITS % windows))
}

/// What one pass can hold, and what an addition costs on the card.
#[derive(Clone, Copy)]
struct WindowPlanner {
    most_entries: usize,
    most_buckets: usize,
    add_cost: usize,
}

impl WindowPlanner {
    /// Chooses the number of windows. A pass of k windows of w bits costs
    /// `PASS_COST + k * (add_cost * nonzero + FOLD_COST * 2^(w - 1))`.
    fn cheapest(self, count: usize, nonzero: usize) -> Vec<Windows> {
        let fits = |&windows: &u32| widths(windows).all(|width| 1 << (width - 1) <= self.most_buckets);
        let pass_cost = |pass: &Windows| {
            PASS_COST + pass.count as usize * (self.add_cost * nonzero + (FOLD_COST << (pass.width - 1)))
        };
        let plans = (8..=BITS.div_ceil(2)).filter(fits).map(|windows| self.passes(windows, count));
        plans.min_by_key(|passes| passes.iter().map(pass_cost).sum::<usize>()).expect("two-bit windows always fit")
    }

    /// Groups `windows` windows of `count` bases into as few passes as hold them.
    fn passes(self, windows: u32, count: usize) -> Vec<Windows> {
        let mut passes = Vec::<Windows>::new();
        let mut first_bit = 0;
        for width in widths(windows) {
            let has_room = |sets: usize| sets * count <= self.most_entries && sets << (width - 1) <= self.most_buckets;
            match passes.last_mut() {
                Some(last) if last.width == width && has_room(last.count as usize + 1) => last.count += 1,
                _ => passes.push(Windows { first_bit, width, count: 1 }),
            }
            first_bit += width;
        }
        passes
    }
}

impl Buckets {
    /// The cheapest passes for an MSM of `count` bases, of which about `nonzero` have a scalar other than zero. The
    /// MSM is the sum of their parts.
    pub fn plan<P: Point>(&self, count: usize, nonzero: usize) -> Vec<Windows> {
        let add_cost = if self.gpu.driver.limits().has_hbm { PAIRED_ADD_COST } else { ADD_COST };
        let planner =
            WindowPlanner { most_entries: self.sorter.capacity(), most_buckets: self.capacity::<P>(), add_cost };
        planner.cheapest(count, nonzero)
    }

    pub fn msm<P: Point>(&self, bases: Address, scalars: &Buffer, count: usize) -> Result<P> {
        let result = self.gpu.allocate(FOLD_RESULT_BYTES)?;
        let part = |windows: Windows| {
            self.fill_windows::<P>(windows, bases, scalars, &(0..count))?;
            self.fold::<P>(windows.shape(), &result)?;
            Ok(windows.sum::<P>(&result.download(windows.shape().result_bytes::<P>() / size_of::<FpLimbs>())?))
        };
        self.plan::<P>(count, count).into_iter().map(part).sum()
    }

    /// Fills the buckets of these windows. `terms` index the scalars, and their bases start at `bases`.
    pub fn fill_windows<P: Point>(
        &self,
        windows: Windows,
        bases: Address,
        scalars: &Buffer,
        terms: &Range<usize>,
    ) -> Result<()> {
        let Windows { first_bit, width, count: sets } = windows;
        let grid = Grid::covering(terms.len(), 256);
        let keys = &self.sorter.keys;
        launch!(self.gpu, "digit_keys", grid, scalars, terms.start, terms.len(), first_bit, width, sets, keys)?;
        self.fill::<P>(windows.shape(), bases, terms.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With a 32 GiB PoRep's workspace, on a card with HBM.
    const PLANNER: WindowPlanner =
        WindowPlanner { most_entries: 1 << 27, most_buckets: 1 << 21, add_cost: PAIRED_ADD_COST };

    fn window_count(planner: WindowPlanner, count: usize, nonzero: usize) -> u32 {
        planner.cheapest(count, nonzero).iter().map(|pass| pass.count).sum()
    }

    #[test]
    fn a_streamed_piece_of_a_quotient_gets_more_windows_than_the_whole() {
        for planner in [PLANNER, WindowPlanner { add_cost: ADD_COST, ..PLANNER }] {
            let windows = |pieces: usize| window_count(planner, (1 << 27) / pieces, 90_000_000 / pieces);
            assert_eq!([1, 4].map(windows), [12, 13]);
        }
        assert_eq!(window_count(WindowPlanner { most_buckets: 1 << 16, ..PLANNER }, 1 << 27, 90_000_000), 15);
    }

    #[test]
    fn a_wide_sum_gets_windows_of_one_width_so_that_one_pass_does_it() {
        for count in [1_200_000, 1_700_000] {
            assert!(matches!(PLANNER.cheapest(count, count)[..], [Windows { width: 15, count: 17, .. }]));
        }
    }
}
