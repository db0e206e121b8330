//! One of a template's matrices on the card, and its evaluation by `cuda/rows.cuh`.

use std::borrow::Cow;

use bytemuck::{Pod, Zeroable};

use super::device::{Address, Buffer, Gpu, Grid, launch};
use crate::failure::Result;
use crate::r1cs::{Layout, Limbs, Matrix, Region, Template, to_limbs};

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
    arrays: [Address; 4],
    numbers: [u32; 8],
}

struct ResidentRegion {
    descriptor: Buffer,
    _arrays: [Buffer; 4],
    rows: usize,
    long_rows: usize,
    repeats: usize,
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
        let numbers = [
            rows,
            long_rows.len(),
            region.outside_per_repeat(),
            region.first_row,
            region.first_bit,
            extent.padded_bits(),
            region.first_wide,
            extent.wide,
        ];
        let descriptor = Descriptor {
            arrays: arrays.each_ref().map(|array| array.at(0)),
            numbers: numbers.map(|number| number as u32),
        };
        Ok(Self {
            descriptor: gpu.copy_of(&[descriptor])?,
            _arrays: arrays,
            rows,
            long_rows: long_rows.len(),
            repeats: region.repeats,
        })
    }
}

pub struct Rows {
    gpu: Gpu,
    coefficients: Buffer,
    regions: Vec<ResidentRegion>,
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
        let regions = template.regions().into_iter().map(|region| ResidentRegion::new(gpu, region, &matrix(region)));
        Ok(Self {
            gpu: gpu.clone(),
            coefficients: gpu.copy_of(&coefficients)?,
            regions: regions.collect::<Result<_>>()?,
            layout: template.layout(),
            rows: template.rows(),
            domain: template.domain(),
        })
    }

    /// The domain's rows past the circuit's are zero in `vector`, and have no scalars.
    pub fn evaluate(&self, witness: &Buffer, vector: &Buffer, row_use: RowUse) -> Result<()> {
        vector.zero(self.rows * size_of::<Limbs>(), (self.domain - self.rows) * size_of::<Limbs>())?;
        let (number, scalars) = match row_use {
            RowUse::Store => (0u32, None),
            RowUse::Multiply => (1, None),
            RowUse::BeginScalar(scalars) => (2, Some(scalars)),
            RowUse::FinishScalar(scalars) => (3, Some(scalars)),
        };
        let coefficients = &self.coefficients;
        let bitmap = witness.at(self.layout.wide_bytes());
        for region in &self.regions {
            for (kernel, threads) in [("short_rows", region.rows), ("long_rows", region.long_rows * ROW_LANES)] {
                let grid = Grid::covering(threads, THREADS).rows(region.repeats);
                launch!(
                    self.gpu,
                    kernel,
                    grid,
                    &region.descriptor,
                    coefficients,
                    bitmap,
                    witness,
                    number,
                    vector,
                    scalars
                )?;
            }
        }
        Ok(())
    }
}
