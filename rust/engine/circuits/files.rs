//! The parameter files, as the engine reads them.

use std::sync::Arc;

use super::DigestChecker;
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, ParamCache, Parameters, Stamp, UsableFile};
use crate::groth16::Basis;

/// Each call may wait for a disk.
pub trait Files: Send + Sync {
    /// Reads the circuit's key, and records its template.
    fn load(&self, id: CircuitId) -> Result<Arc<Parameters>>;

    /// The circuit's file of this basis, if it fits the key and the template.
    fn usable(&self, id: CircuitId, basis: Basis, parameters: &Parameters) -> Result<UsableFile>;

    /// What is wrong with the prepared file's header, if there is such a file. It needs no template.
    fn prepared_header_error(&self, id: CircuitId) -> Option<Failure>;

    /// `None` if there is no prepared file.
    fn prepared_stamp(&self, id: CircuitId) -> Option<Stamp>;
}

/// The real files. Each time that a circuit is recorded, its `.params` file has its digest checked again.
pub struct DiskFiles {
    pub params: ParamCache,
    pub digests: DigestChecker,
}

impl Files for DiskFiles {
    fn load(&self, id: CircuitId) -> Result<Arc<Parameters>> {
        self.params.load(id).inspect(|_| self.digests.check(id)).map(Arc::new)
    }

    fn usable(&self, id: CircuitId, basis: Basis, parameters: &Parameters) -> Result<UsableFile> {
        self.params.usable(id, basis, parameters)
    }

    fn prepared_header_error(&self, id: CircuitId) -> Option<Failure> {
        self.params.prepared_stamp(id)?;
        // Without a usable key, the fault is not the prepared file's.
        self.params.read_key(id).ok()?;
        self.params.open_prepared(id).err()
    }

    fn prepared_stamp(&self, id: CircuitId) -> Option<Stamp> {
        self.params.prepared_stamp(id)
    }
}
