//! Cuts an MSM's scalars into windows, and groups the windows into passes, by a model of the card's time.
//!
//! A resident 32 GiB quotient gets 12 windows. With 11, the fold would cost more than the window that it saves.

use std::ops::RangeInclusive;

use super::buckets::{BucketPlace, Buckets, FpLimbs, Shape};
use super::coordinates::Coordinates;
use super::sort::MAX_BUCKETS;
use crate::groth16::Point;

/// A scalar's bits, with its sign.
const BITS: u32 = 255;
/// These make windows of between 24 and 5 bits.
const WINDOW_COUNTS: RangeInclusive<u32> = 11..=51;
/// A pass of several windows has at most this many entries, so that it takes well under a step.
const MAX_ENTRIES: usize = 1 << 27;

/// Times are in tenths of an addition, with its share of the sort. They are fitted to MSMs of 2^27 terms on an H100.
const ADDITION_COST: usize = 10;
/// What each piece spends on each bucket, and what a fold does.
const VISIT_COST: usize = 1;
const FOLD_COST: usize = 24;
/// What a pass and a fold take whatever their size: about 0.15 and 0.6 ms. The last levels of a merge or of a fold
/// have too few threads to fill the card.
const PASS_LATENCY: usize = 5_000_000;
const FOLD_LATENCY: usize = 20_000_000;

/// Neighbouring windows of one width, which are sorted and summed together.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    pub first_bit: u32,
    pub width: u32,
    pub count: u32,
    pub place: BucketPlace,
}

impl Windows {
    /// Covers a scalar with `windows` windows as evenly as can be, in groups of at most `group_len`. If the buckets
    /// must outlast a pass (`keeps_buckets`), each group gets buckets of its own. Otherwise all reuse the same memory.
    pub fn covering(windows: u32, group_len: u32, keeps_buckets: bool) -> Vec<Self> {
        let widths = (0..windows).map(|window| BITS / windows + u32::from(window < BITS % windows));
        let total = widths.clone().map(|width| 1 << (width - 1)).sum();
        let mut groups = Vec::<Self>::new();
        let (mut first_bit, mut first) = (0, 0);
        for width in widths {
            match groups.last_mut() {
                Some(last) if last.width == width && last.count < group_len => last.count += 1,
                _ => groups.push(Self { first_bit, width, count: 1, place: BucketPlace { first, total } }),
            }
            first_bit += width;
            first += 1 << (width - 1);
        }
        if !keeps_buckets {
            groups.iter_mut().for_each(|group| group.place = BucketPlace::alone(group.shape()));
        }
        groups
    }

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

/// An MSM's terms, which reach the buckets in `pieces` pieces of at most `longest` terms each.
#[derive(Clone, Copy)]
pub struct Terms {
    pub pieces: usize,
    pub longest: usize,
    /// About how many of all the terms have a scalar other than zero.
    pub nonzero: usize,
}

pub struct WindowPlan {
    /// Each piece takes a pass for each group. The MSM is the sum of the groups' folds, which follow the last piece.
    pub groups: Vec<Windows>,
    /// The estimated time, in tenths of an addition.
    pub cost: usize,
}

#[derive(Clone, Copy)]
pub struct WindowPlanner {
    /// For the buckets and their passes.
    pub memory_bytes: usize,
}

impl WindowPlanner {
    /// Chooses the number of windows, and groups them into as few passes as the memory allows.
    pub fn cheapest<P: Point>(self, terms: Terms) -> WindowPlan {
        let longest_group = (MAX_ENTRIES / terms.longest.max(1)).max(1) as u32;
        let fitting = |windows: u32| {
            let group_lens = (1..=windows.min(longest_group)).rev();
            let mut groupings = group_lens.map(|group_len| Windows::covering(windows, group_len, terms.pieces > 1));
            groupings.find(|groups| groups.iter().all(|group| self.fits::<P>(group, terms.longest)))
        };
        let with_cost = |groups: Vec<Windows>| {
            let cost = groups.iter().map(|group| Self::cost(group.shape(), terms)).sum();
            WindowPlan { groups, cost }
        };
        let plans = WINDOW_COUNTS.filter_map(fitting).map(with_cost);
        plans.min_by_key(|plan| plan.cost).expect("the narrowest windows fit the least memory")
    }

    fn fits<P: Point>(self, group: &Windows, count: usize) -> bool {
        let shape = group.shape();
        let coordinates = Coordinates::of_msm_in::<P>();
        let kept_bytes = group.place.total * coordinates.bucket_bytes::<P>();
        let working_bytes = Buckets::<P>::working_bytes(coordinates, count * shape.sets, shape.buckets());
        shape.buckets() <= MAX_BUCKETS && kept_bytes + working_bytes <= self.memory_bytes
    }

    fn cost(shape: Shape, Terms { pieces, nonzero, .. }: Terms) -> usize {
        let additions = ADDITION_COST * nonzero * shape.sets;
        let passes = pieces * (PASS_LATENCY + VISIT_COST * shape.buckets());
        additions + passes + FOLD_LATENCY + FOLD_COST * shape.buckets()
    }
}

#[cfg(test)]
mod tests {
    use blstrs::{G1Projective, G2Projective};

    use super::*;
    use crate::gpu::bucket_memory::{bytes_for, bytes_for_one_piece};

    /// The number of windows for a 32 GiB PoRep's quotient.
    fn quotient_windows(pieces: usize, memory_mib: usize) -> u32 {
        let planner = WindowPlanner { memory_bytes: memory_mib << 20 };
        let terms = Terms { pieces, longest: (1 << 27) / pieces, nonzero: 90_000_000 };
        planner.cheapest::<G1Projective>(terms).groups.iter().map(|group| group.count).sum()
    }

    #[test]
    fn a_quotient_gets_the_windows_that_are_fastest_for_its_pieces_and_its_memory() {
        assert_eq!(quotient_windows(1, 4096), 12);
        assert_eq!(quotient_windows(8, 3300), 12);
        assert_eq!(quotient_windows(16, 1500), 13);
        assert_eq!(quotient_windows(64, 360), 15);
    }

    #[test]
    fn a_wide_sum_gets_windows_of_one_width_so_that_one_pass_does_it() {
        let planner = WindowPlanner { memory_bytes: bytes_for_one_piece(1 << 27) };
        for count in [1_200_000, 1_700_000] {
            let plan = planner.cheapest::<G1Projective>(Terms { pieces: 1, longest: count, nonzero: count });
            assert!(plan.groups.len() == 1, "{:?}", plan.groups);
        }
    }

    #[test]
    fn the_least_memory_has_a_plan_for_any_length() {
        for longest in (0..=27).flat_map(|bits| [1 << bits, (1 << bits) + 1]) {
            let planner = WindowPlanner { memory_bytes: bytes_for(0, longest) };
            let plan = planner.cheapest::<G2Projective>(Terms { pieces: 64, longest, nonzero: 64 * longest });
            assert_eq!(plan.groups.iter().map(|group| group.count * group.width).sum::<u32>(), BITS);
        }
    }
}
