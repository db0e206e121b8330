//! The quotient on a card that has room to transform only one of its vectors, v. The other, s, is saved meanwhile
//! (`saved_vector.rs`). The witness reaches the card through a window, a part at a time.
//!
//! ```text
//! coefficient basis                          evaluation basis
//! s = a on the coset                         s = b * D(a')
//! s = the coefficients of s * (b there)      v = s + a' * D(b)
//! v = s - the coefficients of a * b
//! ```

use std::ops::Range;

use super::saved_vector::{Chunks, HostChunks, SavedVector};
use super::{Quotient, Transforms};
use crate::failure::Result;
use crate::gpu::device::Buffer;
use crate::gpu::rows::RowUse;
use crate::gpu::scalars::{Combination, combine};
use crate::gpu::uploader::Uploader;
use crate::gpu::witness_window::{WindowSource, WitnessWindow};
use crate::groth16::Basis;
use crate::r1cs::{Limbs, Slot, Template};

pub(super) struct CompactQuotient {
    parts: Vec<Part>,
    window: WitnessWindow,
    /// The variables of the closing rows. They lie all over the witness, so the host collects their values.
    inputs: Vec<Slot>,
    chunks: Chunks,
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

pub struct CompactMemory<'a> {
    pub vector: &'a Buffer,
    pub window: &'a Buffer,
    pub idle: &'a Buffer,
    pub host_chunks: &'a mut HostChunks,
    pub uploader: &'a mut Uploader,
}

impl CompactQuotient {
    pub fn new(template: &Template, basis: Basis) -> Self {
        use Matrix::{A, B};
        let window = WitnessWindow::of(template);
        let chunks = Chunks::of(template, basis);
        let rows = |matrix, is_factor| -> Vec<Part> {
            let blocks = window.block_ranges().map(RowRange::Blocks);
            let ranges = [RowRange::Preamble].into_iter().chain(blocks).chain([RowRange::Closing]);
            ranges.map(|rows| Part::Rows { matrix, is_factor, rows }).collect()
        };
        let store = |matrix| rows(matrix, false);
        let multiply_by = |matrix| rows(matrix, true);
        let save = || (0..chunks.count).map(|chunk| Part::Save { chunk }).collect();
        let with_saved = |combination| (0..chunks.count).map(|chunk| Part::Combine { combination, chunk }).collect();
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
        Self { parts: lines.concat().concat(), window, inputs: template.host_inputs(), chunks }
    }
}

impl Quotient {
    pub fn compact_parts(&self) -> usize {
        self.compact.parts.len()
    }

    /// The parts must run in order. After the last, the vector has the canonical values of the scalars.
    pub fn run_compact_part(&self, part: usize, source: WindowSource, memory: CompactMemory) -> Result<()> {
        let CompactMemory { vector, window, idle, .. } = memory;
        let mut saved = SavedVector { gpu: &self.gpu, chunks: self.compact.chunks, idle, on_host: memory.host_chunks };
        match (&self.compact.parts[part], &self.transforms) {
            (Part::Rows { matrix, is_factor, rows }, _) => {
                self.evaluate_rows(*matrix, *is_factor, rows, source, memory)
            }
            (Part::RoundTrip, Transforms::Coefficient { onto_coset, .. }) => onto_coset.run(vector),
            (Part::RoundTrip, Transforms::Evaluation { derivative }) => derivative.run(vector),
            (Part::FromCoset, Transforms::Coefficient { from_coset, .. }) => from_coset.run(vector, None, None),
            (Part::FromDomain, Transforms::Coefficient { from_domain, .. }) => from_domain.run(vector, None, None),
            (Part::FromCoset | Part::FromDomain, _) => unreachable!("the evaluation basis has no such part"),
            (&Part::Save { chunk }, _) => saved.save(chunk, vector),
            (&Part::Combine { combination, chunk }, _) => saved.combine_into(chunk, vector, combination, window),
        }
    }

    fn evaluate_rows(
        &self,
        matrix: Matrix,
        is_factor: bool,
        range: &RowRange,
        source: WindowSource,
        CompactMemory { vector, window, uploader, .. }: CompactMemory,
    ) -> Result<()> {
        let layout = &self.compact.window;
        let values = layout.values(window);
        let row_use = if is_factor { RowUse::Multiply } else { RowUse::Store };
        let rows = match matrix {
            Matrix::A => &self.a,
            Matrix::B => &self.b,
        };
        let closing = rows.closing_rows();
        match (range, matrix) {
            (RowRange::Preamble, _) => {
                layout.upload_preamble_and_bitmap(window, source.witness, uploader)?;
                rows.evaluate_preamble(values, vector, row_use)
            }
            (RowRange::Blocks(blocks), _) => {
                layout.fill_with_blocks(window, source, blocks, uploader)?;
                rows.evaluate_blocks(blocks, values, vector, row_use)
            }
            // A closing row has an input in A, and nothing in B.
            (RowRange::Closing, Matrix::A) => {
                let inputs = layout.upload_values(window, source.witness, &self.compact.inputs)?;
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
