//! One of a template's matrices on the card, and its evaluation by `cuda/rows.cuh`.

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::device::{Address, Buffer, Gpu, Grid, launch};
use crate::failure::Result;
use crate::r1cs::{Layout, Limbs, Matrix, Region, Slot, Template, to_limbs};

const THREADS: usize = 128;
const LONG_ROW_TERMS: usize = 16;
const ROW_LANES: usize = 16;

/// What to do with a row's value x. v is the row's element of the vector, and s its element of the scalars.
#[derive(Clone, Copy)]
pub enum RowUse<'a> {
    /// v = x
    Store,
    /// v = x * v
    Multiply,
    /// s = x * v, then v = x
    BeginScalar(&'a Buffer),
    /// s = s + x * v
    FinishScalar(&'a Buffer),
}

/// The kernels' `Region`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Descriptor {
    starts: Address,
    terms: Address,
    outside: Address,
    long_rows: Address,
    rows: u32,
    long_row_count: u32,
    outside_per_block: u32,
    first_row: u32,
    first_bit: u32,
    bits_per_block: u32,
    first_wide: u32,
    wide_per_block: u32,
}

impl Descriptor {
    /// For the repeats from `first` on, whose wide values have been moved to where those of repeat 0 belong.
    fn skipping(self, first: u32) -> Self {
        Self {
            outside: self.outside + u64::from(first * self.outside_per_block) * size_of::<Slot>() as u64,
            first_row: self.first_row + first * self.rows,
            first_bit: self.first_bit + first * self.bits_per_block,
            ..self
        }
    }
}

struct ResidentRegion {
    descriptor: Descriptor,
    descriptor_on_card: Buffer,
    _arrays: [Buffer; 4],
    repeats: usize,
}

/// Where the kernels find a witness's values.
#[derive(Clone, Copy)]
pub struct Values {
    pub wide: Address,
    pub bitmap: Address,
}

impl ResidentRegion {
    fn new(gpu: &Gpu, region: Region, matrix: &Matrix) -> Result<Self> {
        let rows = region.subcircuit.rows();
        let extent = region.subcircuit.extent;
        let is_long = |&row: &u32| matrix.row(row as usize).len() > LONG_ROW_TERMS;
        let long_rows: Vec<u32> = (0..rows as u32).filter(is_long).collect();
        let arrays = [
            gpu.copy_of(&matrix.starts)?,
            gpu.copy_of(&matrix.terms)?,
            gpu.copy_of(region.outside)?,
            gpu.copy_of(&long_rows)?,
        ];
        let descriptor = Descriptor {
            starts: arrays[0].at(0),
            terms: arrays[1].at(0),
            outside: arrays[2].at(0),
            long_rows: arrays[3].at(0),
            rows: rows as u32,
            long_row_count: long_rows.len() as u32,
            outside_per_block: region.outside_per_repeat() as u32,
            first_row: region.first_row as u32,
            first_bit: region.first_bit as u32,
            bits_per_block: extent.padded_bits() as u32,
            first_wide: region.first_wide as u32,
            wide_per_block: extent.wide as u32,
        };
        Ok(Self {
            descriptor,
            descriptor_on_card: gpu.copy_of(&[descriptor])?,
            _arrays: arrays,
            repeats: region.repeats,
        })
    }
}

pub struct Rows {
    gpu: Gpu,
    coefficients: Buffer,
    preamble: ResidentRegion,
    blocks: ResidentRegion,
    closing: ResidentRegion,
    /// The descriptor of the blocks that are in a window.
    window_descriptor: Buffer,
    layout: Layout,
    rows: usize,
    domain: usize,
}

impl Rows {
    /// An upper bound on the memory for matrix A (0) or B (1).
    pub fn bytes(template: &Template, matrix: usize) -> usize {
        let of_region = |region: Region| {
            let matrix = &region.subcircuit.matrices[matrix];
            // The list of long rows takes 4 bytes for each, and each has more than `LONG_ROW_TERMS` terms.
            matrix.bytes() + size_of_val(region.outside) + 4 * matrix.terms.len() / LONG_ROW_TERMS
        };
        template.regions().map(of_region).iter().sum::<usize>() + size_of_val(&template.coefficients[..])
    }

    /// `matrix` returns the matrix of each region.
    pub fn new<'a>(gpu: &Gpu, template: &'a Template, matrix: impl Fn(Region<'a>) -> Cow<'a, Matrix>) -> Result<Self> {
        let coefficients: Vec<Limbs> = template.coefficients.iter().copied().map(to_limbs).collect();
        let resident = |region| ResidentRegion::new(gpu, region, &matrix(region));
        Ok(Self {
            gpu: gpu.clone(),
            coefficients: gpu.copy_of(&coefficients)?,
            preamble: resident(template.preamble())?,
            blocks: resident(template.blocks())?,
            closing: resident(template.closing())?,
            window_descriptor: gpu.allocate(size_of::<Descriptor>())?,
            layout: template.layout(),
            rows: template.rows(),
            domain: template.domain(),
        })
    }

    /// The domain's rows past the circuit's are zero in `vector`, and have no scalars.
    pub fn evaluate(&self, witness: &Buffer, vector: &Buffer, row_use: RowUse) -> Result<()> {
        self.zero_from(self.rows, vector)?;
        let values = Values { wide: witness.at(0), bitmap: witness.at(self.layout.wide_bytes()) };
        [&self.preamble, &self.blocks, &self.closing].into_iter().try_for_each(|region| {
            self.launch(region, &region.descriptor_on_card, region.repeats, values, vector, row_use)
        })
    }

    pub fn evaluate_preamble(&self, values: Values, vector: &Buffer, row_use: RowUse) -> Result<()> {
        self.launch(&self.preamble, &self.preamble.descriptor_on_card, 1, values, vector, row_use)
    }

    /// In `values`, the wide values of these blocks follow the preamble's directly.
    pub fn evaluate_blocks(
        &self,
        blocks: &Range<usize>,
        values: Values,
        vector: &Buffer,
        row_use: RowUse,
    ) -> Result<()> {
        self.window_descriptor.upload(0, &[self.blocks.descriptor.skipping(blocks.start as u32)])?;
        self.launch(&self.blocks, &self.window_descriptor, blocks.len(), values, vector, row_use)
    }

    pub fn closing_rows(&self) -> Range<usize> {
        self.closing.descriptor.first_row as usize..self.rows
    }

    /// Zeroes `vector` from this row to the end of the domain.
    pub fn zero_from(&self, row: usize, vector: &Buffer) -> Result<()> {
        vector.zero(row * size_of::<Limbs>(), (self.domain - row) * size_of::<Limbs>())
    }

    fn launch(
        &self,
        region: &ResidentRegion,
        descriptor: &Buffer,
        repeats: usize,
        Values { wide, bitmap }: Values,
        vector: &Buffer,
        row_use: RowUse,
    ) -> Result<()> {
        let (number, scalars) = match row_use {
            RowUse::Store => (0u32, None),
            RowUse::Multiply => (1, None),
            RowUse::BeginScalar(scalars) => (2, Some(scalars)),
            RowUse::FinishScalar(scalars) => (3, Some(scalars)),
        };
        let Descriptor { rows, long_row_count, .. } = region.descriptor;
        for (kernel, threads) in [("short_rows", rows as usize), ("long_rows", long_row_count as usize * ROW_LANES)] {
            let grid = Grid::covering(threads, THREADS).rows(repeats);
            launch!(self.gpu, kernel, grid, descriptor, &self.coefficients, bitmap, wide, number, vector, scalars)?;
        }
        Ok(())
    }
}
