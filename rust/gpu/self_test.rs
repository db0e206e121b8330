//! The test that a card passes before it gets any work. It launches every kernel that proving will use on that card, so
//! that a miscompiled one is found at once.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;

use blstrs::{G1Projective, G2Projective};
use ff::Field;

use super::bucket_memory::BucketMemory;
use super::coordinates::Coordinates;
use super::device::Gpu;
use super::windows::{Terms, Windows};
use super::{Card, GpuMultiples, bases, scalars};
use crate::backend::driver::{Driven, SMALL_SEGMENT_BYTES};
use crate::backend::{Bases, CacheMemory, Needs, Placement, WorkspaceSize};
use crate::failure::{Cause, Result};
use crate::files;
use crate::groth16::prepared::{Draft, Origin};
use crate::groth16::setup::{self, Output};
use crate::groth16::{Basis, COSET, Key, Point, Segments, Source, inverse, powers};
use crate::r1cs::toy::Toy;
use crate::r1cs::{Fr, Template, witness_from_gadgets};

/// A piece of this many terms in this many windows needs both levels of the sort.
const PIECE_LEN: usize = 1 << 12;
const WINDOWS: u32 = 29;
/// The second piece is added to buckets that are not empty.
const MSM_SIZE: usize = 2 * PIECE_LEN;
const BUCKET_MEMORY_BYTES: usize = 32 << 20;

impl Gpu {
    pub fn self_test(&self) -> Result<()> {
        require!(self.msm_is_right::<G1Projective>()?, Device, "the card failed its self-test, in an MSM over G1");
        require!(self.msm_is_right::<G2Projective>()?, Device, "the card failed its self-test, in an MSM over G2");
        let multiples = GpuMultiples::new(self, setup::window_width(0))?;
        let resident = |needs: &Needs| needs.place(u64::MAX).expect("any circuit fits");
        let streamed =
            |needs: &Needs| Placement { workspace: WorkspaceSize::Compact(needs.workspace.least_compact), resident: 0 };
        self.prove_toy(&multiples, Basis::Coefficient, resident)?;
        self.prove_toy(&multiples, Basis::Evaluation, streamed)
    }

    /// Point i is i + 1 times the generator.
    fn msm_is_right<P: Point>(&self) -> Result<bool> {
        let points = std::iter::successors(Some(P::generator()), |point| Some(*point + P::generator()));
        let points: Vec<P::Affine> = points.take(MSM_SIZE).map(|point| point.to_affine()).collect();
        let scalars: Vec<Fr> = powers(Fr::ONE, inverse(COSET)).take(MSM_SIZE).collect();
        let expected = P::generator() * scalars.iter().zip(1..).map(|(scalar, i)| scalar * Fr::from(i)).sum::<Fr>();

        let bases = bases::upload::<P>(self, Coordinates::of_msm_in::<P>(), &points)?;
        let memory = BucketMemory::within(self, self.allocate(BUCKET_MEMORY_BYTES)?);
        let scalars = scalars::upload(self, &scalars)?;
        let groups = Windows::covering(WINDOWS, WINDOWS, true);
        Ok(memory.msm_by::<P>(
            &groups,
            Terms { pieces: 2, longest: PIECE_LEN, nonzero: MSM_SIZE },
            bases.at(0),
            &scalars,
            MSM_SIZE,
        )? == expected)
    }

    /// Makes test parameters for the toy circuit and a batch of two proofs from them, by the engine's route.
    fn prove_toy(&self, multiples: &GpuMultiples, basis: Basis, place: impl Fn(&Needs) -> Placement) -> Result<()> {
        let toys = [1, 2].map(|seed| Toy::new(seed, 2));
        let template = Arc::new(toys[0].template().with_solver());
        let witnesses = toys.into_iter().map(|toy| witness_from_gadgets(toy, &template).map(Arc::new));
        let witnesses = witnesses.collect::<Result<Vec<_>>>()?;

        let file =
            files::anonymous("self-test").map_err(|error| failure!(Memory, "no file for a self-test: {error}"))?;
        let source = Source { basis, path: PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd())) };
        let key = write_parameters(&template, multiples, &file, &source)?;
        let segments = Segments::new(&template, basis, SMALL_SEGMENT_BYTES);
        let cache = Arc::new(CacheMemory::new(SMALL_SEGMENT_BYTES, segments.count())?);

        let card = Card::new(self)?;
        let mut driven = Driven::with_cache(&card, &template, Bases { source, segments }, cache, 0)?;
        // The card has made the parameters itself and the toys are sound, so a bad point or block is its fault too.
        let sums =
            driven.place(place(&driven.needs)).and_then(|_| driven.sums(&witnesses)).map_err(|error| {
                match error.cause {
                    Cause::Parameters | Cause::Input => {
                        failure!(Device, "the card failed its self-test: {}", error.message)
                    }
                    _ => error,
                }
            })?;
        for (witness, sums) in witnesses.iter().zip(&sums) {
            let inputs: Vec<Fr> = template.host_inputs()[1..].iter().map(|&slot| witness.value(slot)).collect();
            require!(
                key.accepts(&key.assemble(sums), &inputs),
                Device,
                "the card failed its self-test: a proof is wrong"
            );
        }
        Ok(())
    }
}

fn write_parameters(template: &Template, multiples: &GpuMultiples, file: &File, source: &Source) -> Result<Key> {
    let key = match source.basis {
        Basis::Coefficient => setup::write(template, multiples, Output::Params(file), &|_| ())?,
        Basis::Evaluation => {
            let draft = Draft::new(file, &source.path, template)?;
            let key = setup::write(template, multiples, Output::Prepared(&draft), &|_| ())?;
            draft.finish(Origin { key: [0; 16], params: [0; 16] }).map(|()| key)?
        }
    };
    Key::parse(&key).map_err(|error| failure!(Device, "the card failed its self-test: {}", error.message))
}
