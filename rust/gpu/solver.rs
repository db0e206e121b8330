//! A circuit's [`Solver`] on the card, run by `cuda/solver.cuh`.
//!
//! The first solution of a witness takes a thread for each chain, and keeps the links. Any blocks can then be written
//! again with a thread for each run, which takes the time of one hash and not of a whole path. The workspace keeps:
//!
//! ```text
//! | each block's given values | each block's links | for each block, whether it is broken |
//! ```

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::device::{ALIGNMENT, Address, Buffer, Gpu, Grid, launch};
use super::rows::Values;
use super::uploader::Uploader;
use crate::failure::Result;
use crate::r1cs::{BrokenBlocks, Layout, Limbs, Matrix, Solver, Template, Unknown, Witness, to_limbs};

/// A launch has few warps, and one to a block spreads them over the multiprocessors.
const THREADS: usize = 32;
const NEGATED_UNKNOWN: u32 = 1 << 31;
const NO_UNKNOWN: u32 = !0;

/// The kernel's `BlockRows`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Descriptor {
    starts: Address,
    terms: Address,
    unknowns: Address,
    outside: Address,
    coefficients: Address,
    outside_per_block: u32,
    first_bit: u32,
    bits_per_block: u32,
    first_wide: u32,
    wide_per_block: u32,
    padding: u32,
}

pub struct DeviceSolver {
    gpu: Gpu,
    layout: Layout,
    descriptor: Buffer,
    _arrays: [Buffer; 5],
    /// Lists of variables.
    given: Buffer,
    links: Buffer,
    /// Lists of ranges of rows.
    chains: Buffer,
    runs: Buffer,
}

/// What a workspace keeps of the partial witness that was solved last.
#[derive(Clone)]
pub struct SolverAreas {
    given: Buffer,
    links: Buffer,
    broken: Buffer,
}

/// The sizes of a circuit's [`SolverAreas`], which are zero if it has no solver.
#[derive(Clone, Copy)]
pub struct SolverLayout([usize; 3]);

impl SolverLayout {
    pub fn of(template: &Template) -> Self {
        let per_block = |Solver { given, links, .. }: &Solver| {
            [given.len() * size_of::<Limbs>(), links.len() * size_of::<Limbs>(), size_of::<u32>()]
        };
        Self(template.solver.as_ref().map_or([0; 3], per_block).map(|bytes| bytes * template.layout().blocks))
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|bytes| bytes.next_multiple_of(ALIGNMENT)).sum()
    }

    /// Splits the areas off the front of `memory`.
    pub fn take_from(&self, memory: &mut Buffer) -> SolverAreas {
        let [given, links, broken] = self.0.map(|bytes| memory.take_front(bytes));
        SolverAreas { given, links, broken }
    }
}

impl DeviceSolver {
    /// An upper bound on the memory for its tables.
    pub fn bytes(template: &Template) -> usize {
        let Some(Solver { given, unknowns, chains, links, runs }) = &template.solver else { return 0 };
        let blocks = template.blocks();
        let matrices: usize = blocks.subcircuit.matrices.iter().map(Matrix::bytes).sum();
        let words = given.len() + unknowns.len() + links.len() + 2 * (chains.len() + runs.len());
        matrices + 4 * words + size_of_val(blocks.outside) + size_of_val(&template.coefficients[..])
    }

    /// `None` if the circuit has no solver.
    pub fn new(gpu: &Gpu, template: &Template) -> Result<Option<Self>> {
        let Some(solver) = &template.solver else { return Ok(None) };
        let (blocks, layout) = (template.blocks(), template.layout());
        let mut rows = Matrix::default();
        for (row, unknown) in solver.unknowns.iter().enumerate() {
            for matrix in &blocks.subcircuit.matrices {
                rows.terms.extend(matrix.row(row).iter().filter(|term| Some(term.slot) != unknown.map(Unknown::slot)));
                rows.starts.push(rows.terms.len() as u32);
            }
        }
        let word = |Unknown { variable, is_negated }| variable | if is_negated { NEGATED_UNKNOWN } else { 0 };
        let unknowns: Vec<u32> = solver.unknowns.iter().map(|unknown| unknown.map_or(NO_UNKNOWN, word)).collect();
        let coefficients: Vec<Limbs> = template.coefficients.iter().copied().map(to_limbs).collect();
        let arrays = [
            gpu.copy_of(&rows.starts)?,
            gpu.copy_of(&rows.terms)?,
            gpu.copy_of(&unknowns)?,
            gpu.copy_of(blocks.outside)?,
            gpu.copy_of(&coefficients)?,
        ];
        let descriptor = Descriptor {
            starts: arrays[0].at(0),
            terms: arrays[1].at(0),
            unknowns: arrays[2].at(0),
            outside: arrays[3].at(0),
            coefficients: arrays[4].at(0),
            outside_per_block: blocks.outside_per_repeat() as u32,
            first_bit: blocks.first_bit as u32,
            bits_per_block: layout.block.padded_bits() as u32,
            first_wide: blocks.first_wide as u32,
            wide_per_block: layout.block.wide as u32,
            padding: 0,
        };
        let spans = |spans: &[Range<u32>]| spans.iter().map(|span| [span.start, span.end]).collect::<Vec<_>>();
        Ok(Some(Self {
            gpu: gpu.clone(),
            layout,
            descriptor: gpu.copy_of(&[descriptor])?,
            _arrays: arrays,
            given: gpu.copy_of(&solver.given)?,
            links: gpu.copy_of(&solver.links)?,
            chains: gpu.copy_of(&spans(&solver.chains))?,
            runs: gpu.copy_of(&spans(&solver.runs))?,
        }))
    }

    /// Uploads a partial witness, writes the whole one to `witness`, and waits for the card's verdict.
    pub fn solve(
        &self,
        partial: &Witness,
        areas: &SolverAreas,
        witness: &Buffer,
        uploader: &mut Uploader,
    ) -> Result<Result<(), BrokenBlocks>> {
        let preamble = witness.slice(0, self.layout.preamble.wide * size_of::<Limbs>());
        let bitmap = witness.slice(self.layout.wide_bytes(), self.layout.bitmap_bytes());
        for (to, start) in [(&preamble, 0), (&areas.given, preamble.bytes()), (&bitmap, partial.layout().wide_bytes())]
        {
            uploader.upload(to, |offset, out| partial.read(start + offset, out))?;
        }
        let (blocks, values) = (0..self.layout.blocks, Values { wide: witness.at(0), bitmap: bitmap.at(0) });
        areas.broken.zero(0, areas.broken.bytes())?;
        self.copy(&self.given, Direction::Unpack, &areas.given, &blocks, values)?;
        self.solve_rows(&self.chains, areas, &blocks, values)?;
        self.copy(&self.links, Direction::Pack, &areas.links, &blocks, values)?;

        let is_broken = areas.broken.download::<u32>(blocks.len())?;
        let broken: Vec<usize> = blocks.filter(|&block| is_broken[block] != 0).collect();
        Ok(if broken.is_empty() { Ok(()) } else { Err(BrokenBlocks(broken)) })
    }

    /// Writes the wide values of some blocks of the witness that was solved last, directly after the preamble's.
    /// `values` must have the preamble and the bitmap.
    pub fn write_blocks(&self, blocks: &Range<usize>, areas: &SolverAreas, values: Values) -> Result<()> {
        self.copy(&self.given, Direction::Unpack, &areas.given, blocks, values)?;
        self.copy(&self.links, Direction::Unpack, &areas.links, blocks, values)?;
        // A run stores its link again while later runs read it, which changes none of its bytes.
        self.solve_rows(&self.runs, areas, blocks, values)
    }

    fn solve_rows(&self, spans: &Buffer, areas: &SolverAreas, blocks: &Range<usize>, values: Values) -> Result<()> {
        let grid = Grid::covering(blocks.len(), THREADS).rows(spans.bytes() / size_of::<[u32; 2]>());
        let (Values { wide, bitmap }, rows) = (values, &self.descriptor);
        launch!(self.gpu, "solve_rows", grid, rows, spans, blocks.start, blocks.len(), bitmap, wide, &areas.broken)
    }

    /// `packed` has the listed variables of all blocks.
    fn copy(
        &self,
        variables: &Buffer,
        direction: Direction,
        packed: &Buffer,
        blocks: &Range<usize>,
        values: Values,
    ) -> Result<()> {
        let count = variables.bytes() / size_of::<u32>();
        let packed = packed.at(blocks.start * count * size_of::<Limbs>());
        let wide = values.wide + (self.layout.preamble.wide * size_of::<Limbs>()) as u64;
        let grid = Grid::covering(count, 128).rows(blocks.len());
        let packs = matches!(direction, Direction::Pack);
        launch!(self.gpu, "copy_variables", grid, variables, count, self.layout.block.wide, packs, packed, wide)
    }
}

enum Direction {
    Pack,
    Unpack,
}
