//! l' = l + B^T for_b - C^T for_c, a section of the circuit at a time, where
//! for_b = D(a0) * g + D^T(a0 * g) and for_c = iNTT(ramp(h)).
//!
//! Most coefficients are 1 or -1. The back end multiplies by the others, and the host adds.

use std::ops::Range;

use blstrs::{G1Affine, G1Projective};
use ff::{BatchInvert, Field};
use group::Group;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::overlap::overlapped;
use super::scratch::Area;
use super::{Phase, Preparation, Step};
use crate::failure::Result;
use crate::groth16::{Msm, RawG1, from_raw, to_raw};
use crate::r1cs::{Fr, Place, Region, Slot};

/// A subcircuit's B and C, by columns: one for each input, then each aux variable, then each variable
/// outside it. Row i of C is row `rows + i`.
struct Columns {
    starts: Vec<usize>,
    terms: Vec<Term>,
}

#[derive(Clone, Copy, Default)]
struct Term {
    row: u32,
    coefficient: u32,
}

impl Columns {
    fn of(region: Region) -> Self {
        let subcircuit = region.subcircuit;
        let own = region.subcircuit.inputs.len() + region.subcircuit.aux.len();
        let index = |slot: Slot| match slot.place() {
            Place::Bit(index) => index,
            Place::Wide(index) => subcircuit.extent.bits + index,
            Place::Outside(index) => own + index,
        };
        let mut column_of: Vec<usize> = (0..own + region.outside_per_repeat()).collect();
        for (column, &slot) in subcircuit.inputs.iter().chain(&subcircuit.aux).enumerate() {
            column_of[index(slot)] = column;
        }
        let rows = subcircuit.matrices[1..].iter().flat_map(|matrix| (0..subcircuit.rows()).map(|row| matrix.row(row)));
        let terms = rows.zip(0..).flat_map(|(terms, row)| terms.iter().map(move |term| (term, row)));
        let terms = terms.map(|(term, row)| (column_of[index(term.slot)], Term { row, coefficient: term.coefficient }));

        // A counting sort. Each column's end moves down to its start.
        let mut starts = vec![0; column_of.len() + 1];
        terms.clone().for_each(|(column, _)| starts[column] += 1);
        (1..starts.len()).for_each(|column| starts[column] += starts[column - 1]);
        let mut sorted = vec![Term::default(); starts[column_of.len()]];
        for (column, term) in terms {
            starts[column] -= 1;
            sorted[starts[column]] = term;
        }
        Self { starts, terms: sorted }
    }

    /// Cuts some columns into ranges of at most `most` columns and terms, or of one longer column.
    fn cut(&self, mut columns: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let first = columns.start;
            let ends = self.starts.get(columns.start + 1..=columns.end)?;
            columns.start += ends.partition_point(|&end| end - self.starts[first] <= most).clamp(1, most);
            (first < columns.end).then_some(first..columns.start)
        })
    }
}

impl Preparation<'_> {
    pub(super) fn combine_l(&self) -> Result<()> {
        let preamble = self.template.preamble();
        let blocks = self.template.blocks();
        // What the blocks' rows add to l' for the preamble's variables. The preamble is done last, once these sums
        // are whole.
        let mut from_blocks = FxHashMap::<Slot, G1Projective>::default();
        let columns = Columns::of(blocks);
        for block in 0..blocks.repeats {
            let first_input = preamble.subcircuit.inputs.len() + block * blocks.subcircuit.inputs.len();
            let first_aux = preamble.subcircuit.aux.len() + block * blocks.subcircuit.aux.len();
            let outside =
                self.combine_section(blocks, block, &columns, first_input, first_aux, &FxHashMap::default())?;
            for (&slot, sum) in blocks.section(block).outside.iter().zip(outside) {
                *from_blocks.entry(slot).or_insert_with(G1Projective::identity) += sum;
            }
            self.report(Phase::CombineL, (block + 1) as f64 / (blocks.repeats + 1) as f64);
        }
        drop(columns);
        self.combine_section(preamble, 0, &Columns::of(preamble), 0, 0, &from_blocks).map(drop)
    }

    /// Writes l' for a section's own variables, whose numbers in the whole circuit start at `first_input` and
    /// `first_aux`. Returns what the section's rows add to l' for each variable outside the section.
    fn combine_section(
        &self,
        region: Region,
        repeat: usize,
        columns: &Columns,
        first_input: usize,
        first_aux: usize,
        from_others: &FxHashMap<Slot, G1Projective>,
    ) -> Result<Vec<G1Projective>> {
        let subcircuit = region.subcircuit;
        let first_row = region.section(repeat).first_row;
        let most = self.scratch.chunk_len();
        let mut rows = vec![RawG1::default(); 2 * subcircuit.rows()];
        let (for_b, for_c) = rows.split_at_mut(subcircuit.rows());
        self.scratch.read_range(Area::Outer, first_row, for_b)?;
        self.scratch.read_range(Area::ForC, first_row, for_c)?;
        for_c.par_iter_mut().for_each(|point| *point = to_raw(&-from_raw(*point)));

        let inputs = subcircuit.inputs.len();
        let own = inputs + subcircuit.aux.len();
        let write_columns = |range: Range<usize>| {
            let mut sums = self.sum_columns(columns, range.clone(), &rows)?;
            let (slots, first) = match range.start.checked_sub(inputs) {
                None => (&subcircuit.inputs[range.clone()], first_input + range.start),
                Some(aux) => {
                    let l =
                        self.params.points::<G1Projective>(Msm::L, first_aux + aux..first_aux + aux + range.len())?;
                    sums.par_iter_mut().zip(l).for_each(|(sum, l)| *sum += l);
                    (&subcircuit.aux[aux..][..range.len()], self.template.closing().subcircuit.rows() + first_aux + aux)
                }
            };
            sums.par_iter_mut()
                .zip(slots)
                .for_each(|(sum, slot)| from_others.get(slot).into_iter().for_each(|more| *sum += more));
            self.draft.write(Msm::L, first, bytemuck::cast_slice(&normalised(&sums)))
        };
        overlapped(columns.cut(0..inputs, most).chain(columns.cut(inputs..own, most)), write_columns)?;
        let outside = columns.cut(own..own + region.outside_per_repeat(), most);
        outside
            .map(|range| self.sum_columns(columns, range, &rows))
            .collect::<Result<Vec<_>>>()
            .map(|sums| sums.concat())
    }

    fn sum_columns(&self, columns: &Columns, range: Range<usize>, rows: &[RawG1]) -> Result<Vec<G1Projective>> {
        let first = columns.starts[range.start];
        let terms = &columns.terms[first..columns.starts[range.end]];
        let coefficient = |term: Term| self.template.coefficients[term.coefficient as usize];
        let minus_one = -Fr::ONE;
        let signed = |&term: &Term| {
            let point = rows[term.row as usize];
            if coefficient(term) == minus_one { to_raw(&-from_raw(point)) } else { point }
        };
        let mut points: Vec<RawG1> = terms.par_iter().map(signed).collect();

        let is_scaled = |&i: &usize| ![Fr::ONE, minus_one].contains(&coefficient(terms[i]));
        for indices in
            (0..terms.len()).into_par_iter().filter(is_scaled).collect::<Vec<_>>().chunks(self.scratch.chunk_len())
        {
            let (mut scaled, scalars): (Vec<RawG1>, Vec<Fr>) =
                indices.par_iter().map(|&i| (points[i], coefficient(terms[i]))).unzip();
            self.arithmetic.transform(&mut scaled, &[Step::scale(scalars)])?;
            indices.iter().zip(scaled).for_each(|(&i, point)| points[i] = point);
        }
        let sum = |column: usize| {
            let points = &points[columns.starts[column] - first..columns.starts[column + 1] - first];
            let mut points = points.iter().map(|&point| from_raw(point));
            let first = points.next().map_or(G1Projective::identity(), G1Projective::from);
            points.fold(first, |sum, point| sum + point)
        };
        Ok(range.into_par_iter().map(sum).collect())
    }
}

/// Converts Jacobian to affine coordinates by Montgomery's batch inversion. The inversion leaves the z of infinity
/// zero, which gives all zeros: the encoding of infinity.
fn normalised(points: &[G1Projective]) -> Vec<RawG1> {
    let mut affine = vec![RawG1::default(); points.len()];
    affine.par_chunks_mut(1024).zip(points.par_chunks(1024)).for_each(|(affine, points)| {
        let mut inverses: Vec<_> = points.iter().map(G1Projective::z).collect();
        inverses.iter_mut().batch_invert();
        for ((out, point), z_inverse) in affine.iter_mut().zip(points).zip(inverses) {
            let zz_inverse = z_inverse.square();
            *out = to_raw(&G1Affine::from_raw_unchecked(
                point.x() * zz_inverse,
                point.y() * zz_inverse * z_inverse,
                false,
            ));
        }
    });
    affine
}
