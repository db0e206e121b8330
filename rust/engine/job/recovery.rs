//! Gets a batch its proofs. Where one does not verify, it finds who is at fault and redoes it.
//!
//! Each device that had a hand in a bad partition proves that one again, alone. If its sums
//! change, the card erred. If they are the same and still wrong, its parameters are loaded afresh.
//! If that helps no device either, the file or the witness is at fault. A prepared file then
//! gives way to the `.params`, and what was learnt about the devices from it is forgotten.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;

use crate::engine::circuits::digests::Digest;
use crate::engine::circuits::selection::Epoch;
use crate::engine::job::batch::{Attempt, Batch};
use crate::engine::report::status::Phase;
use crate::engine::scheduler::health::Fault;
use crate::engine::scheduler::task::Route;
use crate::failure::{Cause, Failure, Result};
use crate::groth16::{Basis, PROOF_BYTES};

/// Enough to reload two devices in turn, and then to hear a third.
const MAX_REDOS: usize = 4;

pub async fn prove(batch: &Batch<'_>) -> Result<Vec<u8>> {
    let (devices, kind) = (&batch.engine.shared.devices, batch.job.kind);
    let mut case = Case::new(batch, BTreeMap::new());
    loop {
        let missing: Vec<usize> = batch.partitions.clone().filter(|it| !case.proofs.contains_key(it)).collect();
        if missing.is_empty() {
            break;
        }
        let attempts = batch.attempt(&missing, &case.route).await?;
        case.proofs.extend(attempts.iter().filter_map(|attempt| Some((attempt.partition, attempt.proof?))));
        case = case.in_current_epoch();
        let Some(bad) = attempts.iter().find(|attempt| attempt.proof.is_none()) else { break };

        let count = batch.partitions.len() - case.proofs.len();
        tracing::warn!(
            job = batch.job.id,
            partition = bad.partition,
            count,
            "partitions do not verify, and are redone"
        );
        devices.with(|board| board.retries += count as u64);
        case.try_each_device(bad).await?;
        case.redos += 1;
        case = case.in_current_epoch();
        let is_over = case.redos == MAX_REDOS || devices.require_able(kind, &case.route).is_err();
        if is_over && case.proofs.len() < batch.partitions.len() {
            let failure = case.verdict(bad.partition).await;
            // The verdict may have put the `.params` in the place of a prepared file.
            if !batch.circuit.selection.is_over(case.epoch) {
                return Err(failure);
            }
            case = case.in_current_epoch();
        }
    }
    // Only now is it known that the file was sound.
    case.blame_the_reloaded();
    Ok(case.proofs.into_values().flatten().collect())
}

struct Case<'a> {
    batch: &'a Batch<'a>,
    proofs: BTreeMap<usize, [u8; PROOF_BYTES]>,
    /// A device is barred once a reload has not helped it.
    route: Route,
    reloaded: BTreeSet<usize>,
    redos: usize,
    epoch: Epoch,
}

impl<'a> Case<'a> {
    fn new(batch: &'a Batch<'a>, proofs: BTreeMap<usize, [u8; PROOF_BYTES]>) -> Self {
        let epoch = batch.circuit.selection.epoch();
        Self { batch, proofs, route: Route::default(), reloaded: BTreeSet::new(), redos: 0, epoch }
    }

    /// Only the verified proofs outlast a change of file.
    fn in_current_epoch(self) -> Self {
        if self.batch.circuit.selection.is_over(self.epoch) { Self::new(self.batch, self.proofs) } else { self }
    }

    async fn try_each_device(&mut self, bad: &Attempt) -> Result<()> {
        let (batch, devices) = (self.batch, &self.batch.engine.shared.devices);
        let alone = async |device: usize| {
            let route =
                Route { barred: devices.indices().filter(|&other| other != device).collect(), ..Route::default() };
            (device, batch.attempt(&[bad.partition], &route).await.map(|mut attempts| attempts.remove(0)))
        };
        let involved: BTreeSet<usize> = bad.parts.iter().map(|part| part.maker.device).collect();
        for (device, trial) in join_all(involved.into_iter().map(alone)).await {
            let trial = match trial {
                Ok(trial) => trial,
                Err(error) if error.cause == Cause::Parameters => return Err(error),
                // It has been benched meanwhile, or has lost its room.
                Err(_) => continue,
            };
            self.proofs.extend(trial.proof.map(|proof| (bad.partition, proof)));
            // Sums from another load may rightly differ.
            let has_changed = bad.parts.iter().any(|before| {
                trial
                    .parts
                    .iter()
                    .any(|now| (&now.work, now.maker) == (&before.work, before.maker) && now.sums != before.sums)
            });
            if has_changed {
                let detail = format!("it gave two different results for a partition of {}", batch.circuit.id);
                devices.blame(device, Fault::WrongResult, &detail);
            } else if trial.proof.is_some() {
                continue;
            } else if self.reloaded.insert(device) {
                tracing::warn!(device, circuit = %batch.circuit.id, "the same wrong result twice: reloading the parameters");
                devices.unload(batch.circuit.id, std::iter::once(device)).await;
                devices.wish(device, &batch.circuit, None);
            } else {
                self.route.barred.insert(device);
            }
            self.route.avoided.insert(device);
        }
        Ok(())
    }

    fn blame_the_reloaded(&self) {
        for &device in &self.reloaded {
            let (fault, what) = match self.route.barred.contains(&device) {
                true => (Fault::WrongResult, "it gave wrong results even with fresh parameters of"),
                false => (Fault::DamagedParameters, "it held damaged parameters of"),
            };
            self.batch.engine.shared.devices.blame(device, fault, &format!("{what} {}", self.batch.circuit.id));
        }
    }

    async fn verdict(&self, partition: usize) -> Failure {
        let Batch { engine, job, circuit, .. } = self.batch;
        let erred =
            failure!(Device, "partition {partition} does not verify, however often it is redone: the cards err");
        if self.route.barred.is_empty() {
            return erred;
        }
        let (template, witness) = (circuit.parameters.template.clone(), self.batch.witness(partition));
        let broken = engine.lanes.of(job.kind).run(move || Ok(template.first_broken_row(&witness)));
        if let Ok(Some(row)) = job.during(Phase::Verifying, "verify", broken).await {
            return failure!(Internal, "the witness of partition {partition} passed its checks but breaks row {row}");
        }
        // Other proofs from a prepared file do not clear it, since each uses only some of its points.
        let digest = match self.epoch.file.basis {
            Basis::Coefficient => engine.inspector.fresh_digest(circuit.id).await,
            Basis::Evaluation => None,
        };
        if digest == Some(Digest::Mainnet) || self.proofs.contains_key(&partition) {
            self.blame_the_reloaded();
            return erred;
        }
        let proof = if digest == Some(Digest::Wrong) { ", and its digest is not mainnet's" } else { "" };
        let damaged = failure!(
            Parameters,
            "{} is damaged: partition {partition} does not verify, with a sound witness and after a fresh load{proof}",
            circuit.selection.current().1.source.path.display()
        );
        let (shared, for_pool, epoch, error) = (engine.shared.clone(), circuit.clone(), self.epoch, damaged.clone());
        let _ = tokio::task::spawn_blocking(move || shared.report_failure(&for_pool, epoch, &error)).await;
        if !circuit.selection.is_over(epoch) {
            // The file may be mended before the next job.
            engine.shared.residency.forget(circuit.id);
            engine.unload(circuit.id).await;
        }
        damaged
    }
}
