//! The passes of the four NTTs over G1, a chunk at a time.

use std::collections::BTreeSet;
use std::sync::Mutex;

use blstrs::G1Projective;
use ff::Field;
use rayon::prelude::*;

use super::overlap::overlapped;
use super::scratch::Area;
use super::steps::{Chunk, Step};
use super::{Phase, Preparation};
use crate::failure::Result;
use crate::groth16::{Msm, RawG1, bit_reversed, inverse, root_of_unity, to_raw};
use crate::r1cs::Fr;

fn inverse_root(order: usize) -> Fr {
    inverse(root_of_unity(order))
}

/// The stages of the NTT, from natural to bit-reversed order.
fn forward(chunk: Chunk) -> Vec<Step> {
    chunk.decimation_in_time(root_of_unity, Fr::ONE).into_iter().rev().collect()
}

impl Preparation<'_> {
    /// Does `work` for each chunk from `first` on, and records how many are done without a gap.
    pub(super) fn pass(&self, phase: Phase, first: usize, work: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
        let chunks = self.scratch.chunks();
        let undone = Mutex::new(BTreeSet::from_iter(first..=chunks));
        let finish = |chunk: usize| {
            let mut undone = undone.lock().expect("holders do not panic");
            undone.remove(&chunk);
            self.report(phase, 1.0 - (undone.len() - 1) as f64 / chunks as f64);
            self.record(phase as usize, *undone.first().expect("the end is never removed"))
        };
        overlapped(first..chunks, |chunk| work(chunk).and_then(|()| finish(chunk))).map(drop)
    }

    /// The first half of the bit-reversal permutation of h: h_k goes to the inner chunk whose number is the low
    /// bits of k, reversed.
    pub(super) fn deinterleave(&self, index: usize) -> Result<()> {
        let chunk = self.outer(index);
        let chunks = self.scratch.chunks();
        let first = index * chunk.len;
        let h = self.params.points::<G1Projective>(Msm::H, first..self.params.len(Msm::H).min(first + chunk.len))?;
        let width = chunk.len / chunks;
        let deinterleaved = |i: usize| {
            h.get(i % width * chunks + bit_reversed(i / width, chunks.ilog2())).map_or(RawG1::default(), to_raw)
        };
        self.scratch.write(Area::Outer, chunk, &(0..chunk.len).into_par_iter().map(deinterleaved).collect::<Vec<_>>())
    }

    /// Reads an inner chunk of h, and does the second half of the permutation within it.
    fn reversed_h(&self, chunk: Chunk) -> Result<Vec<RawG1>> {
        let deinterleaved = self.scratch.read(Area::Outer, chunk)?;
        Ok((0..chunk.len).into_par_iter().map(|i| deinterleaved[bit_reversed(i, chunk.len.ilog2())]).collect())
    }

    pub(super) fn inner_for_c(&self, index: usize) -> Result<()> {
        let chunk = self.inner(index);
        self.transform_into(Area::Inner, chunk, self.reversed_h(chunk)?, &self.ramp_and_inverse(chunk))
    }

    pub(super) fn outer_for_c(&self, index: usize) -> Result<()> {
        let chunk = self.outer(index);
        self.scratch.write(Area::ForC, chunk, &self.finish_inverse(chunk)?)
    }

    pub(super) fn inner_g(&self, index: usize) -> Result<()> {
        let chunk = self.inner(index);
        let steps = chunk.decimation_in_time(inverse_root, self.size_inverse());
        self.transform_into(Area::Inner, chunk, self.reversed_h(chunk)?, &steps)
    }

    /// Finishes g, and begins the NTT of a0 * g.
    pub(super) fn outer_g(&self, index: usize, is_shifted: &[bool]) -> Result<()> {
        let chunk = self.outer(index);
        let mut g = self.finish_inverse(chunk)?;
        for (first, points) in self.rows_of(chunk, &mut g) {
            self.draft.write(Msm::H, first, bytemuck::cast_slice(points))?;
        }
        let unshifted = g.par_iter_mut().enumerate().filter(|(i, _)| !is_shifted[chunk.vector_index(*i)]);
        unshifted.for_each(|(_, point)| *point = RawG1::default());
        self.transform_into(Area::Outer, chunk, g, &forward(chunk))
    }

    pub(super) fn inner_for_b(&self, index: usize) -> Result<()> {
        let chunk = self.inner(index);
        let steps: Vec<Step> = forward(chunk).into_iter().chain(self.ramp_and_inverse(chunk)).collect();
        self.transform_into(Area::Inner, chunk, self.scratch.read(Area::Outer, chunk)?, &steps)
    }

    /// Finishes D^T(a0 * g), and adds D(a0) * g.
    pub(super) fn outer_for_b(&self, index: usize, d_a0: &[Fr]) -> Result<()> {
        let chunk = self.outer(index);
        let mut both = self.finish_inverse(chunk)?;
        both.resize(2 * chunk.len, RawG1::default());
        let g = &mut both[chunk.len..];
        for (first, points) in self.rows_of(chunk, g) {
            self.draft.read(Msm::H, first, bytemuck::cast_slice_mut(points))?;
        }
        self.arithmetic
            .transform(g, &[Step::scale(chunk.strips().flat_map(|strip| &d_a0[strip]).copied().collect())])?;
        self.transform_into(Area::Outer, chunk, both, &[Step::Butterflies { gap: chunk.len }])
    }

    /// The ramp of bit-reversed coefficients, and the inner stages of the iNTT after it. The factor 1 / n of the
    /// ramp and that of the iNTT are both multiplied into the twiddles.
    fn ramp_and_inverse(&self, chunk: Chunk) -> Vec<Step> {
        let k = |i: usize| Fr::from(bit_reversed(chunk.vector_index(i), self.template.domain().ilog2()) as u64);
        let ramp = Step::scale((0..chunk.len).into_par_iter().map(k).collect());
        std::iter::once(ramp).chain(chunk.decimation_in_time(inverse_root, self.size_inverse().square())).collect()
    }

    /// The outer stages of the iNTT that the last inner pass began.
    fn finish_inverse(&self, chunk: Chunk) -> Result<Vec<RawG1>> {
        let mut points = self.scratch.read(Area::Inner, chunk)?;
        self.arithmetic.transform(&mut points, &chunk.decimation_in_time(inverse_root, Fr::ONE)).map(|()| points)
    }

    fn transform_into(&self, area: Area, chunk: Chunk, mut points: Vec<RawG1>, steps: &[Step]) -> Result<()> {
        self.arithmetic.transform(&mut points, steps)?;
        self.scratch.write(area, chunk, &points[..chunk.len])
    }

    /// Each strip's first row and its points, but for the domain's padding, where g has none.
    fn rows_of<'p>(&self, chunk: Chunk, points: &'p mut [RawG1]) -> impl Iterator<Item = (usize, &'p mut [RawG1])> {
        let rows = self.template.rows();
        let strips = chunk.strips().zip(points.chunks_mut(chunk.strip_len()));
        strips.map(move |(strip, points)| (strip.start, &mut points[..strip.end.min(rows).saturating_sub(strip.start)]))
    }

    fn inner(&self, index: usize) -> Chunk {
        Chunk::inner(index, self.scratch.chunk_len())
    }

    fn outer(&self, index: usize) -> Chunk {
        Chunk::outer(index, self.scratch.chunk_len(), self.scratch.chunks())
    }

    fn size_inverse(&self) -> Fr {
        inverse(Fr::from(self.template.domain() as u64))
    }
}
