//! Double buffering of streamed bases: the two staging buffers are given to the next two pieces that the card will
//! sum, and each is uploaded while the card works on what comes before it. A streamed piece consists of whole segments.

use std::ops::Range;

use super::Store;
use crate::backend::{CachedSegment, Cursor};
use crate::failure::Result;
use crate::gpu::bases::{Destination, to_hessian};
use crate::gpu::coordinates::Coordinates;
use crate::gpu::device::{Address, Buffer, Mark, Upload};
use crate::gpu::host_memory::HostMemory;
use crate::groth16::Piece;

/// What the two staging buffers hold.
#[derive(Default)]
pub struct StagingContents([Option<Staged>; 2]);

struct Staged {
    piece: Piece,
    /// The kernels up to this mark may still use what the buffer held before.
    free_after: Mark,
    /// The piece's segments whose upload has not begun.
    rest: Range<usize>,
    /// The first segment whose upload has not been awaited, and the latest upload.
    copying: Option<(usize, Upload)>,
    /// Whether the points have left the file's encoding for the form in which they are added.
    is_converted: bool,
}

impl StagingContents {
    /// `pieces` are the streamed pieces that the card has still to sum, in order.
    pub fn cursor<'a>(&self, store: &Store, mut pieces: impl Iterator<Item = &'a Piece>, is_waiting: bool) -> Cursor {
        let first_needed = |piece: &Piece| match self.0.iter().flatten().find(|staged| staged.piece == *piece) {
            Some(staged) => staged.rest.clone().next(),
            None => Some(store.segments.covering(piece).start),
        };
        let next = pieces.find_map(first_needed).unwrap_or(store.segments.count());
        let copying_from = self.0.iter().flatten().filter_map(|staged| Some(staged.copying?.0)).min();
        Cursor { next, copying_from, is_waiting }
    }

    /// For a caller that has awaited all uploads.
    pub fn forget_uploads(&mut self) {
        self.0.iter_mut().flatten().for_each(|staged| staged.copying = None);
    }

    fn number_of(&self, piece: &Piece) -> Option<usize> {
        self.0.iter().position(|staged| staged.as_ref().is_some_and(|staged| staged.piece == *piece))
    }

    fn staged(&mut self, number: usize) -> &mut Staged {
        self.0[number].as_mut().expect("the buffer has been assigned")
    }
}

pub enum Fetch {
    /// The piece's bases start here.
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
    /// Gives a buffer to each of the next one or two pieces that has none. No kernel that is launched from now on may
    /// use what that buffer has held.
    pub fn assign(&mut self, upcoming: &[&Piece]) -> Result<()> {
        for &piece in upcoming {
            if self.contents.number_of(piece).is_none() {
                let is_free = |it: &&mut Option<Staged>| it.as_ref().is_none_or(|it| !upcoming.contains(&&it.piece));
                *self.contents.0.iter_mut().find(is_free).expect("at most one other piece is upcoming") =
                    Some(Staged {
                        piece: piece.clone(),
                        free_after: self.store.gpu.driver.mark()?,
                        rest: self.store.segments.covering(piece),
                        copying: None,
                        is_converted: false,
                    });
            }
        }
        Ok(())
    }

    /// Begins to upload these assigned pieces, in order, as far as they have been offered.
    pub fn prefetch(&mut self, upcoming: &[&Piece]) -> Result<()> {
        for piece in upcoming {
            if !matches!(self.continue_upload(self.number_of(piece))?, Fetch::Ready(_)) {
                break;
            }
        }
        Ok(())
    }

    /// Completes an assigned piece. Its conversion overwrites `scratch`.
    pub fn fetch(&mut self, piece: &Piece, scratch: &Buffer) -> Result<Fetch> {
        let number = self.number_of(piece);
        let outcome = self.continue_upload(number)?;
        self.await_upload(number)?;
        if matches!(outcome, Fetch::Ready(_))
            && !std::mem::replace(&mut self.contents.staged(number).is_converted, true)
        {
            let bases = &self.buffers[number].slice(0, piece.bytes());
            self.store.decoder.in_place(piece.msm.point_bytes(), bases)?;
            if self.store.coordinates(piece) == Coordinates::Hessian {
                to_hessian(&self.store.gpu, bases, Destination::natural(bases.at(0)), scratch)?;
            }
        }
        Ok(outcome)
    }

    fn number_of(&self, piece: &Piece) -> usize {
        self.contents.number_of(piece).expect("the piece has been assigned a buffer")
    }

    fn await_upload(&mut self, number: usize) -> Result<()> {
        let copying = self.contents.staged(number).copying.take();
        copying.map_or(Ok(()), |(_, upload)| self.store.gpu.driver.await_upload(upload))
    }

    /// Begins the uploads of a staging buffer's next segments, and is ready once all have begun. It stops after a
    /// segment that had to be pinned, so that no call takes long.
    ///
    /// A segment that reaches the card for the first time is checked before this returns, since only the cache's copy
    /// can tell a damaged file from a faulty card, and the next step may not have that.
    fn continue_upload(&mut self, number: usize) -> Result<Fetch> {
        let buffer = &self.buffers[number];
        let Staged { piece, free_after, rest, copying, .. } = self.contents.staged(number);
        let mut unchecked = Vec::new();
        let mut has_pinned = false;
        let outcome = loop {
            let Some(segment) = rest.clone().next() else { break Fetch::Ready(buffer.at(0)) };
            let Some(&cached) = self.offered.iter().find(|cached| cached.segment == segment) else {
                break Fetch::Waiting;
            };
            if has_pinned {
                break Fetch::Partly;
            }
            has_pinned = !self.host.is_pinned(cached.buffer);
            let part = self.store.segments.piece(segment);
            let to = buffer.slice((part.points.start - piece.points.start) * piece.msm.point_bytes(), part.bytes());
            let upload = self.host.buffer(&self.store.cache, cached.buffer)?.upload_after(*free_after, &to)?;
            *copying = Some((copying.map_or(segment, |(first, _)| first), upload));
            rest.start += 1;
            if !self.store.states[segment].is_checked {
                unchecked.push((cached, to));
            }
        };
        for (cached, on_card) in unchecked {
            self.await_upload(number)?;
            self.store.check(cached, self.host, &on_card, None)?;
            self.store.states[cached.segment].is_checked = true;
        }
        Ok(outcome)
    }
}
