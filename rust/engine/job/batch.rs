//! Partitions that share one pass over the bases: their witnesses, their sums and their proofs.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::stream::{FuturesUnordered, StreamExt};
use rayon::prelude::*;
use tokio::sync::oneshot;

use crate::engine::Engine;
use crate::engine::circuits::Circuit;
use crate::engine::circuits::selection::Epoch;
use crate::engine::host::budget::Reservation;
use crate::engine::job::Job;
use crate::engine::report::recorder::Activity;
use crate::engine::report::status::Phase;
use crate::engine::scheduler::task::{Done, Maker, Order, Owner, Route, Setbacks};
use crate::failure::Result;
use crate::filecoin::Statement;
use crate::groth16::{PROOF_BYTES, Sums, Task, Work};
use crate::r1cs::Witness;

pub struct Batch<'a> {
    pub engine: &'a Engine,
    pub job: Arc<Job>,
    pub circuit: Arc<Circuit>,
    pub partitions: Range<usize>,
    statement: Arc<Statement>,
    witnesses: Vec<Arc<Witness>>,
    memory: Arc<Reservation>,
    ticket: u64,
}

/// What one task gave to one partition.
pub struct Part {
    pub work: Work,
    pub maker: Maker,
    pub sums: Sums,
}

pub struct Attempt {
    pub partition: usize,
    pub parts: Vec<Part>,
    /// Only if it verifies.
    pub proof: Option<[u8; PROOF_BYTES]>,
}

impl<'a> Batch<'a> {
    pub async fn synthesize(
        engine: &'a Engine,
        job: &Arc<Job>,
        statement: &Arc<Statement>,
        circuit: &Arc<Circuit>,
        partitions: Range<usize>,
    ) -> Result<Self> {
        let layout = circuit.parameters.template.layout();
        let memory = engine.reserve(job.kind, partitions.len() * layout.bytes(), "a batch of witnesses");
        let memory = Arc::new(job.during(Phase::Queued, "queue", memory).await?);
        let (job, statement, circuit) = (job.clone(), statement.clone(), circuit.clone());

        let for_pool = (job.clone(), statement.clone(), partitions.clone(), memory.clone());
        let synthesis = engine.lanes.of(job.kind).run(move || {
            let (job, statement, partitions, _memory) = for_pool;
            let witness = |partition: usize| {
                let activity = Activity { stage: "synthesis", partition: Some(partition), ..Activity::default() };
                let (began, _ongoing) = (Instant::now(), job.recorder.begin(activity));
                let witness = statement.witness(partition, layout, &|| job.cancellation.is_cancelled())?;
                let seconds = began.elapsed().as_secs_f64();
                job.with(|progress| progress.partitions[partition].synthesis_seconds = Some(seconds));
                Ok(Arc::new(witness))
            };
            // Collected in full first, so that the failure is always that of the first bad partition.
            partitions.into_par_iter().map(witness).collect::<Vec<_>>().into_iter().collect()
        });
        let witnesses = job.during(Phase::Synthesizing, "synthesis", synthesis).await?;
        let ticket = engine.shared.devices.with(|board| board.serial());
        Ok(Self { engine, job, circuit, partitions, statement, witnesses, memory, ticket })
    }

    pub fn witness(&self, partition: usize) -> Arc<Witness> {
        self.witnesses[partition - self.partitions.start].clone()
    }

    /// No proof comes from anywhere else, so none is unverified.
    pub async fn attempt(&self, partitions: &[usize], route: &Route) -> Result<Vec<Attempt>> {
        // Sums of two bases do not add up, so a change of file discards all that were made.
        let parts = loop {
            let epoch = self.circuit.selection.epoch();
            match self.sum(partitions, route, epoch).await {
                Err(_) if self.circuit.selection.is_over(epoch) => {}
                parts => break parts?,
            }
        };
        let sums: Vec<_> = partitions.iter().copied().zip(parts).collect();
        let (circuit, statement) = (self.circuit.clone(), self.statement.clone());
        let assemble = move |(partition, parts): (usize, Vec<Part>)| {
            let (key, mut sums) = (&circuit.parameters.key, Sums::default());
            parts.iter().for_each(|part| sums += part.sums);
            let proof =
                Some(key.assemble(&sums)).filter(|proof| key.accepts(proof, statement.public_inputs(partition)));
            Attempt { partition, parts, proof }
        };
        let attempts =
            self.engine.lanes.of(self.job.kind).run(move || Ok(sums.into_par_iter().map(assemble).collect()));
        self.job.during(Phase::Verifying, "verify", attempts).await
    }

    async fn sum(&self, partitions: &[usize], route: &Route, epoch: Epoch) -> Result<Vec<Vec<Part>>> {
        let (job, began) = (&self.job, Instant::now());
        let _ongoing = job.enter(Phase::Proving, "proving");
        let order = |(first, task): (usize, Task)| {
            let owner = Owner {
                job_id: job.id.clone(),
                kind: job.kind,
                partition: partitions[first],
                recorder: job.recorder.clone(),
            };
            let (work, (reply, done)) = (task.work.clone(), oneshot::channel());
            let (circuit, route, _memory) = (self.circuit.clone(), route.clone(), self.memory.clone());
            let order = Order { circuit, epoch, task, owner, route, setbacks: Setbacks::default(), _memory, reply };
            (order, async move { (first, work, done.await) })
        };
        let witnesses: Vec<_> = partitions.iter().map(|&partition| self.witness(partition)).collect();
        let tasks = Task::plan(&self.circuit.parameters.template, epoch.file.basis, &witnesses);
        let (orders, mut answers): (Vec<_>, FuturesUnordered<_>) = tasks.into_iter().map(order).unzip();
        self.engine.shared.devices.post(self.ticket, orders);

        let (mut parts, mut served) = (partitions.iter().map(|_| Vec::new()).collect::<Vec<_>>(), Duration::ZERO);
        while let Some((first, work, done)) = answers.next().await {
            let Done { sums, maker, busy, loading } =
                done.map_err(|_| failure!(Internal, "a device's thread has stopped"))??;
            for (parts, sums) in parts[first..].iter_mut().zip(sums) {
                parts.push(Part { work: work.clone(), maker, sums });
            }
            [(&*format!("device.{}", work.name()), busy), ("device", busy), ("load", loading)]
                .into_iter()
                .for_each(|(stage, time)| job.add_time(stage, time));
            served += busy + loading;
            if work == Work::Quotient {
                job.with(|progress| progress.partitions[partitions[first]].device_seconds = Some(busy.as_secs_f64()));
            }
        }
        job.add_time("queue", began.elapsed().saturating_sub(served));
        Ok(parts)
    }
}
