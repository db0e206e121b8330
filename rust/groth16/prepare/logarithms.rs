//! Prepares bases whose discrete logarithms are known, as those of the test set-up are, by working on the
//! logarithms. It shares no transform with the preparation of points, and so the tests use it as a reference.

use ff::Field;
use rayon::prelude::*;

use super::{is_shifted, shift_derivative};
use crate::groth16::{Domain, bit_reversed, inverse};
use crate::r1cs::{Fr, Template};

pub struct Logarithms {
    pub g: Vec<Fr>,
    /// l' = l + B^T for_b + C^T for_c
    pub for_b: Vec<Fr>,
    pub for_c: Vec<Fr>,
}

impl Logarithms {
    pub fn of(template: &Template, h: Vec<Fr>) -> Self {
        let size = template.domain();
        let domain = Domain::new(size);
        let transposed = Domain::new(size).inverted();
        // The iNTT is an evaluation by the inverse root, over n.
        let size_inverse = inverse(Fr::from(size as u64));
        let scaled = |index| h.get(bit_reversed(index, size.ilog2())).map_or(Fr::ZERO, |h| h * size_inverse);
        let mut g: Vec<Fr> = (0..size).into_par_iter().map(scaled).collect();
        drop(h);
        let mut for_c: Vec<Fr> = g.par_iter().map(|h| -h).collect();
        transposed.evaluate(&mut g);
        domain.ramp(&mut for_c);
        transposed.evaluate(&mut for_c);

        let shifted = is_shifted(template).into_par_iter().zip(&g);
        let mut for_b: Vec<Fr> = shifted.map(|(is_one, &g)| if is_one { g } else { Fr::ZERO }).collect();
        transposed.differentiate(&mut for_b);
        for_b.par_iter_mut().zip(shift_derivative(template)).zip(&g).for_each(|((sum, d_a0), g)| *sum += d_a0 * g);
        Self { g, for_b, for_c }
    }
}
