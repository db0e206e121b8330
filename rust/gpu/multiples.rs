//! Multiples of the generators for test set-ups, with `cuda/fixed_base.cuh`.

use std::sync::Mutex;

use blstrs::{G1Projective, G2Projective};

use super::bases;
use super::coordinates::Coordinates;
use super::device::{Buffer, Gpu, Grid, launch};
use crate::failure::Result;
use crate::groth16::setup::{CHUNK, Multiples, window_table};
use crate::groth16::{Encoding, Point};
use crate::r1cs::{Fr, Limbs, to_limbs};

pub struct GpuMultiples {
    gpu: Gpu,
    width: u32,
    g1_table: Buffer,
    g2_table: Buffer,
    memory: Mutex<Memory>,
}

struct Memory {
    input: Buffer,
    output: Buffer,
}

impl GpuMultiples {
    pub fn new(gpu: &Gpu, width: u32) -> Result<Self> {
        Ok(Self {
            gpu: gpu.clone(),
            width,
            g1_table: bases::upload::<G1Projective>(gpu, Coordinates::Xyzz, &window_table::<G1Projective>(width))?,
            g2_table: bases::upload::<G2Projective>(gpu, Coordinates::Xyzz, &window_table::<G2Projective>(width))?,
            memory: Mutex::new(Memory {
                input: gpu.allocate(CHUNK * size_of::<Limbs>())?,
                output: gpu.allocate(CHUNK * G2Projective::BYTES)?,
            }),
        })
    }

    fn multiply<P: Point>(&self, table: &Buffer, scalars: &[Fr], encoding: Encoding) -> Result<Vec<u8>> {
        let limbs: Vec<Limbs> = scalars.iter().copied().map(to_limbs).collect();
        // Touched before the lock is taken, so that the card does not wait for page faults.
        let mut points = vec![1; limbs.len() * P::BYTES];
        let Memory { input, output } = &*self.memory.lock().expect("holders do not panic");
        input.upload(0, &limbs)?;
        let grid = Grid::covering(limbs.len(), 128);
        let kernel = format!("multiples_{}", P::GROUP);
        let is_standard = encoding == Encoding::Standard;
        launch!(self.gpu, &kernel, grid, table, self.width, input, limbs.len(), is_standard, output)?;
        self.gpu.driver.download(output.at(0), &mut points)?;
        Ok(points)
    }
}

impl Multiples for GpuMultiples {
    fn g1(&self, scalars: &[Fr], encoding: Encoding) -> Result<Vec<u8>> {
        self.multiply::<G1Projective>(&self.g1_table, scalars, encoding)
    }

    fn g2(&self, scalars: &[Fr], encoding: Encoding) -> Result<Vec<u8>> {
        self.multiply::<G2Projective>(&self.g2_table, scalars, encoding)
    }
}
