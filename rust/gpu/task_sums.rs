//! A task's sums. The folds' results stay on the card until they are needed, so that the card
//! need not wait for the host between folds.

use std::ops::Range;

use blstrs::{G1Projective, G2Projective};
use rayon::prelude::*;

use super::buckets::{BucketPlace, Buckets, FOLD_RESULT_BYTES, FpLimbs, Shape};
use super::device::{Buffer, Gpu};
use super::windows::Windows;
use crate::failure::Result;
use crate::groth16::{Msm, Point, Sums};

/// What one fold of the buckets computes.
#[derive(Clone, Copy)]
pub enum Summation {
    /// Some windows of one witness's MSM.
    Windows(Windows),
    /// A bit sum for each of this many witnesses.
    Bits(usize),
}

impl Summation {
    pub fn shape(self) -> Shape {
        match self {
            Self::Windows(windows) => windows.shape(),
            Self::Bits(witnesses) => Shape { sets: 1, bits: witnesses as u32 },
        }
    }

    pub fn place(self) -> BucketPlace {
        match self {
            Self::Windows(windows) => windows.place,
            Self::Bits(_) => BucketPlace::alone(self.shape()),
        }
    }

    /// The sum for each witness, from the result of the fold.
    fn sums<P: Point>(self, result: &[FpLimbs]) -> Vec<P> {
        match self {
            Self::Windows(windows) => vec![windows.sum(result)],
            Self::Bits(witnesses) => self.shape().read_result(result)[0][..witnesses].to_vec(),
        }
    }
}

/// A fold whose result is still on the card.
struct Unread {
    msm: Msm,
    summation: Summation,
    bytes: Range<usize>,
}

pub struct TaskSums {
    results: Buffer,
    unread: Vec<Unread>,
    /// For each witness, the sum of the results that have been downloaded.
    sums: Vec<Sums>,
}

impl TaskSums {
    /// The room for results on the card. It is small in tests, so that they fill it.
    pub const BYTES: usize = FOLD_RESULT_BYTES * if cfg!(test) { 1 } else { 8 };

    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self { results: gpu.allocate(Self::BYTES)?, unread: Vec::new(), sums: Vec::new() })
    }

    /// Forgets everything, and starts from zero for this many witnesses.
    pub fn reset(&mut self, witnesses: usize) {
        self.unread.clear();
        self.sums = vec![Sums::default(); witnesses];
    }

    /// Folds the buckets, which were filled for this summation. The result is added when it is downloaded.
    pub fn fold<P: Point>(&mut self, buckets: &Buckets<P>, msm: Msm, summation: Summation) -> Result<()> {
        let bytes = summation.shape().result_bytes::<P>();
        if self.unread_bytes() + bytes > Self::BYTES {
            self.read()?;
        }
        let start = self.unread_bytes();
        self.unread.push(Unread { msm, summation, bytes: start..start + bytes });
        buckets.fold(&self.results.slice(start, bytes))
    }

    /// Waits for the card, and returns the sums of each witness.
    pub fn finish(&mut self) -> Result<Vec<Sums>> {
        self.read().map(|()| std::mem::take(&mut self.sums))
    }

    fn unread_bytes(&self) -> usize {
        self.unread.last().map_or(0, |last| last.bytes.end)
    }

    fn read(&mut self) -> Result<()> {
        let results: Vec<FpLimbs> = self.results.download(self.unread_bytes() / size_of::<FpLimbs>())?;
        let sums_of = |Unread { msm, summation, bytes }: Unread| -> Vec<Sums> {
            let result = &results[bytes.start / size_of::<FpLimbs>()..bytes.end / size_of::<FpLimbs>()];
            match msm {
                Msm::B => summation.sums::<G2Projective>(result).into_iter().map(Sums::of_g2).collect(),
                _ => summation.sums::<G1Projective>(result).into_iter().map(|sum| Sums::of_g1(msm, sum)).collect(),
            }
        };
        for parts in self.unread.par_drain(..).map(sums_of).collect::<Vec<_>>() {
            self.sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
        }
        Ok(())
    }
}
