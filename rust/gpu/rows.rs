//! A template's A and B on the card, and their evaluation by `cuda/rows.cuh`.

use bytemuck::{Pod, Zeroable};

use super::device::{Address, Buffer, Gpu, Grid, launch};
use crate::failure::Result;
use crate::r1cs::{Layout, Limbs, Region, Template, to_limbs};

const THREADS: usize = 128;
const LONG_ROW_TERMS: usize = 16;
const ROW_LANES: usize = 16;

/// The kernels' `Region`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Descriptor {
    arrays: [Address; 6],
    numbers: [u32; 8],
}

struct ResidentRegion {
    descriptor: Buffer,
    _arrays: [Buffer; 6],
    rows: usize,
    long_rows: usize,
    repeats: usize,
}

impl ResidentRegion {
    fn new(gpu: &Gpu, region: Region) -> Result<Self> {
        let ([a, b, _], rows, extent) = (&region.segment.matrices, region.segment.rows(), region.segment.extent);
        let is_long = |&row: &u32| a.row(row as usize).len() + b.row(row as usize).len() > LONG_ROW_TERMS;
        let long_rows: Vec<u32> = (0..rows as u32).filter(is_long).collect();
        let arrays = [
            gpu.copy_of(&a.starts)?,
            gpu.copy_of(&a.terms)?,
            gpu.copy_of(&b.starts)?,
            gpu.copy_of(&b.terms)?,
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
    pub fn bytes(template: &Template) -> usize {
        let of_region = |region: Region| {
            let [a, b, _] = &region.segment.matrices;
            // Each long row is listed, and has more than that many terms.
            a.bytes() + b.bytes() + size_of_val(region.outside) + 4 * (a.terms.len() + b.terms.len()) / LONG_ROW_TERMS
        };
        template.regions().map(of_region).iter().sum::<usize>() + size_of_val(&template.coefficients[..])
    }

    pub fn new(gpu: &Gpu, template: &Template) -> Result<Self> {
        let coefficients: Vec<Limbs> = template.coefficients.iter().copied().map(to_limbs).collect();
        Ok(Self {
            gpu: gpu.clone(),
            coefficients: gpu.copy_of(&coefficients)?,
            regions: template
                .regions()
                .into_iter()
                .map(|region| ResidentRegion::new(gpu, region))
                .collect::<Result<_>>()?,
            layout: template.layout(),
            rows: template.rows(),
            domain: template.domain(),
        })
    }

    /// Fills the domain with a and b or, without `b`, puts their product in `a`.
    pub fn evaluate(&self, witness: &Buffer, a: &Buffer, b: Option<&Buffer>) -> Result<()> {
        for vector in std::iter::once(a).chain(b) {
            vector.zero(self.rows * size_of::<Limbs>(), (self.domain - self.rows) * size_of::<Limbs>())?;
        }
        let bitmap = witness.at(self.layout.wide_bytes());
        for region in &self.regions {
            for (kernel, threads) in [("short_rows", region.rows), ("long_rows", region.long_rows * ROW_LANES)] {
                let grid = Grid::covering(threads, THREADS).rows(region.repeats);
                launch!(self.gpu, kernel, grid, &region.descriptor, &self.coefficients, bitmap, witness, a, b)?;
            }
        }
        Ok(())
    }
}
