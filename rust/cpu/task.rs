//! A task's work, in [steps](super::steps).

use std::ops::Range;
use std::sync::Arc;

use super::HostBases;
use super::affine_buckets::STEP_BASES;
use super::steps::pause;
use crate::backend::Progress;
use crate::failure::Result;
use crate::groth16::{Msm, Sums, Task, Work};
use crate::r1cs::Template;

pub async fn sums(template: Arc<Template>, bases: Arc<HostBases>, task: Task) -> Result<Progress> {
    if let Work::BitSums { msm, bases: range } = task.work {
        let mut totals = vec![Sums::default(); task.witnesses.len()];
        for piece in pieces(range) {
            for (total, witness) in totals.iter_mut().zip(&task.witnesses) {
                *total += bases.bit_sum(msm, piece.clone(), witness);
                pause().await;
            }
        }
        return Ok(Progress::Finished(totals));
    }

    let mut witness = task.witnesses[0].clone();
    if let Some(solver) = &template.solver {
        match solver.solve(&template, &witness)? {
            Ok(whole) => witness = Arc::new(whole),
            Err(broken) => return Ok(Progress::Broken(broken)),
        }
        pause().await;
    }
    let mut total = Sums::default();
    if matches!(task.work, Work::Quotient) {
        let quotient = bases.quotient(&witness).await;
        for piece in pieces(0..bases.len(Msm::H)) {
            pause().await;
            total += bases.quotient_sum(&quotient, piece).await;
        }
    } else {
        for msm in Msm::OF_WITNESS {
            for piece in pieces(0..bases.len(msm)) {
                pause().await;
                total += bases.wide_sum(msm, piece, &witness).await;
            }
        }
    }
    Ok(Progress::Finished(vec![total]))
}

fn pieces(bases: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    bases.clone().step_by(STEP_BASES).map(move |first| first..bases.end.min(first + STEP_BASES))
}
