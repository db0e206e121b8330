//! The one route from a request to a verified proof.

use std::sync::Arc;

use futures::FutureExt;

use crate::engine::Engine;
use crate::engine::job::Job;
use crate::engine::job::batch::Batch;
use crate::engine::job::recovery;
use crate::engine::report::status::{PartitionStatus, Phase};
use crate::engine::scheduler::queue::Claim;
use crate::engine::scheduler::task::Route;
use crate::failure::Result;
use crate::filecoin::{Request, Statement};
use crate::groth16::MAX_BATCH;

/// Reading a request holds it about this many times over.
const READING_COPIES: usize = 3;

pub async fn prove(engine: &Engine, job: &Arc<Job>, request: Request) -> Result<Vec<u8>> {
    let (lane, shared) = (engine.lanes.of(job.kind), &engine.shared);
    let statement = Arc::new(read(engine, job, request).await?);
    let (id, partitions) = (statement.circuit, statement.partitions());
    let _in_use = shared.residency.lease(id);
    job.with(|progress| {
        (progress.circuit, progress.partitions) = (Some(id), vec![PartitionStatus::default(); partitions])
    });

    // Making the witnesses checks the request. One that must wait for that is checked now too, so
    // that its caller hears at once. A second batch would come after the device's work.
    let claim = Claim { circuit: id, priority: job.priority, arrived: job.arrived };
    let mut pass = (shared.devices.residence(id).0 > 0).then(|| lane.gate.enter(claim).now_or_never()).flatten();
    if pass.is_none() || partitions > MAX_BATCH {
        let (statement, job_for_pool) = (statement.clone(), job.clone());
        let check = lane.run(move || statement.check(&|| job_for_pool.cancellation.is_cancelled()));
        job.during(Phase::Reading, "check", check).await?;
    }

    shared.devices.require_able(job.kind, &Route::default())?;
    let circuit = job.during(Phase::Loading, "load", engine.circuit(id)).await?;
    let cache = shared.settings.params.clone();
    let aggregation = match statement.transcript {
        Some(transcript) => Some((
            transcript,
            job.during(Phase::Loading, "load", lane.run(move || cache.aggregator(partitions))).await?,
        )),
        None => None,
    };

    let mut proofs = Vec::new();
    for first in (0..partitions).step_by(MAX_BATCH) {
        let _pass = match pass.take() {
            Some(pass) => pass,
            None => job.during(Phase::Queued, "queue", lane.gate.enter(claim)).await,
        };
        let batch =
            Batch::synthesize(engine, job, &statement, &circuit, first..partitions.min(first + MAX_BATCH)).await?;
        proofs.extend(recovery::prove(&batch).await?);
    }
    let Some((transcript, aggregator)) = aggregation else {
        return Ok(proofs);
    };
    let aggregate = lane.run(move || aggregator.aggregate(&statement, &transcript, &circuit.parameters.key, &proofs));
    job.during(Phase::Verifying, "aggregate", aggregate).await
}

async fn read(engine: &Engine, job: &Job, request: Request) -> Result<Statement> {
    let bytes = READING_COPIES * request.bytes();
    let memory = job.during(Phase::Queued, "queue", engine.reserve(job.kind, bytes, "reading the request")).await?;
    job.with(|progress| progress.unread_bytes = 0);
    let read = engine.lanes.of(job.kind).run(move || {
        let _memory = memory;
        Statement::read(&request)
    });
    job.during(Phase::Reading, "read", read).await
}
