//! Keeps account of the reads of parameter files, so that the log, the status and the metrics can name a file that
//! stalls or fails. It decides nothing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::engine::lock;
use crate::engine::report::status::FileStatus;
use crate::failure::Result;
use crate::filecoin::CircuitId;
use crate::groth16::FileIdentity;

/// The least time between two warnings that one file is slow.
const SLOW_WARNING_PERIOD: Duration = Duration::from_secs(600);

pub struct ReadWatch {
    /// A read that has lasted this long has stalled.
    stall: Duration,
    files: Mutex<BTreeMap<(CircuitId, PathBuf), Reads>>,
    /// The file that each circuit has opened last. Never lock `files` while this is locked.
    latest: Mutex<BTreeMap<CircuitId, LatestFile>>,
}

struct LatestFile {
    identity: FileIdentity,
    has_been_read: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Read {
    began: Instant,
    /// `None` unless a segment is being read.
    file: Option<FileIdentity>,
}

#[derive(Default)]
struct Reads {
    under_way: Vec<Read>,
    /// When the last read that had stalled ended, and how long it took.
    last_stall: Option<(Instant, Duration)>,
    is_stall_logged: bool,
    last_slow_warning: Option<Instant>,
    bytes: u64,
    failures: u64,
    last_failure: Option<String>,
}

impl Reads {
    /// Whether a warning that the file is slow is due. If so, it counts as given.
    fn take_slow_warning(&mut self) -> bool {
        let is_due = self.last_slow_warning.is_none_or(|time| time.elapsed() >= SLOW_WARNING_PERIOD);
        if is_due {
            self.last_slow_warning = Some(Instant::now());
        }
        is_due
    }
}

impl ReadWatch {
    pub fn new(stall: Duration) -> Self {
        Self { stall, files: Mutex::default(), latest: Mutex::default() }
    }

    pub fn opened(&self, circuit: CircuitId, identity: FileIdentity) {
        let mut latest = lock(&self.latest);
        if latest.get(&circuit).is_none_or(|file| file.identity != identity) {
            latest.insert(circuit, LatestFile { identity, has_been_read: false });
        }
    }

    /// Counts `read` as under way while it runs.
    pub fn during<T>(&self, circuit: CircuitId, path: &Path, read: impl FnOnce() -> T) -> T {
        self.timed(circuit, path, None, read).0
    }

    /// Like [`Self::during`], for a read of one segment. It also warns of a file that is slow but has not stalled.
    pub fn during_segment<T>(
        &self,
        circuit: CircuitId,
        path: &Path,
        file: FileIdentity,
        read: impl FnOnce() -> T,
    ) -> T {
        let (outcome, took) = self.timed(circuit, path, Some(file), read);
        if let Some(latest) = lock(&self.latest).get_mut(&circuit) {
            latest.has_been_read |= latest.identity == file;
        }
        let is_slow = (self.stall / 3..self.stall).contains(&took);
        if is_slow && self.update(circuit, path, Reads::take_slow_warning) {
            tracing::warn!(%circuit, file = ?path, "a read took {took:.1?}: this slow file delays its jobs and later ones");
        }
        outcome
    }

    fn timed<T>(
        &self,
        circuit: CircuitId,
        path: &Path,
        file: Option<FileIdentity>,
        read: impl FnOnce() -> T,
    ) -> (T, Duration) {
        let entry = Read { began: Instant::now(), file };
        self.update(circuit, path, |reads| reads.under_way.push(entry));
        let outcome = read();
        let took = entry.began.elapsed();
        self.update(circuit, path, |reads| {
            let index = reads.under_way.iter().position(|&other| other == entry);
            reads.under_way.swap_remove(index.expect("only its own end removes a read"));
            if took >= self.stall {
                reads.last_stall = Some((Instant::now(), took));
            }
        });
        (outcome, took)
    }

    /// For a read of bases that has ended.
    pub fn count(&self, circuit: CircuitId, path: &Path, bytes: usize, outcome: &Result<()>) {
        let Err(error) = outcome else { return self.update(circuit, path, |reads| reads.bytes += bytes as u64) };
        tracing::warn!(%circuit, "a read has failed: {}", error.message);
        self.update(circuit, path, |reads| {
            reads.failures += 1;
            reads.last_failure = Some(error.message.clone());
        });
    }

    /// Logs each file that has stalled, or has ceased to, since the last call.
    pub fn log_changes(&self) {
        let mut changes = Vec::new();
        for ((circuit, path), reads) in lock(&self.files).iter_mut() {
            let is_stalled = self.stalled_for(*circuit, reads).is_some();
            if std::mem::replace(&mut reads.is_stall_logged, is_stalled) != is_stalled {
                changes.push((*circuit, path.clone(), is_stalled));
            }
        }
        for (circuit, file, is_stalled) in changes {
            if is_stalled {
                let seconds = self.stall.as_secs();
                tracing::error!(%circuit, ?file, "a read has STALLED for {seconds} s: the jobs that need this file wait");
            } else {
                tracing::info!(%circuit, ?file, "the file is no longer stalled");
            }
        }
    }

    /// The files from which bases have been read, and those that have stalled.
    pub fn status(&self) -> Vec<FileStatus> {
        let status = |((circuit, path), reads): (&(CircuitId, PathBuf), &Reads)| FileStatus {
            circuit: circuit.to_string(),
            path: path.display().to_string(),
            read_bytes: reads.bytes,
            failed_reads: reads.failures,
            last_failure: reads.last_failure.clone(),
            stalled_seconds: self.stalled_for(*circuit, reads).map(|time| time.as_secs_f64()),
        };
        let is_notable = |file: &FileStatus| file.read_bytes + file.failed_reads > 0 || file.stalled_seconds.is_some();
        lock(&self.files).iter().map(status).filter(is_notable).collect()
    }

    /// As in the segment cache, a file stays stalled for `stall` after the end of a read that stalled. So a file whose
    /// every read is that slow counts as stalled throughout. A file's reads cease to count once its circuit has read
    /// from one that has taken its place.
    fn stalled_for(&self, circuit: CircuitId, reads: &Reads) -> Option<Duration> {
        let recent = reads.last_stall.filter(|(ended, _)| ended.elapsed() < self.stall).map(|(_, took)| took);
        let in_use = lock(&self.latest).get(&circuit).filter(|file| file.has_been_read).map(|file| file.identity);
        let awaited =
            reads.under_way.iter().filter(|read| read.file.zip(in_use).is_none_or(|(file, in_use)| file == in_use));
        awaited.map(|read| read.began.elapsed()).chain(recent).max().filter(|&time| time >= self.stall)
    }

    fn update<T>(&self, circuit: CircuitId, path: &Path, change: impl FnOnce(&mut Reads) -> T) -> T {
        change(lock(&self.files).entry((circuit, path.into())).or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hung_read_ceases_to_count_once_another_file_has_been_read_in_its_place() {
        let watch = ReadWatch::new(Duration::ZERO);
        let (circuit, path) = (CircuitId::all().next().unwrap(), Path::new("bases"));
        let [old, new] = [1, 2].map(|inode| FileIdentity { device: 0, inode });
        let is_stalled = || watch.status().iter().any(|file| file.stalled_seconds.is_some());
        watch.opened(circuit, old);
        watch.during_segment(circuit, path, old, || {
            watch.opened(circuit, new);
            assert!(is_stalled());
            watch.during_segment(circuit, path, new, || ());
            watch.opened(circuit, new);
            assert!(!is_stalled());
            watch.during_segment(circuit, path, new, || assert!(is_stalled()));
            watch.opened(circuit, old);
            assert!(is_stalled());
        });
    }
}
