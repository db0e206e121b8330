//! The arithmetic of `cuda/digits.cuh` and `cuda/hessian.cuh`, against blst's.

use blstrs::{G1Affine, G1Projective};
use ff::Field;
use group::prime::PrimeCurveAffine;
use group::{Curve, Group};
use rand::Rng;

use crate::gpu::bases::{self, Decoder};
use crate::gpu::bucket_memory::BucketMemory;
use crate::gpu::buckets::{BucketPlace, FpLimbs, PassShape, Shape};
use crate::gpu::coordinates::Coordinates::Hessian;
use crate::gpu::device::{Gpu, Grid, launch};
use crate::groth16::{Encoding, Point, from_raw, to_raw};
use crate::testing::rng;

const U: u64 = 0xd201000000010000;
const NEGATE: u32 = 1 << 31;
const NO_BUCKET: u32 = u32::MAX;

type Digits = [u64; 6];

pub fn extreme_digits_agree_with_blst(gpu: &Gpu) {
    // blstrs does not export the name of its base field.
    additions_follow_the_law(gpu, G1Affine::generator().x());
}

/// The law is a polynomial identity, so it holds for coordinates that are no point's. Both kernels get the same sums,
/// and each adds its kind of operand.
fn additions_follow_the_law<F: Field + From<u64>>(gpu: &Gpu, _: F) {
    const BITS: u32 = 12;
    const COUNT: usize = 1 << BITS;
    let mut rng = rng(5);
    let mut extreme = || -> Digits {
        let choices = [0, u64::MAX, u64::MAX, 1, U - 1, U, u32::MAX.into(), u64::MAX << 32, rng.r#gen()];
        let variety = [2, 3, choices.len()][rng.gen_range(0..3)];
        let mut digits = [(); 6].map(|()| choices[rng.gen_range(0..variety)]);
        // A zero here would stand for infinity.
        digits[3] = digits[3].max(1 << 32);
        digits
    };
    let mut points: Vec<[Digits; 3]> = (0..2 * COUNT).map(|_| [extreme(), extreme(), extreme()]).collect();
    [points[0], points[COUNT]] = [[[u64::MAX; 6]; 3]; 2];
    let (sums, operands) = points.split_at(COUNT);

    let [u, two] = [U, 2].map(F::from);
    let scale = (u.cube() * two.pow_vartime([64])).invert().unwrap();
    let value = |digits: Digits| digits.iter().rev().fold(F::ZERO, |sum, &digit| sum * u + F::from(digit)) * scale;
    let signed = |[x, y, z]: [Digits; 3]| [-value(x), -value(y), value(z)];
    let check = |results: Vec<[Digits; 3]>, operand: &dyn Fn(usize) -> [F; 3]| {
        for (index, result) in results.into_iter().enumerate() {
            let ([x1, y1, z1], [x2, y2, z2]) = (signed(sums[index]), operand(index));
            let four = two.square();
            let expected = [
                z2.square() * x1 * z1 - y1.square() * x2 * y2,
                y2.square() * y1 * z1 - four * x1.square() * x2 * z2,
                four * x2.square() * x1 * y1 - z1.square() * y2 * z2,
            ];
            assert!(signed(result) == expected, "{:x?} and {:x?}", sums[index], operands[index]);
            let normal = U / 100 * 8..U / 100 * 113;
            assert!(result.as_flattened().iter().all(|digit| normal.contains(digit)), "{result:x?}");
        }
    };

    let grid = Grid::covering(COUNT, 128);
    let buckets = &gpu.copy_of(&points).unwrap();
    launch!(gpu, "fold_hessian", grid, buckets, BITS + 1, BITS).unwrap();
    check(buckets.download(COUNT).unwrap(), &|index| signed(operands[index]));

    let buckets = &gpu.copy_of(sums).unwrap();
    let bases = &gpu.copy_of(&operands.iter().map(|&[_, y, z]| [y, z]).collect::<Vec<_>>()).unwrap();
    let counting = &gpu.copy_of(&(0..=COUNT as u32).collect::<Vec<_>>()).unwrap();
    launch!(gpu, "accumulate_hessian", grid, bases, counting, counting, COUNT, false, buckets, None).unwrap();
    check(buckets.download(COUNT).unwrap(), &|index| [F::ONE, value(operands[index][1]), value(operands[index][2])]);
}

/// Each bucket gets three terms, one from each of three pieces. The buckets cover every choice of them.
pub fn special_points_agree_with_blst(gpu: &Gpu) {
    let [p, q] = [1, 2].map(|seed| G1Projective::random(rng(seed)));
    let points = [G1Projective::identity(), p, -p, p.double(), q];
    let bases = bases::upload::<G1Projective>(gpu, Hessian, &points.map(|point| point.to_affine())).unwrap();
    let signed = (0..points.len()).flat_map(|index| [Some((index, 0)), Some((index, NEGATE))]);
    let terms: Vec<Option<(usize, u32)>> = signed.chain([None]).collect();
    let term = |bucket: usize, piece: u32| terms[bucket / terms.len().pow(piece) % terms.len()];

    let shape = Shape { sets: terms.len().pow(3), bits: 0 };
    let memory = BucketMemory::new(gpu, 1 << 10).unwrap();
    let result = gpu.allocate(shape.result_bytes::<G1Projective>()).unwrap();
    for piece in 0..3 {
        let (place, count) = (BucketPlace::alone(shape), points.len());
        let pass = PassShape { coordinates: Hessian, shape, place, count, nonzero: 1, is_first_piece: piece == 0 };
        let buckets = memory.for_pass::<G1Projective>(pass);
        let mut keys = vec![NO_BUCKET; shape.sets * count];
        for bucket in 0..shape.sets {
            if let Some((index, sign)) = term(bucket, piece) {
                keys[bucket * count + index] = sign | bucket as u32;
            }
        }
        buckets.keys().upload(0, &keys).unwrap();
        buckets.add(bases.at(0)).unwrap();
        if piece == 2 {
            buckets.fold(&result).unwrap();
        }
    }
    let sums = shape.read_result::<G1Projective>(&result.download(result.bytes() / size_of::<FpLimbs>()).unwrap());
    for (bucket, sum) in sums.iter().enumerate() {
        let terms = (0..3).filter_map(|piece| term(bucket, piece));
        let expected = terms.map(|(index, sign)| if sign == NEGATE { -points[index] } else { points[index] }).sum();
        assert_eq!(sum[..], [expected], "bucket {bucket}");
    }
}

pub fn points_of_order_three_are_refused(gpu: &Gpu) {
    fn two<F: From<u64>>(_: F) -> F {
        F::from(2)
    }
    let generator = G1Affine::generator();
    let y = to_raw(&G1Affine::from_raw_unchecked(generator.x(), two(generator.y()), false))[1];
    let point = from_raw([[0; 6], y]);
    assert!(bool::from(point.is_on_curve()));
    for encoding in [Encoding::Standard, Encoding::Montgomery] {
        let bytes = G1Projective::encode_all(&[generator, G1Affine::identity(), point], encoding);
        assert_eq!(G1Projective::decode(&bytes[2 * G1Projective::BYTES..], encoding), None);
        let on_card = gpu.copy_of(&bytes).unwrap();
        assert_eq!(Decoder::new(gpu, encoding).unwrap().check(G1Projective::BYTES, &on_card, None), Ok(Some(2)));
    }
}
