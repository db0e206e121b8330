//! A circuit's bases. Each segment of them is on the card, in the host's copy, or only in the file.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::ops::Range;

use blstrs::{G1Projective, G2Projective};
use memmap2::MmapOptions;

use super::bases::{Decoder, gather};
use super::device::{Address, Buffer, Gpu};
use super::pinned::HostBuffer;
use super::uploader::Uploader;
use crate::backend::Placement;
use crate::failure::{Failure, Result};
use crate::groth16::{BaseFile, Basis, Msm, PerMsm};
use crate::r1cs::Template;

/// Some of a vector's bases, all resident or all streamed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub msm: Msm,
    pub points: Range<usize>,
}

impl Piece {
    pub fn bytes(&self) -> usize {
        self.points.len() * self.msm.point_bytes()
    }
}

/// Cuts some of a vector's points wherever a multiple of `bytes` past `origin` falls.
fn cut(msm: Msm, points: Range<usize>, origin: usize, bytes: usize) -> impl Iterator<Item = Piece> {
    let step = bytes / msm.point_bytes();
    let starts = (points.start - points.start.saturating_sub(origin) % step..points.end).step_by(step);
    let pieces = starts.map(move |start| start.max(points.start)..points.end.min(start + step));
    pieces.filter(|points| !points.is_empty()).map(move |points| Piece { msm, points })
}

/// In the file's order.
pub fn segments(template: &Template, basis: Basis, bytes: usize) -> impl Iterator<Item = Piece> {
    Msm::ALL.into_iter().flat_map(move |msm| cut(msm, 0..msm.len(template, basis), 0, bytes))
}

/// What each stage holds.
pub type Staged = [Option<Arrival>; 2];

pub struct Arrival {
    piece: Piece,
    /// The first point that has not set out.
    next: usize,
    is_decoded: bool,
}

impl Arrival {
    fn of(piece: &Piece) -> Self {
        Self { piece: piece.clone(), next: piece.points.start, is_decoded: false }
    }

    /// It takes the place of any other piece.
    fn at<'a>(stage: &'a mut Option<Self>, piece: &Piece) -> &'a mut Self {
        stage.take_if(|held| held.piece != *piece);
        stage.get_or_insert_with(|| Self::of(piece))
    }
}

struct Stored {
    /// The first `resident_len` points.
    resident: Buffer,
    resident_len: usize,
    /// The file's own bytes, by each segment's first point.
    pinned: BTreeMap<usize, HostBuffer>,
    /// The wide variables' bases side by side, and where they come from.
    gathered: Option<(Buffer, Vec<u32>)>,
}

pub struct Store {
    gpu: Gpu,
    file: BaseFile,
    decoder: Decoder,
    segment_bytes: usize,
    vectors: PerMsm<Stored>,
    /// Set if all of `h` is resident. It then lies in bit-reversed order, as the quotient does; the
    /// place that it lacks is the last in both orders.
    reversed_bits: Option<u32>,
    host_copy: Option<File>,
    /// Each with its place in the host's copy, if it is to have one.
    unloaded: VecDeque<(Piece, Option<u64>)>,
    pinned_bytes: u64,
}

impl Store {
    /// Allocates it all. `wide` names the points to gather, for a vector that needs it.
    pub fn new(
        gpu: &Gpu,
        (template, file): (&Template, BaseFile),
        (placement, host_copy): (&Placement, Option<File>),
        segment_bytes: usize,
        wide: impl Fn(Msm) -> Option<Vec<u32>>,
    ) -> Result<Self> {
        let mut resident_lens = PerMsm::default();
        let mut unloaded = VecDeque::new();
        let mut end = 0;
        for (index, segment) in segments(template, file.basis(), segment_bytes).enumerate() {
            let start = end;
            end += segment.bytes() as u64;
            if end <= placement.resident {
                resident_lens[segment.msm] = segment.points.end;
            }
            let is_pinned = start >= placement.resident.max(placement.pinned.start) && end <= placement.pinned.end;
            unloaded.push_back((segment, is_pinned.then_some((index * segment_bytes) as u64)));
        }
        let reversed_bits = (file.basis() == Basis::Coefficient && resident_lens.h == file.len(Msm::H))
            .then(|| template.domain().ilog2());
        let stored = |msm: Msm| {
            let resident_len: usize = resident_lens[msm];
            let gathered =
                |indices: Vec<u32>| gpu.allocate(indices.len() * msm.point_bytes()).map(|bases| (bases, indices));
            Ok(Stored {
                resident: gpu.allocate(resident_len * msm.point_bytes())?,
                resident_len,
                pinned: BTreeMap::new(),
                gathered: wide(msm).map(gathered).transpose()?,
            })
        };
        let vectors = PerMsm::try_new(stored)?;
        let copy_bytes = (unloaded.len() * segment_bytes) as u64;
        let host_copy = host_copy.filter(|copy| copy.set_len(copy_bytes).is_ok());
        let (gpu, decoder) = (gpu.clone(), Decoder::new(gpu, file.basis().encoding())?);
        Ok(Self { gpu, file, decoder, segment_bytes, vectors, reversed_bits, host_copy, unloaded, pinned_bytes: 0 })
    }

    /// Once all is loaded.
    pub fn pinned_bytes(&self) -> Option<u64> {
        self.unloaded.is_empty().then_some(self.pinned_bytes)
    }

    pub fn h_is_reversed(&self) -> bool {
        self.reversed_bits.is_some()
    }

    /// Every segment passes through the card once, which checks its points.
    pub fn load_segment(&mut self, uploader: &mut Uploader, [stage, spare]: &[Buffer; 2]) -> Result<()> {
        let Some((segment, place)) = self.unloaded.pop_front() else { return Ok(()) };
        if let Some(place) = place {
            self.pin(&segment, place)?;
        }
        self.send_more(&mut Arrival::of(&segment), stage, uploader)?;
        self.gpu.driver.await_uploads()?;

        let msm = segment.msm;
        let points = &segment.points;
        let stored = &self.vectors[segment.msm];
        let reversed = self.reversed_bits.filter(|_| msm == Msm::H).map(|bits| (points.start, bits));
        let decoded = match (self.is_resident(&segment), reversed) {
            (true, Some(_)) => stored.resident.at(0),
            (true, None) => stored.resident.at(points.start * msm.point_bytes()),
            (false, _) => stage.at(0),
        };
        if let Some(index) = self.decoder.check(msm.point_bytes(), stage, points.len(), reversed, decoded)? {
            return Err(self.blame_for(msm, points.start + index));
        }
        if let Some((gathered, indices)) = &stored.gathered {
            let [from, to] = [points.start, points.end].map(|end| indices.partition_point(|&i| (i as usize) < end));
            let within: Vec<u32> = indices[from..to].iter().map(|i| i - points.start as u32).collect();
            spare.upload(0, &within)?;
            let bytes = msm.point_bytes();
            let count = within.len();
            gather(&self.gpu, decoded, bytes, spare, &gathered.slice(from * bytes, count * bytes))?;
        }
        self.gpu.driver.synchronize()
    }

    /// The card has found a point off the curve, which the host reads for itself.
    fn blame_for(&self, msm: Msm, index: usize) -> Failure {
        let read = match msm {
            Msm::B => self.file.points::<G2Projective>(msm, index..index + 1).map(drop),
            _ => self.file.points::<G1Projective>(msm, index..index + 1).map(drop),
        };
        let name = msm.bases_name(self.file.basis());
        read.err()
            .unwrap_or_else(|| failure!(Device, "point {index} of {name} is sound in the file, but not on the card"))
    }

    /// After one refusal, the segments that are left stay in the file.
    fn pin(&mut self, segment: &Piece, place: u64) -> Result<()> {
        let Some(copy) = &self.host_copy else { return Ok(()) };
        // SAFETY: the copy never shrinks. Other workers write only this same file's bytes to it,
        // and no code of ours reads them: they go to the card.
        let pinned = match unsafe { MmapOptions::new().offset(place).len(segment.bytes()).map_mut(copy) } {
            Ok(map) => {
                let mut buffer = HostBuffer::new(&self.gpu, map);
                self.file.read_into_shared(segment.msm, segment.points.start, buffer.bytes_mut())?;
                buffer.pin().map(|()| buffer).map_err(|error| error.message)
            }
            Err(error) => Err(error.to_string()),
        };
        match pinned {
            Ok(buffer) => {
                self.vectors[segment.msm].pinned.insert(segment.points.start, buffer);
                self.pinned_bytes += segment.bytes() as u64;
            }
            Err(error) => {
                tracing::warn!(error, "the parameters cannot be pinned");
                self.host_copy = None;
            }
        }
        Ok(())
    }

    #[cfg(feature = "planted-faults")]
    pub fn resident(&self, msm: Msm) -> &Buffer {
        &self.vectors[msm].resident
    }

    pub fn gathered(&self, msm: Msm) -> Option<&Buffer> {
        self.vectors[msm].gathered.as_ref().map(|(bases, _)| bases)
    }

    /// The resident part as one piece, then the rest a stage at a time.
    pub fn pieces(&self, msm: Msm, points: Range<usize>, stage_bytes: usize) -> Vec<Piece> {
        let resident_len = self.vectors[msm].resident_len;
        let border = resident_len.clamp(points.start, points.end);
        let resident = (border > points.start).then_some(Piece { msm, points: points.start..border });
        resident.into_iter().chain(cut(msm, border..points.end, resident_len, stage_bytes)).collect()
    }

    pub fn is_resident(&self, piece: &Piece) -> bool {
        piece.points.end <= self.vectors[piece.msm].resident_len
    }

    /// Where a piece lies decoded, once `next` has set out for the other stage. A piece that comes
    /// from the file takes several calls, so that none is long.
    pub fn bring(
        &self,
        (piece, next): (&Piece, Option<&Piece>),
        (stages, staged): (&[Buffer; 2], &mut Staged),
        uploader: &mut Uploader,
    ) -> Result<Option<Address>> {
        let stage_of = |piece: &Piece, vacant: usize, staged: &Staged| {
            staged.iter().position(|held| held.as_ref().is_some_and(|held| held.piece == *piece)).unwrap_or(vacant)
        };
        let (address, vacant) = if self.is_resident(piece) {
            (self.vectors[piece.msm].resident.at(piece.points.start * piece.msm.point_bytes()), 0)
        } else {
            let stage = stage_of(piece, 0, staged);
            let arrival = Arrival::at(&mut staged[stage], piece);
            self.send_more(arrival, &stages[stage], uploader)?;
            if arrival.next < piece.points.end {
                return Ok(None);
            }
            if !std::mem::replace(&mut arrival.is_decoded, true) {
                self.gpu.driver.await_uploads()?;
                self.decoder.in_place(piece.msm.point_bytes(), &stages[stage], piece.points.len())?;
            }
            (stages[stage].at(0), 1 - stage)
        };
        if let Some(next) = next {
            let stage = stage_of(next, vacant, staged);
            self.send_more(Arrival::at(&mut staged[stage], next), &stages[stage], uploader)?;
        }
        Ok(Some(address))
    }

    /// Sends pinned segments, which are still on their way when this returns, and one from the file at most.
    fn send_more(&self, Arrival { piece, next, .. }: &mut Arrival, to: &Buffer, uploader: &mut Uploader) -> Result<()> {
        let msm = piece.msm;
        let bytes = piece.msm.point_bytes();
        for part in cut(msm, *next..piece.points.end, 0, self.segment_bytes) {
            let first = part.points.start;
            let offset = (part.points.start - piece.points.start) * bytes;
            let skipped = first * bytes % self.segment_bytes;
            *next = part.points.end;
            let Some(segment) = self.vectors[msm].pinned.get(&(first - skipped / bytes)) else {
                let read = |at: usize, out: &mut [u8]| self.file.read(msm, first + at / bytes, out);
                return uploader.upload(&to.slice(offset, part.bytes()), read);
            };
            segment.upload_async(skipped..skipped + part.bytes(), to, offset)?;
        }
        Ok(())
    }
}
