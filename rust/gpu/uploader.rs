//! Uploads bytes from a file to the card through two pinned buffers. The host reads into one while the other is
//! copied to the card.

use memmap2::MmapMut;

use super::device::{Buffer, Gpu};
use super::pinned::HostBuffer;
use crate::failure::Result;

/// A multiple of the size of a point of either group. It is small in tests, so that little data takes many chunks.
const CHUNK_BYTES: usize = if cfg!(test) { 9 << 10 } else { 48 << 20 };

pub struct Uploader {
    gpu: Gpu,
    buffers: [HostBuffer; 2],
}

impl Uploader {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let buffer = || {
            let map = MmapMut::map_anon(CHUNK_BYTES).map_err(|error| failure!(Memory, "no room for uploads: {error}"));
            map.map(|map| HostBuffer::new(gpu, map))
        };
        let mut buffers = [buffer()?, buffer()?];
        if let Err(error) = buffers.iter_mut().try_for_each(HostBuffer::pin) {
            tracing::warn!(error = error.message, "memory cannot be pinned, so uploads will be slower");
        }
        Ok(Self { gpu: gpu.clone(), buffers })
    }

    /// Fills `to`, after the kernels launched so far, and waits until that is done. `read(offset, out)` supplies
    /// the bytes that belong at `offset`.
    pub fn upload(&mut self, to: &Buffer, read: impl Fn(usize, &mut [u8]) -> Result<()>) -> Result<()> {
        let begun = (0..to.bytes()).step_by(CHUNK_BYTES).enumerate().try_for_each(|(chunk, offset)| {
            let buffer = &mut self.buffers[chunk % 2];
            let bytes = CHUNK_BYTES.min(to.bytes() - offset);
            read(offset, &mut buffer.bytes_mut()[..bytes])?;
            self.gpu.driver.await_uploads()?;
            buffer.upload_async(0..bytes, to, offset)
        });
        self.gpu.driver.await_uploads().and(begun)
    }
}
