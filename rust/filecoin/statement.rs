//! A request, read and ready to prove. Every kind of proof takes this one route.

use rayon::prelude::*;

use super::CircuitId;
use super::partition::Partition;
use super::upstream::UpstreamCircuit;
use crate::failure::{Cause, Failure, Result, contain};
use crate::r1cs::{Fr, Layout, Witness, Writer};

const EXPLAINED_FAULTS: usize = 8;

pub struct Statement {
    pub circuit: CircuitId,
    /// Each with its public inputs as upstream derives them, less ONE.
    pub(super) partitions: Vec<(Box<dyn Partition>, Vec<Fr>)>,
    /// Set if the partitions' proofs are to be aggregated: what the aggregate is bound to.
    pub transcript: Option<[u8; 32]>,
}

impl Statement {
    pub fn partitions(&self) -> usize {
        self.partitions.len()
    }

    pub fn public_inputs(&self, partition: usize) -> &[Fr] {
        &self.partitions[partition].1
    }

    pub fn upstream_circuit(&self, partition: usize) -> Result<UpstreamCircuit> {
        contain(Cause::Internal, || self.partitions[partition].0.upstream_circuit())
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

    /// Finds the faults that making the witnesses would, without their memory.
    pub fn check(&self, is_cancelled: &(dyn Fn() -> bool + Sync)) -> Result<()> {
        let check = |partition: usize| {
            let mut writers: Vec<Writer> =
                (0..=self.partitions[partition].0.blocks()).map(|_| Writer::default()).collect();
            self.write(partition, &mut writers, is_cancelled).err()
        };
        (0..self.partitions()).into_par_iter().find_map_first(check).map_or(Ok(()), Err)
    }

    /// A failure names every bad subcircuit of the partition.
    fn write(&self, index: usize, writers: &mut [Writer], is_cancelled: &(dyn Fn() -> bool + Sync)) -> Result<()> {
        let (partition, inputs) = &self.partitions[index];
        let fault = |(subcircuit, out): (usize, &mut Writer)| {
            let block = subcircuit.checked_sub(1);
            let written = contain(Cause::Internal, || match block {
                _ if is_cancelled() => Ok(()),
                None => partition.write_preamble(out),
                Some(block) => partition.write_block(block, inputs, out),
            });
            written.err().map(|error| (block.map(|block| partition.block_name(block)), error))
        };
        let mut faults: Vec<(Option<String>, Failure)> = writers.par_iter_mut().enumerate().filter_map(fault).collect();
        require!(!is_cancelled(), Cancelled, "while making its witness");
        if let Some((block_name, bug)) = faults.iter().find(|(_, error)| error.cause == Cause::Internal) {
            return Err(block_name.iter().fold(bug.clone(), Failure::within).within(format_args!("partition {index}")));
        }
        // Each place is named once, and only the first few get their reason.
        faults.dedup_by(|(block_name, _), (earlier, _)| block_name == earlier);
        let others: Vec<String> =
            faults.iter().skip(EXPLAINED_FAULTS).filter_map(|(block_name, _)| block_name.clone()).collect();
        let explain = |(block_name, error): (Option<String>, Failure)| {
            block_name.into_iter().fold(error, Failure::within).message
        };
        let mut faults: Vec<String> = faults.into_iter().take(EXPLAINED_FAULTS).map(explain).collect();
        faults.extend((!others.is_empty()).then(|| format!("also bad: {}", others.join(", "))));
        let failure = Failure::new(Cause::Input, faults.join("; "));
        match (faults.len(), self.partitions()) {
            (0, _) => Ok(()),
            (_, 1) => Err(failure),
            _ => Err(failure.within(format_args!("partition {index}"))),
        }
    }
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

    /// Its first block is bad, and its second has a bug.
    struct Buggy;

    impl Partition for Buggy {
        fn blocks(&self) -> usize {
            2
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
        let partitions = vec![(Box::new(Buggy) as _, Vec::new())];
        let statement = Statement { circuit: "porep-2k".parse().unwrap(), partitions, transcript: None };
        assert_eq!(statement.check(&|| false), Err(failure!(Internal, "partition 0: challenge 1: panicked: a bug")));
    }
}
