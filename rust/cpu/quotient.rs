//! The scalars of the quotient's MSM, in the order of its bases. No step does more than one pass over a vector.

use ff::Field;
use rayon::prelude::*;

use super::steps::{in_steps, pause};
use crate::groth16::{Basis, COSET, Domain, bit_reversed, inverse, vanishing_at};
use crate::r1cs::{Fr, Section, Template, Witness};

const STEP_ROWS: usize = 1 << 18;

pub async fn scalars(template: &Template, basis: Basis, witness: &Witness) -> Vec<Fr> {
    let rows_of = async |matrix: usize| {
        let mut values = vec![Fr::ZERO; template.domain()];
        let evaluate =
            |section: &Section, row, value: &mut Fr| *value = template.evaluate(section, matrix, row, witness);
        update_rows(template, &mut values, evaluate).await;
        values
    };
    let (mut a, b) = (rows_of(0).await, rows_of(1).await);
    if basis == Basis::Coefficient {
        return coefficients(a, b).await;
    }
    let shift = |section: &Section, row, a: &mut Fr| {
        if template.is_bit_check(section, row) {
            *a -= Fr::ONE;
        }
    };
    update_rows(template, &mut a, shift).await;
    values(&a, &b).await
}

/// [`Template::update_rows`], in steps.
async fn update_rows(template: &Template, values: &mut [Fr], update: impl Fn(&Section, usize, &mut Fr) + Sync) {
    for section in template.sections() {
        let rows = &mut values[section.first_row..][..section.subcircuit.rows()];
        for (step, rows) in rows.chunks_mut(STEP_ROWS).enumerate() {
            rows.par_iter_mut().enumerate().for_each(|(row, value)| update(&section, step * STEP_ROWS + row, value));
            pause().await;
        }
    }
}

/// a * D(b) + b * D(a), with the D of [`Domain::differentiate`].
async fn values(a: &[Fr], b: &[Fr]) -> Vec<Fr> {
    let domain = Domain::new(a.len());
    let differentiate = async |values: &[Fr]| {
        let mut values = values.to_vec();
        in_steps(domain.interpolation(&mut values)).await;
        domain.ramp(&mut values);
        in_steps(domain.evaluation(&mut values)).await;
        values
    };
    let (mut d_a, d_b) = (differentiate(a).await, differentiate(b).await);
    d_a.par_iter_mut().enumerate().for_each(|(row, value)| *value = a[row] * d_b[row] + b[row] * *value);
    d_a
}

/// The coefficients of (a * b - c) / Z, with c = a * b on the domain.
///
/// Z is constant on the coset, so the quotient is the interpolation of a * b there, less c, over
/// that constant: c itself never has to be evaluated on the coset.
async fn coefficients(mut a: Vec<Fr>, mut b: Vec<Fr>) -> Vec<Fr> {
    let size = a.len();
    let domain = Domain::new(a.len());
    let mut c: Vec<Fr> = a.par_iter().zip(&b).map(|(a, b)| a * b).collect();
    in_steps(domain.interpolation(&mut c)).await;
    for values in [&mut a, &mut b] {
        in_steps(domain.interpolation(values)).await;
        domain.shift(values, COSET);
        in_steps(domain.evaluation(values)).await;
    }
    a.par_iter_mut().zip(b).for_each(|(a, b)| *a *= b);
    in_steps(domain.interpolation(&mut a)).await;
    domain.shift(&mut a, inverse(COSET));
    pause().await;
    let z_inverse = inverse(vanishing_at(COSET, size));
    (0..size)
        .into_par_iter()
        .map(|k| bit_reversed(k, size.ilog2()))
        .map(|index| (a[index] - c[index]) * z_inverse)
        .collect()
}
