//! An obstacle is a stalled file, or the lack of a device in service. Readiness and the jobs' patience both go by this.

use super::Shared;
use super::circuits::FileState;
use crate::failure::Result;
use crate::filecoin::CircuitId;

impl Shared {
    /// Fails if a file that proofs must read has stalled, or if nothing that could prove the circuit is in service.
    pub fn require_no_obstacle(&self, id: CircuitId) -> Result<()> {
        if let FileState::Stalled(path) = self.circuits.owner(id).state() {
            let coverage = self.scheduler.coverage(id);
            require!(
                coverage.loaded > 0 && coverage.is_all_resident,
                Parameters,
                "a read of {} has stalled",
                path.display()
            );
        }
        if self.settings.has_cpu_backup_for(id.kind) { Ok(()) } else { self.scheduler.require_usable_device(id.kind) }
    }
}
