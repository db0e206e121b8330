//! Hashes that show a template and a compact witness to be the circuit's own rows and values.
//! A prover and a test set-up that shared a wrong template would still agree with each other.

use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use ff::Field;
use sha2::{Digest, Sha256};

use super::{Fr, Place, Slot, Template, Witness, to_limbs};
use crate::failure::Result;

#[derive(Debug, PartialEq, Eq)]
pub struct Fingerprint {
    /// Without the closing rows.
    pub rows: usize,
    pub inputs: usize,
    pub aux: usize,
    /// Over every term of A, B and C, row by row.
    pub row_hash: String,
    /// Over the variables that the `a` and `b` vectors have bases for.
    pub density_hash: String,
    /// Over the value of every variable.
    pub witness_hash: String,
}

impl Fingerprint {
    /// Streams the circuit's gadgets; it must have its values.
    pub fn of_circuit(circuit: impl Circuit<Fr>) -> Result<Self> {
        let mut stream = Stream::default();
        stream.push_variable(true, Fr::ONE);
        circuit.synthesize(&mut stream).map_err(|error| failure!(Input, "cannot run the circuit: {error}"))?;
        let Stream { mut hashes, mut appears } = stream;
        appears[0].iter_mut().for_each(|matrices| matrices[0] = true);
        for matrix in 0..2 {
            for (variables, kind) in appears.iter().zip([Index::Input, Index::Aux]) {
                (0..variables.len()).filter(|&i| variables[i][matrix]).for_each(|i| hashes.dense(matrix, kind(i)));
            }
        }
        Ok(hashes.finish())
    }

    /// Expands the template in full.
    pub fn of_template(template: &Template, witness: &Witness) -> Self {
        let mut hashes = Hashes::default();
        let layout = template.layout();
        let mut bit_names = vec![0; layout.bitmap_bytes() * 8];
        let mut wide_names = vec![0; layout.wide_bytes() / 32];
        for section in template.sections() {
            for (is_input, slots) in [(true, &section.subcircuit.inputs), (false, &section.subcircuit.aux)] {
                for slot in slots.iter().map(|&slot| section.resolve(slot)) {
                    let name = number(hashes.variable(is_input, witness.value(slot)));
                    match slot.place() {
                        Place::Bit(index) => bit_names[index] = name,
                        Place::Wide(index) | Place::Outside(index) => wide_names[index] = name,
                    }
                }
            }
        }
        let variable = |slot: Slot| {
            let name = match slot.place() {
                Place::Bit(index) => bit_names[index],
                Place::Wide(index) | Place::Outside(index) => wide_names[index],
            };
            if name & 1 == 1 { Index::Input(name as usize / 2) } else { Index::Aux(name as usize / 2) }
        };
        for section in template.preamble().sections().chain(template.blocks().sections()) {
            for row in 0..section.subcircuit.rows() {
                for matrix in &section.subcircuit.matrices {
                    let terms = matrix.row(row).iter();
                    hashes.row(terms.map(|term| {
                        (variable(section.resolve(term.slot)), template.coefficients[term.coefficient as usize])
                    }));
                }
            }
        }
        for (matrix, query) in [&template.a, &template.b].into_iter().enumerate() {
            (0..query.len()).for_each(|base| hashes.dense(matrix, variable(query.slot(base))));
        }
        hashes.finish()
    }
}

fn number(variable: Index) -> u32 {
    match variable {
        Index::Input(index) => index as u32 * 2 + 1,
        Index::Aux(index) => index as u32 * 2,
    }
}

#[derive(Default)]
struct Hashes {
    matrix_rows: usize,
    /// Inputs, then aux variables.
    counts: [usize; 2],
    values: [Sha256; 2],
    rows: Sha256,
    density: Sha256,
}

impl Hashes {
    fn variable(&mut self, is_input: bool, value: Fr) -> Index {
        let kind = usize::from(!is_input);
        self.values[kind].update(bytemuck::bytes_of(&to_limbs(value)));
        self.counts[kind] += 1;
        [Index::Input, Index::Aux][kind](self.counts[kind] - 1)
    }

    fn row(&mut self, terms: impl Iterator<Item = (Index, Fr)>) {
        for (variable, coefficient) in terms {
            self.rows.update(number(variable).to_le_bytes());
            self.rows.update(bytemuck::bytes_of(&to_limbs(coefficient)));
        }
        self.rows.update(u32::MAX.to_le_bytes());
        self.matrix_rows += 1;
    }

    fn dense(&mut self, matrix: usize, variable: Index) {
        self.density.update(bytemuck::bytes_of(&[matrix as u32, number(variable)]));
    }

    fn finish(self) -> Fingerprint {
        let [inputs, aux] = self.values;
        let text = |hash: Sha256| format!("{:x}", hash.finalize());
        Fingerprint {
            rows: self.matrix_rows / 3,
            inputs: self.counts[0],
            aux: self.counts[1],
            row_hash: text(self.rows),
            density_hash: text(self.density),
            witness_hash: text(aux.chain_update(inputs.finalize())),
        }
    }
}

#[derive(Default)]
struct Stream {
    hashes: Hashes,
    /// For each input, then each aux variable: whether A, B and C read it.
    appears: [Vec<[bool; 3]>; 2],
}

impl Stream {
    fn push_variable(&mut self, is_input: bool, value: Fr) -> Variable {
        self.appears[usize::from(!is_input)].push([false; 3]);
        Variable::new_unchecked(self.hashes.variable(is_input, value))
    }

    fn push_row(&mut self, matrix: usize, row: &LinearCombination<Fr>) {
        let terms = row.iter().filter(|(_, value)| !value.is_zero_vartime());
        self.hashes.row(terms.map(|(variable, &value)| {
            match variable.get_unchecked() {
                Index::Input(index) => self.appears[0][index][matrix] = true,
                Index::Aux(index) => self.appears[1][index][matrix] = true,
            }
            (variable.get_unchecked(), value)
        }));
    }
}

impl ConstraintSystem<Fr> for Stream {
    type Root = Self;

    fn alloc<F: FnOnce() -> Result<Fr, SynthesisError>, A, AR>(
        &mut self,
        _: A,
        value: F,
    ) -> Result<Variable, SynthesisError> {
        Ok(self.push_variable(false, value()?))
    }

    fn alloc_input<F: FnOnce() -> Result<Fr, SynthesisError>, A, AR>(
        &mut self,
        _: A,
        value: F,
    ) -> Result<Variable, SynthesisError> {
        Ok(self.push_variable(true, value()?))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, a: LA, b: LB, c: LC)
    where
        LA: FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
        LB: FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
        LC: FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
    {
        let rows = [a(LinearCombination::zero()), b(LinearCombination::zero()), c(LinearCombination::zero())];
        rows.iter().enumerate().for_each(|(matrix, row)| self.push_row(matrix, row));
    }

    fn push_namespace<NR, N>(&mut self, _: N) {}

    fn pop_namespace(&mut self) {}

    fn get_root(&mut self) -> &mut Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::r1cs::toy::Toy;
    use crate::r1cs::witness_from_gadgets;

    #[test]
    fn each_hash_notices_its_own_kind_of_change() {
        let toy = Toy::new(1, 2);
        let mut template = toy.template();
        let upstream = Fingerprint::of_circuit(toy.clone()).unwrap();
        let other_witness = witness_from_gadgets(Toy::new(2, 2), &template).unwrap();
        let ours = Fingerprint::of_template(&template, &other_witness);
        assert_eq!((&ours.row_hash, &ours.density_hash), (&upstream.row_hash, &upstream.density_hash));
        assert_ne!(ours.witness_hash, upstream.witness_hash);

        template.coefficients[1] += Fr::ONE;
        template.b.body.swap(0, 1);
        let ours = Fingerprint::of_template(&template, &other_witness);
        assert_ne!(ours.row_hash, upstream.row_hash);
        assert_ne!(ours.density_hash, upstream.density_hash);
    }
}
