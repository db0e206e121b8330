//! A circuit's bases in the host's memory, and the sums over them.

use std::ops::Range;
use std::sync::Arc;

use blstrs::{G1Projective, G2Projective};
use ff::Field;
use rayon::prelude::*;

use super::msm::Points;
use super::{quotient, steps};
use crate::failure::Result;
use crate::groth16::{BaseFile, Basis, Msm, PerMsm, Piece, Source, Sums};
use crate::r1cs::{Fr, Place, Template, Witness};

/// The bases of one read, where a whole file is read.
const READ_BASES: usize = 1 << 14;
/// The windows of all four MSMs together, at WinningPoSt's size.
const MAX_WINDOWS: usize = 80;
/// A window has about one bucket for 16 terms, and a bucket of G1 takes 241 bytes.
const BUCKET_BYTES_PER_ROW: usize = 16;

pub struct HostBases {
    template: Arc<Template>,
    source: Source,
    h: Points<G1Projective>,
    l: Points<G1Projective>,
    a: Points<G1Projective>,
    b: Points<G2Projective>,
}

impl HostBases {
    /// The bases, and the scratch memory of one MSM at a time: four vectors of the domain's size, and two for its terms.
    pub(super) fn bytes(template: &Template, basis: Basis) -> u64 {
        let bases: usize = Msm::ALL.iter().map(|msm| msm.len(template, basis) * msm.point_bytes()).sum();
        (bases + 6 * template.domain() * size_of::<Fr>()) as u64
    }

    /// What [`Self::all_sums`] takes beside the bases: the terms of all four MSMs, and a window's buckets on each thread.
    pub fn working_bytes(domain: usize, threads: usize) -> u64 {
        (domain * (4 * size_of::<Fr>() + threads.min(MAX_WINDOWS) * BUCKET_BYTES_PER_ROW)) as u64
    }

    /// Every point is infinity until it is loaded.
    pub(super) fn new(template: &Arc<Template>, source: Source) -> Result<Self> {
        let lengths = PerMsm::new(|msm| msm.len(template, source.basis));
        Ok(Self {
            template: template.clone(),
            source,
            h: Points::new(lengths.h)?,
            l: Points::new(lengths.l)?,
            a: Points::new(lengths.a)?,
            b: Points::new(lengths.b)?,
        })
    }

    /// Loads all of a file. Only the calling thread waits for the disk.
    pub fn read(template: &Arc<Template>, file: &BaseFile) -> Result<Self> {
        let mut bases = Self::new(template, file.source())?;
        for piece in Msm::ALL.into_iter().flat_map(|msm| Piece { msm, points: 0..file.len(msm) }.cut(READ_BASES)) {
            let mut bytes = vec![0; piece.bytes()];
            file.stream(&piece, &mut bytes, |_| ())?;
            bases.load(&piece, &bytes)?;
        }
        Ok(bases)
    }

    /// `bytes` are the piece's in the file.
    pub(super) fn load(&mut self, piece: &Piece, bytes: &[u8]) -> Result<()> {
        match piece.msm {
            Msm::H => self.h.load(&self.source, piece, bytes),
            Msm::L => self.l.load(&self.source, piece, bytes),
            Msm::A => self.a.load(&self.source, piece, bytes),
            Msm::B => self.b.load(&self.source, piece, bytes),
        }
    }

    /// All of a witness's sums, side by side on the current pool, unless `is_cancelled` comes to hold.
    pub fn all_sums(&self, witness: &Witness, is_cancelled: impl Fn() -> bool + Sync) -> Option<Sums> {
        let sums = async |msm: Msm| {
            let bases = 0..self.len(msm);
            if msm == Msm::H {
                return self.quotient_sum(&self.quotient(witness).await, bases).await;
            }
            let mut sums = self.wide_sum(msm, bases.clone(), witness).await;
            sums += self.bit_sum(msm, bases, witness);
            sums
        };
        let add = |mut total: Sums, part: Sums| {
            total += part;
            Some(total)
        };
        Msm::ALL.into_par_iter().map(|msm| steps::run(sums(msm), &is_cancelled)).try_reduce(Sums::default, add)
    }

    pub(super) fn len(&self, msm: Msm) -> usize {
        msm.len(&self.template, self.source.basis)
    }

    pub(super) async fn quotient(&self, witness: &Witness) -> Vec<Fr> {
        quotient::scalars(&self.template, self.source.basis, witness).await
    }

    pub(super) async fn quotient_sum(&self, quotient: &[Fr], bases: Range<usize>) -> Sums {
        self.msm(Msm::H, bases, |base| quotient[base]).await
    }

    pub(super) async fn wide_sum(&self, msm: Msm, bases: Range<usize>, witness: &Witness) -> Sums {
        let query = msm.query(&self.template, self.source.basis);
        let scalar =
            |base| Some(query.slot(base)).filter(|slot| slot.is_wide()).map_or(Fr::ZERO, |slot| witness.value(slot));
        self.msm(msm, bases, scalar).await
    }

    pub(super) fn bit_sum(&self, msm: Msm, bases: Range<usize>, witness: &Witness) -> Sums {
        let query = msm.query(&self.template, self.source.basis);
        let is_set = |&base: &usize| matches!(query.slot(base).place(), Place::Bit(index) if witness.bit(index));
        let chosen: Vec<usize> = bases.into_par_iter().filter(is_set).collect();
        match msm {
            Msm::H => Sums::of_g1(msm, self.h.sum(&chosen)),
            Msm::L => Sums::of_g1(msm, self.l.sum(&chosen)),
            Msm::A => Sums::of_g1(msm, self.a.sum(&chosen)),
            Msm::B => Sums::of_g2(self.b.sum(&chosen)),
        }
    }

    async fn msm(&self, msm: Msm, bases: Range<usize>, scalar: impl Fn(usize) -> Fr + Sync) -> Sums {
        let terms = bases.into_par_iter().map(|base| (base, scalar(base)));
        let terms = terms.filter(|(_, scalar)| !scalar.is_zero_vartime());
        match msm {
            Msm::H => Sums::of_g1(msm, self.h.msm(terms).await),
            Msm::L => Sums::of_g1(msm, self.l.msm(terms).await),
            Msm::A => Sums::of_g1(msm, self.a.msm(terms).await),
            Msm::B => Sums::of_g2(self.b.msm(terms).await),
        }
    }
}
