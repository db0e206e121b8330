//! Decides where a circuit's parameters go, and which circuits make room for them. It is pure: it
//! owns no state, reads no clock and takes no lock. All sizes are in bytes.

pub mod eviction;

use std::time::Duration;

use self::eviction::{Occupant, Plan, Protection, Room};
use super::policy::{Policy, Retention};
use super::report::status::PlacementStatus;
use super::{DeviceSpec, Settings};
use crate::backend::{DeviceMemory, Needs};
use crate::failure::{Failure, Result};
use crate::filecoin::CircuitId;

/// The VRAM that a worker takes before any circuit. `vram_limit` includes it, and free memory already lacks it.
const CONTEXT_BYTES: u64 = 600 << 20;
/// CUDA allocates a little when a kernel first runs, so this much stays free even without the reserve.
const SLACK_BYTES: u64 = 64 << 20;

/// Plans for one device, from the memory that it has free now and from the operator's limits.
pub struct Planner<'a> {
    pub settings: &'a Settings,
    pub spec: &'a DeviceSpec,
    pub memory: DeviceMemory,
}

/// The circuit to be placed, and what is around it.
pub(super) struct Request<'a> {
    pub id: CircuitId,
    pub needs: &'a Needs,
    /// The other circuits on the device.
    pub occupants: Vec<Occupant>,
    /// What the daemon holds of the device's memory now, which includes this circuit if it is placed already.
    pub allocated: u64,
    /// The needs of circuits that are not on the device, but have jobs or are preloaded.
    pub expected: &'a [Needs],
    /// What the host's budget has left for parameters.
    pub budget_room: u64,
    /// What the host has pinned of this circuit already, for any device.
    pub already_pinned: u64,
}

impl Planner<'_> {
    /// An error is a refusal with the numbers, which trying again would not change.
    pub(super) fn plan(&self, request: Request) -> Result<Plan> {
        eviction::from_device(request.needs, self.room(&request), request.occupants, request.expected)
            .map_err(|available| self.refusal(request.id, request.needs, available))
    }

    /// Where a circuit would go in a daemon that has just started. `others` are the circuits that
    /// have a parameter file, of which the daemon loads the permanent ones at its start.
    pub fn forecast(&self, id: CircuitId, needs: &Needs, others: &[(CircuitId, Needs)]) -> Result<PlacementStatus> {
        let permanent = others.iter().filter(|(other, _)| Policy::of(other.kind).retention == Retention::Permanent);
        let occupants = permanent.map(|(id, needs)| Occupant {
            id: *id,
            own_bytes: needs.tables + needs.bases(),
            workspace: needs.best_workspace,
            host_bytes: 0,
            protection: Protection::Permanent,
            idle: Duration::ZERO,
        });
        let budget_room = self.settings.new_budget().room_for_parameters();
        let occupants = occupants.collect();
        let plan =
            self.plan(Request { id, needs, occupants, allocated: 0, expected: &[], budget_room, already_pinned: 0 })?;
        let streamed_bytes = needs.bases() - plan.placement.resident;
        Ok(PlacementStatus {
            circuit: id.to_string(),
            resident_bytes: plan.placement.resident,
            streamed_bytes,
            pinned_bytes: Some(streamed_bytes.min(budget_room)),
        })
    }

    fn room(&self, request: &Request) -> Room {
        let limit = self.spec.vram_limit.map_or(u64::MAX, |limit| limit.saturating_sub(CONTEXT_BYTES));
        let leaving_free = |reserve: u64| match self.memory {
            DeviceMemory::Host => request.allocated + request.budget_room,
            DeviceMemory::Card { free_bytes, .. } => {
                (request.allocated + free_bytes).saturating_sub(reserve.max(SLACK_BYTES)).min(limit)
            }
        };
        Room {
            without_reserve: leaving_free(self.settings.vram_reserve),
            with_reserve: leaving_free(0),
            pinnable: request.budget_room + request.already_pinned,
        }
    }

    fn refusal(&self, id: CircuitId, needs: &Needs, available_bytes: u64) -> Failure {
        let least = (needs.tables + needs.least_workspace).div_ceil(1 << 20);
        let available = available_bytes >> 20;
        let DeviceMemory::Card { total_bytes, free_bytes } = self.memory else {
            return failure!(Memory, "{id} needs {least} MiB of RAM, and memory.total_budget leaves it {available}");
        };
        let limit = self.spec.vram_limit.map(|limit| format!(", and the limit is {}", limit >> 20));
        failure!(
            Memory,
            "{id} needs at least {least} MiB of VRAM, and card {} can give it {available} ({} of {} are free{})",
            self.spec.ordinal,
            free_bytes >> 20,
            total_bytes >> 20,
            limit.unwrap_or_default()
        )
    }
}
