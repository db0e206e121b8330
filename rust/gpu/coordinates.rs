//! The coordinates in which a card adds points.

use crate::groth16::{Msm, Point};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coordinates {
    /// Twisted Hessian, for G1 only (`cuda/hessian.cuh`). An addition is fastest in these, but its base must be
    /// converted first, which takes nearly as long. So they serve bases that are added many times.
    Hessian,
    /// XYZZ, whose bases are affine points in the Montgomery encoding. They serve streamed bit sums, and all of G2.
    Xyzz,
}

impl Coordinates {
    pub fn of_msm_in<P: Point>() -> Self {
        if P::BYTES == Msm::B.point_bytes() { Self::Xyzz } else { Self::Hessian }
    }

    pub fn of_msm(msm: Msm) -> Self {
        if msm == Msm::B { Self::Xyzz } else { Self::Hessian }
    }

    /// For a bit sum, which adds each base only once.
    pub fn of_bit_sum(msm: Msm, is_resident: bool) -> Self {
        if is_resident { Self::of_msm(msm) } else { Self::Xyzz }
    }

    pub fn bucket_bytes<P: Point>(self) -> usize {
        let coordinate_bytes = P::BYTES / 2;
        match self {
            Self::Hessian => 3 * coordinate_bytes,
            Self::Xyzz => 4 * coordinate_bytes,
        }
    }

    /// The full name of one of the kernels of `cuda/buckets.cuh`.
    pub fn kernel<P: Point>(self, name: &str) -> String {
        match self {
            Self::Hessian => format!("{name}_hessian"),
            Self::Xyzz => format!("{name}_{}", P::GROUP),
        }
    }
}
