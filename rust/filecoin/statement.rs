//! A request of any kind that has been parsed, and from which witnesses can be made.

use rayon::prelude::*;

use super::CircuitId;
use super::partition::PartitionWithInputs;
use super::upstream::UpstreamCircuit;
use crate::failure::{Cause, Failure, Result, contain};
use crate::r1cs::{Fr, Layout, Template, Witness, Writer};

const EXPLAINED_FAULTS: usize = 8;
/// For the spare room in a statement's lists, and for the record of its job.
const UNCOUNTED_BYTES: usize = 16 << 10;

type IsCancelled<'a> = &'a (dyn Fn() -> bool + Sync);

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

    /// The whole witness. This and the methods below work on all the threads of the current pool, and stop soon after
    /// `is_cancelled` holds. A failure names every block of its partition that is bad.
    pub fn witness(&self, partition: usize, layout: Layout, is_cancelled: IsCancelled) -> Result<Witness> {
        Witness::build(layout, |writers| self.write(partition, Scope::Whole, writers, is_cancelled))
    }

    /// The witness that a back end takes, which is partial if the circuit has a solver.
    pub fn host_witness(&self, partition: usize, template: &Template, is_cancelled: IsCancelled) -> Result<Witness> {
        Witness::build(template.host_layout(), |writers| self.write(partition, Scope::Given, writers, is_cancelled))
    }

    /// Finds the errors that making the whole witnesses would find, but allocates none.
    pub fn check(&self, is_cancelled: IsCancelled) -> Result<()> {
        self.check_all(Scope::Whole, is_cancelled)
    }

    /// The same for the host's witnesses.
    pub fn check_given(&self, is_cancelled: IsCancelled) -> Result<()> {
        self.check_all(Scope::Given, is_cancelled)
    }

    /// Checks only these blocks, which a back end has called broken. It fails, and names them, if all of them are bad.
    pub fn confirm(&self, partition: usize, blocks: &[usize], is_cancelled: IsCancelled) -> Result<()> {
        let fault = |&block| self.write_one(partition, Some(block), Scope::Whole, &mut Writer::default(), is_cancelled);
        let faults: Option<Vec<Fault>> = blocks.par_iter().map(fault).collect();
        self.verdict(partition, faults.unwrap_or_default(), is_cancelled)
    }

    fn check_all(&self, scope: Scope, is_cancelled: IsCancelled) -> Result<()> {
        let check = |partition: usize| self.dry_run(partition, scope, is_cancelled).err();
        (0..self.partitions()).into_par_iter().find_map_first(check).map_or(Ok(()), Err)
    }

    fn dry_run(&self, partition: usize, scope: Scope, is_cancelled: IsCancelled) -> Result<()> {
        let blocks = self.partitions[partition].partition.blocks();
        self.write(partition, scope, &mut (0..=blocks).map(|_| Writer::default()).collect::<Vec<_>>(), is_cancelled)
    }

    /// Writes the preamble and the blocks in parallel.
    fn write(&self, partition: usize, scope: Scope, writers: &mut [Writer], is_cancelled: IsCancelled) -> Result<()> {
        // The first writer is the preamble's.
        let write = |(position, out): (usize, &mut Writer)| {
            self.write_one(partition, position.checked_sub(1), scope, out, is_cancelled)
        };
        let faults: Vec<Fault> = writers.par_iter_mut().enumerate().filter_map(write).collect();
        // No back end will see this request, so the host must find its other bad blocks.
        if !faults.is_empty() && scope == Scope::Given && self.circuit.has_solver() {
            self.dry_run(partition, Scope::Whole, is_cancelled)?;
        }
        self.verdict(partition, faults, is_cancelled)
    }

    /// Writes a block, or else the preamble.
    fn write_one(
        &self,
        index: usize,
        block: Option<usize>,
        scope: Scope,
        out: &mut Writer,
        is_cancelled: IsCancelled,
    ) -> Option<Fault> {
        let PartitionWithInputs { partition, public_inputs } = &self.partitions[index];
        let written = contain(Cause::Internal, || match (block, scope) {
            _ if is_cancelled() => Ok(()),
            (None, _) => partition.write_preamble(out),
            (Some(block), Scope::Whole) => partition.write_block(block, public_inputs, out),
            (Some(block), Scope::Given) => partition.write_given(block, public_inputs, out),
        });
        written.err().map(|error| Fault { block_name: block.map(|block| partition.block_name(block)), error })
    }

    fn verdict(&self, index: usize, faults: Vec<Fault>, is_cancelled: IsCancelled) -> Result<()> {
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

/// Which of a block's values are written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Whole,
    /// Those of the host's witness.
    Given,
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

    /// A PoSt's circuit with only its first blocks, whose witnesses are small.
    pub fn short_template(&self, blocks: usize) -> Template {
        super::post::template(self.circuit, blocks).unwrap()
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
