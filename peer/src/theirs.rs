//! bellperson's side: parameters resident, and one partition at a time with the whole machine.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::mpsc;
use std::time::Instant;

use anyhow::{anyhow, ensure};
use bellperson::groth16::{self, VerifyingKey};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use filecoin_proofs::{DefaultTreeHasher, MerkleTreeTrait, SectorShape2KiB, SectorShape32GiB};
use filecoin_proofs_api::seal::SealCommitPhase1Output;
use storage_proofs_core::parameter_cache::{parameter_id, verifying_key_id};

use crate::partitions;
use crate::stopwatch::STOPWATCH;

/// In seconds.
pub struct Timing {
    pub synthesis: f64,
    /// From the end of synthesis to the proof, less the time that it takes to free the witness.
    pub proving: f64,
}

/// One partition of each request. Every proof is verified.
pub fn prove(requests: &[Vec<u8>], param_cache: &Path) -> anyhow::Result<Vec<Timing>> {
    let outputs = requests.iter().map(|request| partitions::parse_phase1(request)).collect::<Result<Vec<_>, _>>()?;
    match u64::from(outputs[0].registered_proof.sector_size()) {
        2048 => prove_shaped::<SectorShape2KiB>(outputs, param_cache),
        _ => prove_shaped::<SectorShape32GiB>(outputs, param_cache),
    }
}

#[cfg(feature = "cuda")]
fn load(path: &Path) -> std::io::Result<groth16::SuprasealParameters<Bls12>> {
    groth16::SuprasealParameters::new(path.into())
}

#[cfg(not(feature = "cuda"))]
fn load(path: &Path) -> std::io::Result<groth16::Parameters<Bls12>> {
    groth16::Parameters::read(BufReader::new(File::open(path)?), false)
}

fn prove_shaped<Tree: 'static + MerkleTreeTrait<Hasher = DefaultTreeHasher>>(
    outputs: Vec<SealCommitPhase1Output>,
    param_cache: &Path,
) -> anyhow::Result<Vec<Timing>> {
    let name = outputs[0].registered_proof.circuit_identifier()?;
    let key = VerifyingKey::<Bls12>::read(BufReader::new(File::open(param_cache.join(verifying_key_id(&name)))?))?;
    let key = groth16::prepare_verifying_key(&key);
    let params = load(&param_cache.join(parameter_id(&name)))?;
    STOPWATCH.start()?;

    let prove = |index: usize, output, hold: Hold| {
        let partitions::Partition { circuit, inputs } = partitions::pick::<Tree>(output, index)?;
        let proof = groth16::create_random_proof(Held { circuit, hold }, &params, &mut rand::rngs::OsRng)?;
        ensure!(groth16::verify_proof(&key, &proof, &inputs)?, "bellperson's proof {index} does not verify");
        STOPWATCH.take()
    };
    // Synthesis takes minutes, so the partitions are synthesised in parallel. Each then waits for its turn, so that
    // nothing else runs while its proving is timed. Without a GPU the waiting threads would starve the pool that
    // proving needs, so there the partitions go one at a time; their synthesis is short.
    let side_by_side = if cfg!(feature = "cuda") { outputs.len() } else { 1 };
    let mut outputs = outputs.into_iter().enumerate().peekable();
    let mut timings = Vec::new();
    while outputs.peek().is_some() {
        std::thread::scope(|scope| {
            let start = |(index, output)| {
                let (synthesized, synthesis) = mpsc::channel();
                let (release, released) = mpsc::channel();
                let prove = &prove;
                (synthesis, release, scope.spawn(move || prove(index, output, Hold { synthesized, released })))
            };
            let started: Vec<_> = outputs.by_ref().take(side_by_side).map(start).collect();
            let syntheses: Vec<_> = started.iter().map(|(synthesis, ..)| synthesis.recv()).collect();
            for ((_, release, thread), synthesis) in started.into_iter().zip(syntheses) {
                drop(release);
                let proving = thread.join().map_err(|_| anyhow!("bellperson panicked"))??;
                timings.push(Timing { synthesis: synthesis?, proving });
            }
            anyhow::Ok(())
        })?;
    }
    Ok(timings)
}

struct Hold {
    synthesized: mpsc::Sender<f64>,
    /// Dropping the other end lets the proof go on.
    released: mpsc::Receiver<()>,
}

/// A circuit that reports the time of its synthesis, and then waits.
struct Held<C> {
    circuit: C,
    hold: Hold,
}

impl<C: Circuit<Scalar>> Circuit<Scalar> for Held<C> {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let began = Instant::now();
        self.circuit.synthesize(cs)?;
        if self.hold.synthesized.send(began.elapsed().as_secs_f64()).is_ok() {
            let _ = self.hold.released.recv();
        }
        Ok(())
    }
}
