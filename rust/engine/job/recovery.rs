//! What happens when a partition does not verify: find who is at fault, and redo the partition.
//!
//! The request is checked first, since a device may have missed a broken block.
//!
//! Each device that contributed to a bad partition proves that partition again, alone. If its sums
//! change, the card has erred. If they are the same and still wrong, its parameters are loaded
//! afresh. If that helps no device either, the file or the witness is at fault. A prepared file then
//! gives way to the `.params`, and what was learnt about the devices from it is forgotten.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;

use super::batch::{Attempt, Batch, Outcome, PartitionProof, PartitionSums};
use crate::engine::circuits::Tenure;
use crate::engine::report::status::{Digest, Fault};
use crate::engine::report::stopwatch::Stage;
use crate::engine::scheduler::Route;
use crate::failure::{Cause, Failure, Result};
use crate::groth16::Basis;

/// Enough rounds to reload two devices in turn, and then to try a third.
const MAX_ROUNDS: usize = 4;

/// Returns all the batch's proofs, given its first attempt.
pub async fn redo_bad_partitions(batch: &Batch<'_>, mut attempt: Attempt) -> Result<Vec<PartitionProof>> {
    batch.check.whole().await?;
    let mut recovery = Recovery { batch, proofs: BTreeMap::new(), findings: Findings::new(attempt.tenure.clone()) };
    loop {
        recovery.proofs.extend(attempt.proofs());
        recovery.forget_findings_of_old_file();
        // Bad sums from a file that has been replaced since say nothing about the devices.
        if !batch.circuit.selection.has_ended(&attempt.tenure)
            && let Some(bad) = attempt.outcomes.iter().find(|outcome| outcome.proof.is_none())
        {
            recovery.investigate(&bad.sums).await?;
        }
        let missing = recovery.missing_partitions();
        if missing.is_empty() {
            // Only now is it known that the file was sound.
            recovery.blame_reloaded_devices();
            return Ok(recovery.proofs.into_values().collect());
        }
        attempt = recovery.attempt(&missing, &recovery.findings.route).await?;
    }
}

struct Recovery<'a> {
    batch: &'a Batch<'a>,
    /// The verified proofs, by partition. Only these outlast a change of file.
    proofs: BTreeMap<usize, PartitionProof>,
    findings: Findings,
}

/// What has been learnt about the devices with the file of one tenure.
struct Findings {
    tenure: Tenure,
    /// A device is avoided once it is suspect, and barred once a reload has not helped it.
    route: Route,
    reloaded: BTreeSet<usize>,
    rounds: usize,
}

impl Findings {
    fn new(tenure: Tenure) -> Self {
        Self { tenure, route: Route::default(), reloaded: BTreeSet::new(), rounds: 0 }
    }
}

impl Recovery<'_> {
    fn missing_partitions(&self) -> Vec<usize> {
        self.batch.partitions.clone().filter(|partition| !self.proofs.contains_key(partition)).collect()
    }

    fn forget_findings_of_old_file(&mut self) {
        let selection = &self.batch.circuit.selection;
        if selection.has_ended(&self.findings.tenure) {
            self.findings = Findings::new(selection.tenure());
        }
    }

    async fn attempt(&self, partitions: &[usize], route: &Route) -> Result<Attempt> {
        self.batch.assemble_and_verify(self.batch.sum_on_devices(partitions, route).await?).await
    }

    /// One round, on one bad partition. It fails if no further round could help.
    async fn investigate(&mut self, bad: &PartitionSums) -> Result<()> {
        let Batch { shared, job, circuit, .. } = *self.batch;
        let count = self.missing_partitions().len();
        tracing::warn!(job = job.id(), partition = bad.partition, count, "partitions do not verify, and are redone");
        shared.scheduler.count_retries(count);

        self.try_each_device_alone(bad).await?;
        self.findings.rounds += 1;
        self.forget_findings_of_old_file();
        let is_hopeless = self.findings.rounds == MAX_ROUNDS
            || shared.scheduler.require_device(job.kind, &self.findings.route).is_err();
        if is_hopeless && !self.missing_partitions().is_empty() {
            let failure = self.diagnose(bad.partition).await;
            // The diagnosis may have replaced a prepared file with the `.params`, which gets rounds of its own.
            if !circuit.selection.has_ended(&self.findings.tenure) {
                return Err(failure);
            }
            self.forget_findings_of_old_file();
        }
        Ok(())
    }

    async fn try_each_device_alone(&mut self, bad: &PartitionSums) -> Result<()> {
        let scheduler = &self.batch.shared.scheduler;
        let alone = async |device: usize| {
            let route =
                Route { barred: scheduler.devices().filter(|&other| other != device).collect(), ..Route::default() };
            (device, self.attempt(&[bad.partition], &route).await)
        };
        let involved: BTreeSet<usize> =
            bad.contributions.iter().map(|contribution| contribution.made_by.device).collect();
        for (device, trial) in join_all(involved.into_iter().map(alone)).await {
            match trial {
                Ok(trial) => self.evaluate_trial(device, bad, trial).await,
                Err(error) if error.cause == Cause::Parameters => return Err(error),
                // The device has been benched meanwhile, or has lost its room.
                Err(_) => {}
            }
        }
        Ok(())
    }

    async fn evaluate_trial(&mut self, device: usize, bad: &PartitionSums, trial: Attempt) {
        let Batch { shared, circuit, .. } = *self.batch;
        self.proofs.extend(trial.proofs());
        let Outcome { sums, proof } = &trial.outcomes[0];
        if sums.contradict(bad) {
            let detail = format!("it gave two different results for a partition of {}", circuit.id);
            shared.scheduler.blame(device, Fault::WrongResult, &detail);
        } else if proof.is_some() {
            return;
        } else if self.findings.reloaded.insert(device) {
            tracing::warn!(device, circuit = %circuit.id, "the same wrong result twice: reloading the parameters");
            shared.scheduler.reload(device, circuit).await;
        } else {
            self.findings.route.barred.insert(device);
        }
        self.findings.route.avoided.insert(device);
    }

    fn blame_reloaded_devices(&self) {
        for &device in &self.findings.reloaded {
            let (fault, what) = if self.findings.route.barred.contains(&device) {
                (Fault::WrongResult, "it gave wrong results even with fresh parameters of")
            } else {
                (Fault::DamagedParameters, "it held damaged parameters of")
            };
            self.batch.shared.scheduler.blame(device, fault, &format!("{what} {}", self.batch.circuit.id));
        }
    }

    /// Decides whether the cards, the witness or the file is at fault, when redoing has not helped.
    async fn diagnose(&self, partition: usize) -> Failure {
        let Batch { shared, job, circuit, .. } = *self.batch;
        let cards_err =
            failure!(Device, "partition {partition} does not verify, however often it is redone: the cards err");
        if self.findings.route.barred.is_empty() {
            return cards_err;
        }
        let template = circuit.parameters.template.clone();
        let witness = self.batch.witness(partition);
        let broken_row = shared.executor.compute(job.rank, move || match &template.solver {
            Some(solver) => Ok(solver.first_broken_row(&template, &witness)),
            None => Ok(template.first_broken_row(&witness)),
        });
        if let Ok(Some(row)) = job.during(Stage::Verify, broken_row).await {
            return failure!(Internal, "the witness of partition {partition} passed its checks but breaks row {row}");
        }

        // Only this partition's own proof clears a file, since each proof uses only some of its points.
        let digest = match self.findings.tenure.basis() {
            Basis::Coefficient => {
                let owner = shared.circuits.owner(circuit.id);
                job.during(Stage::Verify, owner.look_again()).await;
                owner.digest()
            }
            Basis::Evaluation => None,
        };
        if digest == Some(Digest::Mainnet) || self.proofs.contains_key(&partition) {
            self.blame_reloaded_devices();
            return cards_err;
        }
        let damage = failure!(
            Parameters,
            "{} is damaged: partition {partition} does not verify, with a sound witness and after a fresh load{}",
            self.findings.tenure.file.bases.source.path.display(),
            if digest == Some(Digest::Wrong) { ", and its digest is not mainnet's" } else { "" }
        );
        job.during(Stage::Load, self.stop_using_file(&damage)).await;
        damage
    }

    /// Changes to the `.params` if it can. Otherwise the next job reads the files afresh, since they may be repaired by then.
    async fn stop_using_file(&self, damage: &Failure) {
        let Batch { shared, circuit, .. } = *self.batch;
        if !shared.fall_back(circuit, &self.findings.tenure, damage).await {
            shared.scheduler.unload(circuit.id).await;
        }
    }
}
