//! The scalars of the quotient's MSM, in the order of its bases.

use ff::Field;
use rayon::prelude::*;

use crate::groth16::{Basis, COSET, Domain, bit_reversed, inverse, vanishing_at};
use crate::r1cs::{Fr, Template, Witness};

pub fn scalars(template: &Template, basis: Basis, witness: &Witness) -> Vec<Fr> {
    let [mut a, b] = [0, 1].map(|matrix| {
        let mut values = vec![Fr::ZERO; template.domain()];
        template
            .update_rows(&mut values, |section, row, value| *value = template.evaluate(section, matrix, row, witness));
        values
    });
    if basis == Basis::Coefficient {
        return coefficients(a, b);
    }
    template.update_rows(&mut a, |section, row, a| {
        if template.is_bit_check(section, row) {
            *a -= Fr::ONE;
        }
    });
    values(&a, &b)
}

/// a * D(b) + b * D(a)
fn values(a: &[Fr], b: &[Fr]) -> Vec<Fr> {
    let domain = Domain::new(a.len());
    let mut d_a = a.to_vec();
    let mut d_b = b.to_vec();
    domain.differentiate(&mut d_a);
    domain.differentiate(&mut d_b);
    d_a.par_iter_mut().enumerate().for_each(|(row, value)| *value = a[row] * d_b[row] + b[row] * *value);
    d_a
}

/// The coefficients of (a * b - c) / Z, with c = a * b on the domain.
///
/// Z is constant on the coset, so the quotient is the interpolation of a * b there, less c, over
/// that constant: c itself never has to be evaluated on the coset.
fn coefficients(mut a: Vec<Fr>, mut b: Vec<Fr>) -> Vec<Fr> {
    let size = a.len();
    let domain = Domain::new(a.len());
    let mut c: Vec<Fr> = a.par_iter().zip(&b).map(|(a, b)| a * b).collect();
    domain.interpolate(&mut c);
    for values in [&mut a, &mut b] {
        domain.interpolate(values);
        domain.shift(values, COSET);
        domain.evaluate(values);
    }
    a.par_iter_mut().zip(b).for_each(|(a, b)| *a *= b);
    domain.interpolate(&mut a);
    domain.shift(&mut a, inverse(COSET));
    let z_inverse = inverse(vanishing_at(COSET, size));
    (0..size)
        .into_par_iter()
        .map(|k| bit_reversed(k, size.ilog2()))
        .map(|index| (a[index] - c[index]) * z_inverse)
        .collect()
}
