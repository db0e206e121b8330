//! Whether each circuit could be proved now, so that a caller can leave the work to another host if not, and whether
//! the daemon as a whole is ready.

use super::Engine;
use super::circuits::FileState;
use super::report::status::{Readiness, Status};
use crate::failure::{Cause, Result};
use crate::filecoin::{CircuitId, required_circuits};

impl Engine {
    /// Fills in the readiness of a status that has all else.
    pub(super) fn with_readiness(&self, mut status: Status) -> Status {
        let shared = &self.shared;
        let mut preloaded = shared.preloads.configured();
        preloaded.extend(CircuitId::all().filter(|&id| shared.circuits.usage(id).is_preloaded));
        let with_files = CircuitId::all().filter(|&id| shared.circuits.owner(id).has_had_files()).collect::<Vec<_>>();
        let required =
            required_circuits(&preloaded, &with_files, |kind| shared.scheduler.require_configured(kind).is_ok());
        let of = |id: CircuitId| {
            let reason = self.require_ready(id, &status).err().map(|error| error.message);
            let required = required.contains(&id);
            let in_use = required || with_files.contains(&id);
            (id.to_string(), Readiness { ready: reason.is_none(), reason, required, in_use })
        };
        status.readiness = CircuitId::all().map(of).collect();
        let preloading = required.into_iter().filter(|&id| shared.preloads.is_pending(id));
        Status { unready_reasons: unready_reasons(&status, preloading), ..status }
    }

    /// Logs each change in whether the daemon is ready. It never returns.
    pub async fn log_readiness(&self) {
        let mut last = None;
        loop {
            let reasons = self.status().unready_reasons;
            // A reason may give the size of a file that is still growing, so only a change in their number counts.
            let count = Some(reasons.len());
            match (count != last).then_some(&reasons[..]) {
                None => {}
                Some([]) => tracing::info!("ready"),
                Some(reasons) => tracing::warn!("NOT READY: {}", reasons.join("; ")),
            }
            last = count;
            tokio::time::sleep(self.settings().watch_period).await;
        }
    }

    fn require_ready(&self, id: CircuitId, status: &Status) -> Result<()> {
        let shared = &self.shared;
        match shared.circuits.owner(id).state() {
            FileState::Usable | FileState::Stalled(_) => {}
            // A file that is open stays readable, and a circuit that has failed to read it counts as closed.
            FileState::Missing | FileState::Unusable(_) if shared.circuits.is_open(id) => {}
            FileState::Unknown => return Err(failure!(Parameters, "{}", Readiness::UNSEEN)),
            FileState::Missing => {
                return Err(failure!(Parameters, "it has no parameter file in {}", status.param_cache));
            }
            FileState::Unusable(error) | FileState::Damaged(error) => return Err(error),
        }
        shared.budget.plan().require(id)?;
        require!(shared.admission.admits(id.kind), Stopping, "the daemon is stopping");
        shared.require_no_obstacle(id)?;
        let has_backup = shared.settings.has_cpu_backup_for(id.kind);
        // A job may have loaded the circuit since its preload failed.
        let is_loaded = shared.scheduler.coverage(id).loaded > 0;
        let error = shared
            .preloads
            .error(id)
            .filter(|error| !error.is_passing && (!has_backup || error.cause == Cause::Parameters));
        error.filter(|_| !is_loaded).map_or(Ok(()), |error| Err(error.within("its preload failed")))
    }
}

/// The daemon is ready while [`obstacles_to_proving`] finds nothing and no required circuit is still `preloading`. A
/// circuit takes requests during its preload, but the preload may yet find a damaged file or too little room.
fn unready_reasons(status: &Status, preloading: impl Iterator<Item = CircuitId>) -> Vec<String> {
    // A circuit that is not ready has a reason of its own.
    let otherwise_ready = preloading.filter(|id| status.readiness[&id.to_string()].ready);
    let mut reasons = obstacles_to_proving(status);
    reasons.extend(otherwise_ready.map(|id| format!("{id}: its preload has not ended yet")));
    reasons
}

/// There are none while the daemon is not stopping, every required circuit is ready, and at least one circuit is.
fn obstacles_to_proving(status: &Status) -> Vec<String> {
    if status.stopping {
        return vec!["the daemon is stopping".into()];
    }
    if status.circuits_in_use().next().is_none() {
        return vec![format!("{} has no parameter files", status.param_cache)];
    }
    let is_any_ready = status.circuits_in_use().any(|(_, circuit)| circuit.ready);
    let deciding = status.circuits_in_use().filter(|(_, circuit)| circuit.required || !is_any_ready);
    deciding.filter_map(|(id, circuit)| Some(format!("{id}: {}", circuit.reason.as_ref()?))).collect()
}
