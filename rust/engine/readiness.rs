//! Whether each circuit could be proved now, so that a caller can leave the work to another host if not.

use std::collections::BTreeMap;

use super::Engine;
use super::job::backup;
use super::report::status::{Digest, Readiness, Status};
use crate::failure::Result;
use crate::filecoin::CircuitId;

impl Engine {
    /// `status` has all but the readiness.
    pub(super) fn readiness(&self, status: &Status) -> BTreeMap<String, Readiness> {
        let of = |id: CircuitId| {
            let reason = self.require_ready(id, status).err().map(|error| error.message);
            (id.to_string(), Readiness { ready: reason.is_none(), reason })
        };
        CircuitId::all().map(of).collect()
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
            require!(shared.scheduler.coverage(id).is_all_resident, Parameters, "a read of {} has stalled", file.path);
        }

        require!(shared.admission.admits(id.kind), Stopping, "the daemon is stopping");
        if backup::serves(shared, id.kind) { Ok(()) } else { shared.scheduler.require_usable_device(id.kind) }
    }
}
