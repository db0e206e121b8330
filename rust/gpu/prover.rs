//! A circuit on a card, and its tasks cut into steps.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use blstrs::{G1Projective, G2Projective};

use super::buckets::Buckets;
use super::device::{Buffer, Gpu};
use super::msm::Windows;
use super::quotient::Quotient;
use super::vectors::{self, WitnessVector};
use crate::failure::Result;
use crate::groth16::{Backend, DeviceReport, MAX_BATCH, ParamFile, Prover, Sums, Task, Vector, Work};
use crate::r1cs::{Layout, Limbs, Template, Witness};

/// The card idles while the engine is asked what comes next, so short steps run together.
const SHORTEST_STEP: Duration = Duration::from_millis(60);

impl Backend for Gpu {
    fn report(&self) -> Result<DeviceReport> {
        self.driver.report()
    }

    fn load(&self, template: &Arc<Template>, params: &Path) -> Result<Box<dyn Prover>> {
        let file = ParamFile::open(params, template)?;
        let (domain, layout) = (template.domain(), template.layout());
        let longest = Vector::OF_WITNESS.iter().map(|&vector| file.len(vector)).fold(domain, usize::max);

        // Scratch memory comes first, so that a card that is too small says so at once.
        let scalars = self.allocate(longest * size_of::<Limbs>())?;
        let witness = self.allocate(layout.bytes())?;
        let bitmaps = self.allocate(MAX_BATCH * layout.bitmap_bytes())?;
        let (buckets, quotient) = (Buckets::new(self, longest)?, Quotient::new(self, template)?);
        let DeviceReport { total_bytes, free_bytes, .. } = self.report()?;
        let fits = total_bytes == 0 || file.bytes() <= free_bytes;
        require!(
            fits,
            Memory,
            "the parameters take {} MiB, and the card has {} MiB left after scratch memory",
            file.bytes() >> 20,
            free_bytes >> 20
        );

        let h = vectors::read(self, &file, Vector::H, Some(domain.ilog2()))?;
        let load = |&vector: &Vector| WitnessVector::load(self, &file, vector, vector.query(template));
        let vectors = Vector::OF_WITNESS.iter().map(load).collect::<Result<_>>()?;
        let (witness, bitmaps) = (Cached::new(witness), Cached::new(bitmaps));
        let (gpu, steps, sums) = (self.clone(), VecDeque::new(), Vec::new());
        Ok(Box::new(GpuProver {
            gpu,
            domain,
            layout,
            h,
            vectors,
            quotient,
            buckets,
            scalars,
            witness,
            bitmaps,
            steps,
            sums,
        }))
    }
}

/// A buffer that remembers whose bytes it holds, since neighbouring tasks share witnesses.
struct Cached {
    buffer: Buffer,
    holds: Vec<u64>,
}

impl Cached {
    fn new(buffer: Buffer) -> Self {
        Self { buffer, holds: Vec::new() }
    }

    fn fill(&mut self, witnesses: &[Arc<Witness>], part: fn(&Witness) -> &[u8]) -> Result<()> {
        let ids: Vec<u64> = witnesses.iter().map(|witness| witness.id()).collect();
        if self.holds != ids {
            self.holds.clear();
            for (index, bytes) in witnesses.iter().map(|witness| part(witness)).enumerate() {
                self.buffer.upload(index * bytes.len(), bytes)?;
            }
            self.holds = ids;
        }
        Ok(())
    }
}

enum Step {
    Quotient(usize),
    WideScalars(Vector),
    Msm(Vector, Windows),
    BitSums(Vector, Range<usize>),
}

struct GpuProver {
    gpu: Gpu,
    domain: usize,
    layout: Layout,
    /// In bit-reversed order, as the quotient's coefficients are.
    h: Buffer,
    vectors: Vec<WitnessVector>,
    quotient: Quotient,
    buckets: Buckets,
    /// Those of the MSM in hand.
    scalars: Buffer,
    witness: Cached,
    bitmaps: Cached,
    steps: VecDeque<Step>,
    sums: Vec<Sums>,
}

impl Prover for GpuProver {
    fn start(&mut self, Task { work, witnesses }: Task) -> Result<()> {
        require!(
            witnesses.iter().all(|witness| witness.layout() == self.layout),
            Internal,
            "a witness is for another circuit"
        );
        match work {
            Work::BitSums { .. } => self.bitmaps.fill(&witnesses, Witness::bitmap)?,
            _ => self.witness.fill(&witnesses, Witness::bytes)?,
        }
        self.sums = vec![Sums::default(); witnesses.len()];
        self.steps = match work {
            Work::Quotient => (0..Quotient::STEPS).map(Step::Quotient).chain(self.msm_steps(Vector::H)).collect(),
            Work::WideSums => {
                let steps = |vector| std::iter::once(Step::WideScalars(vector)).chain(self.msm_steps(vector));
                Vector::OF_WITNESS.into_iter().flat_map(steps).collect()
            }
            Work::BitSums { vector, bases } => [Step::BitSums(vector, bases)].into(),
        };
        Ok(())
    }

    fn step(&mut self) -> Result<Option<Vec<Sums>>> {
        let began = Instant::now();
        while let Some(step) = self.steps.pop_front() {
            let parts = self.run(step)?;
            self.gpu.driver.synchronize()?;
            self.sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
            if began.elapsed() > SHORTEST_STEP {
                break;
            }
        }
        if !self.steps.is_empty() {
            return Ok(None);
        }
        for (kernel, (launches, time)) in self.gpu.take_times() {
            tracing::trace!(kernel, launches, ms = time.as_secs_f64() * 1e3, "kernel time");
        }
        Ok(Some(std::mem::take(&mut self.sums)))
    }
}

impl GpuProver {
    fn vector(&self, vector: Vector) -> &WitnessVector {
        &self.vectors[vector as usize - 1]
    }

    fn msm_bases(&self, vector: Vector) -> (&Buffer, usize) {
        match vector {
            Vector::H => (&self.h, self.domain),
            _ => (&self.vector(vector).wide().bases, self.vector(vector).wide().len),
        }
    }

    fn msm_steps(&self, vector: Vector) -> impl Iterator<Item = Step> + use<> {
        let plan = if vector == Vector::B2 { Buckets::plan::<G2Projective> } else { Buckets::plan::<G1Projective> };
        plan(&self.buckets, self.msm_bases(vector).1).into_iter().map(move |windows| Step::Msm(vector, windows))
    }

    /// What the step adds to each witness's sums, if anything.
    fn run(&self, step: Step) -> Result<Vec<Sums>> {
        match step {
            Step::Quotient(step) => self
                .quotient
                .step(step, &self.witness.buffer, &self.scalars, &self.buckets.scratch)
                .map(|()| Vec::new()),
            Step::WideScalars(vector) => {
                self.vector(vector).wide_scalars(&self.witness.buffer, &self.scalars).map(|()| Vec::new())
            }
            Step::Msm(vector, windows) => {
                let ((bases, count), scalars) = (self.msm_bases(vector), self.scalars.at(0));
                Ok(vec![match vector {
                    Vector::B2 => Sums::of_g2(self.buckets.msm_part(windows, bases.at(0), scalars, count)?),
                    _ => Sums::of_g1(vector, self.buckets.msm_part(windows, bases.at(0), scalars, count)?),
                }])
            }
            Step::BitSums(vector, range) => {
                let (bases, bitmaps, bytes, count) =
                    (self.vector(vector), &self.bitmaps.buffer, self.layout.bitmap_bytes(), self.sums.len());
                Ok(match vector {
                    Vector::B2 => bases
                        .bit_sums(&self.buckets, range, bitmaps, bytes, count)?
                        .into_iter()
                        .map(Sums::of_g2)
                        .collect(),
                    _ => bases
                        .bit_sums(&self.buckets, range, bitmaps, bytes, count)?
                        .into_iter()
                        .map(|sum| Sums::of_g1(vector, sum))
                        .collect(),
                })
            }
        }
    }
}
