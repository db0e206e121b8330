//! A device's faults, and whether it is benched for them. A benched device gets no work.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::report::status::Fault;

/// This many faults within `FAULT_WINDOW` bench a device. It is more than one task's attempts can cause.
const FAULTS_TO_BENCH: usize = 5;
const FAULT_WINDOW: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Health {
    counts: BTreeMap<Fault, u64>,
    last_fault: Option<String>,
    recent_faults: VecDeque<Instant>,
    standing: Standing,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Standing {
    #[default]
    InService,
    /// The device stays benched until it passes a test that begins at this time or later.
    Benched { retest_at: Instant },
}

impl Health {
    /// Returns whether the faults are now enough to bench the device, or to keep it benched for longer.
    pub fn record(&mut self, fault: Fault, detail: &str, now: Instant) -> bool {
        *self.counts.entry(fault).or_default() += 1;
        self.last_fault = Some(detail.into());
        self.recent_faults.retain(|&time| now - time < FAULT_WINDOW);
        self.recent_faults.push_back(now);
        self.is_benched() || self.recent_faults.len() >= FAULTS_TO_BENCH
    }

    pub fn bench(&mut self, retest_at: Instant) {
        self.standing = Standing::Benched { retest_at };
        self.recent_faults.clear();
    }

    /// Makes a benched device's next test due.
    pub fn retest(&mut self, now: Instant) {
        if let Standing::Benched { retest_at } = &mut self.standing {
            *retest_at = now.min(*retest_at);
        }
    }

    /// Returns whether this has ended a bench. One that began during the test must still run its time.
    pub fn pass_test(&mut self, began: Instant) -> bool {
        let is_due = matches!(self.standing, Standing::Benched { retest_at } if retest_at <= began);
        if is_due {
            self.standing = Standing::InService;
        }
        is_due
    }

    pub fn standing(&self) -> Standing {
        self.standing
    }

    pub fn is_benched(&self) -> bool {
        self.standing != Standing::InService
    }

    pub fn last_fault(&self) -> Option<&str> {
        self.last_fault.as_deref()
    }

    /// With a zero for each fault that has not occurred.
    pub fn counts(&self) -> BTreeMap<Fault, u64> {
        Fault::ALL.map(|fault| (fault, self.counts.get(&fault).copied().unwrap_or(0))).into()
    }
}
