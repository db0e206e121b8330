//! The one copy of a circuit's streamed bases, which every device pins and reads.

use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::engine::host::budget::{Budget, Reservation};
use crate::engine::lock;
use crate::files;

pub struct HostCopy {
    /// Sparse: only the bases that a device pins take memory.
    pub file: File,
    covered: Mutex<(Range<u64>, Reservation)>,
}

impl HostCopy {
    pub fn new(budget: &Arc<Budget>) -> Option<Self> {
        Some(Self { file: files::anonymous("parameters").ok()?, covered: Mutex::new((0..0, budget.keep())) })
    }

    pub fn bytes(&self) -> u64 {
        let (covered, _) = &*lock(&self.covered);
        covered.end - covered.start
    }

    /// Grows toward `wanted` as far as the budget lets it, and gives all that it covers. The start
    /// comes first, because those bases are read most often.
    pub fn cover(&self, wanted: Range<u64>) -> Range<u64> {
        let (covered, reservation) = &mut *lock(&self.covered);
        if covered.is_empty() {
            *covered = wanted.start..wanted.start;
        }
        covered.start -= reservation.extend(covered.start.saturating_sub(wanted.start));
        covered.end += reservation.extend(wanted.end.saturating_sub(covered.end));
        covered.clone()
    }
}
