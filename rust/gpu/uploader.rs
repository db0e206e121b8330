//! Uploads witnesses to the card through two pinned buffers. The host reads into one while the other is
//! copied to the card.

use super::device::{Buffer, Gpu};
use super::pinned::HostBuffer;
use crate::failure::Result;

/// It is small in tests, so that little data takes many chunks.
const CHUNK_BYTES: usize = if cfg!(test) { 9 << 10 } else { 48 << 20 };

pub struct Uploader {
    gpu: Gpu,
    buffers: [HostBuffer; 2],
}

impl Uploader {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let buffers = [HostBuffer::allocate(gpu, CHUNK_BYTES)?, HostBuffer::allocate(gpu, CHUNK_BYTES)?];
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
            buffer.upload_async(&to.slice(offset, bytes))
        });
        self.gpu.driver.await_uploads().and(begun)
    }
}
