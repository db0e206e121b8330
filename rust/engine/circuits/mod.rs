//! What the host holds for each circuit: its template and key, and its choice of parameter file.

mod cache;
mod digests;
mod files;
mod preloads;
mod rereads;
mod selection;
mod survey;
mod watch;

use std::sync::Arc;

use tokio::sync::OnceCell;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::cache::{CachedCircuit, CircuitCache, Usage};
pub use self::digests::DigestChecker;
pub use self::files::{BackupProver, DiskFiles, Files, OpenFile};
pub use self::preloads::Preloads;
pub use self::selection::{Epoch, EpochId, FileSelector, Selection};
pub use self::survey::FileSurvey;
pub use self::watch::ReadWatch;
use super::host::Reservation;
use crate::filecoin::{CircuitId, Parameters};

/// A circuit that has been recorded, and has a usable parameter file.
pub struct Circuit {
    pub id: CircuitId,
    pub parameters: Arc<Parameters>,
    pub selection: Selection,
    /// The bases of the CPU backup, and their memory, once they have been read.
    pub backup: OnceCell<(BackupProver, Reservation)>,
    /// The template's memory.
    _memory: Reservation,
    /// Fires when the circuit has been dropped, and its memory is back in the budget.
    pub freed: CancellationToken,
    /// Fields are dropped in order, so this must come after both reservations.
    _fires_freed: DropGuard,
}

impl Circuit {
    pub fn new(id: CircuitId, parameters: Arc<Parameters>, selection: Selection, memory: Reservation) -> Self {
        let freed = CancellationToken::new();
        let _fires_freed = freed.clone().drop_guard();
        Self { id, parameters, selection, backup: OnceCell::new(), _memory: memory, freed, _fires_freed }
    }
}
