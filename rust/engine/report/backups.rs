//! How often the CPU backup has run.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::status::BackupTotals;

#[derive(Default)]
pub struct BackupCounters {
    pub started: AtomicU64,
    pub won: AtomicU64,
}

impl BackupCounters {
    pub fn totals(&self) -> BackupTotals {
        BackupTotals { started: self.started.load(Relaxed), won: self.won.load(Relaxed) }
    }
}
