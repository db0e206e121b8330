//! A request of any kind that has been parsed, and from which witnesses can be made.

use rayon::prelude::*;

use super::CircuitId;
use super::partition::PartitionWithInputs;
use super::upstream::UpstreamCircuit;
use crate::failure::{Cause, Failure, Result, contain};
use crate::r1cs::{Fr, Layout, Witness, Writer};

const EXPLAINED_FAULTS: usize = 8;
/// For the spare room in a statement's lists, and for the record of its job.
const UNCOUNTED_BYTES: usize = 16 << 10;

pub struct Statement {
    pub circuit: CircuitId,
    pub(super) partitions: Vec<PartitionWithInputs>,
    /// If the partitions' proofs are to be aggregated, the bytes that SnarkPack includes in its Fiat-Shamir
    /// transcript.
    pub transcript: Option<[u8; 32]>,
}

impl Statement {
    /// The most memory that a request of this size takes until it has been parsed, the request included. A PoRep needs
    /// most: the request, a growing buffer for a `Phase1Out` that has escapes, and the string itself. The constant is
    /// for the public inputs, whose number the circuit decides.
    pub fn reading_bytes(request_bytes: usize) -> u64 {
        4 * request_bytes as u64 + (4 << 20)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> u64 {
        let bytes = |PartitionWithInputs { partition, public_inputs }: &PartitionWithInputs| {
            size_of::<PartitionWithInputs>()
                + size_of_val(&**partition)
                + partition.bytes()
                + public_inputs.capacity() * size_of::<Fr>()
        };
        (self.partitions.iter().map(bytes).sum::<usize>() + UNCOUNTED_BYTES) as u64
    }

    pub fn partitions(&self) -> usize {
        self.partitions.len()
    }

    pub fn public_inputs(&self, partition: usize) -> &[Fr] {
        &self.partitions[partition].public_inputs
    }

    pub fn upstream_circuit(&self, partition: usize) -> Result<UpstreamCircuit> {
        contain(Cause::Internal, || self.partitions[partition].partition.upstream_circuit())
    }

    /// Works on all the threads of the current pool, and stops soon after `is_cancelled` holds.
    pub fn witness(
        &self,
        partition: usize,
        layout: Layout,
        is_cancelled: &(dyn Fn() -> bool + Sync),
    ) -> Result<Witness> {
        Witness::build(layout, |writers| self.write(partition, writers, is_cancelled))
    }

    /// Finds the errors that making the witnesses would find, but allocates no witness.
    pub fn check(&self, is_cancelled: &(dyn Fn() -> bool + Sync)) -> Result<()> {
        let check = |partition: usize| {
            let mut writers: Vec<Writer> =
                (0..=self.partitions[partition].partition.blocks()).map(|_| Writer::default()).collect();
            self.write(partition, &mut writers, is_cancelled).err()
        };
        (0..self.partitions()).into_par_iter().find_map_first(check).map_or(Ok(()), Err)
    }

    /// Writes the preamble and the blocks in parallel. A failure names every one of them that is bad.
    fn write(&self, index: usize, writers: &mut [Writer], is_cancelled: &(dyn Fn() -> bool + Sync)) -> Result<()> {
        let PartitionWithInputs { partition, public_inputs } = &self.partitions[index];
        let write = |(position, out): (usize, &mut Writer)| {
            // The first writer is the preamble's.
            let block = position.checked_sub(1);
            let written = contain(Cause::Internal, || match block {
                _ if is_cancelled() => Ok(()),
                None => partition.write_preamble(out),
                Some(block) => partition.write_block(block, public_inputs, out),
            });
            written.err().map(|error| Fault { block_name: block.map(|block| partition.block_name(block)), error })
        };
        let faults: Vec<Fault> = writers.par_iter_mut().enumerate().filter_map(write).collect();
        require!(!is_cancelled(), Cancelled, "while making its witness");
        if faults.is_empty() {
            return Ok(());
        }
        if let Some(bug) = faults.iter().find(|fault| fault.error.cause == Cause::Internal) {
            return Err(bug.failure().within(format_args!("partition {index}")));
        }
        let failure = Failure::new(Cause::Input, describe(faults));
        Err(if self.partitions() == 1 { failure } else { failure.within(format_args!("partition {index}")) })
    }
}

/// Why a block or the preamble could not be written.
struct Fault {
    /// The preamble has no name.
    block_name: Option<String>,
    error: Failure,
}

impl Fault {
    fn failure(&self) -> Failure {
        self.block_name.iter().fold(self.error.clone(), Failure::within)
    }
}

/// Gives each block's name once, and the reason for only the first few.
fn describe(mut faults: Vec<Fault>) -> String {
    faults.dedup_by(|fault, earlier| fault.block_name == earlier.block_name);
    let mut parts: Vec<String> = faults.iter().take(EXPLAINED_FAULTS).map(|fault| fault.failure().message).collect();
    let others: Vec<String> = faults.into_iter().skip(EXPLAINED_FAULTS).filter_map(|fault| fault.block_name).collect();
    if !others.is_empty() {
        parts.push(format!("also bad: {}", others.join(", ")));
    }
    parts.join("; ")
}

#[cfg(test)]
impl Statement {
    /// One statement with the partitions of several, which must be of one circuit.
    pub fn joined(mut statements: impl Iterator<Item = Self>) -> Self {
        let mut joined = statements.next().unwrap();
        joined.partitions.extend(statements.flat_map(|statement| statement.partitions));
        joined
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filecoin::partition::Partition;

    /// Its first block is bad, and its second has a bug.
    struct Buggy;

    impl Partition for Buggy {
        fn blocks(&self) -> usize {
            2
        }

        fn bytes(&self) -> usize {
            0
        }

        fn write_preamble(&self, _: &mut Writer) -> Result<()> {
            Ok(())
        }

        fn write_block(&self, block: usize, _: &[Fr], _: &mut Writer) -> Result<()> {
            assert!(block == 0, "a bug");
            Err(failure!(Input, "a bad path"))
        }

        fn upstream_circuit(&self) -> Result<UpstreamCircuit> {
            Err(failure!(Internal, "it has none"))
        }
    }

    #[test]
    fn a_panic_in_a_witness_is_an_internal_error_even_beside_bad_input() {
        let partitions = vec![PartitionWithInputs { partition: Box::new(Buggy), public_inputs: Vec::new() }];
        let statement = Statement { circuit: "porep-2k".parse().unwrap(), partitions, transcript: None };
        assert_eq!(statement.check(&|| false), Err(failure!(Internal, "partition 0: challenge 1: panicked: a bug")));
    }
}
