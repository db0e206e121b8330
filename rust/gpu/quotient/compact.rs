//! The quotient on a card that has room for only one of its vectors, v. The other, s, waits in the host's memory.
//! Both s and the witness reach the card through a window, a part at a time.
//!
//! ```text
//! coefficient basis                          evaluation basis
//! s = a on the coset                         s = b * D(a')
//! s = the coefficients of s * (b there)      v = s + a' * D(b)
//! v = s - the coefficients of a * b
//! ```

use std::ops::Range;

use super::{Quotient, Transforms};
use crate::failure::Result;
use crate::gpu::device::Buffer;
use crate::gpu::pinned::HostBuffer;
use crate::gpu::rows::{RowUse, Values};
use crate::gpu::scalars::{Combination, combine};
use crate::gpu::uploader::Uploader;
use crate::gpu::witness_window::WitnessWindow;
use crate::groth16::Basis;
use crate::r1cs::{Limbs, Slot, Template, Witness};

/// A vector crosses in this many chunks, each of which fits the window.
const CHUNKS: usize = 32;

pub(super) struct CompactQuotient {
    parts: Vec<Part>,
    window: WitnessWindow,
    /// The variables of the closing rows. They lie all over the witness, so the host collects their values.
    inputs: Vec<Slot>,
    chunk_bytes: usize,
}

/// One short operation on v.
#[derive(Clone)]
enum Part {
    Rows {
        matrix: Matrix,
        is_factor: bool,
        rows: RowRange,
    },
    /// Onto the coset, or D.
    RoundTrip,
    FromCoset,
    FromDomain,
    /// s = v, for one chunk.
    Save {
        chunk: usize,
    },
    Combine {
        combination: Combination,
        chunk: usize,
    },
}

#[derive(Clone, Copy)]
enum Matrix {
    A,
    B,
}

/// They come in this order, since the preamble's part also uploads what the blocks read of it.
#[derive(Clone)]
enum RowRange {
    Preamble,
    Blocks(Range<usize>),
    Closing,
}

/// The vector s. Its chunks are pinned one by one, when they are first written.
#[derive(Default)]
pub struct HostVector(Vec<HostBuffer>);

pub struct CompactMemory<'a> {
    pub vector: &'a Buffer,
    pub window: &'a Buffer,
    pub host_vector: &'a mut HostVector,
    pub uploader: &'a mut Uploader,
}

impl CompactQuotient {
    pub fn new(template: &Template, basis: Basis) -> Self {
        use Matrix::{A, B};
        let window = WitnessWindow::of(template);
        let chunks = 0..CHUNKS.min(template.domain());
        let rows = |matrix, is_factor| -> Vec<Part> {
            let blocks = window.block_ranges().map(RowRange::Blocks);
            let ranges = [RowRange::Preamble].into_iter().chain(blocks).chain([RowRange::Closing]);
            ranges.map(|rows| Part::Rows { matrix, is_factor, rows }).collect()
        };
        let store = |matrix| rows(matrix, false);
        let multiply_by = |matrix| rows(matrix, true);
        let save = || chunks.clone().map(|chunk| Part::Save { chunk }).collect();
        let with_saved = |combination| chunks.clone().map(|chunk| Part::Combine { combination, chunk }).collect();
        let round_trip = || vec![Part::RoundTrip];
        let lines = match basis {
            Basis::Coefficient => vec![
                vec![store(A), round_trip(), save()],
                vec![store(B), round_trip(), with_saved(Combination::MultiplyBy), vec![Part::FromCoset], save()],
                vec![store(A), multiply_by(B), vec![Part::FromDomain], with_saved(Combination::SubtractFrom)],
            ],
            Basis::Evaluation => vec![
                vec![store(A), round_trip(), multiply_by(B), save()],
                vec![store(B), round_trip(), multiply_by(A), with_saved(Combination::AddTo)],
            ],
        };
        let chunk_bytes = template.domain() / chunks.len() * size_of::<Limbs>();
        Self { parts: lines.concat().concat(), window, inputs: template.inputs(), chunk_bytes }
    }
}

impl Quotient {
    pub fn compact_parts(&self) -> usize {
        self.compact.parts.len()
    }

    /// The parts must run in order. After the last, the vector has the canonical values of the scalars.
    pub fn run_compact_part(&self, part: usize, witness: &Witness, memory: CompactMemory) -> Result<()> {
        let CompactMemory { vector, window, .. } = memory;
        let chunk_bytes = self.compact.chunk_bytes;
        let of_vector = |chunk: usize| vector.slice(chunk * chunk_bytes, chunk_bytes);
        let HostVector(saved) = memory.host_vector;
        match (&self.compact.parts[part], &self.transforms) {
            (Part::Rows { matrix, is_factor, rows }, _) => {
                self.evaluate_rows(*matrix, *is_factor, rows, witness, memory)
            }
            (Part::RoundTrip, Transforms::Coefficient { onto_coset, .. }) => onto_coset.run(vector),
            (Part::RoundTrip, Transforms::Evaluation { derivative }) => derivative.run(vector),
            (Part::FromCoset, Transforms::Coefficient { from_coset, .. }) => from_coset.run(vector, None, None),
            (Part::FromDomain, Transforms::Coefficient { from_domain, .. }) => from_domain.run(vector, None, None),
            (Part::FromCoset | Part::FromDomain, _) => unreachable!("the evaluation basis has no such part"),
            (&Part::Save { chunk }, _) => {
                if saved.len() == chunk {
                    saved.push(HostBuffer::allocate(&self.gpu, chunk_bytes)?);
                }
                of_vector(chunk).download_into(saved[chunk].bytes_mut())
            }
            (&Part::Combine { combination, chunk }, _) => {
                let other = window.slice(0, chunk_bytes);
                saved[chunk].upload_async(&other)?;
                self.gpu.driver.await_uploads()?;
                combine(&self.gpu, &of_vector(chunk), combination, &other)
            }
        }
    }

    fn evaluate_rows(
        &self,
        matrix: Matrix,
        is_factor: bool,
        range: &RowRange,
        witness: &Witness,
        CompactMemory { vector, window, uploader, .. }: CompactMemory,
    ) -> Result<()> {
        let layout = &self.compact.window;
        let values = Values { wide: window.at(0), bitmap: window.at(layout.bitmap_offset()) };
        let row_use = if is_factor { RowUse::Multiply } else { RowUse::Store };
        let rows = match matrix {
            Matrix::A => &self.a,
            Matrix::B => &self.b,
        };
        let closing = rows.closing_rows();
        match (range, matrix) {
            (RowRange::Preamble, _) => {
                layout.upload_preamble_and_bitmap(window, witness, uploader)?;
                rows.evaluate_preamble(values, vector, row_use)
            }
            (RowRange::Blocks(blocks), _) => {
                layout.upload_blocks(window, witness, blocks, uploader)?;
                rows.evaluate_blocks(blocks, values, vector, row_use)
            }
            // A closing row has an input in A, and nothing in B.
            (RowRange::Closing, Matrix::A) => {
                let inputs = layout.upload_values(window, witness, &self.compact.inputs)?;
                let combination = if is_factor { Combination::MultiplyBy } else { Combination::ReplaceBy };
                combine(
                    &self.gpu,
                    &vector.slice(closing.start * size_of::<Limbs>(), inputs.bytes()),
                    combination,
                    &inputs,
                )?;
                rows.zero_from(closing.end, vector)
            }
            (RowRange::Closing, Matrix::B) => rows.zero_from(closing.start, vector),
        }
    }
}
