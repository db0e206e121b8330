//! SnarkPack, which aggregates the proofs of a non-interactive PoRep's partitions into one, by bellperson.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bellperson::groth16::Proof;
use bellperson::groth16::aggregate::{
    AggregateProof, AggregateVersion, GenericSRS, ProverSRS, VerifierSRS, aggregate_proofs, verify_aggregate_proof,
};
use blstrs::Bls12;
use rand::rngs::OsRng;

use super::Statement;
use crate::failure::{Cause, Result, contain};
use crate::groth16::{Key, PROOF_BYTES};

/// An SRS has four vectors, each after its length. These are the sizes of their compressed points.
const POINT_BYTES: [usize; 4] = [48, 48, 96, 96];

pub struct Aggregator {
    prover: ProverSRS<Bls12>,
    verifier: VerifierSRS<Bls12>,
}

impl Aggregator {
    pub fn new(srs: &[u8], proofs: usize) -> Result<Self> {
        let padded = proofs.next_power_of_two();
        contain(Cause::Parameters, || {
            let needed = first_powers(srs, 2 * padded)
                .ok_or_else(|| failure!(Parameters, "it is too short for {padded} proofs"))?;
            let generic = GenericSRS::read(&mut &needed[..])
                .map_err(|error| failure!(Parameters, "not an inner-product SRS: {error}"))?;
            let (prover, verifier) = generic.specialize(padded);
            Ok(Self { prover, verifier })
        })
    }

    /// Fails unless the file is as long as its vectors' lengths say. It reads nothing else.
    pub fn require_complete(path: &Path) -> Result<()> {
        let name = path.display();
        let opened = File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
        let (size, file) = opened.map_err(|error| failure!(Parameters, "cannot read {name}: {error}"))?;
        let end = POINT_BYTES.into_iter().try_fold(0, |start: u64, point_bytes| {
            let mut len = [0; 4];
            file.read_exact_at(&mut len, start).ok()?;
            (len != [0; 4]).then(|| start + 4 + u64::from(u32::from_be_bytes(len)) * point_bytes as u64)
        });
        require!(end.is_some_and(|end| end <= size), Parameters, "{name} is unfinished: it has {size} bytes");
        Ok(())
    }

    /// Aggregates the partitions' proofs, and verifies the very bytes that it returns.
    pub fn aggregate(&self, statement: &Statement, transcript: &[u8], key: &Key, proofs: &[u8]) -> Result<Vec<u8>> {
        let attempt = || -> anyhow::Result<(Vec<u8>, bool)> {
            // The last partition repeats up to a power of two.
            let padded = (0..self.verifier.n).map(|index| index.min(statement.partitions() - 1));
            let proofs = padded
                .clone()
                .map(|index| Proof::read(&proofs[index * PROOF_BYTES..]))
                .collect::<Result<Vec<_>, _>>()?;
            let inputs: Vec<_> = padded.map(|index| statement.public_inputs(index).to_vec()).collect();
            let mut bytes = Vec::new();
            aggregate_proofs(&self.prover, transcript, &proofs, AggregateVersion::V2)?.write(&mut bytes)?;
            let aggregate = AggregateProof::read(&bytes[..])?;
            let accepted = verify_aggregate_proof(
                &self.verifier,
                &key.prepare(),
                OsRng,
                &inputs,
                &aggregate,
                transcript,
                AggregateVersion::V2,
            )?;
            Ok((bytes, accepted))
        };
        let (bytes, accepted) = attempt().map_err(|error| failure!(Internal, "cannot aggregate: {error:#}"))?;
        require!(
            accepted,
            Parameters,
            "the partitions verify but their aggregate does not: the inner-product SRS may be damaged"
        );
        Ok(bytes)
    }
}

/// A copy of the SRS with only the first `count` points of each of its four vectors. Decoding the whole file would
/// take minutes.
fn first_powers(mut srs: &[u8], count: usize) -> Option<Vec<u8>> {
    let mut needed = Vec::new();
    for point_bytes in POINT_BYTES {
        let len = u32::from_be_bytes(srs.split_off(..4)?.try_into().ok()?) as usize;
        needed.extend((count as u32).to_be_bytes());
        needed.extend(srs.split_off(..len * point_bytes)?.get(..count * point_bytes)?);
    }
    Some(needed)
}
