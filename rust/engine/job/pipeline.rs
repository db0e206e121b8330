//! The one route from a request to a verified proof, from top to bottom.
//!
//! A job's partitions are proved in batches of up to [`MAX_BATCH`], which share one pass over the
//! bases. Only a partition that does not verify leaves this route, for `recovery.rs`.

use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use rayon::prelude::*;
use tokio::time::Instant;

use super::batch::Batch;
use super::{Job, recovery};
use crate::engine::Shared;
use crate::engine::circuits::Circuit;
use crate::engine::host::Amount;
use crate::engine::report::recorder::Activity;
use crate::engine::report::status::PartitionStatus;
use crate::engine::report::stopwatch::Stage;
use crate::engine::scheduler::{Permit, Route};
use crate::failure::Result;
use crate::filecoin::{Request, Statement};
use crate::groth16::MAX_BATCH;
use crate::r1cs::{Fr, Layout, Witness};

/// Reading a request takes about this many times its size in memory.
const READING_COPIES: usize = 3;

pub async fn prove(shared: &Arc<Shared>, job: &Arc<Job>, request: Request) -> Result<Vec<u8>> {
    let statement = read(shared, job, request).await?;
    prove_statement(shared, job, Arc::new(statement)).await
}

async fn read(shared: &Shared, job: &Job, request: Request) -> Result<Statement> {
    let memory = shared.reserve(job.rank, ((READING_COPIES * request.bytes()) as u64).into(), "reading the request");
    let memory = job.during(Stage::Queue, memory).await?;
    job.progress().unread_bytes = 0;
    let read = shared.executor.compute(job.rank, move || {
        let _memory = memory;
        Statement::read(&request)
    });
    job.during(Stage::Read, read).await
}

pub async fn prove_statement(shared: &Arc<Shared>, job: &Arc<Job>, statement: Arc<Statement>) -> Result<Vec<u8>> {
    let id = statement.circuit;
    let partitions = statement.partitions();
    let _lease = shared.circuits.lease(id);
    job.progress().circuit = Some(id);
    job.progress().partitions = vec![PartitionStatus::default(); partitions];

    // Making the witnesses checks the request. If they cannot all be made right now, the request is
    // checked on its own first, so that the caller of a bad one hears at once.
    let is_loaded = shared.scheduler.coverage(id).loaded > 0;
    let mut free_permit = is_loaded.then(|| shared.scheduler.permit(job.rank, id).now_or_never()).flatten();
    if free_permit.is_none() || partitions > MAX_BATCH {
        check(shared, job, &statement).await?;
    }

    shared.scheduler.require_device(job.kind, &Route::default())?;
    let circuit = job.during(Stage::Load, shared.circuit(id, job.rank)).await?;
    let aggregation = match statement.transcript {
        Some(transcript) => {
            let params = shared.settings.params.clone();
            let aggregator = shared.executor.compute(job.rank, move || params.aggregator(partitions));
            Some((job.during(Stage::Load, aggregator).await?, transcript))
        }
        None => None,
    };

    let mut proofs = Vec::new();
    for first in (0..partitions).step_by(MAX_BATCH) {
        let permit = match free_permit.take() {
            Some(permit) => permit,
            None => job.during(Stage::Queue, shared.scheduler.permit(job.rank, id)).await,
        };
        let range = first..partitions.min(first + MAX_BATCH);
        proofs.extend(prove_batch(shared, job, &statement, &circuit, permit, range).await?);
    }

    // Only a non-interactive PoRep folds its partitions' proofs into one.
    let Some((aggregator, transcript)) = aggregation else { return Ok(proofs) };
    let aggregate = move || aggregator.aggregate(&statement, &transcript, &circuit.parameters.key, &proofs);
    job.during(Stage::Aggregate, shared.executor.compute(job.rank, aggregate)).await
}

async fn check(shared: &Shared, job: &Job, statement: &Arc<Statement>) -> Result<()> {
    let statement = statement.clone();
    let cancellation = job.cancellation.clone();
    let check = move || statement.check(&|| cancellation.is_cancelled());
    job.during(Stage::Check, shared.executor.compute(job.rank, check)).await
}

/// Returns the proofs of `partitions`, one after another.
async fn prove_batch(
    shared: &Arc<Shared>,
    job: &Arc<Job>,
    statement: &Arc<Statement>,
    circuit: &Arc<Circuit>,
    permit: Permit<'_>,
    partitions: Range<usize>,
) -> Result<Vec<u8>> {
    let template = &circuit.parameters.template;
    let layout = template.layout();
    // A circuit that has no workspace yet may get a compact one, which keeps one of the quotient's vectors on the host.
    let is_placed = shared.scheduler.coverage(circuit.id).has_workspace;
    let spare = if is_placed { 0 } else { (template.domain() * size_of::<Fr>()) as u64 };
    let amount = Amount { bytes: (partitions.len() * layout.bytes()) as u64, spare };
    let memory = shared.reserve(job.rank, amount, "a batch of witnesses");
    let memory = Arc::new(job.during(Stage::Queue, memory).await?);

    let synthesis = {
        let job = job.clone();
        let statement = statement.clone();
        let partitions = partitions.clone();
        let memory = memory.clone();
        move || {
            // The threads may run on for a moment after the job is cancelled.
            let _memory = memory;
            synthesize(&job, &statement, layout, partitions)
        }
    };
    let witnesses = job.during(Stage::Synthesis, shared.executor.compute(job.rank, synthesis)).await?;

    let batch = Batch { shared, job, statement, circuit, partitions: partitions.clone(), witnesses, memory, permit };
    let sums = batch.sum_on_devices(&partitions.collect::<Vec<_>>(), &Route::default()).await?;
    let attempt = batch.assemble_and_verify(sums).await?;
    let proofs = match attempt.all_proofs() {
        Some(proofs) => proofs,
        None => recovery::redo_bad_partitions(&batch, attempt).await?,
    };
    Ok(proofs.concat())
}

/// Makes the witnesses in parallel. A failure is always that of the first bad partition.
fn synthesize(job: &Job, statement: &Statement, layout: Layout, partitions: Range<usize>) -> Result<Vec<Arc<Witness>>> {
    let witness = |partition: usize| {
        let activity = Activity { stage: Stage::Synthesis.name(), partition: Some(partition), ..Activity::default() };
        let _ongoing = job.trace.recorder.begin(activity);
        let began = Instant::now();
        let witness = statement.witness(partition, layout, &|| job.is_cancelled())?;
        job.progress().partitions[partition].synthesis_seconds = Some(began.elapsed().as_secs_f64());
        Ok(Arc::new(witness))
    };
    partitions.into_par_iter().map(witness).collect::<Vec<_>>().into_iter().collect()
}
