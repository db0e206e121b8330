//! The pinned memory from which a card gets its data. All of the card's circuits share it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::device::Gpu;
use super::pinned::HostBuffer;
use super::uploader::Uploader;
use crate::backend::CacheMemory;
use crate::failure::Result;

pub struct HostMemory {
    gpu: Gpu,
    pub uploader: Uploader,
    /// The cache's buffers by their numbers. Pinning is slow, so each stays pinned whatever it comes to hold.
    pinned: BTreeMap<usize, HostBuffer>,
}

impl HostMemory {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self { gpu: gpu.clone(), uploader: Uploader::new(gpu)?, pinned: BTreeMap::new() })
    }

    pub fn is_pinned(&self, buffer: usize) -> bool {
        self.pinned.contains_key(&buffer)
    }

    /// Pins the buffer at its first use.
    pub fn buffer(&mut self, cache: &CacheMemory, buffer: usize) -> Result<&HostBuffer> {
        Ok(match self.pinned.entry(buffer) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(HostBuffer::new(&self.gpu, cache.map(buffer, cache.buffer_bytes())?)),
        })
    }

    pub fn unpin(&mut self, buffer: usize) {
        self.pinned.remove(&buffer);
    }
}
