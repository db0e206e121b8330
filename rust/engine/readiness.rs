//! Whether each circuit could be proved now, so that a caller can leave the work to another host if not, and whether
//! the daemon as a whole is ready.

use std::time::Duration;

use super::Engine;
use super::report::status::{Digest, Readiness, Status};
use crate::failure::{Cause, Result};
use crate::filecoin::{CircuitId, required_circuits};

const LOGGING_PERIOD: Duration = Duration::from_secs(2);

impl Engine {
    /// Fills in the readiness of a status that has all else.
    pub(super) fn with_readiness(&self, mut status: Status) -> Status {
        let shared = &self.shared;
        let mut preloaded = shared.preloads.configured();
        preloaded.extend(CircuitId::all().filter(|&id| shared.circuits.usage(id).is_preloaded));
        let with_files = shared.survey.ever_present();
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
            tokio::time::sleep(LOGGING_PERIOD).await;
        }
    }

    fn require_ready(&self, id: CircuitId, status: &Status) -> Result<()> {
        let shared = &self.shared;
        let name = id.to_string();
        let missing = || failure!(Parameters, "it has no parameter file in {}", status.param_cache);
        let usable = shared.survey.usable_files(id).ok_or_else(missing)??;

        let refusal = status.prepared_errors.get(&name);
        if !usable.prepared || refusal.is_some() {
            require!(usable.params, Parameters, "{}", refusal.map_or("its prepared file is bad", String::as_str));
            let is_damaged = status.digests.get(&name) == Some(&Digest::Wrong);
            require!(!is_damaged, Parameters, "its .params file is damaged: the digest is not mainnet's");
        }
        if let Some(file) = status.files.iter().find(|file| file.circuit == name && file.stalled_seconds.is_some()) {
            let coverage = shared.scheduler.coverage(id);
            require!(
                coverage.loaded > 0 && coverage.is_all_resident,
                Parameters,
                "a read of {} has stalled",
                file.path
            );
        }

        require!(shared.admission.admits(id.kind), Stopping, "the daemon is stopping");
        let has_backup = shared.settings.has_cpu_backup_for(id.kind);
        if !has_backup {
            shared.scheduler.require_usable_device(id.kind)?;
        }
        // A job may have loaded the circuit since its preload failed.
        let is_loaded = shared.scheduler.coverage(id).loaded > 0;
        let error = shared.preloads.error(id).filter(|error| !has_backup || error.cause == Cause::Parameters);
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
