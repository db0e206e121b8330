//! A circuit's bases. Each segment of them is resident on the card, pinned in the host's copy, or only in the file.
//!
//! [`Store`] knows where each base is. A [`Loader`] fills it, and a [`Streamer`] brings the bases that are not
//! resident to the card while a task runs.

mod loader;
mod piece;
mod streamer;

use std::collections::BTreeMap;
use std::ops::Range;

pub use self::loader::Loader;
pub use self::piece::{Piece, segments};
pub use self::streamer::{StagingContents, Streamer};
use super::bases::Decoder;
use super::device::{Address, Buffer, Gpu};
use super::order::Order;
use super::pinned::HostBuffer;
use super::uploader::Uploader;
use crate::failure::Result;
use crate::groth16::{BaseFile, Basis, Msm, PerMsm};
use crate::r1cs::Template;

pub struct Store {
    gpu: Gpu,
    file: BaseFile,
    decoder: Decoder,
    segment_bytes: usize,
    vectors: PerMsm<StoredVector>,
    h_order: Order,
}

struct StoredVector {
    /// The vector's first `resident_len` points, decoded.
    resident: Buffer,
    resident_len: usize,
    /// The pinned segments in the file's encoding, by the index of each one's first point.
    pinned: BTreeMap<usize, HostBuffer>,
    /// Only a vector with few wide variables has this.
    gathered: Option<Gathered>,
}

/// A contiguous copy of the bases of a vector's wide variables. It is always on the card.
struct Gathered {
    bases: Buffer,
    /// Each base's index in the whole vector, in ascending order.
    indices: Vec<u32>,
}

/// How far the upload of a piece has come.
struct Upload {
    piece: Piece,
    /// The first point whose upload has not begun.
    next_point: usize,
}

impl Upload {
    fn new(piece: &Piece) -> Self {
        Self { piece: piece.clone(), next_point: piece.points.start }
    }

    fn remaining(&self) -> Piece {
        Piece { msm: self.piece.msm, points: self.next_point..self.piece.points.end }
    }
}

impl Store {
    /// Allocates the card's memory for the segments within the first `resident_bytes` of the bases, and for the
    /// points that `indices_to_gather` gives. It loads nothing.
    pub fn new(
        gpu: &Gpu,
        template: &Template,
        file: BaseFile,
        segment_bytes: usize,
        resident_bytes: u64,
        indices_to_gather: impl Fn(Msm) -> Option<Vec<u32>>,
    ) -> Result<Self> {
        let resident_lens = resident_lens(segments(template, file.basis(), segment_bytes), resident_bytes);
        // `h` has one point fewer than the domain. The missing index is the last one in both orders.
        let h_order = if file.basis() == Basis::Coefficient && resident_lens.h == file.len(Msm::H) {
            Order::BitReversed { bits: template.domain().ilog2() }
        } else {
            Order::Natural
        };
        let vectors = PerMsm::try_new(|msm| {
            let allocate = |points: usize| gpu.allocate(points * msm.point_bytes());
            let resident = allocate(resident_lens[msm])?;
            let gathered = match indices_to_gather(msm) {
                Some(indices) => Some(Gathered { bases: allocate(indices.len())?, indices }),
                None => None,
            };
            Ok(StoredVector { resident, resident_len: resident_lens[msm], pinned: BTreeMap::new(), gathered })
        })?;
        let decoder = Decoder::new(gpu, file.basis().encoding())?;
        Ok(Self { gpu: gpu.clone(), file, decoder, segment_bytes, vectors, h_order })
    }

    /// If all of a `.params` file's `h` is resident, it is kept in bit-reversed order, which is the order in which
    /// the NTT leaves the quotient's coefficients.
    pub fn h_order(&self) -> Order {
        self.h_order
    }

    #[cfg(feature = "planted-faults")]
    pub fn resident(&self, msm: Msm) -> &Buffer {
        &self.vectors[msm].resident
    }

    pub fn is_resident(&self, piece: &Piece) -> bool {
        piece.points.end <= self.vectors[piece.msm].resident_len
    }

    /// Where a resident piece starts on the card.
    pub fn resident_address(&self, piece: &Piece) -> Address {
        self.vectors[piece.msm].resident.at(piece.points.start * piece.msm.point_bytes())
    }

    /// Where the gathered bases of a vector start on the card, if it has any.
    pub fn gathered_address(&self, msm: Msm) -> Option<Address> {
        self.vectors[msm].gathered.as_ref().map(|gathered| gathered.bases.at(0))
    }

    /// Cuts a range of bases into one piece for its resident part, and then pieces that each fit a staging buffer.
    pub fn pieces(&self, msm: Msm, points: Range<usize>, staging_bytes: usize) -> Vec<Piece> {
        let resident_len = self.vectors[msm].resident_len;
        let border = resident_len.clamp(points.start, points.end);
        let resident = (border > points.start).then_some(Piece { msm, points: points.start..border });
        let streamed = Piece { msm, points: border..points.end };
        resident.into_iter().chain(streamed.cut(resident_len, staging_bytes)).collect()
    }

    /// Goes on with an upload into `to`, and stops after the first segment that must be read from the file, so that
    /// no call takes long. The copies from pinned segments may still be in flight when this returns.
    fn continue_upload(&self, upload: &mut Upload, to: &Buffer, uploader: &mut Uploader) -> Result<()> {
        let msm = upload.piece.msm;
        let point_bytes = msm.point_bytes();
        for part in upload.remaining().cut(0, self.segment_bytes) {
            let first = part.points.start;
            let offset = (first - upload.piece.points.start) * point_bytes;
            let offset_in_segment = first * point_bytes % self.segment_bytes;
            let segment_start = first - offset_in_segment / point_bytes;
            upload.next_point = part.points.end;
            match self.vectors[msm].pinned.get(&segment_start) {
                Some(segment) => {
                    segment.upload_async(offset_in_segment..offset_in_segment + part.bytes(), to, offset)?
                }
                None => {
                    let read = |at: usize, out: &mut [u8]| self.file.read(msm, first + at / point_bytes, out);
                    return uploader.upload(&to.slice(offset, part.bytes()), read);
                }
            }
        }
        Ok(())
    }
}

/// How many points of each vector lie in the whole segments that fit in `resident_bytes`.
fn resident_lens(segments: impl Iterator<Item = Piece>, resident_bytes: u64) -> PerMsm<usize> {
    let mut lens = PerMsm::default();
    let mut end = 0;
    for segment in segments {
        end += segment.bytes() as u64;
        if end <= resident_bytes {
            lens[segment.msm] = segment.points.end;
        }
    }
    lens
}
