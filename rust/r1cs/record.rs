//! Records a [`Template`] by running a circuit's own gadgets without values.

use std::mem::take;

use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use ff::Field;
use rustc_hash::FxHashMap;

use super::subcircuit::{Subcircuit, Term};
use super::{Fr, Limbs, Place, Slot, Template, to_limbs};
use crate::failure::Result;

/// What the gadgets call the variables that they constrain to 0 or 1.
const BIT_NAMES: [&str; 7] = ["boolean", "xor result", "and result", "and not result", "nor result", "ch", "maj"];

/// How a circuit repeats.
#[derive(Clone, Copy)]
pub struct Blocks {
    /// A block starts at a namespace whose name has this prefix, and lasts until the next such namespace.
    pub prefix: &'static str,
    /// How many namespaces enclose such a namespace.
    pub depth: usize,
    /// The blocks of the whole circuit. Only two are recorded, and the rest are taken to be like them.
    pub count: usize,
    pub stride: Stride,
}

/// Where a block reads bits of the preamble that differ from block to block, this gives their offset from the first
/// block's. It grows by `bits` from one block to the next within a group of `group_len` blocks, and by `group_bits`
/// from one group to the next.
#[derive(Clone, Copy)]
pub struct Stride {
    pub bits: usize,
    pub group_len: usize,
    pub group_bits: usize,
}

impl Stride {
    pub const fn even(bits: usize) -> Self {
        Self { bits, group_len: 1, group_bits: bits }
    }

    fn offset(self, block: usize) -> usize {
        block / self.group_len * self.group_bits + block % self.group_len * self.bits
    }
}

pub fn record(circuit: impl Circuit<Fr>, blocks: Blocks) -> Result<Template> {
    let mut recorder = Recorder::starting(blocks);
    match circuit.synthesize(&mut recorder) {
        Err(error) if !recorder.is_done => Err(failure!(Internal, "cannot record the circuit: {error}")),
        _ => recorder.finish(),
    }
}

struct Recorder {
    blocks: Blocks,
    depth: usize,
    coefficients: Vec<Fr>,
    coefficient_indices: FxHashMap<Limbs, u32>,
    /// Set once the first block has begun.
    preamble: Option<Subcircuit>,
    first_block: Option<Subcircuit>,
    current: Subcircuit,
    /// The inputs and aux variables allocated before the current subcircuit.
    inputs_before: usize,
    aux_before: usize,
    outside_indices: FxHashMap<Slot, usize>,
    outside_tables: Vec<Vec<Slot>>,
    flaw: Option<String>,
    /// A third block has begun. The next allocation fails, which ends the synthesis.
    is_done: bool,
}

impl Recorder {
    fn starting(blocks: Blocks) -> Self {
        let mut current = Subcircuit::default();
        let one = current.extent.allocate(true);
        current.inputs.push(one);
        Self {
            blocks,
            depth: 0,
            coefficients: vec![Fr::ONE],
            coefficient_indices: FxHashMap::from_iter([(to_limbs(Fr::ONE), 0)]),
            preamble: None,
            first_block: None,
            current,
            inputs_before: 0,
            aux_before: 0,
            outside_indices: FxHashMap::default(),
            outside_tables: Vec::new(),
            flaw: None,
            is_done: false,
        }
    }

    fn end_subcircuit(&mut self) {
        let mut subcircuit = take(&mut self.current);
        self.inputs_before += subcircuit.inputs.len();
        self.aux_before += subcircuit.aux.len();
        self.outside_indices.clear();
        subcircuit.matrices.iter_mut().for_each(|matrix| matrix.terms.shrink_to_fit());
        match (&self.preamble, &self.first_block) {
            (None, _) => self.preamble = Some(subcircuit),
            (_, None) => self.first_block = Some(subcircuit),
            (_, Some(first)) if *first != subcircuit => self.note_flaw("differs from the first"),
            _ => {}
        }
    }

    fn fail_if_done(&self) -> Result<(), SynthesisError> {
        if self.is_done { Err(SynthesisError::Unsatisfiable) } else { Ok(()) }
    }

    fn note_flaw(&mut self, flaw: &str) {
        self.flaw.get_or_insert(format!("block {} {flaw}", self.outside_tables.len() - 1));
    }

    fn slot_of(&mut self, variable: Variable) -> Slot {
        let (index, before, own, shared) = match variable.get_unchecked() {
            Index::Input(index) => {
                (index, self.inputs_before, &self.current.inputs, self.preamble.as_ref().map(|p| &p.inputs))
            }
            Index::Aux(index) => (index, self.aux_before, &self.current.aux, self.preamble.as_ref().map(|p| &p.aux)),
        };
        if index >= before {
            return own[index - before];
        }
        let Some(&slot) = shared.and_then(|slots| slots.get(index)) else {
            self.note_flaw("reads a variable of an earlier block");
            return Slot::new(Place::Bit(0));
        };
        let table = self.outside_tables.last_mut().expect("only a block has variables before it");
        Slot::new(Place::Outside(*self.outside_indices.entry(slot).or_insert_with(|| {
            table.push(slot);
            table.len() - 1
        })))
    }

    fn push_row(&mut self, matrix: usize, row: &LinearCombination<Fr>) {
        for (variable, &value) in row.iter().filter(|(_, value)| !value.is_zero_vartime()) {
            let slot = self.slot_of(variable);
            let coefficient = *self.coefficient_indices.entry(to_limbs(value)).or_insert_with(|| {
                self.coefficients.push(value);
                self.coefficients.len() as u32 - 1
            });
            self.current.matrices[matrix].terms.push(Term { slot, coefficient });
        }
        self.current.matrices[matrix].end_row();
    }

    fn finish(mut self) -> Result<Template> {
        self.end_subcircuit();
        if let Some(flaw) = self.flaw {
            return Err(failure!(Internal, "the circuit does not repeat: {flaw}"));
        }
        let Blocks { count, stride, .. } = self.blocks;
        let outside = match &self.outside_tables[..] {
            [first, second] => {
                let in_block = |block: usize| {
                    let offset = stride.offset(block);
                    first
                        .iter()
                        .zip(second)
                        .map(move |(slot, next)| slot.shifted(if slot == next { 0 } else { offset }, 0))
                };
                require!(
                    in_block(1).eq(second.iter().copied()),
                    Internal,
                    "the blocks' variables do not move by the stride"
                );
                (0..count).flat_map(in_block).collect()
            }
            tables => {
                require!(tables.len() == count, Internal, "{} blocks do not show how {count} would look", tables.len());
                tables.concat()
            }
        };
        let preamble = self.preamble.unwrap_or_default();
        let block = self.first_block.unwrap_or_default();
        Ok(Template::new(self.coefficients, preamble, block, count, outside))
    }
}

impl ConstraintSystem<Fr> for Recorder {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, name: A, _: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Fr, SynthesisError>,
        A: FnOnce() -> AR,
        AR: Into<String>,
    {
        self.fail_if_done()?;
        let slot = self.current.extent.allocate(BIT_NAMES.contains(&name().into().as_str()));
        self.current.aux.push(slot);
        Ok(Variable::new_unchecked(Index::Aux(self.aux_before + self.current.aux.len() - 1)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, _: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Fr, SynthesisError>,
        A: FnOnce() -> AR,
        AR: Into<String>,
    {
        self.fail_if_done()?;
        let slot = self.current.extent.allocate(false);
        self.current.inputs.push(slot);
        Ok(Variable::new_unchecked(Index::Input(self.inputs_before + self.current.inputs.len() - 1)))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, a: LA, b: LB, c: LC)
    where
        A: FnOnce() -> AR,
        AR: Into<String>,
        LA: FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
        LB: FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
        LC: FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
    {
        if self.is_done {
            return;
        }
        self.push_row(0, &a(LinearCombination::zero()));
        self.push_row(1, &b(LinearCombination::zero()));
        self.push_row(2, &c(LinearCombination::zero()));
    }

    fn push_namespace<NR: Into<String>, N: FnOnce() -> NR>(&mut self, name: N) {
        if self.depth == self.blocks.depth && name().into().starts_with(self.blocks.prefix) {
            self.is_done = self.outside_tables.len() == 2;
            if !self.is_done {
                self.end_subcircuit();
                self.outside_tables.push(Vec::new());
            }
        }
        self.depth += 1;
    }

    fn pop_namespace(&mut self) {
        self.depth -= 1;
    }

    fn get_root(&mut self) -> &mut Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::r1cs::toy::Toy;
    use crate::r1cs::{Fingerprint, witness_from_gadgets};

    #[test]
    fn two_blocks_extend_to_the_whole_circuit() {
        let whole = Toy::new(1, 5);
        let template = record(Toy::new(1, 2), whole.blocks()).unwrap();
        let witness = witness_from_gadgets(whole.clone(), &template).unwrap();
        assert_eq!(Fingerprint::of_template(&template, &witness), Fingerprint::of_circuit(whole).unwrap());
        assert_eq!(template.first_broken_row(&witness), None);
    }

    #[test]
    fn blocks_that_read_different_variables_need_their_stride() {
        let striding = |blocks| Toy { stride: 1, ..Toy::new(2, blocks) };
        let error = record(striding(4), Blocks { stride: Stride::even(0), ..striding(4).blocks() }).unwrap_err();
        assert!(error.message.contains("do not move by the stride"), "{error}");

        let template = striding(4).template();
        let witness = witness_from_gadgets(striding(4), &template).unwrap();
        assert_eq!(Fingerprint::of_template(&template, &witness), Fingerprint::of_circuit(striding(4)).unwrap());
    }

    #[test]
    fn a_circuit_without_blocks_is_all_preamble() {
        let toy = Toy::new(3, 2);
        let template = record(toy.clone(), Blocks { prefix: "no such namespace", count: 0, ..toy.blocks() }).unwrap();
        let witness = witness_from_gadgets(toy.clone(), &template).unwrap();
        assert_eq!(Fingerprint::of_template(&template, &witness), Fingerprint::of_circuit(toy).unwrap());
    }

    #[test]
    fn unequal_blocks_are_refused() {
        let error = record(Toy::new(4, 2), Blocks { prefix: "", ..Toy::new(4, 2).blocks() }).unwrap_err();
        assert!(error.message.contains("does not repeat"), "{error}");
    }

    #[test]
    fn a_false_statement_breaks_a_row() {
        let template = Toy::new(5, 2).template();
        let witness = witness_from_gadgets(Toy { lies: true, ..Toy::new(5, 2) }, &template).unwrap();
        assert!(template.first_broken_row(&witness).is_some());
    }
}
