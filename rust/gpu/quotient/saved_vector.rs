//! Where a compact workspace saves one of the quotient's vectors, s, while it transforms the other, v. `compact.rs` has
//! their formulas.
//!
//! The saved vector is cut into chunks. The first chunks stay on the card, in the workspace's idle memory: the part that
//! only the MSMs use, after the transforms. The other chunks go to pinned RAM.

use super::Quotient;
use crate::failure::Result;
use crate::gpu::device::{Buffer, Gpu};
use crate::gpu::pinned::HostBuffer;
use crate::gpu::scalars::{Combination, combine};
use crate::groth16::Basis;
use crate::r1cs::{Limbs, Template};

/// A vector of the domain's size has this many chunks, so that each fits the witness's window.
const CHUNKS: usize = 32;
/// The buckets of a test's small circuit leave room for all of s, so tests need a limit to put some of it in RAM.
const MOST_ON_CARD: usize = if cfg!(test) { 8 } else { CHUNKS };

/// How the saved vector is cut.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Chunks {
    pub count: usize,
    bytes_each: usize,
}

impl Chunks {
    pub fn of(template: &Template, basis: Basis) -> Self {
        let len = Quotient::first_vector_len(template, basis);
        let len_each = template.domain().div_ceil(CHUNKS);
        Self { count: len.div_ceil(len_each), bytes_each: len_each * size_of::<Limbs>() }
    }

    /// The most idle memory that the chunks can use.
    pub fn most_card_bytes(&self) -> usize {
        self.count_on_card(usize::MAX) * self.bytes_each
    }

    /// What goes to RAM if the card has this much idle memory.
    pub fn host_bytes(&self, idle_bytes: usize) -> usize {
        (self.count - self.count_on_card(idle_bytes)) * self.bytes_each
    }

    fn count_on_card(&self, idle_bytes: usize) -> usize {
        (idle_bytes / self.bytes_each).min(self.count).min(MOST_ON_CARD)
    }

    fn slice(&self, buffer: &Buffer, chunk: usize) -> Buffer {
        buffer.slice(chunk * self.bytes_each, self.bytes_each)
    }
}

/// The chunks in RAM. They are pinned one by one, when they are first written.
#[derive(Default)]
pub struct HostChunks(Vec<HostBuffer>);

pub(super) struct SavedVector<'a> {
    pub gpu: &'a Gpu,
    pub chunks: Chunks,
    pub idle: &'a Buffer,
    pub on_host: &'a mut HostChunks,
}

impl SavedVector<'_> {
    /// s = v, for one chunk. The chunks must be saved in order.
    pub fn save(&mut self, chunk: usize, vector: &Buffer) -> Result<()> {
        let part = self.chunks.slice(vector, chunk);
        let Some(index) = self.index_on_host(chunk) else {
            return combine(self.gpu, &self.chunks.slice(self.idle, chunk), Combination::ReplaceBy, &part);
        };
        let HostChunks(buffers) = self.on_host;
        if buffers.len() == index {
            buffers.push(HostBuffer::allocate(self.gpu, part.bytes())?);
        }
        part.download_into(buffers[index].bytes_mut())
    }

    /// Combines one chunk of s into v. A chunk from RAM passes through `window`.
    pub fn combine_into(&self, chunk: usize, vector: &Buffer, combination: Combination, window: &Buffer) -> Result<()> {
        let saved = match self.index_on_host(chunk) {
            None => self.chunks.slice(self.idle, chunk),
            Some(index) => {
                let copy = self.chunks.slice(window, 0);
                self.on_host.0[index].upload(&copy)?;
                copy
            }
        };
        combine(self.gpu, &self.chunks.slice(vector, chunk), combination, &saved)
    }

    fn index_on_host(&self, chunk: usize) -> Option<usize> {
        chunk.checked_sub(self.chunks.count_on_card(self.idle.bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_comes_back_whole_however_much_of_it_the_card_keeps() {
        let gpu = &Gpu::emulated();
        let chunks = Chunks { count: 6, bytes_each: 4 * size_of::<Limbs>() };
        let values: Vec<Limbs> = (1..=24).map(|value| [value, 0, 0, 0]).collect();
        let window = gpu.allocate(chunks.bytes_each).unwrap();
        for (idle_bytes, count_on_host) in [(0, 6), (3 * chunks.bytes_each - 1, 4), (7 * chunks.bytes_each, 0)] {
            let vector = gpu.copy_of(&values).unwrap();
            let idle = &gpu.allocate(idle_bytes).unwrap();
            let mut saved = SavedVector { gpu, chunks, idle, on_host: &mut HostChunks::default() };
            (0..chunks.count).for_each(|chunk| saved.save(chunk, &vector).unwrap());
            vector.zero(0, vector.bytes()).unwrap();
            for chunk in 0..chunks.count {
                saved.combine_into(chunk, &vector, Combination::AddTo, &window).unwrap();
            }
            assert_eq!(vector.download::<Limbs>(values.len()).unwrap(), values);
            assert_eq!(saved.on_host.0.len(), count_on_host);
            assert_eq!(chunks.host_bytes(idle_bytes), count_on_host * chunks.bytes_each);
        }
    }
}
