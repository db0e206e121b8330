use blstrs::{G1Projective, G2Projective};
use rayon::prelude::*;

use super::msm::{Blst, Points};
use super::steps::finish;
use super::{CpuArithmetic, CpuBackend, CpuMultiples};
use crate::backend::conformance;
use crate::groth16::{COSET, Domain, bit_reversed, inverse};
use crate::r1cs::Fr;

fn msm<P: Blst>(points: &[P::Affine], scalars: &[Fr]) -> P {
    finish(Points::<P>(points.to_vec()).msm(scalars.par_iter().copied().enumerate()))
}

#[test]
fn msms_are_right() {
    conformance::msm_is_right::<G1Projective>(9000, msm);
    conformance::msm_is_right::<G2Projective>(1500, msm);
}

#[test]
#[ignore = "skipped: needs the public test files"]
fn with_public_data_msms_pass_eip_2537() {
    conformance::msm_passes_eip_2537::<G1Projective>(msm);
    conformance::msm_passes_eip_2537::<G2Projective>(msm);
}

#[test]
fn transforms_are_right() {
    for bits in (0..=15).chain([20]) {
        let (coefficients, expected) = conformance::polynomial_and_values(1 << bits, COSET);
        let reversed: Vec<Fr> = (0..1 << bits).map(|index| coefficients[bit_reversed(index, bits)]).collect();
        let domain = Domain::new(1 << bits);
        let mut values = reversed.clone();
        domain.shift(&mut values, COSET);
        domain.evaluate(&mut values);
        assert!(expected.iter().all(|&(index, value)| values[index] == value), "2^{bits} values");
        domain.interpolate(&mut values);
        domain.shift(&mut values, inverse(COSET));
        assert!(values == reversed, "2^{bits} coefficients");
    }
}

#[test]
fn proofs_equal_bellpersons() {
    conformance::proofs_equal_bellpersons(&CpuBackend);
}

#[test]
fn prepared_proofs_equal_bellpersons() {
    conformance::point_steps_are_right(&CpuArithmetic);
    conformance::prepared_proofs_equal_bellpersons(&CpuBackend, &CpuArithmetic);
}

#[test]
fn test_parameters_are_sound_and_damage_is_named() {
    let multiples = CpuMultiples::new(8);
    conformance::multiples_are_right(&multiples);
    conformance::test_parameters_serve_bellperson_too(&CpuBackend, &multiples);
    conformance::damaged_files_are_named(&CpuBackend, &multiples);
}
