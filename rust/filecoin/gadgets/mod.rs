//! The values that upstream's gadgets allocate, in their order, without their constraints.
//! `outrigger dev audit` and the tests hold them to upstream's, bit for bit.

pub mod path;
pub mod poseidon;
pub mod sha256;

use crate::r1cs::{Fr, Writer};

/// A field element's 255 bits, lowest first.
pub fn unpack(out: &mut Writer, value: Fr) {
    let limbs: [u64; 4] = bytemuck::cast(value.to_bytes_le());
    limbs.into_iter().zip([64, 64, 64, 63]).for_each(|(limb, count)| out.bits(limb, count));
}

/// A private variable, and its copy among the public inputs.
pub fn public(out: &mut Writer, value: Fr) {
    out.wide(value);
    out.wide(value);
}
