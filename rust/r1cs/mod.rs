//! Constraint systems in which a repeated block is stored only once, and witnesses in which a boolean variable
//! takes one bit. Any other variable is called wide, and takes a whole field element.

mod audit;
mod gadget_witness;
mod plain_array;
mod query;
mod record;
mod slot;
mod solver;
mod subcircuit;
mod template;
pub mod toy;
mod witness;

pub use audit::Fingerprint;
pub use gadget_witness::witness_from_gadgets;
pub use query::Query;
pub use record::{Blocks, Stride, record};
pub use slot::{Place, Slot};
pub use solver::{BrokenBlocks, Solver, Unknown};
pub use subcircuit::{Matrix, Region, Section};
pub use template::Template;
pub use witness::{Layout, Witness, Writer};

pub type Fr = blstrs::Scalar;

/// A field element as it lies in memory, here and on the GPU: in Montgomery form.
pub type Limbs = [u64; 4];

pub fn to_limbs(value: Fr) -> Limbs {
    blst::blst_fr::from(value).l
}

pub fn from_limbs(l: Limbs) -> Fr {
    blst::blst_fr { l }.into()
}
