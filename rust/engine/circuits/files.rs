//! The parameter files, as the engine reads them.

use std::sync::Arc;

use super::{DigestChecker, ReadWatch};
use crate::backend::{Bases, CacheMemory, CachedSegment};
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, ParamCache, Parameters, Stamp};
use crate::groth16::{Basis, Segments};

/// A file whose bases belong with a circuit and its key. It stays readable even if it is deleted.
pub struct OpenFile {
    pub bases: Bases,
    pub bytes: u64,
    /// A new file that is renamed to an old one's path has another.
    pub inode: u64,
    pub read: ReadSegment,
}

/// Reads a segment into its buffer. It may wait for a disk.
pub type ReadSegment = Box<dyn Fn(CachedSegment, &CacheMemory) -> Result<()> + Send + Sync>;

/// Each call may wait for a disk.
pub trait Files: Send + Sync {
    /// Reads the circuit's key, and records its template.
    fn load(&self, id: CircuitId) -> Result<Arc<Parameters>>;

    /// The circuit's file of this basis, if it fits the key and the template.
    fn open(&self, id: CircuitId, basis: Basis, parameters: &Parameters) -> Result<OpenFile>;

    /// What is wrong with the prepared file's header, if there is such a file. It needs no template.
    fn prepared_header_error(&self, id: CircuitId) -> Option<Failure>;

    /// `None` if there is no prepared file.
    fn prepared_stamp(&self, id: CircuitId) -> Option<Stamp>;
}

/// The real files. Each time that a circuit is recorded, its `.params` file has its digest checked again.
pub struct DiskFiles {
    pub params: ParamCache,
    pub segment_bytes: usize,
    pub digests: DigestChecker,
    pub watch: Arc<ReadWatch>,
}

impl Files for DiskFiles {
    fn load(&self, id: CircuitId) -> Result<Arc<Parameters>> {
        let params = &self.params;
        // The check reads the key and then opens a file of bases, and a stall must name the right one.
        self.watch.during(id, &params.key_path(id), || params.read_key(id))?;
        let basis = if params.params_path(id).exists() { Basis::Coefficient } else { Basis::Evaluation };
        let key = self.watch.during(id, &params.source(id, basis).path, || params.check(id))?;
        params.record(id, key).inspect(|_| self.digests.check(id)).map(Arc::new)
    }

    fn open(&self, id: CircuitId, basis: Basis, parameters: &Parameters) -> Result<OpenFile> {
        let source = self.params.source(id, basis);
        let path = source.path.clone();
        let file = self.watch.during(id, &path, || self.params.open(id, basis, parameters))?;
        let segments = Segments::new(&parameters.template, basis, self.segment_bytes);
        let watch = self.watch.clone();
        Ok(OpenFile {
            bases: Bases { source, segments },
            bytes: file.bytes(),
            inode: file.inode(),
            read: Box::new(move |CachedSegment { segment, buffer }, cache| {
                let piece = segments.piece(segment);
                let mut out = cache.map(buffer, piece.bytes())?;
                let outcome = watch.during(id, &path, || file.stream(&piece, &mut out));
                watch.count(id, &path, piece.bytes(), &outcome);
                outcome
            }),
        })
    }

    fn prepared_header_error(&self, id: CircuitId) -> Option<Failure> {
        self.params.prepared_stamp(id)?;
        // Without a usable key, the fault is not the prepared file's.
        self.params.read_key(id).ok()?;
        self.watch.during(id, &self.params.prepared_path(id), || self.params.open_prepared(id)).err()
    }

    fn prepared_stamp(&self, id: CircuitId) -> Option<Stamp> {
        self.params.prepared_stamp(id)
    }
}
