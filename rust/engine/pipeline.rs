//! The one route from a request to a verified proof.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use futures::stream::{FuturesUnordered, StreamExt};
use rayon::prelude::*;

use super::Engine;
use super::dispatch::Owner;
use super::jobs::Job;
use super::status::{PartitionStatus, Phase};
use crate::failure::{Cause, Failure, Result};
use crate::filecoin::{Parameters, Request, Statement};
use crate::groth16::{Blinding, MAX_BATCH, PROOF_BYTES, Sums, Task, Work};
use crate::r1cs::Witness;

pub async fn prove(engine: &Engine, job: &Arc<Job>, request: Request) -> Result<Vec<u8>> {
    let lane = engine.lanes.of(job.kind);
    let statement = Arc::new(job.during(Phase::Reading, "read", lane.run(move || Statement::read(&request))).await?);
    let (circuit, partitions) = (statement.circuit, statement.partitions());
    job.update(|progress| {
        (progress.circuit, progress.partitions) = (Some(circuit), vec![PartitionStatus::default(); partitions])
    });

    // Making the witnesses checks the request. One that must wait for that is checked now too, so
    // that its caller hears at once. A second batch would come after the device's work.
    let mut permit = lane.batches.try_acquire().ok().filter(|_| engine.devices.is_resident(circuit));
    if permit.is_none() || partitions > MAX_BATCH {
        let (statement, job_for_pool) = (statement.clone(), job.clone());
        job.during(
            Phase::Reading,
            "check",
            lane.run(move || statement.check(&|| job_for_pool.cancellation.is_cancelled())),
        )
        .await?;
    }

    let parameters = job.during(Phase::Loading, "load", engine.residency.get(circuit)).await?;
    let cache = engine.settings.params.clone();
    let aggregation = match statement.transcript {
        Some(transcript) => Some((
            transcript,
            job.during(Phase::Loading, "load", lane.run(move || cache.aggregator(partitions))).await?,
        )),
        None => None,
    };

    let mut proofs = Vec::new();
    for first in (0..partitions).step_by(MAX_BATCH) {
        let _room_for_witnesses = match permit.take() {
            Some(permit) => permit,
            None => job.during(Phase::Queued, "queue", lane.batches.acquire()).await.expect("a lane is never closed"),
        };
        let batch = Batch {
            job: job.clone(),
            statement: statement.clone(),
            parameters: parameters.clone(),
            partitions: first..partitions.min(first + MAX_BATCH),
        };
        proofs.extend(Arc::new(batch).prove(engine).await?);
    }
    let Some((transcript, aggregator)) = aggregation else {
        return Ok(proofs);
    };
    job.during(
        Phase::Verifying,
        "aggregate",
        lane.run(move || aggregator.aggregate(&statement, &transcript, &parameters.key, &proofs)),
    )
    .await
}

/// Partitions that share one pass over the bases.
struct Batch {
    job: Arc<Job>,
    statement: Arc<Statement>,
    parameters: Arc<Parameters>,
    partitions: Range<usize>,
}

impl Batch {
    async fn prove(self: Arc<Self>, engine: &Engine) -> Result<Vec<u8>> {
        let (job, lane, batch) = (self.job.clone(), engine.lanes.of(self.job.kind), self.clone());
        let witnesses = job.during(Phase::Synthesizing, "synthesis", lane.run(move || batch.synthesize())).await?;
        let sums = self.sum(engine, &witnesses).await?;
        let circuit = self.parameters.id;
        let proofs = job.during(Phase::Verifying, "verify", lane.run(move || self.assemble(&witnesses, &sums))).await;
        if proofs.as_ref().is_err_and(|error| error.cause == Cause::Device) {
            // The resident bases are suspect, and the file may be mended before the next job.
            engine.residency.forget(circuit);
            engine.devices.unload(circuit).await;
        }
        proofs
    }

    fn synthesize(&self) -> Result<Vec<Arc<Witness>>> {
        let witness = |partition: usize| {
            let (began, layout) = (Instant::now(), self.parameters.template.layout());
            let witness = self.statement.witness(partition, layout, &|| self.job.cancellation.is_cancelled())?;
            self.job
                .update_partition(partition, |status| status.synthesis_seconds = Some(began.elapsed().as_secs_f64()));
            Ok(Arc::new(witness))
        };
        // Collected in full first, so that the failure is always that of the first bad partition.
        self.partitions.clone().into_par_iter().map(witness).collect::<Vec<_>>().into_iter().collect()
    }

    async fn sum(&self, engine: &Engine, witnesses: &[Arc<Witness>]) -> Result<Vec<Sums>> {
        let (job, began) = (&self.job, Instant::now());
        job.update(|progress| progress.phase = Phase::Proving);
        let order = |(first, task): (usize, Task)| {
            let owner = Owner { job_id: job.id.clone(), kind: job.kind, partition: self.partitions.start + first };
            let (work, done) = (task.work.clone(), engine.devices.run(&self.parameters, task, owner));
            async move { (first, work, done.await) }
        };
        let mut tasks: FuturesUnordered<_> =
            Task::plan(&self.parameters.template, witnesses).into_iter().map(order).collect();

        let (mut sums, mut served) = (vec![Sums::default(); witnesses.len()], std::time::Duration::ZERO);
        while let Some((first, work, done)) = tasks.next().await {
            let done = done?;
            sums[first..].iter_mut().zip(done.sums).for_each(|(sum, part)| *sum += part);
            let stage = match work {
                Work::Quotient => "device.quotient",
                Work::WideSums => "device.wide_sums",
                Work::BitSums { .. } => "device.bit_sums",
            };
            [(stage, done.busy), ("device", done.busy), ("load", done.loading)]
                .into_iter()
                .for_each(|(stage, time)| job.add_time(stage, time));
            served += done.busy + done.loading;
            if work == Work::Quotient {
                job.update_partition(self.partitions.start + first, |status| {
                    status.device_seconds = Some(done.busy.as_secs_f64())
                });
            }
        }
        job.add_time("queue", began.elapsed().saturating_sub(served));
        Ok(sums)
    }

    /// No proof leaves here unverified.
    fn assemble(&self, witnesses: &[Arc<Witness>], sums: &[Sums]) -> Result<Vec<u8>> {
        let key = &self.parameters.key;
        let proof = |(index, partition): (usize, usize)| {
            let proof = key.assemble(&sums[index], Blinding::fresh());
            if key.accepts(&proof, self.statement.public_inputs(partition)) {
                Ok(proof)
            } else {
                Err(self.blame(partition, &witnesses[index]))
            }
        };
        let proofs: Vec<[u8; PROOF_BYTES]> =
            self.partitions.clone().into_par_iter().enumerate().map(proof).collect::<Result<_>>()?;
        Ok(proofs.into_flattened())
    }

    fn blame(&self, partition: usize, witness: &Witness) -> Failure {
        match self.parameters.template.first_broken_row(witness) {
            Some(row) => {
                failure!(Internal, "the witness of partition {partition} passed its checks but breaks row {row}")
            }
            None => failure!(
                Device,
                "partition {partition} does not verify though its witness is sound: the device erred, or {} is damaged",
                self.parameters.path.display()
            ),
        }
    }
}
