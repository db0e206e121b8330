//! The arithmetic in G1 for preparing parameters, with `cuda/transform.cuh`.

use std::sync::Mutex;

use blstrs::G1Projective;
use ff::Field;
use rayon::prelude::*;

use super::bases::{Destination, to_hessian};
use super::bucket_memory::BucketMemory;
use super::device::{Buffer, Gpu, Grid, launch};
use super::order::Order;
use super::scalars;
use crate::failure::Result;
use crate::groth16::RawG1;
use crate::groth16::prepare::{PointArithmetic, Step};
use crate::r1cs::{Fr, Limbs, to_limbs};

const THREADS: usize = 128;

pub struct GpuArithmetic {
    gpu: Gpu,
    memory: Mutex<Memory>,
}

struct Memory {
    points: Buffer,
    /// The scalars as they are uploaded.
    scalars: Buffer,
    /// The same scalars in the layout that an MSM reads.
    arranged: Buffer,
    bucket_memory: BucketMemory,
}

impl GpuArithmetic {
    /// An upper bound on the card's memory that this needs for the longest chunk, CUDA's own included.
    pub const MOST_BYTES: u64 = 3 << 30;

    /// Runs each kernel once, so that a lack of memory is reported before any work is done.
    pub fn new(gpu: &Gpu, chunk_len: usize) -> Result<Self> {
        let memory = Memory {
            points: gpu.allocate(2 * chunk_len * size_of::<RawG1>())?,
            scalars: gpu.allocate(chunk_len * size_of::<Limbs>())?,
            arranged: gpu.allocate(scalars::bytes(chunk_len))?,
            bucket_memory: BucketMemory::new(gpu, chunk_len)?,
        };
        let arithmetic = Self { gpu: gpu.clone(), memory: Mutex::new(memory) };
        let mut points = [RawG1::default(); 2];
        arithmetic.transform(&mut points, &[Step::scale(vec![Fr::ONE]), Step::Butterflies { gap: 1 }])?;
        arithmetic.msm(&points, &[Fr::ONE; 2]).map(|_| arithmetic)
    }
}

impl PointArithmetic for GpuArithmetic {
    fn transform(&self, points: &mut [RawG1], steps: &[Step]) -> Result<()> {
        // The scalars are converted before the lock is taken, so that another thread can use the card meanwhile.
        let limbs_of = |step: &Step| match step {
            Step::Scale { scalars, .. } => scalars.par_iter().copied().map(to_limbs).collect(),
            Step::Butterflies { .. } => Vec::new(),
        };
        let limbs: Vec<Vec<Limbs>> = steps.iter().map(limbs_of).collect();
        let gpu = &self.gpu;
        let count = points.len();
        let memory = self.memory.lock().expect("holders do not panic");
        memory.points.upload(0, points)?;
        for (step, limbs) in steps.iter().zip(&limbs) {
            match *step {
                Step::Scale { repeat, .. } => {
                    memory.scalars.upload(0, limbs)?;
                    let grid = Grid::covering(count, THREADS);
                    launch!(gpu, "scale_points", grid, &memory.points, count, &memory.scalars, limbs.len(), repeat)
                }
                Step::Butterflies { gap } => {
                    launch!(gpu, "point_butterflies", Grid::covering(count / 2, THREADS), &memory.points, count, gap)
                }
            }?;
        }
        gpu.driver.download(memory.points.at(0), bytemuck::cast_slice_mut(points))
    }

    fn msm(&self, points: &[RawG1], scalars: &[Fr]) -> Result<G1Projective> {
        let canonical: Vec<[u8; 32]> = scalars.par_iter().map(Fr::to_bytes_le).collect();
        let memory = self.memory.lock().expect("holders do not panic");
        let bases = &memory.points.slice(0, size_of_val(points));
        bases.upload(0, points)?;
        to_hessian(&self.gpu, bases, Destination::natural(bases.at(0)), &memory.bucket_memory.scratch(0))?;
        memory.scalars.upload(0, &canonical)?;
        scalars::arrange(&self.gpu, &memory.scalars, &(0..canonical.len()), Order::Natural, &memory.arranged)?;
        memory.bucket_memory.msm(bases.at(0), &memory.arranged, points.len())
    }
}
