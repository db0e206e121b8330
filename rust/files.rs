//! Large files, on disk and in memory.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::unix::fs::FileExt;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::memfd::{MFdFlags, memfd_create};
use rayon::prelude::*;
use rustix::io::{ReadWriteFlags, preadv2};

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

/// Fills `out` from `offset` on, and drops those bytes from the page cache again unless they were there before. A scan
/// of a large file then pushes out nothing that other programs use, and a file that is cached stays so.
pub fn read_without_caching(file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
    const PROBES: u64 = 6;
    // A file system that takes no advice caches as it always does.
    let advise =
        |offset: u64, bytes: usize, advice| posix_fadvise(file, offset as i64, bytes as i64, advice).unwrap_or(());
    // Read-ahead would make the next range look as if it had been cached before.
    advise(0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM);
    // A probe that misses starts a read, which on a fast disk can end in time to count as a hit. So it takes several.
    let is_cached = |offset| preadv2(file, &mut [IoSliceMut::new(&mut [0])], offset, ReadWriteFlags::NOWAIT).is_ok();
    let was_cached = (1..=PROBES).all(|probe| is_cached(offset + out.len() as u64 * probe / (PROBES + 1)));
    file.read_exact_at(out, offset)?;
    if !was_cached {
        advise(offset, out.len(), PosixFadviseAdvice::POSIX_FADV_DONTNEED);
    }
    Ok(())
}
