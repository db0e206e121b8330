//! The file that a circuit's proofs come from now.
//!
//! Every task carries the [`Epoch`] in which it was planned. A change of file begins a new epoch, the tasks of the old
//! one are dropped, and their batches plan again from nothing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::OpenFile;
use crate::engine::lock;
use crate::filecoin::Stamp;
use crate::groth16::Basis;

/// A stretch of time in which a circuit's proofs all come from one file.
#[derive(Clone)]
pub struct Epoch {
    pub id: EpochId,
    pub file: Arc<OpenFile>,
}

/// No two epochs share one, even if they are of different circuits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EpochId(u64);

impl Epoch {
    fn new(file: OpenFile) -> Self {
        static BEGUN: AtomicU64 = AtomicU64::new(0);
        Self { id: EpochId(BEGUN.fetch_add(1, Relaxed)), file: Arc::new(file) }
    }

    pub fn basis(&self) -> Basis {
        self.file.bases.source.basis
    }
}

/// Only the circuit's [`FileOwner`](super::FileOwner) changes it.
pub struct Selection(Mutex<Choice>);

struct Choice {
    epoch: Epoch,
    /// The version of a file that the owner last tried to open.
    attempt: (Basis, Stamp),
}

impl Selection {
    pub fn new(file: OpenFile, stamp: Stamp) -> Self {
        let epoch = Epoch::new(file);
        Self(Mutex::new(Choice { attempt: (epoch.basis(), stamp), epoch }))
    }

    pub fn epoch(&self) -> Epoch {
        lock(&self.0).epoch.clone()
    }

    pub fn has_ended(&self, epoch: &Epoch) -> bool {
        lock(&self.0).epoch.id != epoch.id
    }

    pub fn change_to(&self, file: OpenFile) {
        lock(&self.0).epoch = Epoch::new(file);
    }

    pub(super) fn has(&self, file: &OpenFile) -> bool {
        let epoch = self.epoch();
        (epoch.basis(), epoch.file.identity) == (file.bases.source.basis, file.identity)
    }

    /// Returns whether the last attempt was at another file or version.
    pub(super) fn note_attempt(&self, basis: Basis, stamp: Stamp) -> bool {
        let attempt = (basis, stamp);
        std::mem::replace(&mut lock(&self.0).attempt, attempt.clone()) != attempt
    }
}
