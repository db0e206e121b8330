//! The accesses to one circuit's files that are under way, and the one rule for a stall: a file has stalled from the
//! moment that an access has lasted too long, until one ends in time or none is under way.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::Instant;

use super::Part;
use crate::engine::report::status::FileStatus;
use crate::failure::Result;
use crate::filecoin::CircuitId;
use crate::groth16::{Basis, FileIdentity};

/// Accesses with different purposes stall apart, since a file's reads can hang while its metadata answers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// To learn whether the file of this basis is there and usable, with its key.
    Look(Basis),
    /// To open it, or to read a small file whole.
    Load,
    ReadSegment(FileIdentity),
    /// To read a file without which the circuit can still prove.
    ReadOptional(Part),
}

#[derive(Clone)]
struct Access {
    purpose: Purpose,
    path: PathBuf,
    began: Instant,
}

pub struct Accesses {
    circuit: CircuitId,
    stall_time: Duration,
    begun: u64,
    /// By their numbers.
    under_way: BTreeMap<u64, Access>,
    /// The access with which each stall began.
    stalls: BTreeMap<Purpose, Access>,
    /// The files from which segments have been read.
    totals: BTreeMap<PathBuf, FileStatus>,
}

impl Accesses {
    pub fn new(circuit: CircuitId, stall_time: Duration) -> Self {
        Self {
            circuit,
            stall_time,
            begun: 0,
            under_way: BTreeMap::new(),
            stalls: BTreeMap::new(),
            totals: BTreeMap::new(),
        }
    }

    /// Returns the access's number.
    pub fn begin(&mut self, purpose: Purpose, path: &Path) -> u64 {
        self.begun += 1;
        self.under_way.insert(self.begun, Access { purpose, path: path.into(), began: Instant::now() });
        self.begun
    }

    pub fn end(&mut self, number: u64) {
        let ended = self.under_way.remove(&number).expect("an access ends once");
        let is_late = |access: &Access| access.purpose == ended.purpose && self.is_overdue(access);
        if !is_late(&ended) && !self.under_way.values().any(is_late) {
            self.end_stall(ended.purpose);
        }
    }

    pub fn update_stalls(&mut self) {
        let is_idle = |purpose: &&Purpose| self.under_way.values().all(|access| access.purpose != **purpose);
        let idle: Vec<Purpose> = self.stalls.keys().filter(is_idle).copied().collect();
        idle.into_iter().for_each(|purpose| self.end_stall(purpose));
        for access in self.under_way.values() {
            if self.is_overdue(access) && !self.stalls.contains_key(&access.purpose) {
                let (circuit, file, seconds) = (self.circuit, &access.path, self.stall_time.as_secs());
                tracing::error!(%circuit, ?file, "a read has STALLED for {seconds} s: the jobs that need this file wait");
                self.stalls.insert(access.purpose, access.clone());
            }
        }
    }

    pub fn stalled_path(&self, purpose: Purpose) -> Option<&Path> {
        self.stalls.get(&purpose).map(|access| access.path.as_path())
    }

    /// The files whose reads of segments have stalled.
    pub fn stalled_files(&self) -> impl Iterator<Item = FileIdentity> {
        self.stalls.keys().filter_map(|purpose| match purpose {
            Purpose::ReadSegment(file) => Some(*file),
            Purpose::Look(_) | Purpose::Load | Purpose::ReadOptional(_) => None,
        })
    }

    /// For a read of a segment that has ended.
    pub fn count(&mut self, path: &Path, bytes: usize, outcome: &Result<()>) {
        let totals = self.totals.entry(path.into()).or_default();
        let Err(error) = outcome else { return totals.read_bytes += bytes as u64 };
        tracing::warn!(circuit = %self.circuit, "a read has failed: {}", error.message);
        totals.failed_reads += 1;
        totals.last_failure = Some(error.message.clone());
    }

    /// Nothing waits for a hung read of a file that `in_use` has replaced, so that is left out.
    pub fn status(&self, in_use: Option<FileIdentity>) -> impl Iterator<Item = FileStatus> + use<> {
        let mut files = self.totals.clone();
        for Access { purpose, path, began } in self.stalls.values() {
            if !matches!(*purpose, Purpose::ReadSegment(file) if Some(file) != in_use) {
                files.entry(path.clone()).or_default().stalled_seconds = Some(began.elapsed().as_secs_f64());
            }
        }
        let circuit = self.circuit.to_string();
        files.into_iter().map(move |(path, it)| FileStatus {
            circuit: circuit.clone(),
            path: path.display().to_string(),
            ..it
        })
    }

    fn is_overdue(&self, access: &Access) -> bool {
        access.began.elapsed() >= self.stall_time
    }

    fn end_stall(&mut self, purpose: Purpose) {
        if let Some(Access { path, .. }) = self.stalls.remove(&purpose) {
            tracing::info!(circuit = %self.circuit, file = ?path, "the file is no longer stalled");
        }
    }
}
