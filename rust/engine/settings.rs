//! What an operator decides.

use std::sync::Arc;
use std::time::Duration;

use super::host::budget::Budget;
use crate::filecoin::{DigestCache, Kind, ParamCache};

#[derive(Clone)]
pub struct Settings {
    pub params: ParamCache,
    pub digests: DigestCache,
    /// Queued and running together. PoSts count apart from sealing, so it cannot crowd them out.
    pub max_jobs: usize,
    pub max_request_bytes: usize,
    /// For requests that wait to be read, which are outside the budget.
    pub max_queued_bytes: usize,
    /// Zero means one for each core.
    pub synthesis_threads: usize,
    /// The host's memory for circuits, pinned parameters and witnesses.
    pub budget: u64,
    /// What is left free on each card for other programs.
    pub vram_reserve: u64,
    /// A circuit that was used more lately is not evicted just to spare another from streaming.
    pub min_idle: Duration,
    /// How often a streamed circuit looks for better room.
    pub replan_time: Duration,
    /// How long a benched device rests before it is tested again.
    pub bench_time: Duration,
}

impl Settings {
    /// With nothing reserved yet.
    pub(super) fn fresh_budget(&self) -> Arc<Budget> {
        Budget::new(self.budget, self.params.present().any(|circuit| circuit.kind == Kind::WindowPoSt))
    }

    /// The defaults.
    pub fn new(params: ParamCache, budget: u64) -> Self {
        let five_minutes = Duration::from_secs(300);
        Self {
            params,
            digests: DigestCache::default(),
            max_jobs: 128,
            // The most that Curio sends.
            max_request_bytes: 256 << 20,
            // Three such queues fit in the margin of a small host, which is a third of its budget.
            max_queued_bytes: (budget / 16).min(2 << 30) as usize,
            synthesis_threads: 0,
            budget,
            vram_reserve: 1 << 30,
            min_idle: five_minutes,
            replan_time: five_minutes,
            bench_time: five_minutes,
        }
    }
}
