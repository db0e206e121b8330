//! The host memory through which bases reach the devices. It is one sparse anonymous file, which the daemon and its
//! workers share, cut into buffers of one segment each. The engine decides what each buffer holds.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;

use memmap2::{MmapMut, MmapOptions};
use nix::fcntl::{FallocateFlags, fallocate};
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Result};
use crate::files;

/// A segment of a circuit's bases, and the number of the buffer that holds it in the file's encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CachedSegment {
    pub segment: usize,
    pub buffer: usize,
}

pub struct CacheMemory {
    file: File,
    buffer_bytes: usize,
    /// The buffers that have been filled stay mapped, since mapping and unmapping one take nearly as long as filling it.
    mappings: Mutex<BTreeMap<usize, MmapMut>>,
}

impl CacheMemory {
    /// A buffer takes no memory until it is first mapped.
    pub fn new(buffer_bytes: usize, buffers: usize) -> Result<Self> {
        let file = files::anonymous("parameters").map_err(no_memory)?;
        file.set_len(buffer_bytes as u64 * buffers as u64).map_err(no_memory)?;
        Ok(Self::adopt(file, buffer_bytes))
    }

    /// The memory that another process has made.
    pub fn adopt(file: File, buffer_bytes: usize) -> Self {
        Self { file, buffer_bytes, mappings: Mutex::default() }
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// The memory that the buffers take now.
    pub fn taken_bytes(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.blocks() * 512)
    }

    pub fn buffer_bytes(&self) -> usize {
        self.buffer_bytes
    }

    /// Maps the first `bytes` of a buffer.
    pub fn map(&self, buffer: usize, bytes: usize) -> Result<MmapMut> {
        assert!(bytes <= self.buffer_bytes, "a buffer holds one segment");
        // SAFETY: the file never shrinks. The engine gives a buffer either to one reader, which writes it, or to
        // devices, which only read it, and nobody looks at a mapping's bytes outside such a turn.
        unsafe { MmapOptions::new().offset(self.offset(buffer)).len(bytes).populate().map_mut(&self.file) }
            .map_err(no_memory)
    }

    /// Has `write` fill the first `bytes` of a buffer. It may wait for a disk, and holds up no other buffer.
    pub fn fill<T>(&self, buffer: usize, bytes: usize, write: impl FnOnce(&mut [u8]) -> Result<T>) -> Result<T> {
        let kept = self.take_mapping(buffer).filter(|mapping| mapping.len() >= bytes);
        let mut mapping = kept.map_or_else(|| self.map(buffer, bytes), Ok)?;
        let outcome = write(&mut mapping[..bytes]);
        self.mappings.lock().expect("holders do not panic").insert(buffer, mapping);
        outcome
    }

    /// Gives a buffer's memory back to the system. No device may have it pinned.
    pub fn free(&self, buffer: usize) -> Result<()> {
        drop(self.take_mapping(buffer));
        let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        fallocate(&self.file, flags, self.offset(buffer) as i64, self.buffer_bytes as i64)
            .map_err(|error| failure!(Internal, "cannot free a buffer of parameters: {error}"))
    }

    fn take_mapping(&self, buffer: usize) -> Option<MmapMut> {
        self.mappings.lock().expect("holders do not panic").remove(&buffer)
    }

    fn offset(&self, buffer: usize) -> u64 {
        buffer as u64 * self.buffer_bytes as u64
    }
}

fn no_memory(error: std::io::Error) -> Failure {
    failure!(Memory, "no room for a buffer of parameters: {error}")
}
