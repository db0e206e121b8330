//! Makes a compact witness by running a circuit's own gadgets: slow, and so only for the toy circuit and as the
//! tests' reference.

use bellperson::Circuit;
use bellperson::ConstraintSystem;
use bellperson::util_cs::witness_cs::WitnessCS;
use ff::Field;

use super::{Fr, Place, Template, Witness};
use crate::failure::Result;

/// The witness is partial if the template has a solver.
pub fn witness_from_gadgets(circuit: impl Circuit<Fr>, template: &Template) -> Result<Witness> {
    let mut values = WitnessCS::<Fr>::new();
    circuit.synthesize(&mut values).map_err(|error| failure!(Input, "{error}"))?;
    let (mut inputs, mut aux) = (values.inputs_slice().iter(), values.aux_slice().iter());
    Witness::build(template.host_layout(), |writers| {
        for (index, (writer, section)) in writers.iter_mut().zip(template.sections()).enumerate() {
            let subcircuit = section.subcircuit;
            let (mut bits, mut wide) = (vec![false; subcircuit.extent.bits], vec![Fr::ZERO; subcircuit.extent.wide]);
            for (slot, &value) in subcircuit.inputs.iter().zip(&mut inputs).chain(subcircuit.aux.iter().zip(&mut aux)) {
                match slot.place() {
                    Place::Wide(at) => wide[at] = value,
                    Place::Bit(at) if value == Fr::ONE || value == Fr::ZERO => bits[at] = value == Fr::ONE,
                    place => return Err(failure!(Input, "{place:?} cannot hold {value}")),
                }
            }
            // ONE is already there.
            bits.into_iter().skip(usize::from(index == 0)).for_each(|bit| writer.bit(bit));
            match template.solver.as_ref().filter(|_| index > 0) {
                Some(solver) => solver.given.iter().for_each(|&variable| writer.wide(wide[variable as usize])),
                None => wide.into_iter().for_each(|value| writer.wide(value)),
            }
        }
        Ok(())
    })
}
