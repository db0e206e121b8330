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

/// The least time between two warnings that one file is slow.
const SLOW_WARNING_PERIOD: Duration = Duration::from_secs(600);

pub struct ReadWatch {
    /// A read that has lasted this long has stalled.
    stall: Duration,
    files: Mutex<BTreeMap<(CircuitId, PathBuf), Reads>>,
}

#[derive(Default)]
struct Reads {
    /// When each read that is under way began.
    under_way: Vec<Instant>,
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
        Self { stall, files: Mutex::default() }
    }

    /// Counts `read` as under way while it runs.
    pub fn during<T>(&self, circuit: CircuitId, path: &Path, read: impl FnOnce() -> T) -> T {
        self.timed(circuit, path, read).0
    }

    /// Like [`Self::during`], for a read of one segment. It also warns of a file that is slow but has not stalled.
    pub fn during_segment<T>(&self, circuit: CircuitId, path: &Path, read: impl FnOnce() -> T) -> T {
        let (outcome, took) = self.timed(circuit, path, read);
        let is_slow = (self.stall / 3..self.stall).contains(&took);
        if is_slow && self.update(circuit, path, Reads::take_slow_warning) {
            tracing::warn!(%circuit, file = ?path, "a read took {took:.1?}: this slow file delays its jobs and later ones");
        }
        outcome
    }

    fn timed<T>(&self, circuit: CircuitId, path: &Path, read: impl FnOnce() -> T) -> (T, Duration) {
        let began = Instant::now();
        self.update(circuit, path, |reads| reads.under_way.push(began));
        let outcome = read();
        let took = began.elapsed();
        self.update(circuit, path, |reads| {
            let index = reads.under_way.iter().position(|&other| other == began);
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
            let is_stalled = self.stalled_for(reads).is_some();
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
            stalled_seconds: self.stalled_for(reads).map(|time| time.as_secs_f64()),
        };
        let is_notable = |file: &FileStatus| file.read_bytes + file.failed_reads > 0 || file.stalled_seconds.is_some();
        lock(&self.files).iter().map(status).filter(is_notable).collect()
    }

    /// As in the segment cache, a file stays stalled for `stall` after the end of a read that stalled. So a file whose
    /// every read is that slow counts as stalled throughout.
    fn stalled_for(&self, reads: &Reads) -> Option<Duration> {
        let recent = reads.last_stall.filter(|(ended, _)| ended.elapsed() < self.stall).map(|(_, took)| took);
        reads.under_way.iter().map(Instant::elapsed).chain(recent).max().filter(|&time| time >= self.stall)
    }

    fn update<T>(&self, circuit: CircuitId, path: &Path, change: impl FnOnce(&mut Reads) -> T) -> T {
        change(lock(&self.files).entry((circuit, path.into())).or_default())
    }
}
