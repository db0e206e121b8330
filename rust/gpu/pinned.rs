//! Host memory that a card can read while it computes.

use std::sync::Once;

use memmap2::MmapMut;

use super::device::{Buffer, Gpu, Mark, Upload};
use crate::failure::{Failure, Result};

pub struct HostBuffer {
    gpu: Gpu,
    map: MmapMut,
    is_pinned: bool,
}

impl HostBuffer {
    /// If the driver refuses to pin the memory, copies from it still work. The driver then passes each through memory
    /// of its own, and they do not overlap with kernels.
    pub fn new(gpu: &Gpu, mut map: MmapMut) -> Self {
        static WARNING: Once = Once::new();
        // SAFETY: `drop` unpins the mapping before it goes.
        let pinning = unsafe { gpu.driver.pin(&mut map) };
        if let Err(Failure { message: error, .. }) = &pinning {
            WARNING.call_once(|| tracing::warn!(error, "memory cannot be pinned, so uploads will be slower"));
        }
        Self { gpu: gpu.clone(), map, is_pinned: pinning.is_ok() }
    }

    /// In fresh memory of this process.
    pub fn allocate(gpu: &Gpu, bytes: usize) -> Result<Self> {
        let map = MmapMut::map_anon(bytes).map_err(|error| failure!(Memory, "no room for a host buffer: {error}"))?;
        Ok(Self::new(gpu, map))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// The caller must first await any upload from this buffer, or the card gets a mixture of old and new bytes.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.map
    }

    /// Begins to fill `to` with the buffer's first bytes, once the kernels before the mark have ended.
    pub fn upload_after(&self, mark: Mark, to: &Buffer) -> Result<Upload> {
        self.gpu.count_upload(to.bytes());
        // SAFETY: `drop` waits for the copy before the mapping goes.
        unsafe { self.gpu.driver.upload_async(mark, to.at(0), &self.map[..to.bytes()]) }
    }

    /// Fills `to` after the kernels launched so far, and waits until that is done.
    pub fn upload(&self, to: &Buffer) -> Result<()> {
        self.gpu.driver.await_upload(self.upload_after(self.gpu.driver.mark()?, to)?)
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
