//! What the prover needs of G1 and G2, so that it is written once for both.

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective};
use group::prime::PrimeCurve;

use crate::r1cs::Fr;

pub trait Point: PrimeCurve<Scalar = Fr> {
    /// The suffix of this group's kernels.
    const GROUP: &'static str;
    /// The size of an affine point, in a file and on a device.
    const BYTES: usize;

    /// Reads the files' form. It checks the curve but not the subgroup, as upstream does.
    fn decode(bytes: &[u8]) -> Option<Self::Affine>;

    fn encode(point: &Self::Affine) -> impl AsRef<[u8]>;

    /// From Jacobian coordinates as blst lays them out.
    fn from_jacobian(limbs: &[[u64; 6]]) -> Self;
}

impl Point for G1Projective {
    const GROUP: &'static str = "g1";
    const BYTES: usize = 96;

    fn decode(bytes: &[u8]) -> Option<G1Affine> {
        G1Affine::from_uncompressed_unchecked(uncompressed(bytes)?).into()
    }

    fn encode(point: &G1Affine) -> impl AsRef<[u8]> {
        point.to_uncompressed()
    }

    fn from_jacobian(limbs: &[[u64; 6]]) -> Self {
        let mut point = <Self as group::Group>::identity();
        let raw = point.as_mut();
        [raw.x.l, raw.y.l, raw.z.l] = [limbs[0], limbs[1], limbs[2]];
        point
    }
}

impl Point for G2Projective {
    const GROUP: &'static str = "g2";
    const BYTES: usize = 192;

    fn decode(bytes: &[u8]) -> Option<G2Affine> {
        G2Affine::from_uncompressed_unchecked(uncompressed(bytes)?).into()
    }

    fn encode(point: &G2Affine) -> impl AsRef<[u8]> {
        point.to_uncompressed()
    }

    fn from_jacobian(limbs: &[[u64; 6]]) -> Self {
        let mut point = <Self as group::Group>::identity();
        let raw = point.as_mut();
        let parts = [&mut raw.x, &mut raw.y, &mut raw.z].into_iter().flat_map(|coordinate| &mut coordinate.fp);
        parts.zip(limbs).for_each(|(part, limbs)| part.l = *limbs);
        point
    }
}

/// blst would read a point with the compression flag from half of its bytes.
fn uncompressed<const N: usize>(bytes: &[u8]) -> Option<&[u8; N]> {
    bytes.try_into().ok().filter(|bytes: &&[u8; N]| bytes[0] & 0x80 == 0)
}
