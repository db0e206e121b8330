//! A file that has the bases of a circuit's four MSMs: upstream's `.params`, or a prepared file.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use rayon::prelude::*;

use super::named_file::NamedFile;
use super::{Basis, Encoding, Msm, PerMsm, Point};
use crate::failure::{Failure, Result};
use crate::r1cs::Template;

/// The bytes of a prepared file that one checksum covers. It is a multiple of a page, and of a point of either
/// group.
pub const STRIPE_BYTES: usize = 3 << 19;

pub(super) fn checksum(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytes)
}

impl Basis {
    pub fn encoding(self) -> Encoding {
        match self {
            Self::Coefficient => Encoding::Standard,
            Self::Evaluation => Encoding::Montgomery,
        }
    }
}

pub struct BaseFile {
    pub(super) file: NamedFile,
    pub(super) basis: Basis,
    /// Where each MSM's first base lies, and how many it has.
    pub(super) offsets: PerMsm<u64>,
    pub(super) lengths: PerMsm<usize>,
    /// One for each stripe of a prepared file. Every read is checked against them.
    pub(super) checksums: Option<PerMsm<Vec<u64>>>,
}

impl BaseFile {
    pub fn checked_against(self, template: &Template) -> Result<Self> {
        for msm in Msm::ALL {
            self.file.require_length(msm.bases_name(self.basis), self.len(msm), msm.len(template, self.basis))?;
        }
        Ok(self)
    }

    pub fn basis(&self) -> Basis {
        self.basis
    }

    pub fn inode(&self) -> u64 {
        self.file.inode
    }

    pub fn len(&self, msm: Msm) -> usize {
        self.lengths[msm]
    }

    /// The file's size up to the end of its last base.
    pub fn bytes(&self) -> u64 {
        self.offsets.b + (self.lengths.b * Msm::B.point_bytes()) as u64
    }

    /// Fills `out` with points from `first` on, in the file's encoding.
    pub fn read(&self, msm: Msm, first: usize, out: &mut [u8]) -> Result<()> {
        self.read_with(msm, first, out, false)
    }

    /// Like [`Self::read`], for memory that other processes may be reading: each stripe is checked before any of
    /// it is written to `out`.
    pub fn read_into_shared(&self, msm: Msm, first: usize, out: &mut [u8]) -> Result<()> {
        self.read_with(msm, first, out, true)
    }

    fn read_with(&self, msm: Msm, first: usize, out: &mut [u8], checks_first: bool) -> Result<()> {
        let start = first * msm.point_bytes();
        let Some(checksums) = &self.checksums else { return self.file.read_at(self.offsets[msm] + start as u64, out) };
        let read = |index: usize, skipped: usize, out: &mut [u8]| {
            let bytes = STRIPE_BYTES.min(self.len(msm) * msm.point_bytes() - index * STRIPE_BYTES);
            if out.len() == bytes && !checks_first {
                return self.read_stripe(msm, index, checksums[msm][index], out);
            }
            let mut whole = vec![0; bytes];
            self.read_stripe(msm, index, checksums[msm][index], &mut whole)?;
            out.copy_from_slice(&whole[skipped..][..out.len()]);
            Ok(())
        };
        let (index, skipped) = (start / STRIPE_BYTES, start % STRIPE_BYTES);
        let (head, rest) = out.split_at_mut(out.len().min(STRIPE_BYTES - skipped));
        if !head.is_empty() {
            read(index, skipped, head)?;
        }
        rest.par_chunks_mut(STRIPE_BYTES).enumerate().try_for_each(|(later, out)| read(index + 1 + later, 0, out))
    }

    fn read_stripe(&self, msm: Msm, index: usize, expected: u64, out: &mut [u8]) -> Result<()> {
        let offset = self.offsets[msm] + (index * STRIPE_BYTES) as u64;
        self.file.file.read_exact_at(out, offset).map_err(|error| self.file.unreadable(error))?;
        let path = self.file.path.display();
        let name = msm.bases_name(self.basis);
        require!(
            checksum(out) == expected,
            Parameters,
            "{path} is damaged: stripe {index} of its {name} vector fails its checksum"
        );
        Ok(())
    }

    /// Reads every base, and so verifies every checksum of a prepared file. `progress` is called with the size of
    /// each read.
    pub fn read_all(&self, progress: impl Fn(usize)) -> Result<()> {
        let mut buffer = vec![0; 64 * STRIPE_BYTES];
        for msm in Msm::ALL {
            let bytes = self.len(msm) * msm.point_bytes();
            for start in (0..bytes).step_by(buffer.len()) {
                let piece = &mut buffer[..(bytes - start).min(64 * STRIPE_BYTES)];
                self.read(msm, start / msm.point_bytes(), piece)?;
                progress(piece.len());
            }
        }
        Ok(())
    }

    /// Reads and decodes some bases. `P` must be the MSM's group.
    pub fn points<P: Point>(&self, msm: Msm, points: Range<usize>) -> Result<Vec<P::Affine>> {
        let mut bytes = vec![0; points.len() * P::BYTES];
        self.read(msm, points.start, &mut bytes)?;
        // It is filled in parallel, so that no one thread takes all its page faults.
        let mut decoded: Vec<_> = rayon::iter::repeat_n(P::identity().to_affine(), points.len()).collect();
        decoded.par_iter_mut().zip(bytes.par_chunks(P::BYTES)).zip(points).try_for_each(
            |((point, bytes), index)| {
                P::decode(bytes, self.basis.encoding()).map(|it| *point = it).ok_or_else(|| self.bad_point(msm, index))
            },
        )?;
        Ok(decoded)
    }

    fn bad_point(&self, msm: Msm, index: usize) -> Failure {
        let path = self.file.path.display();
        let name = msm.bases_name(self.basis);
        failure!(Parameters, "{path} is damaged: point {index} of its {name} vector is not on the curve")
    }
}
