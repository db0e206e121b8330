//! What a device can give its circuits, from its free memory and the operator's limits.

pub mod eviction;

use std::time::Duration;

use crate::backend::{DeviceMemory, DeviceReport, Needs};
use crate::engine::planner::eviction::{Hold, Plan, Room, Tenant, plan};
use crate::engine::report::status::PlacementStatus;
use crate::engine::{DeviceSpec, Settings};
use crate::failure::Result;
use crate::filecoin::CircuitId;

/// What a worker takes of a card before any circuit. A limit counts it; free memory shows it.
const CONTEXT_BYTES: u64 = 600 << 20;
/// CUDA allocates a little when a kernel first runs.
const SLACK_BYTES: u64 = 64 << 20;

pub struct Offer<'a> {
    pub settings: &'a Settings,
    pub spec: &'a DeviceSpec,
    pub report: &'a DeviceReport,
}

impl Offer<'_> {
    /// Circuits have `held` of the device's memory. The budget has `host` left, and `pinned` of the newcomer's.
    pub(in crate::engine) fn room(&self, held: u64, host: u64, pinned: u64) -> Room {
        let limit = self.spec.vram_limit.map_or(u64::MAX, |limit| limit.saturating_sub(CONTEXT_BYTES));
        let leaving_free = |bytes: u64| match self.report.memory {
            DeviceMemory::Host => held + host,
            DeviceMemory::Card { free_bytes, .. } => {
                (held + free_bytes).saturating_sub(bytes.max(SLACK_BYTES)).min(limit)
            }
        };
        Room { usual: leaving_free(self.settings.vram_reserve), utmost: leaving_free(0), host: host + pinned }
    }

    /// The error gives the numbers.
    pub(in crate::engine) fn plan(
        &self,
        (id, needs): (CircuitId, &Needs),
        room: Room,
        tenants: Vec<Tenant>,
        expected: &[Needs],
    ) -> Result<Plan> {
        plan(needs, room, tenants, expected).map_err(|left| {
            let (least, left) = ((needs.tables + needs.least_workspace).div_ceil(1 << 20), left >> 20);
            let DeviceMemory::Card { total_bytes, free_bytes } = self.report.memory else {
                return failure!(Memory, "{id} needs {least} MiB of RAM, and memory.total_budget leaves it {left}");
            };
            let (total, free) = (total_bytes >> 20, free_bytes >> 20);
            let limit = self.spec.vram_limit.map(|limit| format!(", and the limit is {}", limit >> 20));
            failure!(
                Memory,
                "{id} needs at least {least} MiB of VRAM, and card {} can give it {left} ({free} of {total} are free{})",
                self.spec.ordinal,
                limit.unwrap_or_default()
            )
        })
    }

    /// Where a circuit would go in a daemon that has just started, and so holds only `warm`: its WinningPoSts.
    pub fn forecast(&self, (id, needs): (CircuitId, &Needs), warm: &[(CircuitId, Needs)]) -> Result<PlacementStatus> {
        let tenant = |(id, needs): &(CircuitId, Needs)| Tenant {
            id: *id,
            bytes: needs.tables + needs.bases(),
            workspace: needs.best_workspace,
            host_bytes: 0,
            hold: Hold::Forever,
            idle: Duration::ZERO,
        };
        let host = self.settings.fresh_budget().room_to_keep();
        let plan = self.plan((id, needs), self.room(0, host, 0), warm.iter().map(tenant).collect(), &[])?;
        let (resident_bytes, streamed_bytes) = (plan.placement.resident, needs.bases() - plan.placement.resident);
        let pinned_bytes = Some(streamed_bytes.min(host));
        Ok(PlacementStatus { circuit: id.to_string(), resident_bytes, streamed_bytes, pinned_bytes })
    }
}
