//! Decides where a circuit's parameters go, and which circuits make room for them. It is pure: it
//! owns no state, reads no clock and takes no lock. All sizes are in bytes.

pub mod eviction;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use self::eviction::{Incoming, Occupant, Plan, Protection, Room};
use super::policy::{Policy, Retention};
use super::report::status::PlacementStatus;
use super::{DeviceSpec, Settings};
use crate::backend::{DeviceMemory, Needs, Placement};
use crate::failure::{Failure, Result};
use crate::filecoin::CircuitId;

/// The VRAM that a worker takes before any circuit. `vram_limit` includes it, and free memory already lacks it.
pub const CONTEXT_BYTES: u64 = 600 << 20;
/// CUDA allocates a little when a kernel first runs, so this much stays free even without the reserve.
const SLACK_BYTES: u64 = 64 << 20;

/// Plans for one device, from the memory that it has free now and from the operator's limits.
pub struct Planner<'a> {
    pub settings: &'a Settings,
    pub spec: &'a DeviceSpec,
    pub memory: DeviceMemory,
    /// What the budget has left for a device that works in the host's memory.
    pub budget_room: u64,
}

impl Planner<'_> {
    /// `allocated` is what the daemon holds of the device's memory now, for the occupants and for the incoming
    /// circuit. An error is a refusal with the numbers, which trying again would not change.
    pub(super) fn plan(&self, incoming: Incoming, occupants: Vec<Occupant>, allocated: u64) -> Result<Plan> {
        eviction::from_device(incoming, self.room(allocated), occupants)
            .map_err(|available| self.refusal(incoming.id, incoming.needs, available))
    }

    /// Where a circuit would go in a daemon that has just started, and whose cache can grow to `cache_room`. `others`
    /// are the circuits that have a parameter file, of which the daemon loads the permanent ones at its start.
    pub fn forecast(
        &self,
        id: CircuitId,
        needs: &Needs,
        others: &[(CircuitId, Arc<Needs>)],
        cache_room: u64,
    ) -> Result<(Placement, PlacementStatus)> {
        let permanent = others.iter().filter(|(other, _)| Policy::of(other.kind).retention == Retention::Permanent);
        let occupants = permanent.map(|(id, needs)| Occupant {
            id: *id,
            needs: needs.clone(),
            placement: needs.place(u64::MAX).expect("any circuit fits"),
            protection: Protection::Permanent,
            idle: Duration::ZERO,
        });
        let Plan { placement, .. } = self.plan(Incoming { id, needs, resident: 0 }, occupants.collect(), 0)?;
        let status = PlacementStatus::new(id, needs, &placement);
        let cache_room = cache_room.saturating_sub(if status.compact { needs.workspace.compact_host_bytes } else { 0 });
        Ok((placement, PlacementStatus { pinned_bytes: Some(status.streamed_bytes.min(cache_room)), ..status }))
    }

    fn room(&self, allocated: u64) -> Room {
        let DeviceMemory::Card { total_bytes, free_bytes } = self.memory else {
            let room = allocated + self.budget_room;
            return Room { sparing_reserve: room, using_reserve: room };
        };
        let limit = self.spec.vram_limit.map_or(u64::MAX, |limit| limit.saturating_sub(CONTEXT_BYTES));
        let leaving_free = |reserve: u64| (allocated + free_bytes).saturating_sub(reserve.max(SLACK_BYTES)).min(limit);
        let reserve = self.settings.vram_reserve_on(total_bytes);
        Room { sparing_reserve: leaving_free(reserve), using_reserve: leaving_free(0) }
    }

    fn refusal(&self, id: CircuitId, needs: &Needs, available_bytes: u64) -> Failure {
        let least_bytes = needs.tables + needs.workspace.full.min(needs.workspace.least_compact);
        let least = least_bytes.div_ceil(1 << 20);
        let available = available_bytes >> 20;
        let DeviceMemory::Card { total_bytes, free_bytes } = self.memory else {
            let refusal =
                failure!(Memory, "{id} needs {least} MiB of RAM, and memory.total_budget leaves it {available}");
            return Failure { is_lasting: least_bytes > self.settings.budget, ..refusal };
        };
        let limit = self.spec.vram_limit.map(|limit| format!(", and the limit is {}", limit >> 20));
        let refusal = failure!(
            Memory,
            "{id} needs at least {least} MiB of VRAM, and card {} can give it {available} ({} of {} are free{})",
            self.spec.ordinal,
            free_bytes >> 20,
            total_bytes >> 20,
            limit.unwrap_or_default()
        );
        let most_bytes = total_bytes.min(self.spec.vram_limit.unwrap_or(u64::MAX));
        Failure { is_lasting: least_bytes + CONTEXT_BYTES > most_bytes, ..refusal }
    }
}
