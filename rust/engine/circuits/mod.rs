//! What the host holds for each circuit: its template and key, its choice of parameter file, and
//! the pinned copy of its parameters.

mod cache;
mod digests;
mod files;
mod host_copy;
mod selection;

use std::sync::Arc;

pub use self::cache::{CachedCircuit, CircuitCache, Usage};
pub use self::digests::DigestChecker;
pub use self::files::{DiskFiles, Files};
pub use self::host_copy::{HostCopies, HostCopy};
pub use self::selection::{Epoch, FileSelector, Selection};
use super::host::Reservation;
use crate::filecoin::{CircuitId, Parameters};

/// A circuit that has been recorded, and has a usable parameter file.
pub struct Circuit {
    pub id: CircuitId,
    pub parameters: Arc<Parameters>,
    pub selection: Selection,
    pub host_copies: HostCopies,
    /// The template's memory.
    _memory: Reservation,
}

impl Circuit {
    pub fn new(id: CircuitId, parameters: Arc<Parameters>, selection: Selection, memory: Reservation) -> Self {
        Self { id, parameters, selection, host_copies: HostCopies::default(), _memory: memory }
    }
}
