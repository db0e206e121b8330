//! The parameter files, as their owners read them.

use std::path::PathBuf;
use std::sync::Arc;

use super::rereads::Rereads;
use crate::backend::{Bases, CacheMemory, CachedSegment};
use crate::cpu::HostBases;
use crate::engine::host::Footprint;
use crate::failure::Result;
use crate::filecoin::{CircuitId, DigestCache, KeyFile, ParamCache, Parameters, Stamp};
use crate::groth16::{Basis, FileIdentity, Segments, Sums, checksum};
use crate::r1cs::{Template, Witness};

/// One of a circuit's files.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Key,
    Bases(Basis),
    /// The inner-product SRS, for a non-interactive PoRep.
    AggregationKey,
    SavedTemplate,
    /// aria2 keeps it beside a `.params` file that it has not finished.
    ControlFile,
}

/// A file whose bases belong with a circuit and its key. It stays readable even if it is deleted.
pub struct OpenFile {
    pub bases: Bases,
    pub bytes: u64,
    pub identity: FileIdentity,
    pub read: ReadSegment,
}

/// Reads a segment into its buffer. It may wait for a disk.
pub type ReadSegment = Box<dyn Fn(CachedSegment, &CacheMemory) -> Result<()> + Send + Sync>;

/// Makes all of a witness's sums on the current pool, from bases that it holds in memory. It gives up once the closure holds.
pub type BackupProver = Arc<dyn Fn(&Witness, &(dyn Fn() -> bool + Sync)) -> Option<Sums> + Send + Sync>;

/// Each call but the first two may wait for a disk, and then only for one file.
pub trait Files: Send + Sync {
    fn footprint(&self, id: CircuitId) -> Footprint;

    fn path(&self, id: CircuitId, part: Part) -> PathBuf;

    /// Changes whenever the file does. `None` if it is missing.
    fn stamp(&self, id: CircuitId, part: Part) -> Option<Stamp>;

    fn read_key(&self, id: CircuitId) -> Result<KeyFile>;

    /// The checks of a file of bases that need no template.
    fn check(&self, id: CircuitId, basis: Basis, key: &KeyFile) -> Result<()>;

    /// The inner result says whether the `.params` file has mainnet's digest, and the outer one whether it could be read.
    fn compare_digest(&self, id: CircuitId) -> Result<Result<()>>;

    fn saved_template(&self, id: CircuitId) -> Option<Arc<Template>>;

    /// Records the template unless it is given, and then waits for no file.
    fn record(&self, id: CircuitId, key: KeyFile, saved: Option<Arc<Template>>) -> Result<Arc<Parameters>>;

    /// The circuit's file of this basis, if it fits the key and the template.
    fn open(&self, id: CircuitId, basis: Basis, parameters: &Parameters) -> Result<OpenFile>;

    /// Reads all of the circuit's file of this basis, for the CPU backup.
    fn load_backup(&self, id: CircuitId, basis: Basis, parameters: &Parameters) -> Result<BackupProver>;

    fn read_aggregation_key(&self) -> Result<Vec<u8>>;
}

pub struct DiskFiles {
    pub params: ParamCache,
    pub digests: DigestCache,
    pub segment_bytes: usize,
}

impl Files for DiskFiles {
    fn footprint(&self, id: CircuitId) -> Footprint {
        Footprint::of(id)
    }

    fn path(&self, id: CircuitId, part: Part) -> PathBuf {
        match part {
            Part::Key => self.params.key_path(id),
            Part::Bases(basis) => self.params.source(id, basis).path,
            Part::AggregationKey => self.params.mainnet_srs().path,
            Part::ControlFile => self.params.params_path(id).with_added_extension("aria2"),
            Part::SavedTemplate => self.params.templates.path_of(id).unwrap_or_default(),
        }
    }

    fn stamp(&self, id: CircuitId, part: Part) -> Option<Stamp> {
        ParamCache::stamp_of(&self.path(id, part))
    }

    fn read_key(&self, id: CircuitId) -> Result<KeyFile> {
        self.params.read_key(id)
    }

    fn check(&self, id: CircuitId, basis: Basis, key: &KeyFile) -> Result<()> {
        self.params.check_bases(id, basis, key)
    }

    fn compare_digest(&self, id: CircuitId) -> Result<Result<()>> {
        let file = self.params.mainnet_params(id);
        let found = self.digests.digest_of(&file.path, |_| ());
        let found = found.map_err(|error| failure!(Parameters, "cannot read {}: {error}", file.path.display()))?;
        Ok(file.check_digest(Ok(found)))
    }

    fn saved_template(&self, id: CircuitId) -> Option<Arc<Template>> {
        self.params.templates.saved(id)
    }

    fn record(&self, id: CircuitId, key: KeyFile, saved: Option<Arc<Template>>) -> Result<Arc<Parameters>> {
        let template = saved.map_or_else(|| self.params.templates.record(id), Ok)?;
        self.params.parameters(id, key, template).map(Arc::new)
    }

    fn open(&self, id: CircuitId, basis: Basis, parameters: &Parameters) -> Result<OpenFile> {
        let source = self.params.source(id, basis);
        let path = source.path.clone();
        let file = self.params.open(id, basis, parameters)?;
        let segments = Segments::new(&parameters.template, basis, self.segment_bytes);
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
                cache.fill(buffer, piece.bytes(), |out| file.stream(&piece, out, note))?;
                rereads.as_ref().map_or(Ok(()), |rereads| rereads.check(&path, segment, &checksums))
            }),
        })
    }

    fn load_backup(&self, id: CircuitId, basis: Basis, parameters: &Parameters) -> Result<BackupProver> {
        let bases = HostBases::read(&parameters.template, &self.params.open(id, basis, parameters)?)?;
        Ok(Arc::new(move |witness, is_cancelled| bases.all_sums(witness, is_cancelled)))
    }

    fn read_aggregation_key(&self) -> Result<Vec<u8>> {
        self.params.read_srs()
    }
}
