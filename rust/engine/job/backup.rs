//! The CPU backup: a WinningPoSt that no card has finished in time is also made on the cores, and the first verified
//! proof wins. Once its bases are in memory, the backup needs nothing of the scheduler, the cards or the disk.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::FutureExt;
use futures::future::{Either, select};
use tokio_util::sync::CancellationToken;

use super::batch::{Batch, PartitionProof};
use crate::engine::Shared;
use crate::engine::circuits::{BackupProver, Circuit};
use crate::engine::report::stopwatch::Stage;
use crate::failure::{Failure, Result};

/// Reads the circuit's bases into memory, unless they are there. That goes on even if this future is dropped.
pub async fn load(shared: &Shared, circuit: &Arc<Circuit>) -> Result<BackupProver> {
    let (owner, circuit) = (shared.circuits.owner(circuit.id).clone(), circuit.clone());
    let loading = tokio::spawn(async move {
        let read = async || {
            let prover = owner.load_backup(circuit.selection.tenure().basis(), circuit.parameters.clone()).await;
            prover.inspect(|_| tracing::info!(circuit = %circuit.id, "the CPU backup is ready"))
        };
        circuit.backup.get_or_try_init(read).await.cloned()
    });
    loading.await.map_err(|error| failure!(Internal, "cannot load the CPU backup: {error}"))?
}

/// Gives `on_devices` a head start, and then runs the CPU beside it. It fails only if both fail.
pub async fn race(
    batch: &Batch<'_>,
    on_devices: impl Future<Output = Result<Vec<PartitionProof>>>,
) -> Result<Vec<PartitionProof>> {
    let on_devices = on_devices.shared();
    let reason = match select(on_devices.clone(), pin!(head_start(batch))).await {
        Either::Left((Ok(proofs), _)) => return Ok(proofs),
        Either::Left((Err(error), _)) => error.to_string(),
        Either::Right((reason, _)) => reason.into(),
    };
    tracing::warn!(job = batch.job.id(), reason, "the CPU makes this proof too");
    batch.shared.backups.started.fetch_add(1, Relaxed);

    let outcomes = match select(on_devices, pin!(on_cpu(batch))).await {
        Either::Left((Ok(proofs), _)) | Either::Right((Ok(proofs), _)) => return Ok(proofs),
        Either::Left((on_devices, on_cpu)) => (on_devices, on_cpu.await),
        Either::Right((on_cpu, on_devices)) => (on_devices.await, on_cpu),
    };
    match outcomes {
        (Ok(proofs), _) | (_, Ok(proofs)) => Ok(proofs),
        (Err(first), Err(second)) => {
            Err(Failure { message: format!("{}; and on the CPU: {second}", first.message), ..first })
        }
    }
}

/// Returns, with the reason, once the cards have had their time, or at once if none of them can use it.
async fn head_start(&Batch { shared, job, circuit, .. }: &Batch<'_>) -> &'static str {
    let delay = shared.settings.delays.backup;
    if !shared.scheduler.can_run_now(circuit.id, delay) {
        return "no card can run it now";
    }
    tokio::time::sleep_until(job.arrived + delay).await;
    "no card has finished it in time"
}

async fn on_cpu(batch: &Batch<'_>) -> Result<Vec<PartitionProof>> {
    let Batch { shared, job, circuit, .. } = *batch;
    let attempt = async {
        let prover = load(shared, circuit).await?;
        // The cores are given back as soon as this future is dropped.
        let is_dropped = CancellationToken::new();
        let _guard = is_dropped.clone().drop_guard();
        let witnesses = batch.witnesses.clone();
        let memory = batch.memory.clone();
        let sums = shared.executor.backup(move || {
            let _memory = memory;
            let sums = witnesses.iter().map(|witness| prover(witness, &|| is_dropped.is_cancelled()));
            sums.collect::<Option<_>>().ok_or_else(|| failure!(Cancelled, "the backup is no longer wanted"))
        });
        batch.verify_whole_sums(job.during(Stage::Backup, sums).await?).await?.ok_or_else(|| {
            shared.circuits.invalidate(circuit);
            failure!(
                Parameters,
                "its proof does not verify, so the next job reads the parameters of {} again",
                circuit.id
            )
        })
    };
    let outcome = attempt.await;
    match &outcome {
        Ok(_) => {
            shared.backups.won.fetch_add(1, Relaxed);
            tracing::warn!(job = job.id(), "the CPU has made the proof before any card");
        }
        Err(error) => tracing::error!(job = job.id(), %error, "the CPU backup has failed"),
    }
    outcome
}
