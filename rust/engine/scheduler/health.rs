//! A device's faults, and whether it is benched for them.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// This many faults within `MEMORY` bench a device. It is more than one task's attempts can cause.
const STRIKES: usize = 5;
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// A CUDA error, a hang, a dead worker or a failed known-answer test.
    Crash,
    WrongResult,
    /// Wrong in the same way twice, and right after the parameters were loaded again.
    DamagedParameters,
}

impl Fault {
    pub const ALL: [Self; 3] = [Self::Crash, Self::WrongResult, Self::DamagedParameters];

    pub fn name(self) -> &'static str {
        ["crash", "wrong_result", "damaged_parameters"][self as usize]
    }
}

#[derive(Clone, Default)]
pub struct Health {
    pub faults: BTreeMap<Fault, u64>,
    pub last_fault: Option<String>,
    /// When it is to be tested again. It stays benched until it passes.
    pub benched_until: Option<Instant>,
    recent: VecDeque<Instant>,
}

impl Health {
    /// Whether this fault has benched it. A grave one does that alone.
    pub fn record(&mut self, fault: Fault, detail: &str, is_grave: bool, bench_time: Duration) -> bool {
        *self.faults.entry(fault).or_default() += 1;
        self.last_fault = Some(detail.into());
        self.recent.retain(|time| time.elapsed() < MEMORY);
        self.recent.push_back(Instant::now());
        let was_benched = self.benched_until.is_some();
        if was_benched || is_grave || self.recent.len() >= STRIKES {
            self.benched_until = Some(Instant::now() + bench_time);
            self.recent.clear();
        }
        !was_benched && self.benched_until.is_some()
    }
}
