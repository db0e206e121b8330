//! What the prover needs of G1 and G2, so that it is written once for both.

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective};
use group::prime::{PrimeCurve, PrimeCurveAffine};
use rayon::prelude::*;

use crate::r1cs::Fr;

/// How a file holds an affine point. Both encodings have the same size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// Upstream's: big-endian and uncompressed, with a flag for infinity.
    Standard,
    /// As a card and blst hold it: little-endian limbs in Montgomery form, and zeros for infinity.
    Montgomery,
}

pub trait Point: PrimeCurve<Scalar = Fr> {
    /// The suffix of this group's kernels.
    const GROUP: &'static str;
    /// The size of an affine point, in a file and on a device.
    const BYTES: usize;

    /// Like upstream, this checks that the point is on the curve, but not that it is in the subgroup. Like upstream, it
    /// also refuses the two points of order 3, whose x is zero.
    fn decode(bytes: &[u8], encoding: Encoding) -> Option<Self::Affine>;

    fn encode(point: &Self::Affine, encoding: Encoding) -> impl AsRef<[u8]>;

    fn encode_all(points: &[Self::Affine], encoding: Encoding) -> Vec<u8> {
        let mut bytes = vec![0; points.len() * Self::BYTES];
        let places = bytes.par_chunks_mut(Self::BYTES).zip(points);
        places.for_each(|(place, point)| place.copy_from_slice(Self::encode(point, encoding).as_ref()));
        bytes
    }

    /// From Jacobian coordinates as blst lays them out.
    fn from_jacobian(limbs: &[[u64; 6]]) -> Self;
}

/// A point of G1 in the Montgomery encoding.
pub type RawG1 = [[u64; 6]; 2];

pub fn to_raw(point: &G1Affine) -> RawG1 {
    [point.as_ref().x.l, point.as_ref().y.l]
}

/// This does not check that the point is on the curve.
pub fn from_raw([x, y]: RawG1) -> G1Affine {
    let mut point = G1Affine::identity();
    (point.as_mut().x.l, point.as_mut().y.l) = (x, y);
    point
}

impl Point for G1Projective {
    const GROUP: &'static str = "g1";
    const BYTES: usize = 96;

    fn decode(bytes: &[u8], encoding: Encoding) -> Option<G1Affine> {
        match encoding {
            Encoding::Standard => G1Affine::from_uncompressed_unchecked(uncompressed(bytes)?).into(),
            Encoding::Montgomery => {
                let limbs = bytemuck::try_pod_read_unaligned(bytes).ok().filter(|limbs: &RawG1| are_reduced(limbs))?;
                let has_order_three = limbs[0] == [0; 6] && limbs[1] != [0; 6];
                Some(from_raw(limbs)).filter(|point| point.is_on_curve().into() && !has_order_three)
            }
        }
    }

    fn encode(point: &G1Affine, encoding: Encoding) -> impl AsRef<[u8]> {
        match encoding {
            Encoding::Standard => point.to_uncompressed(),
            Encoding::Montgomery => bytemuck::cast(to_raw(point)),
        }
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

    fn decode(bytes: &[u8], encoding: Encoding) -> Option<G2Affine> {
        match encoding {
            Encoding::Standard => G2Affine::from_uncompressed_unchecked(uncompressed(bytes)?).into(),
            Encoding::Montgomery => {
                let limbs: [[u64; 6]; 4] = bytemuck::try_pod_read_unaligned(bytes).ok()?;
                let mut point = G2Affine::identity();
                let raw = point.as_mut();
                [raw.x.fp[0].l, raw.x.fp[1].l, raw.y.fp[0].l, raw.y.fp[1].l] = limbs;
                (are_reduced(&limbs) && point.is_on_curve().into()).then_some(point)
            }
        }
    }

    fn encode(point: &G2Affine, encoding: Encoding) -> impl AsRef<[u8]> {
        match encoding {
            Encoding::Standard => point.to_uncompressed(),
            Encoding::Montgomery => bytemuck::cast([point.as_ref().x, point.as_ref().y].map(|it| it.fp.map(|it| it.l))),
        }
    }

    fn from_jacobian(limbs: &[[u64; 6]]) -> Self {
        let mut point = <Self as group::Group>::identity();
        let raw = point.as_mut();
        let parts = [&mut raw.x, &mut raw.y, &mut raw.z].into_iter().flat_map(|coordinate| &mut coordinate.fp);
        parts.zip(limbs).for_each(|(part, limbs)| part.l = *limbs);
        point
    }
}

/// Refuses a point with the compression flag set, which blst would decode from only half of the bytes.
fn uncompressed<const N: usize>(bytes: &[u8]) -> Option<&[u8; N]> {
    bytes.try_into().ok().filter(|bytes: &&[u8; N]| bytes[0] & 0x80 == 0)
}

/// Whether each element is below the base field's prime, as all arithmetic takes for granted.
fn are_reduced(elements: &[[u64; 6]]) -> bool {
    const PRIME_FROM_THE_TOP: [u64; 6] = [
        0x1a0111ea397fe69a,
        0x4b1ba7b6434bacd7,
        0x64774b84f38512bf,
        0x6730d2a0f6b0f624,
        0x1eabfffeb153ffff,
        0xb9feffffffffaaab,
    ];
    elements.iter().all(|limbs| limbs.iter().rev().lt(&PRIME_FROM_THE_TOP))
}
