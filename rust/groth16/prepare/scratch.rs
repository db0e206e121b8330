//! A preparation's scratch file: a page that says how far the work has come, and three vectors of
//! the domain's size. A page of another version or preparation, or a damaged one, means a fresh start.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::steps::Chunk;
use crate::failure::{Failure, Result};
use crate::files::read_in_parallel;
use crate::groth16::RawG1;
use crate::groth16::base_file::checksum;
use crate::groth16::prepared::Origin;
use crate::r1cs::Template;

const VERSION: u32 = 1;
const PAGE_BYTES: usize = 4096;

/// The scratch file's three vectors.
#[derive(Clone, Copy)]
pub(super) enum Area {
    /// h at first, and in the end what the rows of B give to l'.
    Outer,
    /// What an inner pass leaves for an outer one.
    Inner,
    /// iNTT(ramp(h))
    ForC,
}

/// Where a preparation is to go on: the first phase that is not done, and its first chunk that is not done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub phase: usize,
    pub chunk: usize,
}

impl Position {
    pub const START: Self = Self { phase: 0, chunk: 0 };
}

#[derive(Serialize, Deserialize)]
struct Journal {
    version: u32,
    origin: Origin,
    chunk_len: usize,

    position: Position,
}

pub struct Scratch<'a> {
    file: &'a File,
    path: PathBuf,
    origin: Origin,
    domain: usize,
    chunk_len: usize,
}

impl<'a> Scratch<'a> {
    /// The scratch file's largest size.
    pub fn bytes(template: &Template) -> u64 {
        (PAGE_BYTES + 3 * template.domain() * size_of::<RawG1>()) as u64
    }

    /// The phase that a scratch file's page records, even if the file is from another preparation.
    pub fn stated_phase(file: &File) -> usize {
        Self::read_page(file).map_or(0, |(journal, _)| journal.position.phase)
    }

    fn read_page(file: &File) -> Option<(Journal, [u8; PAGE_BYTES])> {
        let mut page = [0; PAGE_BYTES];
        file.read_exact_at(&mut page, 0).ok()?;
        Some((bincode::deserialize(&page).ok()?, page))
    }

    /// `chunk_len` is a power of two, at least the square root of the domain's size.
    pub fn new(file: &'a File, path: &Path, origin: Origin, template: &Template, chunk_len: usize) -> Self {
        Self { file, path: path.into(), origin, domain: template.domain(), chunk_len }
    }

    pub(super) fn chunk_len(&self) -> usize {
        self.chunk_len
    }

    /// The number of chunks in one pass.
    pub(super) fn chunks(&self) -> usize {
        self.domain / self.chunk_len
    }

    /// Cuts any vector into ranges of at most a chunk.
    pub(super) fn ranges(&self, len: usize) -> impl Iterator<Item = Range<usize>> {
        (0..len).step_by(self.chunk_len).map(move |first| first..len.min(first + self.chunk_len))
    }

    /// Where to go on from: the start, unless the page is intact and belongs to this preparation.
    pub fn position(&self) -> Position {
        let ours = Self::read_page(self.file).filter(|(journal, page)| self.page(journal.position) == page);
        ours.map_or(Position::START, |(journal, _)| journal.position)
    }

    /// Syncs the vectors before it writes the page, so that the page never claims work that is not on the disk.
    pub fn record(&self, position: Position) -> Result<()> {
        let written = self.file.sync_data().and_then(|()| self.file.write_all_at(&self.page(position), 0));
        written.and_then(|()| self.file.sync_data()).map_err(|error| self.failed(error))
    }

    fn page(&self, position: Position) -> Vec<u8> {
        let journal = Journal { version: VERSION, origin: self.origin, chunk_len: self.chunk_len, position };
        let mut page = bincode::serialize(&journal).expect("it is plain data");
        page.extend(checksum(&page).to_le_bytes());
        page.resize(PAGE_BYTES, 0);
        page
    }

    /// Truncates the file to its first page.
    pub(super) fn release_vectors(&self) -> Result<()> {
        self.file.set_len(PAGE_BYTES as u64).map_err(|error| self.failed(error))
    }

    pub(super) fn read_range(&self, area: Area, first: usize, out: &mut [RawG1]) -> Result<()> {
        read_in_parallel(self.file, self.offset(area, first), bytemuck::cast_slice_mut(out))
            .map_err(|error| self.failed(error))
    }

    pub(super) fn read(&self, area: Area, chunk: Chunk) -> Result<Vec<RawG1>> {
        let mut points = vec![RawG1::default(); chunk.len];
        for (strip, out) in chunk.strips().zip(points.chunks_mut(chunk.strip_len())) {
            self.read_range(area, strip.start, out)?;
        }
        Ok(points)
    }

    pub(super) fn write(&self, area: Area, chunk: Chunk, points: &[RawG1]) -> Result<()> {
        let write = |(strip, points): (Range<usize>, &[RawG1])| {
            self.file.write_all_at(bytemuck::cast_slice(points), self.offset(area, strip.start))
        };
        chunk.strips().zip(points.chunks(chunk.strip_len())).try_for_each(write).map_err(|error| self.failed(error))
    }

    fn offset(&self, area: Area, point: usize) -> u64 {
        (PAGE_BYTES + (area as usize * self.domain + point) * size_of::<RawG1>()) as u64
    }

    fn failed(&self, error: std::io::Error) -> Failure {
        failure!(Parameters, "cannot use the scratch file {}: {error}", self.path.display())
    }
}
