//! Times the transforms and the dense MSM kernel by kernel, on random data and without
//! parameter files. The bases' logarithms are known, so the MSM's result is checked too.

use std::time::{Duration, Instant};

use blstrs::G1Projective;
use ff::Field;
use group::Group;
use rand::SeedableRng;
use rayon::prelude::*;

use super::GpuMultiples;
use super::bucket_memory::BucketMemory;
use super::device::{Buffer, Gpu, KernelTimes};
use super::ntt::RoundTrip;
use super::{bases, scalars};
use crate::failure::Result;
use crate::groth16::Encoding;
use crate::groth16::setup::{CHUNK, Multiples, window_width};
use crate::r1cs::Fr;

pub struct Measurement {
    pub name: &'static str,
    /// The best of three runs.
    pub time: Duration,
    /// From one more run, which waits for each kernel.
    pub kernels: KernelTimes,
}

pub struct Data {
    size: usize,
    bases: Buffer,
    scalars: Buffer,
    expected: G1Projective,
    values: Buffer,
}

impl Data {
    pub fn random(gpu: &Gpu, size: usize) -> Result<Self> {
        let (logarithms, scalars) = (random(size, 1), random(size, 2));
        let expected = G1Projective::generator() * logarithms.par_iter().zip(&scalars).map(|(a, b)| a * b).sum::<Fr>();
        let multiples = GpuMultiples::new(gpu, window_width(size))?;
        let bases =
            bases::load::<G1Projective>(gpu, size, |points| multiples.g1(&logarithms[points], Encoding::Standard))?;
        let values = gpu.copy_of(&logarithms.par_iter().map(Fr::to_bytes_le).collect::<Vec<_>>())?;
        Ok(Self { size, bases, scalars: scalars::upload(gpu, &scalars)?, expected, values })
    }

    /// `gpu` must be the card that holds the data, but may have another build of the kernels.
    pub fn measure(&self, gpu: &Gpu) -> Result<Vec<Measurement>> {
        let size = self.size;
        let bases = self.bases.at(0);
        let scalars = &self.scalars;
        let msm = time(gpu, "MSM", |gpu| {
            let memory = BucketMemory::new(gpu, size)?;
            Ok(move || {
                let sum: G1Projective = memory.msm(bases, scalars, size)?;
                require!(sum == self.expected, Device, "the MSM's result is wrong");
                Ok(())
            })
        })?;
        let transforms = time(gpu, "two NTTs", |gpu| {
            let derivative = RoundTrip::derivative(gpu, size, Fr::ONE)?;
            Ok(move || derivative.run(&self.values))
        })?;
        Ok(vec![msm, transforms])
    }
}

fn random(size: usize, seed: u64) -> Vec<Fr> {
    let mut values = vec![Fr::ZERO; size];
    values.par_chunks_mut(CHUNK).enumerate().for_each(|(piece, values)| {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed << 32 | piece as u64);
        values.fill_with(|| Fr::random(&mut rng));
    });
    values
}

fn time<Run: Fn() -> Result<()>>(
    gpu: &Gpu,
    name: &'static str,
    prepare: impl Fn(&Gpu) -> Result<Run>,
) -> Result<Measurement> {
    let run = prepare(gpu)?;
    let mut time = Duration::MAX;
    for _ in 0..3 {
        let began = Instant::now();
        run().and_then(|()| gpu.driver.synchronize())?;
        time = time.min(began.elapsed());
    }
    drop(run);
    let timed = gpu.clone().timed();
    prepare(&timed)?()?;
    Ok(Measurement { name, time, kernels: timed.take_times() })
}
