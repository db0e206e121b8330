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

/// The number of windows with the least total cost, if no window may have more than `capacity` buckets. A window of
/// width w costs `add_cost * terms + FOLD_COST * 2^(w - 1)`.
fn cheapest_window_count(terms: usize, add_cost: usize, capacity: usize) -> u32 {
    let fits = |&windows: &u32| widths(windows).all(|width| 1 << (width - 1) <= capacity);
    let cost =
        |&windows: &u32| widths(windows).map(|width| add_cost * terms + (FOLD_COST << (width - 1))).sum::<usize>();
    (8..=BITS.div_ceil(2)).filter(fits).min_by_key(cost).expect("two-bit windows always fit")
}

impl Buckets {
    /// The cheapest windows for an MSM of `count` bases, of which about `nonzero` have a scalar other than zero. The
    /// MSM is the sum of the groups' parts.
    pub fn plan<P: Point>(&self, count: usize, nonzero: usize) -> Vec<Windows> {
        let add_cost = if self.gpu.driver.limits().has_hbm { PAIRED_ADD_COST } else { ADD_COST };
        let windows = cheapest_window_count(nonzero, add_cost, self.capacity::<P>());

        let mut plan = Vec::<Windows>::new();
        let mut first_bit = 0;
        for width in widths(windows) {
            let has_room =
                |sets: usize| sets * count <= self.sorter.capacity() && sets << (width - 1) <= self.capacity::<P>();
            match plan.last_mut() {
                Some(last) if last.width == width && has_room(last.count as usize + 1) => last.count += 1,
                _ => plan.push(Windows { first_bit, width, count: 1 }),
            }
            first_bit += width;
        }
        plan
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

    #[test]
    fn a_streamed_piece_of_a_quotient_gets_more_windows_than_the_whole() {
        for add_cost in [ADD_COST, PAIRED_ADD_COST] {
            let windows = |terms| cheapest_window_count(terms, add_cost, 1 << 21);
            assert_eq!([90_000_000, 90_000_000 / 4].map(windows), [12, 13]);
        }
        assert_eq!(cheapest_window_count(90_000_000, ADD_COST, 1 << 17), 15);
    }
}
