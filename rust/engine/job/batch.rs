//! A batch of partitions whose witnesses are made: its sums from the devices, and its proofs from those.

use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use futures::stream::{FuturesUnordered, StreamExt};
use rayon::prelude::*;

use super::Job;
use super::request_check::RequestCheck;
use crate::engine::Shared;
use crate::engine::circuits::{Circuit, Tenure};
use crate::engine::host::Reservation;
use crate::engine::report::stopwatch::Stage;
use crate::engine::scheduler::{Assignment, DeviceLoad, Permit, Route, TaskOutput};
use crate::failure::Result;
use crate::filecoin::Statement;
use crate::groth16::{PROOF_BYTES, PlannedTask, Sums, Task, Work};
use crate::r1cs::{BrokenBlocks, Witness};

/// A batch fails after this many false alarms: claims by a device that a good block is broken.
const MAX_FALSE_ALARMS: usize = 3;

pub type PartitionProof = [u8; PROOF_BYTES];

pub struct Batch<'a> {
    pub shared: &'a Arc<Shared>,
    pub job: &'a Job,
    pub statement: &'a Arc<Statement>,
    pub check: &'a RequestCheck<'a>,
    pub circuit: &'a Arc<Circuit>,
    pub partitions: Range<usize>,
    /// One for each of `partitions`.
    pub witnesses: Vec<Arc<Witness>>,
    /// The witnesses' share of the budget.
    pub memory: Arc<Reservation>,
    pub permit: Permit<'a>,
}

/// What one task has added to one partition.
pub struct Contribution {
    pub work: Work,
    pub made_by: DeviceLoad,
    pub sums: Sums,
}

pub struct PartitionSums {
    pub partition: usize,
    pub contributions: Vec<Contribution>,
}

/// A device's claim that a partition's partial witness has no solution.
struct Alarm {
    device: usize,
    partition: usize,
    blocks: BrokenBlocks,
}

/// The sums of some partitions, all from the file of one tenure.
pub struct BatchSums {
    tenure: Tenure,
    partitions: Vec<PartitionSums>,
}

impl PartitionSums {
    /// Whether the same load of one device gave different sums for the same task. Sums from another load may
    /// rightly differ.
    pub fn contradict(&self, other: &Self) -> bool {
        self.contributions.iter().any(|ours| {
            let is_same_task = |theirs: &&Contribution| theirs.work == ours.work && theirs.made_by == ours.made_by;
            other.contributions.iter().filter(is_same_task).any(|theirs| theirs.sums != ours.sums)
        })
    }
}

/// What has come of a [`BatchSums`].
pub struct Attempt {
    pub tenure: Tenure,
    pub outcomes: Vec<Outcome>,
}

pub struct Outcome {
    pub sums: PartitionSums,
    /// `None` if the proof did not verify.
    pub proof: Option<PartitionProof>,
}

impl Attempt {
    /// `None` unless every partition has verified.
    pub fn all_proofs(&self) -> Option<Vec<PartitionProof>> {
        self.outcomes.iter().map(|outcome| outcome.proof).collect()
    }

    /// The verified proofs, each with its partition.
    pub fn proofs(&self) -> impl Iterator<Item = (usize, PartitionProof)> {
        self.outcomes.iter().filter_map(|outcome| Some((outcome.sums.partition, outcome.proof?)))
    }
}

impl Batch<'_> {
    pub fn witness(&self, partition: usize) -> Arc<Witness> {
        self.witnesses[partition - self.partitions.start].clone()
    }

    /// Sums from two files do not add up, so a change of file discards all the sums made so far. So does a false
    /// alarm, after which its device is avoided.
    pub async fn sum_on_devices(&self, partitions: &[usize], route: &Route) -> Result<BatchSums> {
        let mut route = route.clone();
        let mut false_alarms = 0;
        while false_alarms < MAX_FALSE_ALARMS {
            let tenure = self.circuit.selection.tenure();
            match self.job.during(Stage::Proving, self.run_tasks(partitions, &route, &tenure)).await {
                Err(_) if self.circuit.selection.has_ended(&tenure) => {}
                Err(error) => return Err(error),
                Ok(Ok(partitions)) => return Ok(BatchSums { tenure, partitions }),
                Ok(Err(Alarm { device, partition, blocks })) => {
                    self.check.judge(device, partition, blocks).await?;
                    self.shared.scheduler.count_retries(partitions.len());
                    route.avoided.insert(device);
                    false_alarms += 1;
                }
            }
        }
        Err(failure!(Device, "the request is good, but has been called bad {false_alarms} times: the cards err"))
    }

    async fn run_tasks(
        &self,
        partitions: &[usize],
        route: &Route,
        tenure: &Tenure,
    ) -> Result<Result<Vec<PartitionSums>, Alarm>> {
        let witnesses: Vec<_> = partitions.iter().map(|&partition| self.witness(partition)).collect();
        let is_streamed = !self.shared.scheduler.coverage(self.circuit.id).is_all_resident;
        let tasks = Task::plan(&tenure.file.bases.segments, is_streamed, &witnesses);
        let assignments = tasks.iter().map(|PlannedTask { first_witness, task }| Assignment {
            task: task.clone(),
            circuit: self.circuit.clone(),
            tenure: tenure.clone(),
            job: self.job.trace.clone(),
            partition: partitions[*first_witness],
            _memory: self.memory.clone(),
        });
        let replies = self.permit.submit(assignments.collect(), route).into_iter().enumerate();
        let mut replies: FuturesUnordered<_> =
            replies.map(|(index, reply)| reply.map(move |reply| (index, reply))).collect();

        let mut results: Vec<_> =
            partitions.iter().map(|&partition| PartitionSums { partition, contributions: Vec::new() }).collect();
        while let Some((index, reply)) = replies.next().await {
            let PlannedTask { first_witness, task: Task { work, .. } } = &tasks[index];
            let TaskOutput { sums, made_by, busy } =
                reply.map_err(|_| failure!(Internal, "the scheduler has dropped a task"))??;
            let sums = match sums {
                Ok(sums) => sums,
                Err(blocks) => {
                    return Ok(Err(Alarm { device: made_by.device, partition: partitions[*first_witness], blocks }));
                }
            };
            for (result, sums) in results[*first_witness..].iter_mut().zip(sums) {
                result.contributions.push(Contribution { work: work.clone(), made_by, sums });
            }
            if *work == Work::Quotient {
                self.job.progress().partitions[partitions[*first_witness]].device_seconds = Some(busy.as_secs_f64());
            }
        }
        Ok(Ok(results))
    }

    pub async fn assemble_and_verify(&self, BatchSums { tenure, partitions }: BatchSums) -> Result<Attempt> {
        let total = |sums: &PartitionSums| {
            let mut total = Sums::default();
            sums.contributions.iter().for_each(|contribution| total += contribution.sums);
            (sums.partition, total)
        };
        let proofs = self.verified_proofs(partitions.iter().map(total).collect()).await?;
        let outcomes = partitions.into_iter().zip(proofs).map(|(sums, proof)| Outcome { sums, proof }).collect();
        Ok(Attempt { tenure, outcomes })
    }

    /// Takes the whole sums of each of the batch's partitions. `None` unless all of them verify.
    pub async fn verify_whole_sums(&self, sums: Vec<Sums>) -> Result<Option<Vec<PartitionProof>>> {
        Ok(self.verified_proofs(self.partitions.clone().zip(sums).collect()).await?.into_iter().collect())
    }

    /// Every proof comes from here, so none is unblinded or unverified.
    async fn verified_proofs(&self, sums_by_partition: Vec<(usize, Sums)>) -> Result<Vec<Option<PartitionProof>>> {
        let parameters = self.circuit.parameters.clone();
        let statement = self.statement.clone();
        let verify = move |(partition, sums): (usize, Sums)| {
            let proof = parameters.key.assemble(&sums);
            parameters.key.accepts(&proof, statement.public_inputs(partition)).then_some(proof)
        };
        let verify_all = move || Ok(sums_by_partition.into_par_iter().map(verify).collect());
        self.job.during(Stage::Verify, self.shared.executor.compute(self.job.rank, verify_all)).await
    }
}
