//! The owner of one circuit's files. Nothing else in the engine touches them.
//!
//! Each access runs on a thread that does nothing else, and holds no lock and no memory that another circuit needs.
//! So a file that hangs holds up only those who wait for this owner. Everyone else reads its [`FileState`].
//!
//! `looking.rs` finds out which files are usable, and `opening.rs` chooses the one that proofs come from.

mod looking;
mod opening;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::accesses::{Accesses, Purpose};
use super::findings::{FileState, Findings};
use super::{BackupProver, Files, OpenFile, Part};
use crate::backend::{CacheMemory, CachedSegment};
use crate::engine::host::Executor;
use crate::engine::observed::Observed;
use crate::engine::report::status::{Digest, FileStatus};
use crate::failure::Result;
use crate::filecoin::{Aggregator, CircuitId, Parameters};
use crate::groth16::{Basis, FileIdentity};

pub struct FileOwner {
    pub id: CircuitId,
    files: Arc<dyn Files>,
    executor: Arc<dyn Executor>,
    findings: Observed<Findings>,
    /// By basis. Each file has one look at a time, so one that hangs keeps one thread.
    looks: [Arc<Mutex<()>>; 2],
    aggregation_turn: Mutex<()>,
}

/// It is under way until this is dropped.
struct Access {
    owner: Arc<FileOwner>,
    number: u64,
}

impl Drop for Access {
    fn drop(&mut self) {
        self.owner.findings.update(|findings| findings.accesses.end(self.number));
    }
}

/// These methods touch no file.
impl FileOwner {
    pub fn new(id: CircuitId, files: Arc<dyn Files>, executor: Arc<dyn Executor>, stall_time: Duration) -> Arc<Self> {
        let findings = Observed::new(Findings::new(Accesses::new(id, stall_time)));
        Arc::new(Self { id, files, executor, findings, looks: Default::default(), aggregation_turn: Mutex::default() })
    }

    pub fn state(&self) -> FileState {
        self.findings.lock().state()
    }

    /// Whether the circuit has had a file of bases since the start, even one that is not usable.
    pub fn has_had_files(&self) -> bool {
        self.findings.lock().has_had_files
    }

    /// It may yet lack mainnet's digest.
    pub fn has_usable_file(&self) -> bool {
        self.findings.lock().openable().next().is_some()
    }

    pub fn digest(&self) -> Option<Digest> {
        self.findings.lock().digest_status()
    }

    pub fn prepared_error(&self) -> Option<String> {
        self.findings.lock().prepared_error().map(|error| error.message.clone())
    }

    pub fn file_statuses(&self) -> impl Iterator<Item = FileStatus> + use<> {
        let findings = self.findings.lock();
        findings.accesses.status(findings.in_use)
    }

    /// Finds the accesses that have stalled since the last call, and returns the files whose segments cannot be read.
    pub fn update_stalls(&self) -> Vec<FileIdentity> {
        self.findings.update(|findings| findings.accesses.update_stalls());
        self.findings.lock().accesses.stalled_files().collect()
    }

    pub async fn until_stalled(&self) {
        self.findings.until(|findings| matches!(findings.state(), FileState::Stalled(_))).await;
    }

    fn begin_access(self: &Arc<Self>, purpose: Purpose, path: &Path) -> Access {
        Access { owner: self.clone(), number: self.findings.lock().accesses.begin(purpose, path) }
    }
}

impl FileOwner {
    /// The read counts as under way from now on. The closure makes it, and may wait for a disk.
    pub fn read_segment(
        self: &Arc<Self>,
        file: Arc<OpenFile>,
        cached: CachedSegment,
    ) -> impl FnOnce(&CacheMemory) -> Result<()> + use<> {
        let access = self.begin_access(Purpose::ReadSegment(file.identity), &file.bases.source.path);
        move |cache| {
            let outcome = (file.read)(cached, cache);
            let bytes = file.bases.segments.piece(cached.segment).bytes();
            access.owner.findings.lock().accesses.count(&file.bases.source.path, bytes, &outcome);
            outcome
        }
    }

    /// Reads all of the file of this basis.
    pub async fn load_backup(self: &Arc<Self>, basis: Basis, parameters: Arc<Parameters>) -> Result<BackupProver> {
        let id = self.id;
        self.access(Purpose::Load, Part::Bases(basis), move |files| files.load_backup(id, basis, &parameters)).await
    }

    /// For an aggregate of this many proofs. The whole file is read into the safety margin, so jobs take turns.
    pub async fn aggregator(self: &Arc<Self>, proofs: usize) -> Result<Aggregator> {
        let _turn = self.aggregation_turn.lock().await;
        let key = self.read_optional(Part::AggregationKey, |files| files.read_aggregation_key()).await?;
        let path = self.files.path(self.id, Part::AggregationKey);
        self.executor
            .io("".as_ref(), move || Aggregator::new(&key, proofs).map_err(|error| error.within(path.display())))
            .await
    }

    /// Fails once the file has stalled, and begins no other read of it while that lasts.
    async fn read_optional<T: Send + 'static>(
        self: &Arc<Self>,
        part: Part,
        read: impl FnOnce(&dyn Files) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let purpose = Purpose::ReadOptional(part);
        tokio::select! {
            biased;
            () = self.findings.until(|findings| findings.accesses.stalled_path(purpose).is_some()) => {
                Err(failure!(Parameters, "a read of {} has stalled", self.files.path(self.id, part).display()))
            }
            outcome = self.access(purpose, part, read) => outcome,
        }
    }

    /// Once it has begun, the access goes on even if the future is dropped.
    async fn access<T: Send + 'static>(
        self: &Arc<Self>,
        purpose: Purpose,
        part: Part,
        work: impl FnOnce(&dyn Files) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.files.path(self.id, part);
        let access = self.begin_access(purpose, &path);
        self.executor
            .io(&path, move || {
                let access = access;
                work(&*access.owner.files)
            })
            .await
    }
}
