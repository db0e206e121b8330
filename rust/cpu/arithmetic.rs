//! The arithmetic in G1 for preparing parameters, by blst. It is fast enough only for the smallest circuits.

use blstrs::{G1Affine, G1Projective};
use ff::Field;
use group::Curve;
use rayon::prelude::*;

use super::msm::Points;
use super::steps::finish;
use crate::failure::Result;
use crate::groth16::prepare::{PointArithmetic, Step};
use crate::groth16::{RawG1, from_raw, to_raw};
use crate::r1cs::Fr;

pub struct CpuArithmetic;

impl PointArithmetic for CpuArithmetic {
    fn transform(&self, raw: &mut [RawG1], steps: &[Step]) -> Result<()> {
        let mut points: Vec<G1Projective> = raw.par_iter().map(|&point| from_raw(point).into()).collect();
        for step in steps {
            match step {
                Step::Scale { scalars, repeat } => points.par_iter_mut().enumerate().for_each(|(i, point)| {
                    let scalar = scalars[i / repeat % scalars.len()];
                    if scalar != Fr::ONE {
                        *point *= scalar;
                    }
                }),
                Step::Butterflies { gap } => points.par_chunks_mut(2 * gap).for_each(|points| {
                    let (low, high) = points.split_at_mut(*gap);
                    low.par_iter_mut().zip(high).for_each(|(low, high)| (*low, *high) = (*low + *high, *low - *high));
                }),
            }
        }
        raw.par_iter_mut().zip(points).for_each(|(raw, point)| *raw = to_raw(&point.to_affine()));
        Ok(())
    }

    fn msm(&self, points: &[RawG1], scalars: &[Fr]) -> Result<G1Projective> {
        let points: Vec<G1Affine> = points.par_iter().map(|&point| from_raw(point)).collect();
        Ok(finish(Points::<G1Projective>(points).msm(scalars.par_iter().copied().enumerate())))
    }
}
