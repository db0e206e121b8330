//! Uploads witnesses to the card through two pinned buffers. The host reads into one while the other is
//! copied to the card.

use super::device::{Buffer, Gpu, Mark};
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
        self.upload_after(self.gpu.driver.mark()?, to, read)
    }

    /// The same, beside the kernels that follow the mark.
    pub fn upload_after(
        &mut self,
        mark: Mark,
        to: &Buffer,
        read: impl Fn(usize, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let driver = &self.gpu.driver;
        let mut latest = None;
        let begun = (0..to.bytes()).step_by(CHUNK_BYTES).enumerate().try_for_each(|(chunk, offset)| {
            let buffer = &mut self.buffers[chunk % 2];
            let bytes = CHUNK_BYTES.min(to.bytes() - offset);
            read(offset, &mut buffer.bytes_mut()[..bytes])?;
            let previous = latest.replace(buffer.upload_after(mark, &to.slice(offset, bytes))?);
            previous.map_or(Ok(()), |upload| driver.await_upload(upload))
        });
        latest.map_or(Ok(()), |upload| driver.await_upload(upload)).and(begun)
    }
}
