//! Double buffering of streamed bases: the next piece is uploaded to one staging buffer while the card sums the
//! piece in the other. A streamed piece consists of whole segments.

use std::ops::Range;

use super::Store;
use crate::backend::{CachedSegment, Cursor};
use crate::failure::Result;
use crate::gpu::bases::{Destination, to_hessian};
use crate::gpu::coordinates::Coordinates;
use crate::gpu::device::{Address, Buffer};
use crate::gpu::host_memory::HostMemory;
use crate::groth16::Piece;

/// What the two staging buffers hold.
#[derive(Default)]
pub struct StagingContents {
    buffers: [Content; 2],
    /// The first segment whose upload has not been awaited.
    copying_from: Option<usize>,
}

#[derive(Default)]
enum Content {
    #[default]
    Empty,
    /// A piece in the file's encoding, and those of its segments whose upload has not begun.
    Encoded {
        piece: Piece,
        rest: Range<usize>,
    },
    Decoded(Piece),
}

impl Content {
    fn is_of(&self, wanted: &Piece) -> bool {
        matches!(self, Self::Encoded { piece, .. } | Self::Decoded(piece) if piece == wanted)
    }
}

impl StagingContents {
    /// `pieces` are the streamed pieces that the task has still to sum, in order.
    pub fn cursor<'a>(&self, store: &Store, mut pieces: impl Iterator<Item = &'a Piece>, is_waiting: bool) -> Cursor {
        let first_needed = |piece: &Piece| match self.buffers.iter().find(|content| content.is_of(piece)) {
            Some(Content::Encoded { rest, .. }) => rest.clone().next(),
            Some(_) => None,
            None => Some(store.segments.covering(piece).start),
        };
        let next = pieces.find_map(first_needed).unwrap_or(store.segments.count());
        Cursor { next, copying_from: self.copying_from, is_waiting }
    }

    /// Keeps only the pieces that are whole and decoded. No upload may be under way.
    pub fn keep_decoded(&mut self) {
        self.copying_from = None;
        for content in self.buffers.iter_mut().filter(|content| matches!(content, Content::Encoded { .. })) {
            *content = Content::Empty;
        }
    }
}

pub enum Fetch {
    /// The piece's decoded bases start here.
    Ready(Address),
    /// Some of the piece has been uploaded, and the next call goes on with it.
    Partly,
    /// The piece's next segment has not been offered.
    Waiting,
}

pub struct Streamer<'a> {
    pub store: &'a mut Store,
    pub buffers: &'a [Buffer; 2],
    pub contents: &'a mut StagingContents,
    pub host: &'a mut HostMemory,
    pub offered: &'a [CachedSegment],
}

impl Streamer<'_> {
    /// Once the piece is ready, this begins to upload `next`, the streamed piece after it.
    pub fn fetch(&mut self, piece: &Piece, next: Option<&Piece>, scratch: &Buffer) -> Result<Fetch> {
        if self.store.is_resident(piece) {
            self.prefetch(next, 0)?;
            return Ok(Fetch::Ready(self.store.resident_piece(piece).at(0)));
        }
        let number = self.find_or_assign(piece, 0);
        if let Content::Encoded { .. } = self.contents.buffers[number] {
            let outcome = self.continue_upload(number)?;
            self.store.gpu.driver.await_uploads()?;
            self.contents.copying_from = None;
            if !matches!(outcome, Fetch::Ready(_)) {
                return Ok(outcome);
            }
            self.contents.buffers[number] = Content::Decoded(piece.clone());
            let bases = &self.buffers[number].slice(0, piece.bytes());
            self.store.decoder.in_place(piece.msm.point_bytes(), bases)?;
            if self.store.coordinates(piece.msm) == Coordinates::Hessian {
                to_hessian(&self.store.gpu, bases, Destination::natural(bases.at(0)), scratch)?;
            }
        }
        self.prefetch(next, 1 - number)?;
        Ok(Fetch::Ready(self.buffers[number].at(0)))
    }

    /// Begins to upload a piece, to the staging buffer that has some of it or else to the buffer `unused`.
    pub fn prefetch(&mut self, piece: Option<&Piece>, unused: usize) -> Result<()> {
        let Some(piece) = piece else { return Ok(()) };
        let number = self.find_or_assign(piece, unused);
        self.continue_upload(number).map(drop)
    }

    /// The number of the buffer that has some of `piece`. If neither has, the buffer `unused` is assigned to it.
    fn find_or_assign(&mut self, piece: &Piece, unused: usize) -> usize {
        self.contents.buffers.iter().position(|content| content.is_of(piece)).unwrap_or_else(|| {
            let rest = self.store.segments.covering(piece);
            self.contents.buffers[unused] = Content::Encoded { piece: piece.clone(), rest };
            unused
        })
    }

    /// Begins the uploads of a staging buffer's next segments, and is ready once all have begun. It stops after a
    /// segment that had to be pinned or checked, so that no call takes long.
    fn continue_upload(&mut self, number: usize) -> Result<Fetch> {
        let ready = Fetch::Ready(self.buffers[number].at(0));
        let StagingContents { buffers, copying_from } = &mut *self.contents;
        let Content::Encoded { piece, rest } = &mut buffers[number] else { return Ok(ready) };
        while let Some(segment) = rest.clone().next() {
            let Some(&cached) = self.offered.iter().find(|cached| cached.segment == segment) else {
                return Ok(Fetch::Waiting);
            };
            let part = self.store.segments.piece(segment);
            let offset = (part.points.start - piece.points.start) * piece.msm.point_bytes();
            let to = self.buffers[number].slice(offset, part.bytes());
            let is_checked = self.store.states[segment].is_checked;
            let is_slow = !is_checked || !self.host.is_pinned(cached.buffer);
            if is_checked {
                self.host.buffer(&self.store.cache, cached.buffer)?.upload_async(&to)?;
                copying_from.get_or_insert(segment);
            } else {
                self.store.upload_and_check(cached, self.host, &to, None)?;
                self.store.states[segment].is_checked = true;
            }
            rest.start += 1;
            if is_slow && rest.start < rest.end {
                return Ok(Fetch::Partly);
            }
        }
        Ok(ready)
    }
}
