//! The `.params` format: a verifying key, then five vectors of points, each after its length.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};

use blstrs::{G1Projective, G2Projective};

use super::{Msm, PerMsm, Point};
use crate::failure::{Failure, Result};
use crate::files::read_in_parallel;
use crate::r1cs::Template;

/// The file's vectors, in its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Vector {
    H,
    L,
    A,
    BG1,
    BG2,
}

impl Vector {
    pub const ALL: [Self; 5] = [Self::H, Self::L, Self::A, Self::BG1, Self::BG2];

    /// The one that has an MSM's bases.
    pub fn of(msm: Msm) -> Self {
        PerMsm { h: Self::H, l: Self::L, a: Self::A, b: Self::BG2 }[msm]
    }

    pub fn point_bytes(self) -> usize {
        if self == Self::BG2 { G2Projective::BYTES } else { G1Projective::BYTES }
    }

    /// The MSM with the same scalars.
    pub fn msm(self) -> Msm {
        match self {
            Self::H => Msm::H,
            Self::L => Msm::L,
            Self::A => Msm::A,
            Self::BG1 | Self::BG2 => Msm::B,
        }
    }

    pub fn len(self, template: &Template) -> usize {
        self.msm().len(template)
    }

    /// Where the vector's first point lies; its length takes the four bytes before.
    pub fn offset(self, template: &Template) -> u64 {
        let before = Self::ALL[..self as usize].iter().map(|vector| 4 + vector.len(template) * vector.point_bytes());
        (key_bytes(template.closing().segment.rows()) + before.sum::<usize>() + 4) as u64
    }
}

impl fmt::Display for Vector {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(["h", "l", "a", "b_g1", "b_g2"][*self as usize])
    }
}

/// The size of a verifying key for this many inputs, ONE included.
pub(super) fn key_bytes(inputs: usize) -> usize {
    868 + 96 * inputs
}

/// A parameter file whose lengths fit a circuit.
pub struct ParamFile {
    path: PathBuf,
    file: File,
    offsets: PerMsm<u64>,
    lengths: PerMsm<usize>,
}

impl ParamFile {
    pub fn open(path: &Path, template: &Template) -> Result<Self> {
        let file = File::open(path).map_err(|error| failure!(Parameters, "cannot open {}: {error}", path.display()))?;
        let offsets = PerMsm::new(|msm| Vector::of(msm).offset(template));
        let params = Self { path: path.into(), file, offsets, lengths: PerMsm::new(|msm| msm.len(template)) };

        // Ceremony data may follow the last vector.
        let size = params.file.metadata().map_err(|error| params.unreadable(error))?.len();
        let needed = params.bytes();
        require!(
            size >= needed,
            Parameters,
            "{} is truncated: it has {size} bytes, and the circuit needs {needed}",
            path.display()
        );
        for vector in Vector::ALL {
            let mut stated = [0; 4];
            params.read_at(vector.offset(template) - 4, &mut stated)?;
            let (stated, needed) = (u32::from_be_bytes(stated) as usize, vector.len(template));
            require!(
                stated == needed,
                Parameters,
                "{} is not for this circuit: its {vector} vector has {stated} points, not {needed}",
                path.display()
            );
        }
        Ok(params)
    }

    pub fn len(&self, msm: Msm) -> usize {
        self.lengths[msm]
    }

    /// The size of the key and the vectors.
    pub fn bytes(&self) -> u64 {
        self.offsets.b + (self.lengths.b * Msm::B.point_bytes()) as u64
    }

    /// The verifying key that the file starts with.
    pub fn key(&self) -> Result<Vec<u8>> {
        let mut key = vec![0; self.offsets.h as usize - 4];
        self.read_at(0, &mut key)?;
        Ok(key)
    }

    /// Fills `out` with points from `first` on.
    pub fn read(&self, msm: Msm, first: usize, out: &mut [u8]) -> Result<()> {
        self.read_at(self.offsets[msm] + (first * msm.point_bytes()) as u64, out)
    }

    pub fn bad_point(&self, msm: Msm, index: usize) -> Failure {
        let vector = Vector::of(msm);
        failure!(
            Parameters,
            "{} is damaged: point {index} of its {vector} vector is not on the curve",
            self.path.display()
        )
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        read_in_parallel(&self.file, offset, out).map_err(|error| self.unreadable(error))
    }

    fn unreadable(&self, error: std::io::Error) -> Failure {
        failure!(Parameters, "cannot read {}: {error}", self.path.display())
    }
}
