//! The format of a prepared file, which docs/preparing.md states: a header, a checksum for each
//! stripe, and the vectors g, l', a and b_g2. A file may be a host's only copy of a circuit's bases,
//! so every later release must read version 1.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::base_file::{STRIPE_BYTES, checksum};
use super::named_file::NamedFile;
use super::{BaseFile, Basis, Msm, PerMsm};
use crate::failure::{Failure, Result};
use crate::files::read_in_parallel;
use crate::r1cs::Template;

const MAGIC: [u8; 16] = *b"outrigger bases\n";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 68;
/// What direct reads from a disk need.
const ALIGNMENT: u64 = 4096;

/// The digests of the files that a prepared file belongs to, in upstream's form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub key: [u8; 16],
    /// Zero for a file that was made from the test trapdoor.
    pub params: [u8; 16],
}

#[derive(Serialize, Deserialize)]
struct Header {
    magic: [u8; 16],
    version: u32,
    lengths: PerMsm<u32>,
    origin: Origin,
}

/// Where everything lies in a file with vectors of these lengths.
struct Layout {
    lengths: PerMsm<usize>,
    offsets: PerMsm<u64>,
    bytes: u64,
}

impl Layout {
    fn new(lengths: PerMsm<usize>) -> Self {
        let mut layout = Self { lengths, offsets: PerMsm::default(), bytes: 0 };
        layout.bytes = ((HEADER_BYTES + 8 * layout.all_stripes()) as u64).next_multiple_of(ALIGNMENT);
        for msm in Msm::ALL {
            layout.offsets[msm] = layout.bytes;
            layout.bytes += (layout.vector_bytes(msm) as u64).next_multiple_of(ALIGNMENT);
        }
        layout
    }

    fn of(template: &Template) -> Self {
        Self::new(PerMsm::new(|msm| msm.len(template, Basis::Evaluation)))
    }

    fn vector_bytes(&self, msm: Msm) -> usize {
        self.lengths[msm] * msm.point_bytes()
    }

    fn stripes(&self, msm: Msm) -> usize {
        self.vector_bytes(msm).div_ceil(STRIPE_BYTES)
    }

    fn all_stripes(&self) -> usize {
        Msm::ALL.map(|msm| self.stripes(msm)).iter().sum()
    }
}

/// The size of a circuit's prepared file.
pub fn file_bytes(template: &Template) -> u64 {
    Layout::of(template).bytes
}

/// Checks the header and the file's size. The stripes are checked as they are read.
pub fn open(path: &Path) -> Result<(BaseFile, Origin)> {
    let file = NamedFile::open(path)?;
    let name = path.display();
    require!(file.size >= HEADER_BYTES as u64, Parameters, "{name} is truncated: it has only {} bytes", file.size);
    let mut header = [0; HEADER_BYTES];
    file.read_at(0, &mut header)?;
    let Header { magic, version, lengths, origin } =
        bincode::deserialize(&header).expect("any bytes of this length will do");
    require!(magic == MAGIC, Parameters, "{name} is not a prepared file");
    require!(
        version == VERSION,
        Parameters,
        "{name} has format version {version}, and this release reads only version {VERSION}: a later one may have made it"
    );

    let layout = Layout::new(PerMsm::new(|msm| lengths[msm] as usize));
    let (size, stated) = (file.size, layout.bytes);
    let flaw = if size < stated { "truncated" } else { "damaged" };
    require!(size == stated, Parameters, "{name} is {flaw}: it has {size} bytes, and its header calls for {stated}");
    let mut checksums = vec![0u64; layout.all_stripes()];
    file.read_at(HEADER_BYTES as u64, bytemuck::cast_slice_mut(&mut checksums))?;
    let checksums = Some(PerMsm::new(|msm| checksums.drain(..layout.stripes(msm)).collect()));
    Ok((
        BaseFile { file, basis: Basis::Evaluation, offsets: layout.offsets, lengths: layout.lengths, checksums },
        origin,
    ))
}

/// A prepared file that is being written, in any order. It has no header until it is finished.
pub struct Draft<'a> {
    file: &'a File,
    path: PathBuf,
    layout: Layout,
}

impl<'a> Draft<'a> {
    /// Sets the file to its final size, and keeps what an earlier run has written to it.
    pub fn new(file: &'a File, path: &Path, template: &Template) -> Result<Self> {
        let draft = Self { file, path: path.into(), layout: Layout::of(template) };
        file.set_len(draft.layout.bytes).map_err(|error| draft.failed(error)).map(|()| draft)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn write(&self, msm: Msm, first: usize, points: &[u8]) -> Result<()> {
        self.file.write_all_at(points, self.offset(msm, first)).map_err(|error| self.failed(error))
    }

    pub fn read(&self, msm: Msm, first: usize, out: &mut [u8]) -> Result<()> {
        read_in_parallel(self.file, self.offset(msm, first), out).map_err(|error| self.failed(error))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(|error| self.failed(error))
    }

    /// Writes the header and the checksums.
    pub fn finish(&self, origin: Origin) -> Result<()> {
        let lengths = PerMsm::new(|msm| self.layout.lengths[msm] as u32);
        let mut head =
            bincode::serialize(&Header { magic: MAGIC, version: VERSION, lengths, origin }).expect("it is plain data");
        for msm in Msm::ALL {
            let of_stripe = |stripe: &mut Vec<u8>, index: usize| {
                stripe.resize(STRIPE_BYTES.min(self.layout.vector_bytes(msm) - index * STRIPE_BYTES), 0);
                self.read(msm, index * STRIPE_BYTES / msm.point_bytes(), stripe)
                    .map(|()| checksum(stripe).to_le_bytes())
            };
            let checksums = (0..self.layout.stripes(msm)).into_par_iter().map_init(Vec::new, of_stripe);
            head.extend(checksums.collect::<Result<Vec<_>>>()?.as_flattened());
        }
        self.file.write_all_at(&head, 0).map_err(|error| self.failed(error))
    }

    /// Syncs the file and drops it from the page cache, so that later reads come from the disk.
    pub fn flush_to_disk(&self) -> Result<()> {
        self.sync()?;
        let advice = nix::fcntl::PosixFadviseAdvice::POSIX_FADV_DONTNEED;
        nix::fcntl::posix_fadvise(self.file, 0, 0, advice).map_err(|error| self.failed(error.into()))
    }

    fn offset(&self, msm: Msm, point: usize) -> u64 {
        self.layout.offsets[msm] + (point * msm.point_bytes()) as u64
    }

    fn failed(&self, error: std::io::Error) -> Failure {
        failure!(Parameters, "cannot write {}: {error}", self.path.display())
    }
}
