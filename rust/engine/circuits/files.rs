//! The parameter files, as the engine reads them.

use std::sync::Arc;

use super::rereads::Rereads;
use super::{Circuit, DigestChecker, ReadWatch};
use crate::backend::{Bases, CacheMemory, CachedSegment};
use crate::cpu::{HostBases, IsCancelled};
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, KeyFile, ParamCache, Parameters, Stamp, UsableFiles};
use crate::groth16::{Basis, FileIdentity, Segments, Sums, checksum};
use crate::r1cs::Witness;

/// A file whose bases belong with a circuit and its key. It stays readable even if it is deleted.
pub struct OpenFile {
    pub bases: Bases,
    pub bytes: u64,
    pub identity: FileIdentity,
    pub read: ReadSegment,
}

/// Reads a segment into its buffer. It may wait for a disk.
pub type ReadSegment = Box<dyn Fn(CachedSegment, &CacheMemory) -> Result<()> + Send + Sync>;

/// Makes all of a witness's sums on the current pool, from bases that it holds in memory.
pub type BackupProver = Arc<dyn Fn(&Witness, IsCancelled) -> Sums + Send + Sync>;

/// Each call may wait for a disk, except for `backup_bytes` and `batch_bytes`.
pub trait Files: Send + Sync {
    /// The checks that need no template.
    fn check(&self, id: CircuitId) -> Result<UsableFiles>;

    /// Changes whenever one of the circuit's files does. `None` if it has no file of bases.
    fn stamp(&self, id: CircuitId) -> Option<Stamp>;

    /// Reads the circuit's key, and its saved template or else a fresh one.
    fn load(&self, id: CircuitId) -> Result<Arc<Parameters>>;

    /// The circuit's file of this basis, if it fits the key and the template.
    fn open(&self, id: CircuitId, basis: Basis, parameters: &Parameters) -> Result<OpenFile>;

    /// Reads all of the circuit's file of this basis, for the CPU backup.
    fn load_backup(&self, id: CircuitId, basis: Basis, parameters: &Parameters) -> Result<BackupProver>;

    /// The memory that the CPU backup takes, while it proves too.
    fn backup_bytes(&self, basis: Basis, parameters: &Parameters) -> u64 {
        HostBases::bytes_for_all_sums(&parameters.template, basis, rayon::current_num_threads())
    }

    /// The memory of a batch's witnesses.
    fn batch_bytes(&self, circuit: &Circuit, partitions: usize) -> u64 {
        (partitions * circuit.parameters.template.host_layout().bytes()) as u64
    }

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

impl DiskFiles {
    fn checked(&self, id: CircuitId) -> Result<(KeyFile, UsableFiles)> {
        let params = &self.params;
        // The check reads the key and then opens a file of bases, and a stall must name the right one.
        self.watch.during(id, &params.key_path(id), || params.read_key(id))?;
        let basis = if params.params_path(id).exists() { Basis::Coefficient } else { Basis::Evaluation };
        self.watch.during(id, &params.source(id, basis).path, || params.check(id))
    }
}

impl Files for DiskFiles {
    fn check(&self, id: CircuitId) -> Result<UsableFiles> {
        self.checked(id).map(|(_, usable)| usable)
    }

    fn stamp(&self, id: CircuitId) -> Option<Stamp> {
        self.params.stamp(id)
    }

    fn load(&self, id: CircuitId) -> Result<Arc<Parameters>> {
        self.params.record(id, self.checked(id)?.0).inspect(|_| self.digests.check(id)).map(Arc::new)
    }

    fn load_backup(&self, id: CircuitId, basis: Basis, parameters: &Parameters) -> Result<BackupProver> {
        let read = || HostBases::read(&parameters.template, &self.params.open(id, basis, parameters)?);
        let bases = self.watch.during(id, &self.params.source(id, basis).path, read)?;
        Ok(Arc::new(move |witness, is_cancelled| bases.all_sums(witness, is_cancelled)))
    }

    fn open(&self, id: CircuitId, basis: Basis, parameters: &Parameters) -> Result<OpenFile> {
        let source = self.params.source(id, basis);
        let path = source.path.clone();
        let file = self.watch.during(id, &path, || self.params.open(id, basis, parameters))?;
        let segments = Segments::new(&parameters.template, basis, self.segment_bytes);
        let watch = self.watch.clone();
        watch.opened(id, file.identity());
        // A prepared file has checksums of its own.
        let rereads = (basis == Basis::Coefficient).then(Rereads::default);
        Ok(OpenFile {
            bases: Bases { source, segments },
            bytes: file.bytes(),
            identity: file.identity(),
            read: Box::new(move |CachedSegment { segment, buffer }, cache| {
                let piece = segments.piece(segment);
                let mut checksums = Vec::new();
                let note = |stripe: &[u8]| checksums.extend(rereads.is_some().then(|| checksum(stripe)));
                let read = |out: &mut [u8]| {
                    watch.during_segment(id, &path, file.identity(), || file.stream(&piece, out, note))
                };
                let outcome = cache.fill(buffer, piece.bytes(), read).and_then(|()| {
                    rereads.as_ref().map_or(Ok(()), |rereads| rereads.check(&path, segment, &checksums))
                });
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
