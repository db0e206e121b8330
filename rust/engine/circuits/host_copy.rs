//! The one copy in host memory of a circuit's streamed bases, which every device pins and reads.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use crate::engine::host::{Budget, Reservation};
use crate::engine::lock;
use crate::files;
use crate::groth16::Basis;

/// A circuit's copies. There are two only while it changes its basis. Each lasts as long as a device holds it.
#[derive(Default)]
pub struct HostCopies(Mutex<BTreeMap<Basis, Weak<HostCopy>>>);

impl HostCopies {
    pub fn get(&self, basis: Basis) -> Option<Arc<HostCopy>> {
        lock(&self.0).get(&basis).and_then(Weak::upgrade)
    }

    /// `None` if the system refuses an anonymous file.
    pub fn get_or_create(&self, basis: Basis, budget: &Arc<Budget>) -> Option<Arc<HostCopy>> {
        let mut copies = lock(&self.0);
        let copy = copies.get(&basis).and_then(Weak::upgrade).or_else(|| HostCopy::new(budget).map(Arc::new))?;
        copies.insert(basis, Arc::downgrade(&copy));
        Some(copy)
    }

    pub fn bytes(&self) -> u64 {
        lock(&self.0).values().filter_map(Weak::upgrade).map(|copy| copy.bytes()).sum()
    }
}

pub struct HostCopy {
    /// A sparse file: only the bases that a device pins take memory.
    pub file: File,
    extent: Mutex<Extent>,
}

/// The bytes of the file that devices may fill, and their share of the budget.
struct Extent {
    range: Range<u64>,
    memory: Reservation,
}

impl HostCopy {
    fn new(budget: &Arc<Budget>) -> Option<Self> {
        let extent = Mutex::new(Extent { range: 0..0, memory: budget.reservation_for_parameters() });
        Some(Self { file: files::anonymous("parameters").ok()?, extent })
    }

    pub fn bytes(&self) -> u64 {
        let Extent { range, .. } = &*lock(&self.extent);
        range.end - range.start
    }

    /// Grows the copy toward `wanted` as far as the budget allows, and returns its whole range. It
    /// grows toward the file's start first, because those bases are read most often.
    pub fn grow_to(&self, wanted: Range<u64>) -> Range<u64> {
        let Extent { range, memory } = &mut *lock(&self.extent);
        if range.is_empty() {
            *range = wanted.start..wanted.start;
        }
        range.start -= memory.extend(range.start.saturating_sub(wanted.start));
        range.end += memory.extend(wanted.end.saturating_sub(range.end));
        range.clone()
    }
}
