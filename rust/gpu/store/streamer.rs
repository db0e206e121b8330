//! Double buffering of streamed bases: the next piece is uploaded to one staging buffer while the card sums the
//! piece in the other.

use std::task::Poll;

use super::{Piece, Store, Upload};
use crate::failure::Result;
use crate::gpu::device::{Address, Buffer};
use crate::gpu::uploader::Uploader;

/// What the two staging buffers hold.
#[derive(Default)]
pub struct StagingContents([Content; 2]);

#[derive(Default)]
enum Content {
    #[default]
    Empty,
    /// A piece in the file's encoding, whose upload may be unfinished.
    Encoded(Upload),
    Decoded(Piece),
}

impl Content {
    fn is_of(&self, piece: &Piece) -> bool {
        match self {
            Self::Empty => false,
            Self::Encoded(upload) => upload.piece == *piece,
            Self::Decoded(decoded) => decoded == piece,
        }
    }
}

impl StagingContents {
    /// The number of the buffer that has some of `piece`. If neither has, the buffer `unused` is assigned to it.
    fn find_or_assign(&mut self, piece: &Piece, unused: usize) -> usize {
        self.0.iter().position(|content| content.is_of(piece)).unwrap_or_else(|| {
            self.0[unused] = Content::Encoded(Upload::new(piece));
            unused
        })
    }
}

pub struct Streamer<'a> {
    pub store: &'a Store,
    pub buffers: &'a [Buffer; 2],
    pub contents: &'a mut StagingContents,
    pub uploader: &'a mut Uploader,
}

impl Streamer<'_> {
    /// The address of a piece's decoded bases. A piece that is read from the file takes a call for each segment, and
    /// is pending until the last. Once the piece is ready, this begins to upload `next`, the streamed piece after it.
    pub fn fetch(&mut self, piece: &Piece, next: Option<&Piece>) -> Result<Poll<Address>> {
        if self.store.is_resident(piece) {
            self.prefetch(next, 0)?;
            return Ok(Poll::Ready(self.store.resident_address(piece)));
        }
        let number = self.contents.find_or_assign(piece, 0);
        let buffer = &self.buffers[number];
        if let Content::Encoded(upload) = &mut self.contents.0[number] {
            self.store.continue_upload(upload, buffer, self.uploader)?;
            if !upload.remaining().points.is_empty() {
                return Ok(Poll::Pending);
            }
            self.contents.0[number] = Content::Decoded(piece.clone());
            self.store.gpu.driver.await_uploads()?;
            self.store.decoder.in_place(piece.msm.point_bytes(), buffer, piece.points.len())?;
        }
        self.prefetch(next, 1 - number)?;
        Ok(Poll::Ready(buffer.at(0)))
    }

    fn prefetch(&mut self, piece: Option<&Piece>, unused: usize) -> Result<()> {
        let Some(piece) = piece else { return Ok(()) };
        let number = self.contents.find_or_assign(piece, unused);
        match &mut self.contents.0[number] {
            Content::Encoded(upload) => self.store.continue_upload(upload, &self.buffers[number], self.uploader),
            Content::Empty | Content::Decoded(_) => Ok(()),
        }
    }
}
