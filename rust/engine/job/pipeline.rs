//! The one route from a request to a verified proof, from top to bottom.
//!
//! A job's partitions are proved in batches, each of which takes one permit of the memory plan. A batch's partitions
//! share one pass over the
//! bases. A partition that does not verify leaves this route for `recovery.rs`. For a PoSt, `persistence.rs` repeats
//! the route if it has met trouble, and `backup.rs` runs the CPU beside the devices.
//! `request_check.rs` says when the host checks what it has left to a device's solver.

use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use rayon::prelude::*;
use tokio::time::Instant;

use super::batch::{Batch, PartitionProof};
use super::persistence::Persistence;
use super::request_check::RequestCheck;
use super::{Job, backup, recovery, upload};
use crate::engine::Shared;
use crate::engine::circuits::Circuit;
use crate::engine::host::{Executor, Holder, Reservation};
use crate::engine::policy::Policy;
use crate::engine::report::recorder::Activity;
use crate::engine::report::status::PartitionStatus;
use crate::engine::report::stopwatch::Stage;
use crate::engine::scheduler::{Permit, Route};
use crate::failure::Result;
use crate::filecoin::{Request, Statement};
use crate::r1cs::{Template, Witness};

/// `memory` is the request's, if it was reserved while the request arrived.
pub async fn prove(
    shared: &Arc<Shared>,
    job: &Arc<Job>,
    request: Request,
    memory: Option<Reservation>,
) -> Result<Vec<u8>> {
    let proving = read_and_prove(shared, job, request, memory);
    if !Policy::of(job.kind).ends_with_its_epoch {
        return proving.await;
    }
    let epoch = shared.settings.delays.epoch;
    let late = |_| failure!(Device, "the proof was not made within its epoch of {}", humantime::format_duration(epoch));
    tokio::time::timeout_at(job.arrived + epoch, proving).await.map_err(late)?
}

async fn read_and_prove(
    shared: &Arc<Shared>,
    job: &Arc<Job>,
    request: Request,
    memory: Option<Reservation>,
) -> Result<Vec<u8>> {
    let mut memory = match memory {
        Some(memory) => memory,
        None => job.during(Stage::Queue, upload::reserve(shared, job.kind, request.bytes())).await?,
    };
    let read = shared.executor.compute(job.rank, move || {
        let statement = Statement::read(&request)?;
        drop(request);
        memory.resize(statement.bytes().min(memory.bytes()));
        Ok((memory, statement))
    });
    let (_memory, statement) = job.during(Stage::Read, read).await?;
    prove_statement(shared, job, Arc::new(statement)).await
}

pub async fn prove_statement(shared: &Arc<Shared>, job: &Arc<Job>, statement: Arc<Statement>) -> Result<Vec<u8>> {
    let circuit = statement.circuit;
    let _lease = shared.circuits.lease(circuit);
    job.progress().circuit = Some(circuit);
    job.progress().partitions = vec![PartitionStatus::default(); statement.partitions()];
    let check = RequestCheck::new(shared, job, &statement);
    let persistence = Persistence { shared, job, check: &check, circuit };
    persistence.run(|| prove_partitions(shared, job, statement.clone(), &check)).await
}

async fn prove_partitions(
    shared: &Arc<Shared>,
    job: &Arc<Job>,
    statement: Arc<Statement>,
    check: &RequestCheck<'_>,
) -> Result<Vec<u8>> {
    let id = statement.circuit;
    let partitions = statement.partitions();

    // Making the witnesses checks their values. If they cannot all be made right now, the values are
    // checked on their own first, so that the caller of a bad request hears at once.
    let is_loaded = shared.scheduler.coverage(id).loaded > 0;
    let mut free_permit = is_loaded.then(|| shared.scheduler.permit(job.rank, id).now_or_never()).flatten();
    let batch_partitions = shared.circuits.footprint(id).batch_partitions;
    if free_permit.is_none() || partitions > batch_partitions {
        check.given_values().await?;
    }

    require_prover(shared, job)?;
    let circuit = job.during(Stage::Load, shared.circuits.get(id)).await?;
    let aggregation = match statement.transcript {
        Some(transcript) => {
            let aggregator = shared.circuits.owner(id).aggregator(partitions);
            Some((job.during(Stage::Load, aggregator).await?, transcript))
        }
        None => None,
    };

    let mut proofs = Vec::new();
    for first in (0..partitions).step_by(batch_partitions) {
        let permit = match free_permit.take() {
            Some(permit) => permit,
            None => job.during(Stage::Queue, shared.scheduler.permit(job.rank, id)).await,
        };
        let batch = first..partitions.min(first + batch_partitions);
        proofs.extend(prove_batch(shared, job, &statement, check, &circuit, permit, batch).await?.concat());
    }

    // Only a non-interactive PoRep folds its partitions' proofs into one.
    let Some((aggregator, transcript)) = aggregation else { return Ok(proofs) };
    let aggregate = move || aggregator.aggregate(&statement, &transcript, &circuit.parameters.key, &proofs);
    job.during(Stage::Aggregate, shared.executor.compute(job.rank, aggregate)).await
}

/// A job with a deadline goes on even if its cards are benched, since they are tested again for it.
fn require_prover(shared: &Shared, job: &Job) -> Result<()> {
    if shared.settings.has_cpu_backup_for(job.kind) {
        Ok(())
    } else if Policy::of(job.kind).has_deadline {
        shared.scheduler.require_configured(job.kind)
    } else {
        shared.scheduler.require_device(job.kind, &Route::default())
    }
}

async fn prove_batch(
    shared: &Arc<Shared>,
    job: &Arc<Job>,
    statement: &Arc<Statement>,
    check: &RequestCheck<'_>,
    circuit: &Arc<Circuit>,
    permit: Permit<'_>,
    partitions: Range<usize>,
) -> Result<Vec<PartitionProof>> {
    let bytes = partitions.len() as u64 * circuit.footprint.witness;
    let memory = Arc::new(job.during(Stage::Queue, shared.budget.reserve(Holder::Batch(job.kind), bytes)).await);

    let synthesis = {
        let job = job.clone();
        let statement = statement.clone();
        let partitions = partitions.clone();
        let template = circuit.parameters.template.clone();
        let memory = memory.clone();
        let executor = shared.executor.clone();
        move || {
            // The threads may run on for a moment after the job is cancelled.
            let _memory = memory;
            synthesize(&job, &*executor, &statement, &template, partitions)
        }
    };
    let witnesses = job.during(Stage::Synthesis, shared.executor.compute_in_turn(job.rank, synthesis)).await?;

    let batch = Batch { shared, job, statement, check, circuit, partitions, witnesses, memory, permit };
    let on_devices = prove_on_devices(&batch);
    if shared.settings.has_cpu_backup_for(job.kind) { backup::race(&batch, on_devices).await } else { on_devices.await }
}

async fn prove_on_devices(batch: &Batch<'_>) -> Result<Vec<PartitionProof>> {
    let sums = batch.sum_on_devices(&batch.partitions.clone().collect::<Vec<_>>(), &Route::default()).await?;
    let attempt = batch.assemble_and_verify(sums).await?;
    match attempt.all_proofs() {
        Some(proofs) => Ok(proofs),
        None => recovery::redo_bad_partitions(batch, attempt).await,
    }
}

/// Makes the witnesses in parallel. A failure is always that of the first bad partition.
fn synthesize(
    job: &Job,
    executor: &dyn Executor,
    statement: &Statement,
    template: &Template,
    partitions: Range<usize>,
) -> Result<Vec<Arc<Witness>>> {
    let witness = |partition: usize| {
        let activity = Activity { stage: Stage::Synthesis.name(), partition: Some(partition), ..Activity::default() };
        let _ongoing = job.trace.recorder.begin(activity);
        let began = Instant::now();
        let witness = statement.host_witness(partition, template, &|| job.should_stop(executor))?;
        job.progress().partitions[partition].synthesis_seconds = Some(began.elapsed().as_secs_f64());
        Ok(Arc::new(witness))
    };
    partitions.into_par_iter().map(witness).collect::<Vec<_>>().into_iter().collect()
}
