//! Each check runs twice: on the emulator, and on a real card where there is one.

mod assembly;
mod hessian;
mod placements;
mod solving;

use blstrs::{G1Projective, G2Projective};
use ff::Field;

use super::bucket_memory::BucketMemory;
use super::coordinates::Coordinates;
use super::ntt::{Evaluation, Interpolation, RoundTrip};
use super::windows::{Terms, Windows};
use super::{Card, Gpu, GpuArithmetic, GpuMultiples, bases, profile, scalars};
use crate::backend::conformance;
use crate::groth16::{COSET, Point, bit_reversed, inverse, powers};
use crate::r1cs::{Fr, Limbs, to_limbs};

/// With buckets sized for vectors of `longest` bases.
fn msm<P: Point>(gpu: &Gpu, longest: usize) -> impl Fn(&[P::Affine], &[Fr]) -> P {
    let memory = BucketMemory::new(gpu, longest).unwrap();
    move |points, scalars| {
        let bases = bases::upload::<P>(gpu, Coordinates::of_msm_in::<P>(), points).unwrap();
        let scalars = scalars::upload(gpu, scalars).unwrap();
        memory.msm(bases.at(0), &scalars, points.len()).unwrap()
    }
}

/// `max_bits` is the base-2 logarithm of the largest case.
fn msms_are_right(gpu: &Gpu, max_bits: u32) {
    conformance::msm_is_right::<G1Projective>(1 << max_bits >> 7, msm(gpu, 1 << max_bits >> 7));
    conformance::msm_is_right::<G1Projective>(700, msm(gpu, 700));
    conformance::msm_is_right::<G2Projective>(1 << max_bits >> 10, msm(gpu, 1 << max_bits >> 10));
}

fn msms_are_right_in_pieces(gpu: &Gpu, _: u32) {
    fn check<P: Point>(gpu: &Gpu, size: usize, piece_len: usize, groups: &[Windows]) {
        let memory = BucketMemory::new(gpu, 1 << 16).unwrap();
        conformance::msm_is_right::<P>(size, |points, scalars| {
            let bases = bases::upload::<P>(gpu, Coordinates::of_msm_in::<P>(), points).unwrap();
            let scalars = scalars::upload(gpu, scalars).unwrap();
            memory
                .msm_by(
                    groups,
                    Terms { pieces: size.div_ceil(piece_len), longest: piece_len, nonzero: size },
                    bases.at(0),
                    &scalars,
                    points.len(),
                )
                .unwrap()
        });
    }
    // A piece leaves most buckets empty, and the last piece is short.
    check::<G1Projective>(gpu, 100, 48, &Windows::covering(32, 16, true));
    check::<G2Projective>(gpu, 100, 48, &Windows::covering(51, 51, true));
    // Each bucket spans several shares, and is not empty when the second piece comes.
    check::<G1Projective>(gpu, 2048, 1024, &Windows::covering(51, 51, true));
    check::<G2Projective>(gpu, 1024, 512, &Windows::covering(51, 51, true));
}

fn hessian_arithmetic_agrees_with_blst(gpu: &Gpu, _: u32) {
    hessian::extreme_digits_agree_with_blst(gpu);
    hessian::special_points_agree_with_blst(gpu);
    hessian::points_of_order_three_are_refused(gpu);
}

fn msms_pass_eip_2537(gpu: &Gpu, _: u32) {
    conformance::msm_passes_eip_2537::<G1Projective>(msm(gpu, 256));
    conformance::msm_passes_eip_2537::<G2Projective>(msm(gpu, 256));
}

fn transforms_are_right(gpu: &Gpu, max_bits: u32) {
    for bits in (3..=14).chain([max_bits]) {
        let size = 1 << bits;
        let on_card = |values: &[Fr]| gpu.copy_of(&values.iter().copied().map(to_limbs).collect::<Vec<_>>()).unwrap();
        let reversed = |values: &[Fr]| (0..size).map(|i| values[bit_reversed(i, bits)]).collect::<Vec<_>>();
        let (coefficients, expected) = conformance::polynomial_and_values(size, Fr::ONE);
        let data = on_card(&reversed(&coefficients));
        Evaluation::new(gpu, size).unwrap().run(&data).unwrap();
        let values = data.download::<Limbs>(size).unwrap();
        assert!(expected.iter().all(|&(index, value)| values[index] == to_limbs(value)), "2^{bits} values");

        let after = |round_trip: RoundTrip| {
            let data = gpu.copy_of(&values).unwrap();
            round_trip.run(&data).and_then(|()| data.download::<Limbs>(size)).unwrap()
        };
        let on_coset = after(RoundTrip::onto_coset(gpu, size, COSET).unwrap());
        let (_, expected) = conformance::polynomial_and_values(size, COSET);
        assert!(expected.iter().all(|&(index, value)| on_coset[index] == to_limbs(value)), "2^{bits} on the coset");

        let ramped: Vec<Fr> = coefficients.iter().zip(0..).map(|(coefficient, k)| coefficient * Fr::from(k)).collect();
        let ramped = on_card(&reversed(&ramped));
        Evaluation::new(gpu, size).unwrap().run(&ramped).unwrap();
        let derivative = after(RoundTrip::derivative(gpu, size, Fr::from(size as u64)).unwrap());
        assert!(derivative == ramped.download::<Limbs>(size).unwrap(), "2^{bits} derivative");

        // Values times x have the coefficients moved up by one.
        let x = on_card(&powers(Fr::ONE, crate::groth16::root_of_unity(size)).take(size).collect::<Vec<_>>());
        let constant = inverse(Fr::from(5));
        let minuend = on_card(&reversed(&coefficients));
        Interpolation::new(gpu, size, constant, COSET).unwrap().run(&data, Some(&x), Some(&minuend)).unwrap();
        let scaled = powers(constant, COSET).take(size).enumerate();
        let expected: Vec<Fr> =
            scaled.map(|(i, scale)| coefficients[i] - scale * coefficients[(i + size - 1) % size]).collect();
        assert!(
            minuend.download::<Limbs>(size).unwrap().into_iter().eq(reversed(&expected).into_iter().map(to_limbs)),
            "2^{bits} coefficients"
        );
    }
}

fn proofs_equal_bellpersons(gpu: &Gpu, _: u32) {
    conformance::proofs_equal_bellpersons(&Card::new(gpu).unwrap());
}

fn prepared_proofs_equal_bellpersons(gpu: &Gpu, _: u32) {
    let arithmetic = GpuArithmetic::new(gpu, 256).unwrap();
    conformance::point_steps_are_right(&arithmetic);
    conformance::prepared_proofs_equal_bellpersons(&Card::new(gpu).unwrap(), &arithmetic);
}

fn test_parameters_are_sound_and_damage_is_named(gpu: &Gpu, _: u32) {
    let multiples = GpuMultiples::new(gpu, 8).unwrap();
    conformance::multiples_are_right(&multiples);
    conformance::test_parameters_serve_bellperson_too(&Card::new(gpu).unwrap(), &multiples);
    conformance::damaged_files_are_named(&Card::new(gpu).unwrap(), &multiples);
}

fn the_self_test_passes_and_launches_every_kernel_that_proving_uses(gpu: &Gpu, _: u32) {
    let timed = gpu.clone().timed();
    let launched = timed.self_test().map(|()| timed.launched_kernels()).unwrap();
    let table = include_str!("../../../cuda/emulator/emulator.cpp").split_once("KERNELS = {").unwrap().1;
    let entries = table.split_once("};").unwrap().0.split(',').filter_map(|entry| entry.trim().split_once('('));
    let names = entries.flat_map(|(macro_name, rest)| {
        let suffixes: &[&str] = match macro_name {
            "BUCKETS" => &["_g1", "_g2", "_hessian"],
            "BOTH" => &["_g1", "_g2"],
            _ => &[""],
        };
        suffixes.iter().map(move |suffix| format!("{}{suffix}", rest.trim_end_matches(')')))
    });
    let left: Vec<String> = names.filter(|name| !launched.contains(name)).collect();
    // Only preparing uses these, and it checks its whole result.
    assert_eq!(left, ["scale_points", "point_butterflies"]);
}

fn every_placement_gives_the_same_sums(gpu: &Gpu, _: u32) {
    placements::all_agree(gpu);
}

fn partial_witnesses_are_solved(gpu: &Gpu, max_bits: u32) {
    solving::window_posts_equal_the_gadgets(gpu, max_bits);
    solving::a_wrong_value_breaks_only_its_own_block(gpu);
    placements::all_agree_on_partial_witnesses(gpu);
}

fn the_profile_checks_its_msm(gpu: &Gpu, max_bits: u32) {
    let measurements = profile::Data::random(gpu, 1 << max_bits >> 12).unwrap().measure(gpu).unwrap();
    assert!(["accumulate_hessian", "fold_hessian"].iter().all(|&name| measurements[0].kernels.contains_key(name)));
    assert!(measurements[4].kernels.contains_key("ntt_round_trip"));
}

macro_rules! on_both {
    ($($check:ident),+) => {
        mod emulated {
            $(#[test]
            fn $check() {
                super::$check(&super::Gpu::emulated(), 19);
            })+

            #[test]
            #[ignore = "skipped: needs the public test files"]
            fn with_public_data_msms_pass_eip_2537() {
                super::msms_pass_eip_2537(&super::Gpu::emulated(), 19);
            }
        }

        mod on_gpu {
            $(#[test]
            #[ignore = "skipped: needs a GPU"]
            fn $check() {
                super::$check(&super::Gpu::open(0).unwrap(), 24);
            })+

            #[test]
            #[ignore = "skipped: needs a GPU and the public test files"]
            fn with_public_data_msms_pass_eip_2537() {
                super::msms_pass_eip_2537(&super::Gpu::open(0).unwrap(), 24);
            }
        }
    };
}

on_both!(
    msms_are_right,
    msms_are_right_in_pieces,
    hessian_arithmetic_agrees_with_blst,
    transforms_are_right,
    proofs_equal_bellpersons,
    prepared_proofs_equal_bellpersons,
    test_parameters_are_sound_and_damage_is_named,
    the_self_test_passes_and_launches_every_kernel_that_proving_uses,
    every_placement_gives_the_same_sums,
    partial_witnesses_are_solved,
    the_profile_checks_its_msm
);
