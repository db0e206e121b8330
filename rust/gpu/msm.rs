//! Multi-scalar multiplication by Pippenger's method with signed (Booth) digits, a few windows at a time.

use std::ops::Range;

use super::bucket_memory::BucketMemory;
use super::buckets::{Buckets, FOLD_RESULT_BYTES, FpLimbs, PassShape};
use super::coordinates::Coordinates;
use super::device::{Address, Buffer, Grid, launch};
use super::windows::{Terms, WindowPlan, WindowPlanner, Windows};
use crate::failure::Result;
use crate::groth16::Point;

impl BucketMemory {
    pub fn plan<P: Point>(&self, terms: Terms) -> WindowPlan {
        WindowPlanner { memory_bytes: self.bytes() }.cheapest::<P>(terms)
    }

    /// The bases must be in the form that [`Coordinates::of_msm_in`] gives.
    pub fn msm<P: Point>(&self, bases: Address, scalars: &Buffer, count: usize) -> Result<P> {
        let terms = Terms { pieces: 1, longest: count, nonzero: count };
        self.msm_by(&self.plan::<P>(terms).groups, terms, bases, scalars, count)
    }

    /// Computes an MSM of `count` terms with these groups of windows. If the terms come in several pieces, each group
    /// must have its own buckets.
    pub fn msm_by<P: Point>(
        &self,
        groups: &[Windows],
        Terms { pieces, longest, nonzero }: Terms,
        bases: Address,
        scalars: &Buffer,
        count: usize,
    ) -> Result<P> {
        assert!(count <= longest || groups.iter().skip(1).all(|group| group.place.first > 0));
        let result = self.gpu.allocate(FOLD_RESULT_BYTES)?;
        let coordinates = Coordinates::of_msm_in::<P>();
        let mut sum = P::identity();
        for start in (0..count).step_by(longest.max(1)) {
            let terms = start..count.min(start + longest);
            for &windows in groups {
                let (shape, place) = (windows.shape(), windows.place);
                let buckets = self.for_pass::<P>(PassShape {
                    coordinates,
                    shape,
                    place,
                    count: terms.len(),
                    nonzero: nonzero / pieces,
                    is_first_piece: start == 0,
                });
                buckets.add_by_digits(windows, bases + (start * P::BYTES) as u64, scalars, &terms)?;
                if terms.end == count {
                    buckets.fold(&result)?;
                    sum += windows.sum::<P>(&result.download(shape.result_bytes::<P>() / size_of::<FpLimbs>())?);
                }
            }
        }
        Ok(sum)
    }
}

impl<P: Point> Buckets<P> {
    /// Adds the bases to the buckets of these windows. `terms` index the scalars, and their bases start at `bases`.
    pub fn add_by_digits(
        &self,
        windows: Windows,
        bases: Address,
        scalars: &Buffer,
        terms: &Range<usize>,
    ) -> Result<()> {
        let Windows { first_bit, width, count: sets, .. } = windows;
        let grid = Grid::covering(terms.len(), 256);
        launch!(self.gpu, "digit_keys", grid, scalars, terms.start, terms.len(), first_bit, width, sets, self.keys())?;
        self.add(bases)
    }
}
