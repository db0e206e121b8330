//! Decides where a circuit's parameters go, and which circuits make room for them. It is pure: it
//! owns no state, reads no clock and takes no lock. All sizes are in bytes.

pub mod eviction;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use self::eviction::{Incoming, Occupant, Plan, Protection, Room};
use super::host::Capacity;
use super::policy::{Policy, Retention};
use super::settings::{DeviceSpec, Settings};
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
}

impl Planner<'_> {
    /// `allocated` is what the daemon holds of the device's memory now, for the occupants and for the incoming
    /// circuit. An error is a refusal with the numbers, which trying again would not change.
    pub(super) fn plan(&self, incoming: Incoming, occupants: Vec<Occupant>, allocated: u64) -> Result<Plan> {
        eviction::from_device(incoming, self.room(allocated), occupants)
            .map_err(|available| self.refusal(incoming, available))
    }

    /// What the memory plan needs to know of a device that holds no circuit.
    pub fn capacity(&self) -> Capacity {
        let kinds = self.spec.kinds.clone();
        let DeviceMemory::Card { total_bytes, .. } = self.memory else {
            return Capacity { kinds, vram: None, most_vram: u64::MAX };
        };
        let most_vram = total_bytes.min(self.spec.vram_limit.unwrap_or(u64::MAX)).saturating_sub(CONTEXT_BYTES);
        Capacity { kinds, vram: Some(self.room(0).sparing_reserve), most_vram }
    }

    /// Where a circuit would go in a daemon that has just started. `others` are the circuits that have a parameter
    /// file, of which the daemon loads the permanent ones at its start.
    pub fn forecast(
        &self,
        id: CircuitId,
        needs: &Needs,
        others: &[(CircuitId, Arc<Needs>)],
        has_spill: bool,
    ) -> Result<Placement> {
        let occupants = others.iter().filter(|(other, _)| *other != id).map(occupant_at_start);
        Ok(self.plan(Incoming { id, needs, resident: 0, has_spill }, occupants.collect(), 0)?.placement)
    }

    /// Whether the device has room for `bytes` beside the reserve and what a new daemon holds of these circuits.
    pub fn has_room_beside(&self, circuits: &[(CircuitId, Arc<Needs>)], bytes: u64) -> bool {
        let held: u64 = circuits.iter().map(occupant_at_start).map(|it| it.needs.occupied(&it.placement)).sum();
        held + bytes <= self.room(0).sparing_reserve
    }

    fn room(&self, allocated: u64) -> Room {
        let DeviceMemory::Card { total_bytes, free_bytes } = self.memory else {
            // The memory plan has a quota for each circuit's tables.
            return Room { sparing_reserve: u64::MAX, using_reserve: u64::MAX };
        };
        let limit = self.spec.vram_limit.map_or(u64::MAX, |limit| limit.saturating_sub(CONTEXT_BYTES));
        let leaving_free = |reserve: u64| (allocated + free_bytes).saturating_sub(reserve.max(SLACK_BYTES)).min(limit);
        let reserve = self.settings.vram_reserve_on(total_bytes);
        Room { sparing_reserve: leaving_free(reserve), using_reserve: leaving_free(0) }
    }

    fn refusal(&self, incoming: Incoming, available_bytes: u64) -> Failure {
        let DeviceMemory::Card { total_bytes, free_bytes } = self.memory else { unreachable!("the host has no limit") };
        let (id, least_bytes) = (incoming.id, incoming.least_bytes());
        let least = least_bytes.div_ceil(1 << 20);
        let available = available_bytes >> 20;
        let limit = self.spec.vram_limit.map(|limit| format!(", and the limit is {}", limit >> 20));
        let refusal = failure!(
            Memory,
            "{id} needs at least {least} MiB of VRAM, and card {} can give it {available} ({} of {} are free{})",
            self.spec.ordinal,
            free_bytes >> 20,
            total_bytes >> 20,
            limit.unwrap_or_default()
        );
        Failure { is_lasting: least_bytes > self.capacity().most_vram, ..refusal }
    }
}

fn occupant_at_start((id, needs): &(CircuitId, Arc<Needs>)) -> Occupant {
    let (protection, placement) = match Policy::of(id.kind).retention {
        Retention::Permanent => (Protection::Permanent, needs.place(u64::MAX).expect("any circuit fits")),
        Retention::Protected => (Protection::Protected, Placement::default()),
        Retention::Evictable => (Protection::Recent, Placement::default()),
    };
    Occupant { id: *id, needs: needs.clone(), placement, protection, idle: Duration::ZERO }
}
