//! A file that has the bases of a circuit's four MSMs: upstream's `.params`, or a prepared file.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use rayon::prelude::*;

use super::named_file::{FileIdentity, NamedFile};
use super::{Basis, Encoding, Msm, PerMsm, Piece, Point, Source};
use crate::failure::Result;
use crate::files::{cut_at_multiples, without_caching};
use crate::r1cs::Template;

/// The bytes of a prepared file that one checksum covers. It is a multiple of a page, and of a point of either
/// group.
pub const STRIPE_BYTES: usize = 3 << 19;

pub fn checksum(bytes: &[u8]) -> u64 {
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

    pub fn source(&self) -> Source {
        Source { basis: self.basis, path: self.file.path.clone() }
    }

    pub fn identity(&self) -> FileIdentity {
        self.file.identity
    }

    pub fn len(&self, msm: Msm) -> usize {
        self.lengths[msm]
    }

    /// The file's size up to the end of its last base.
    pub fn bytes(&self) -> u64 {
        self.offsets.b + (self.lengths.b * Msm::B.point_bytes()) as u64
    }

    /// Fills `out` with points from `first` on, in the file's encoding. It uses all of rayon's threads.
    pub fn read(&self, msm: Msm, first: usize, out: &mut [u8]) -> Result<()> {
        let parts = cut_at_multiples(STRIPE_BYTES, first * msm.point_bytes(), out);
        parts.into_par_iter().try_for_each(|(start, out)| self.read_within_stripe(msm, start, out))
    }

    /// Like [`Self::read`], but it leaves the page cache as it was. It uses only the calling thread, so that a read
    /// that hangs holds up no other work. `inspect` gets each stripe while that is still in the processor's cache.
    pub fn stream(&self, piece: &Piece, out: &mut [u8], mut inspect: impl FnMut(&[u8])) -> Result<()> {
        let start = piece.points.start * piece.msm.point_bytes();
        without_caching(&self.file.file, self.offsets[piece.msm] + start as u64, out.len(), || {
            let mut stripes = cut_at_multiples(STRIPE_BYTES, start, out).into_iter();
            stripes.try_for_each(|(start, out)| self.read_within_stripe(piece.msm, start, out).map(|()| inspect(out)))
        })
    }

    /// `start` counts bytes from the vector's first.
    fn read_within_stripe(&self, msm: Msm, start: usize, out: &mut [u8]) -> Result<()> {
        let read = |start: usize, out: &mut [u8]| {
            let offset = self.offsets[msm] + start as u64;
            self.file.file.read_exact_at(out, offset).map_err(|error| self.file.unreadable(error))
        };
        let Some(checksums) = &self.checksums else { return read(start, out) };
        let index = start / STRIPE_BYTES;
        let read_stripe = |stripe: &mut [u8]| {
            read(index * STRIPE_BYTES, stripe)?;
            require!(
                checksum(stripe) == checksums[msm][index],
                Parameters,
                "{} is damaged: stripe {index} of its {} vector fails its checksum",
                self.file.path.display(),
                msm.bases_name(self.basis)
            );
            Ok(())
        };
        let stripe_bytes = STRIPE_BYTES.min(self.len(msm) * msm.point_bytes() - index * STRIPE_BYTES);
        if out.len() == stripe_bytes {
            return read_stripe(out);
        }
        let mut stripe = vec![0; stripe_bytes];
        read_stripe(&mut stripe).map(|()| out.copy_from_slice(&stripe[start % STRIPE_BYTES..][..out.len()]))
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
        self.source().decode::<P>(&Piece { msm, points }, &bytes, &mut decoded).map(|()| decoded)
    }
}
