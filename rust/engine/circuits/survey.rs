//! Which circuits have usable files now, whether or not a job has asked for them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::Files;
use crate::engine::lock;
use crate::failure::Result;
use crate::filecoin::{CircuitId, Stamp, UsableFiles};

pub struct FileSurvey {
    files: Arc<dyn Files>,
    /// Only the circuits that have had a file of bases. `None` if it has gone.
    findings: Mutex<BTreeMap<CircuitId, Option<Finding>>>,
}

#[derive(Clone)]
struct Finding {
    stamp: Stamp,
    usable: Result<UsableFiles>,
}

impl FileSurvey {
    pub fn new(files: Arc<dyn Files>) -> Self {
        Self { files, findings: Mutex::default() }
    }

    /// Checks the files that have changed or were bad, and returns the circuits for which that has found usable ones.
    /// It may wait for a disk.
    pub fn poll(&self) -> Vec<CircuitId> {
        // The PoSts go first, so that a sealing file that hangs does not keep them from being seen.
        CircuitId::all().rev().filter(|&id| self.poll_circuit(id)).collect()
    }

    fn poll_circuit(&self, id: CircuitId) -> bool {
        let Some(stamp) = self.files.stamp(id) else {
            lock(&self.findings).entry(id).and_modify(|finding| *finding = None);
            return false;
        };
        if self.finding(id).is_some_and(|last| last.stamp == stamp && last.usable.is_ok()) {
            return false;
        }
        let usable = self.files.check(id);
        let is_usable = usable.is_ok();
        lock(&self.findings).insert(id, Some(Finding { stamp, usable }));
        is_usable
    }

    /// As of the last poll. `None` if the circuit has no file of bases.
    pub fn usable_files(&self, id: CircuitId) -> Option<Result<UsableFiles>> {
        self.finding(id).map(|finding| finding.usable)
    }

    fn finding(&self, id: CircuitId) -> Option<Finding> {
        lock(&self.findings).get(&id).cloned().flatten()
    }

    /// The circuits that have a file of bases, even if it is not usable yet.
    pub fn present(&self) -> Vec<CircuitId> {
        lock(&self.findings).iter().filter(|(_, finding)| finding.is_some()).map(|(&id, _)| id).collect()
    }

    /// Those, and the circuits whose files have gone since the start.
    pub fn ever_present(&self) -> Vec<CircuitId> {
        lock(&self.findings).keys().copied().collect()
    }
}
