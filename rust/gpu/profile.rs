//! Times the work of a partition kernel by kernel, on random data and without parameter files. The bases' logarithms
//! are known, so each MSM's result is checked too.

use std::time::{Duration, Instant};

use std::ops::Range;

use blstrs::{G1Projective, G2Projective};
use ff::Field;
use rand::SeedableRng;
use rayon::prelude::*;

use super::GpuMultiples;
use super::bases::{Destination, to_hessian};
use super::bucket_memory::BucketMemory;
use super::coordinates::Coordinates;
use super::device::{Buffer, Gpu, KernelTimes};
use super::ntt::RoundTrip;
use super::windows::Terms;
use super::{bases, scalars};
use crate::failure::Result;
use crate::groth16::setup::{CHUNK, Multiples, window_width};
use crate::groth16::{Encoding, Point};
use crate::r1cs::Fr;

/// As in a 32 GiB PoRep, a streamed quotient comes in this many pieces, and a wide sum is this many times shorter.
const PIECES: usize = 16;
const WIDE_FRACTION: usize = 64;

pub struct Measurement {
    pub name: &'static str,
    /// The better of two runs.
    pub time: Duration,
    /// From one more run, which waits for each kernel.
    pub kernels: KernelTimes,
}

pub struct Data {
    size: usize,
    quotient: Msm<G1Projective>,
    wide_sum: Msm<G2Projective>,
    /// One piece of bases, as a prepared file has them.
    affine: Buffer,
    values: Buffer,
}

struct Msm<P> {
    terms: Terms,
    bases: Buffer,
    scalars: Buffer,
    expected: P,
}

impl<P: Point> Msm<P> {
    fn new(
        gpu: &Gpu,
        logarithms: &[Fr],
        scalars: &[Fr],
        encoded: impl Fn(Range<usize>) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        let nonzero = scalars.par_iter().filter(|scalar| !scalar.is_zero_vartime()).count();
        Ok(Self {
            terms: Terms { pieces: 1, longest: scalars.len(), nonzero },
            bases: bases::load::<P>(gpu, Coordinates::of_msm_in::<P>(), scalars.len(), encoded)?,
            scalars: scalars::upload(gpu, scalars)?,
            expected: P::generator() * logarithms.par_iter().zip(scalars).map(|(a, b)| a * b).sum::<Fr>(),
        })
    }

    fn check(&self, memory: &BucketMemory, pieces: usize) -> Result<()> {
        let count = self.terms.longest;
        let longest = count.div_ceil(pieces);
        let terms = Terms { pieces, longest, ..self.terms };
        let sum: P = memory.msm_by(&memory.plan::<P>(terms).groups, terms, self.bases.at(0), &self.scalars, count)?;
        require!(sum == self.expected, Device, "the MSM's result is wrong");
        Ok(())
    }
}

impl Data {
    pub fn random(gpu: &Gpu, size: usize) -> Result<Self> {
        let (logarithms, mut scalars) = (random(size, 1), random(size, 2));
        let multiples = GpuMultiples::new(gpu, window_width(size))?;
        let g1 = |points: Range<usize>| multiples.g1(&logarithms[points], Encoding::Standard);
        let g2 = |points: Range<usize>| multiples.g2(&logarithms[points], Encoding::Standard);
        let wide_sum = Msm::new(gpu, &logarithms, &scalars[..size.div_ceil(WIDE_FRACTION)], g2)?;
        // A third of a prepared PoRep's quotient is zero.
        scalars.iter_mut().step_by(3).for_each(|scalar| *scalar = Fr::ZERO);
        Ok(Self {
            size,
            quotient: Msm::new(gpu, &logarithms, &scalars, g1)?,
            wide_sum,
            affine: bases::load::<G1Projective>(gpu, Coordinates::Xyzz, size.div_ceil(PIECES), g1)?,
            values: gpu.copy_of(&logarithms.par_iter().map(Fr::to_bytes_le).collect::<Vec<_>>())?,
        })
    }

    /// `gpu` must be the card that holds the data, but may have another build of the kernels.
    pub fn measure(&self, gpu: &Gpu) -> Result<Vec<Measurement>> {
        let with_memory = |name, run: &dyn Fn(&BucketMemory) -> Result<()>| {
            time(gpu, name, |gpu| BucketMemory::new(gpu, self.size).map(|memory| move || run(&memory)))
        };
        let converted = gpu.allocate(self.affine.bytes())?;
        let convert = |memory: &BucketMemory| {
            let to = Destination::natural(converted.at(0));
            (0..PIECES).try_for_each(|_| to_hessian(&memory.gpu, &self.affine, to, &memory.scratch(0)))
        };
        Ok(vec![
            with_memory("the quotient's MSM", &|memory| self.quotient.check(memory, 1))?,
            with_memory("the same in pieces", &|memory| self.quotient.check(memory, PIECES))?,
            with_memory("converting those pieces", &convert)?,
            with_memory("a wide sum over G2", &|memory| self.wide_sum.check(memory, 1))?,
            time(gpu, "two NTTs", |gpu| {
                let derivative = RoundTrip::derivative(gpu, self.size, Fr::ONE)?;
                Ok(move || derivative.run(&self.values))
            })?,
        ])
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
    for _ in 0..2 {
        let began = Instant::now();
        run().and_then(|()| gpu.driver.synchronize())?;
        time = time.min(began.elapsed());
    }
    drop(run);
    let timed = gpu.clone().timed();
    prepare(&timed)?()?;
    Ok(Measurement { name, time, kernels: timed.take_times() })
}
