//! The engine's background tasks, which pass on what the owners of files find and how much RAM the host has. Each that may wait for a disk serves one
//! file.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Shared;
use super::circuits::BASES_BY_PREFERENCE;
use crate::filecoin::CircuitId;
use crate::groth16::Basis;

/// They run until the set is dropped.
pub fn spawn(shared: &Arc<Shared>) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    for id in CircuitId::all() {
        for basis in BASES_BY_PREFERENCE {
            tasks.spawn(follow_file(shared.clone(), id, basis));
        }
        let (owner, retry) = (shared.circuits.owner(id).clone(), shared.settings.delays.preload);
        tasks.spawn(async move { owner.check_digests(retry).await });
    }
    tasks.spawn(follow_host(shared.clone()));
    tasks
}

async fn follow_file(shared: Arc<Shared>, id: CircuitId, basis: Basis) {
    let owner = shared.circuits.owner(id);
    loop {
        if owner.look(basis).await {
            shared.circuits.plan_for_files();
            shared.preloads.note_new_files(id);
            shared.files_arrived.notify_one();
        }
        // A prepared file that could not be read is tried again, but not at the cost of a job's sums.
        let pause = if shared.circuits.usage(id).jobs == 0 { shared.settings.delays.replan } else { Duration::MAX };
        if let Some(circuit) = shared.circuits.recorded_circuit(id)
            && owner.follow_change(&circuit, basis, pause).await
        {
            shared.scheduler.file_changed(&circuit);
        }
        sleep(shared.settings.watch_period).await;
    }
}

async fn follow_host(shared: Arc<Shared>) {
    loop {
        shared.budget.look_at_host(shared.cache_memory.taken_bytes());
        shared.circuits.plan_for_files();
        let stalled = CircuitId::all().flat_map(|id| shared.circuits.owner(id).update_stalls());
        shared.scheduler.set_stalled_files(stalled.collect());
        // A PoSt whose files arrive late can take the room of a circuit that is loaded.
        for &id in shared.budget.plan().refusals.keys() {
            if shared.circuits.recorded_circuit(id).is_some() && shared.circuits.remove(id).is_ok() {
                let scheduler = shared.scheduler.clone();
                tokio::spawn(async move { scheduler.unload(id).await });
            }
        }
        sleep(shared.settings.watch_period).await;
    }
}
