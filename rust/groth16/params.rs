//! The `.params` format: a verifying key, then five vectors of points, each after its length.

use std::os::unix::fs::FileExt;
use std::path::Path;

use blstrs::{G1Projective, G2Projective};
use nix::unistd::{Whence, lseek};

use super::named_file::NamedFile;
use super::{BaseFile, Basis, Msm, PerMsm, Point};
use crate::failure::Result;
use crate::r1cs::Template;

/// Alpha, beta and delta in G1, and beta, gamma and delta in G2.
pub(super) const KEY_BYTES_BEFORE_INPUTS: usize = 3 * (G1Projective::BYTES + G2Projective::BYTES);

/// The file's vectors, in its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vector {
    H,
    L,
    A,
    BG1,
    BG2,
}

impl Vector {
    pub const ALL: [Self; 5] = [Self::H, Self::L, Self::A, Self::BG1, Self::BG2];

    /// The vector that has an MSM's bases.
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
        self.msm().len(template, Basis::Coefficient)
    }

    /// Where the vector's first point lies; its length takes the four bytes before.
    pub fn offset(self, template: &Template) -> u64 {
        let before = Self::ALL[..self as usize].iter().map(|vector| 4 + vector.len(template) * vector.point_bytes());
        (key_bytes(template) + before.sum::<usize>() + 4) as u64
    }

    fn name(self) -> &'static str {
        if self == Self::BG1 { "b_g1" } else { self.msm().bases_name(Basis::Coefficient) }
    }
}

/// A verifying key has a point for each input, ONE included.
fn key_bytes(template: &Template) -> usize {
    KEY_BYTES_BEFORE_INPUTS + 4 + G1Projective::BYTES * template.closing().subcircuit.rows()
}

pub(super) fn open(path: &Path, template: &Template) -> Result<BaseFile> {
    let opened = BaseFile {
        file: NamedFile::open(path)?,
        basis: Basis::Coefficient,
        offsets: PerMsm::new(|msm| Vector::of(msm).offset(template)),
        lengths: PerMsm::new(|msm| Vector::of(msm).len(template)),
        checksums: None,
    };
    // Ceremony data may follow the last vector.
    let (size, needed) = (opened.file.size, opened.bytes());
    require!(
        size >= needed,
        Parameters,
        "{} is truncated: it has {size} bytes, and the circuit needs {needed}",
        path.display()
    );
    for vector in Vector::ALL {
        let mut stated = [0; 4];
        opened.file.read_at(vector.offset(template) - 4, &mut stated)?;
        opened.file.require_length(vector.name(), u32::from_be_bytes(stated) as usize, vector.len(template))?;
    }
    Ok(opened)
}

/// The verifying key that a `.params` file starts with.
pub fn leading_key(params: &BaseFile, template: &Template) -> Result<Vec<u8>> {
    let mut key = vec![0; key_bytes(template)];
    params.file.read_at(0, &mut key).map(|()| key)
}

/// Fails if the file is cut short or is still being downloaded. It needs no template, because the file states each
/// vector's length before the vector.
pub fn require_complete(path: &Path) -> Result<()> {
    let file = NamedFile::open(path)?;
    let (name, size) = (path.display(), file.size);
    // A downloader that fetches several parts at once gives the file its full size first. No whole file has a hole,
    // since it has no page of zeros.
    let first_hole = lseek(&file.file, 0, Whence::SeekHole).map_or(size, |offset| offset as u64);
    require!(first_hole >= size, Parameters, "{name} is unfinished: nothing has been written at byte {first_hole}");

    let mut end = KEY_BYTES_BEFORE_INPUTS as u64;
    for point_bytes in [G1Projective::BYTES].into_iter().chain(Vector::ALL.map(Vector::point_bytes)) {
        let mut stated = [0; 4];
        if end + 4 <= size {
            file.file.read_exact_at(&mut stated, end).map_err(|error| file.unreadable(error))?;
        }
        end += 4 + u64::from(u32::from_be_bytes(stated)) * point_bytes as u64;
        require!(end <= size, Parameters, "{name} is truncated: it has {size} bytes, and needs at least {end}");
        // No vector is empty, and no point is all zeros.
        let mut last_point = vec![0; point_bytes];
        file.read_at(end - last_point.len() as u64, &mut last_point)?;
        let is_written = stated != [0; 4] && last_point.iter().any(|&byte| byte != 0);
        require!(is_written, Parameters, "{name} is unfinished: it has only zeros before byte {end}");
    }
    Ok(())
}
