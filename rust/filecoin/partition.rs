//! What each kind of proof implements, so that a `Statement` can make its witnesses.

use super::upstream::UpstreamCircuit;
use crate::failure::Result;
use crate::r1cs::{Fr, Writer};

/// How a partition's witness follows from its vanilla proofs. Writing the preamble or a block checks everything
/// that its rows would enforce, so a witness that is written without an error satisfies the circuit.
pub(super) trait Partition: Send + Sync {
    fn blocks(&self) -> usize;

    /// The memory that its vanilla proofs take.
    fn bytes(&self) -> usize;

    fn write_preamble(&self, out: &mut Writer) -> Result<()>;

    /// What an error message calls a block. Consecutive blocks may have the same name.
    fn block_name(&self, block: usize) -> String {
        format!("challenge {block}")
    }

    /// `inputs` are the partition's public inputs.
    fn write_block(&self, block: usize, inputs: &[Fr], out: &mut Writer) -> Result<()>;

    /// Writes what the host's witness has of a block, and checks what it can without the rest. That is the whole block,
    /// unless the circuit has a solver.
    fn write_given(&self, block: usize, inputs: &[Fr], out: &mut Writer) -> Result<()> {
        self.write_block(block, inputs, out)
    }

    /// The same partition as upstream would prove it.
    fn upstream_circuit(&self) -> Result<UpstreamCircuit>;
}

pub(super) struct PartitionWithInputs {
    pub partition: Box<dyn Partition>,
    /// As upstream derives them, without the constant ONE.
    pub public_inputs: Vec<Fr>,
}
