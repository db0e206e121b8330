//! The four multi-scalar multiplications (MSMs) of a proof, and their sums.

use std::ops::{AddAssign, Index, IndexMut};

use blstrs::{G1Projective, G2Projective};
use group::Group;
use serde::{Deserialize, Serialize};

use super::Point;
use crate::failure::Result;
use crate::r1cs::{Query, Template};

/// How the quotient is expressed, and so which bases the MSMs H and L have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Basis {
    /// Upstream's `h` and `l`.
    Coefficient,
    /// The prepared `g` and `l'`.
    Evaluation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Msm {
    H,
    L,
    A,
    /// The only one in G2.
    B,
}

impl Msm {
    pub const ALL: [Self; 4] = [Self::H, Self::L, Self::A, Self::B];
    /// Those whose scalars are the witness's variables.
    pub const OF_WITNESS: [Self; 3] = [Self::L, Self::A, Self::B];

    pub fn point_bytes(self) -> usize {
        if self == Self::B { G2Projective::BYTES } else { G1Projective::BYTES }
    }

    /// The variable of each base.
    pub fn query(self, template: &Template, basis: Basis) -> &Query {
        match (self, basis) {
            (Self::H, _) => unreachable!("the scalars of H are not variables"),
            (Self::L, Basis::Coefficient) => &template.l,
            (Self::L, Basis::Evaluation) => &template.all,
            (Self::A, _) => &template.a,
            (Self::B, _) => &template.b,
        }
    }

    /// The number of its bases.
    pub fn len(self, template: &Template, basis: Basis) -> usize {
        match (self, basis) {
            (Self::H, Basis::Coefficient) => template.domain() - 1,
            (Self::H, Basis::Evaluation) => template.rows(),
            _ => self.query(template, basis).len(),
        }
    }

    /// What its bases are called.
    pub fn bases_name(self, basis: Basis) -> &'static str {
        match basis {
            Basis::Coefficient => PerMsm { h: "h", l: "l", a: "a", b: "b_g2" }[self],
            Basis::Evaluation => PerMsm { h: "g", l: "l'", a: "a", b: "b_g2" }[self],
        }
    }
}

/// A value for each MSM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerMsm<T> {
    pub h: T,
    pub l: T,
    pub a: T,
    pub b: T,
}

impl<T> PerMsm<T> {
    pub fn new(mut value: impl FnMut(Msm) -> T) -> Self {
        Self { h: value(Msm::H), l: value(Msm::L), a: value(Msm::A), b: value(Msm::B) }
    }

    pub fn try_new(mut value: impl FnMut(Msm) -> Result<T>) -> Result<Self> {
        Ok(Self { h: value(Msm::H)?, l: value(Msm::L)?, a: value(Msm::A)?, b: value(Msm::B)? })
    }
}

impl<T> Index<Msm> for PerMsm<T> {
    type Output = T;

    fn index(&self, msm: Msm) -> &T {
        match msm {
            Msm::H => &self.h,
            Msm::L => &self.l,
            Msm::A => &self.a,
            Msm::B => &self.b,
        }
    }
}

impl<T> IndexMut<Msm> for PerMsm<T> {
    fn index_mut(&mut self, msm: Msm) -> &mut T {
        match msm {
            Msm::H => &mut self.h,
            Msm::L => &mut self.l,
            Msm::A => &mut self.a,
            Msm::B => &mut self.b,
        }
    }
}

/// Any part of a partition's four MSMs. The parts add up in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sums {
    pub h: G1Projective,
    pub l: G1Projective,
    pub a: G1Projective,
    pub b: G2Projective,
}

impl Default for Sums {
    fn default() -> Self {
        let zero = G1Projective::identity();
        Self { h: zero, l: zero, a: zero, b: G2Projective::identity() }
    }
}

impl Sums {
    /// A part of one of the MSMs in G1.
    pub fn of_g1(msm: Msm, sum: G1Projective) -> Self {
        match msm {
            Msm::H => Self { h: sum, ..Self::default() },
            Msm::L => Self { l: sum, ..Self::default() },
            Msm::A => Self { a: sum, ..Self::default() },
            Msm::B => unreachable!("B is in G2"),
        }
    }

    pub fn of_g2(b: G2Projective) -> Self {
        Self { b, ..Self::default() }
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.h += other.h;
        self.l += other.l;
        self.a += other.a;
        self.b += other.b;
    }
}
