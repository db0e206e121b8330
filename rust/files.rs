//! Large files, on disk and in memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{UsageWho, getrusage};
use rayon::prelude::*;

/// A file in memory (a memfd), which can be passed to another process. The memory is freed when the last descriptor
/// and mapping are closed.
pub fn anonymous(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MFdFlags::MFD_CLOEXEC)?.into())
}

/// Cuts `out`, which is for the bytes from `start` on, at each multiple of `unit`. Each part comes with its start.
pub fn cut_at_multiples(unit: usize, mut start: usize, mut out: &mut [u8]) -> Vec<(usize, &mut [u8])> {
    let mut parts = Vec::new();
    while !out.is_empty() {
        let bytes = out.len().min(unit - start % unit);
        parts.push((start, out.split_off_mut(..bytes).expect("it has that many")));
        start += bytes;
    }
    parts
}

/// Fills `out` from `offset` on. It uses all threads, because one copies more slowly than the page cache can deliver.
pub fn read_in_parallel(file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
    const PIECE: usize = 2 << 20;
    let read = |(index, piece): (usize, &mut [u8])| file.read_exact_at(piece, offset + (index * PIECE) as u64);
    out.par_chunks_mut(PIECE).enumerate().try_for_each(read)
}

/// Runs `read`, which reads these bytes of a file on the calling thread, and drops them from the page cache again unless
/// they were there before. A scan of a large file then pushes out nothing that other programs use, and a file that is
/// cached stays so.
pub fn without_caching<T>(file: &File, offset: u64, bytes: usize, read: impl FnOnce() -> T) -> T {
    /// Linux cuts a piece of advice down to the disk's largest request, which is usually a little more than this.
    const ADVICE_BYTES: usize = 1 << 20;
    // A file system that takes no advice caches as it always does.
    let advise =
        |offset: u64, bytes: usize, advice| posix_fadvise(file, offset as i64, bytes as i64, advice).unwrap_or(());
    // Linux's own read-ahead would make the next range look as if it had been cached before.
    advise(0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM);
    // Linux tells only a file's owner what is cached of it, but it counts the blocks of 512 bytes that a thread fetches.
    let fetched_bytes = || getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| 512 * usage.block_reads() as usize);
    let before = fetched_bytes();
    // The disk gets all the requests at once, and works on while the thread copies and hashes.
    for start in (0..bytes).step_by(ADVICE_BYTES) {
        advise(offset + start as u64, ADVICE_BYTES.min(bytes - start), PosixFadviseAdvice::POSIX_FADV_WILLNEED);
    }
    let outcome = read();
    if bytes > 0 && fetched_bytes() >= before + bytes / 2 {
        advise(offset, bytes, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
    }
    outcome
}
