//! What the host holds for each circuit: its template and key, and the owner of its files.

mod accesses;
mod cache;
mod files;
mod findings;
mod owner;
mod preloads;
mod rereads;
mod selection;

use std::sync::Arc;

use tokio::sync::OnceCell;

pub use self::cache::{CachedCircuit, CircuitCache, Usage};
pub use self::files::{BackupProver, DiskFiles, Files, OpenFile, Part};
pub use self::findings::{BASES_BY_PREFERENCE, FileState};
pub use self::owner::FileOwner;
pub use self::preloads::Preloads;
pub use self::selection::{Selection, Tenure, TenureId};
use super::host::{Footprint, Reservation};
use crate::filecoin::{CircuitId, Parameters};

/// A circuit that has been recorded, and has a usable parameter file.
pub struct Circuit {
    pub id: CircuitId,
    pub footprint: Footprint,
    pub parameters: Arc<Parameters>,
    pub selection: Selection,
    /// The bases of the CPU backup, once they have been read.
    pub backup: OnceCell<BackupProver>,
    /// For the template, the CPU backup and the tables of the CPU back end.
    pub _memory: Reservation,
}
