//! The file that a circuit's proofs come from now.
//!
//! Every task carries the [`Tenure`] in which it was planned. A change of file begins a new tenure, the tasks of the old
//! one are dropped, and their batches plan again from nothing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::OpenFile;
use crate::engine::lock;
use crate::filecoin::Stamp;
use crate::groth16::Basis;

/// A stretch of time in which a circuit's proofs all come from one file.
#[derive(Clone)]
pub struct Tenure {
    pub id: TenureId,
    pub file: Arc<OpenFile>,
}

/// No two tenures share one, even if they are of different circuits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenureId(u64);

impl Tenure {
    fn new(file: OpenFile) -> Self {
        static BEGUN: AtomicU64 = AtomicU64::new(0);
        Self { id: TenureId(BEGUN.fetch_add(1, Relaxed)), file: Arc::new(file) }
    }

    pub fn basis(&self) -> Basis {
        self.file.bases.source.basis
    }
}

/// Only the circuit's [`FileOwner`](super::FileOwner) changes it.
pub struct Selection(Mutex<Choice>);

struct Choice {
    tenure: Tenure,
    /// The version of a file that the owner last tried to open.
    attempt: (Basis, Stamp),
    attempted: Instant,
}

impl Selection {
    pub fn new(file: OpenFile, stamp: Stamp) -> Self {
        let tenure = Tenure::new(file);
        Self(Mutex::new(Choice { attempt: (tenure.basis(), stamp), attempted: Instant::now(), tenure }))
    }

    pub fn tenure(&self) -> Tenure {
        lock(&self.0).tenure.clone()
    }

    pub fn has_ended(&self, tenure: &Tenure) -> bool {
        lock(&self.0).tenure.id != tenure.id
    }

    pub fn change_to(&self, file: OpenFile) {
        lock(&self.0).tenure = Tenure::new(file);
    }

    pub(super) fn has(&self, file: &OpenFile) -> bool {
        let tenure = self.tenure();
        (tenure.basis(), tenure.file.identity) == (file.bases.source.basis, file.identity)
    }

    /// Returns false, and notes nothing, if this very version was the last to be tried, less than `pause` ago.
    pub(super) fn note_attempt(&self, basis: Basis, stamp: Stamp, pause: Duration) -> bool {
        let (mut choice, attempt) = (lock(&self.0), (basis, stamp));
        let is_due = choice.attempt != attempt || choice.attempted.elapsed() >= pause;
        if is_due {
            (choice.attempt, choice.attempted) = (attempt, Instant::now());
        }
        is_due
    }
}
