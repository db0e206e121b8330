//! Host memory that a card can read while it computes.

use std::ops::Range;

use memmap2::MmapMut;

use super::device::{Buffer, Gpu};
use crate::failure::Result;

pub struct HostBuffer {
    gpu: Gpu,
    map: MmapMut,
    is_pinned: bool,
}

impl HostBuffer {
    /// The buffer starts unpinned. Uploads from it work, but the driver then copies each one through its own
    /// memory, and they do not overlap with kernels.
    pub fn new(gpu: &Gpu, map: MmapMut) -> Self {
        Self { gpu: gpu.clone(), map, is_pinned: false }
    }

    pub fn pin(&mut self) -> Result<()> {
        // SAFETY: `drop` unpins the mapping before it goes.
        unsafe { self.gpu.driver.pin(&mut self.map) }?;
        self.is_pinned = true;
        Ok(())
    }

    /// The caller must first await any upload from this buffer, or the card gets a mixture of old and new bytes.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.map
    }

    /// Begins a copy, which `await_uploads` waits for.
    pub fn upload_async(&self, bytes: Range<usize>, to: &Buffer, offset: usize) -> Result<()> {
        self.gpu.count_upload(bytes.len());
        // SAFETY: `drop` waits for the copy before the mapping goes.
        unsafe { self.gpu.driver.upload_async(to.slice(offset, bytes.len()).at(0), &self.map[bytes]) }
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        // It fails only in a context that has faulted, where no copy goes on.
        let _ = self.gpu.driver.await_uploads();
        if self.is_pinned {
            self.gpu.driver.unpin(&mut self.map);
        }
    }
}
