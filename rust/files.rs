//! Large files, on disk and in memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use nix::sys::memfd::{MFdFlags, memfd_create};
use rayon::prelude::*;

/// A file in memory (a memfd), which can be passed to another process. The memory is freed when the last descriptor
/// and mapping are closed.
pub fn anonymous(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MFdFlags::MFD_CLOEXEC)?.into())
}

/// Fills `out` from `offset` on. It uses all threads, because one copies more slowly than the page cache can deliver.
pub fn read_in_parallel(file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
    const PIECE: usize = 2 << 20;
    let read = |(index, piece): (usize, &mut [u8])| file.read_exact_at(piece, offset + (index * PIECE) as u64);
    out.par_chunks_mut(PIECE).enumerate().try_for_each(read)
}
