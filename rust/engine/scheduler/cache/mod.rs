//! What the host's cache of segments holds. All circuits and devices share it. It reads nothing itself: given the
//! segments that the queued work wants, it says which to read next, and into which buffer.
//!
//! This file has the state, and `policy.rs` the decisions.

mod policy;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

pub use self::policy::Demand;
use super::messages::ReaderMove;
use crate::backend::CachedSegment;
use crate::engine::circuits::{Circuit, Tenure, TenureId};
use crate::engine::host::{Budget, Reservation};
use crate::engine::settings::{Delays, READS_PER_CIRCUIT, READS_PER_FILE, Settings};
use crate::failure::{Failure, Result};
use crate::filecoin::CircuitId;
use crate::groth16::FileIdentity;

/// How often a segment is read before its file counts as bad.
const READ_ATTEMPTS: usize = 3;

pub struct SegmentCache {
    budget: Arc<Budget>,
    buffer_bytes: u64,
    delays: Delays,
    min_idle: Duration,
    buffers: BTreeMap<usize, Buffer>,
    files: BTreeMap<TenureId, CachedFile>,
    /// The moves that give up files which have just been found bad.
    bad_files: Vec<ReaderMove>,
    /// Counts the uses of segments, to order them.
    uses: u64,
    /// As their owners have found.
    stalled_files: BTreeSet<FileIdentity>,
}

/// One segment of one file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub tenure: TenureId,
    pub segment: usize,
}

struct Buffer {
    content: Content,
    /// The devices that have been offered it, and so may have pinned it.
    pinned_by: BTreeSet<usize>,
    _memory: Reservation,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    Empty,
    Reading(Read),
    Segment {
        key: Key,
        last_use: u64,
    },
    /// It is to be freed, once every device has unpinned it.
    Retired,
    Freeing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Read {
    key: Key,
    circuit: CircuitId,
    file: FileIdentity,
}

struct CachedFile {
    id: CircuitId,
    circuit: Weak<Circuit>,
    tenure: Tenure,
    /// The buffer of each segment that is in the cache.
    buffers: BTreeMap<usize, usize>,
    /// The segments from this one on will be needed again. The others only pass through, on their way into VRAM.
    kept_from: usize,
    last_wanted: Instant,
    /// By segment, since its last read that succeeded.
    failed_reads: BTreeMap<usize, FailedReads>,
    is_bad: bool,
    has_overflowed: bool,
}

impl CachedFile {
    /// Whether these reads use up the file's limit or its circuit's.
    fn is_busy(&self, reads: &[Read]) -> bool {
        reads.iter().filter(|read| read.file == self.tenure.file.identity).count() >= READS_PER_FILE
            || reads.iter().filter(|read| read.circuit == self.id).count() >= READS_PER_CIRCUIT
    }
}

#[derive(Clone, Copy)]
struct FailedReads {
    count: usize,
    retry_at: Instant,
}

impl SegmentCache {
    pub fn new(settings: &Settings, budget: Arc<Budget>) -> Self {
        Self {
            budget,
            buffer_bytes: settings.segment_bytes as u64,
            delays: settings.delays,
            min_idle: settings.min_idle,
            buffers: BTreeMap::new(),
            files: BTreeMap::new(),
            bad_files: Vec::new(),
            uses: 0,
            stalled_files: BTreeSet::new(),
        }
    }

    /// Segments can be wanted only of a file that has been registered. `None` leaves the file's `kept_from` as it was.
    pub fn register(&mut self, circuit: &Arc<Circuit>, tenure: &Tenure, kept_from: Option<usize>, now: Instant) {
        let file = self.file(circuit, tenure, now);
        file.kept_from = kept_from.unwrap_or(file.kept_from);
    }

    /// Drops a circuit's segments, so that any that are needed again come from the file.
    pub fn forget(&mut self, circuit: CircuitId) {
        self.drop_files(|file| file.id == circuit);
    }

    pub fn forget_file(&mut self, tenure: TenureId) {
        self.drop_files(|file| file.tenure.id == tenure);
    }

    pub fn has(&self, tenure: TenureId, segment: usize) -> bool {
        self.buffer_of(tenure, segment).is_some()
    }

    pub fn buffer_of(&self, tenure: TenureId, segment: usize) -> Option<usize> {
        self.files.get(&tenure)?.buffers.get(&segment).copied()
    }

    /// Notes that a device is to read these buffers.
    pub fn offer(&mut self, device: usize, offered: &[CachedSegment]) {
        for CachedSegment { buffer, .. } in offered {
            self.uses += 1;
            let buffer = self.buffers.get_mut(buffer).expect("only cached segments are offered");
            buffer.pinned_by.insert(device);
            if let Content::Segment { last_use, .. } = &mut buffer.content {
                *last_use = self.uses;
            }
        }
    }

    pub fn is_bad(&self, tenure: TenureId) -> bool {
        self.files.get(&tenure).is_some_and(|file| file.is_bad)
    }

    pub fn is_stalled_or_bad(&self, tenure: TenureId) -> bool {
        self.files.get(&tenure).is_some_and(|file| self.is_stalled(file) || file.is_bad)
    }

    pub fn set_stalled_files(&mut self, files: BTreeSet<FileIdentity>) {
        self.stalled_files = files;
    }

    pub fn stalled_circuits(&self) -> BTreeSet<CircuitId> {
        self.files.values().filter(|file| self.is_stalled(file)).map(|file| file.id).collect()
    }

    /// A file cannot be read either while the hung reads of its circuit's former files use up the limit.
    fn is_stalled(&self, file: &CachedFile) -> bool {
        let hung = || self.reads().filter(|read| read.circuit == file.id && self.stalled_files.contains(&read.file));
        self.stalled_files.contains(&file.tenure.file.identity)
            || (!self.stalled_files.is_empty() && hung().count() >= READS_PER_CIRCUIT)
    }

    /// Nothing more is read of the file, and the reader is told to give it up.
    pub fn mark_bad(&mut self, circuit: &Arc<Circuit>, tenure: &Tenure, error: Failure, now: Instant) {
        if !std::mem::replace(&mut self.file(circuit, tenure, now).is_bad, true) {
            self.bad_files.push(ReaderMove::GiveUp { circuit: circuit.clone(), tenure: tenure.clone(), error });
        }
    }

    pub fn read_ended(&mut self, number: usize, outcome: Result<()>, now: Instant) {
        let buffer = self.buffers.get_mut(&number).expect("a buffer stays while it is read into");
        let Content::Reading(Read { key, .. }) = std::mem::replace(&mut buffer.content, Content::Empty) else {
            unreachable!("a read ends once")
        };
        let Some(file) = self.files.get_mut(&key.tenure) else { return };
        let Err(error) = outcome else {
            self.uses += 1;
            buffer.content = Content::Segment { key, last_use: self.uses };
            file.buffers.insert(key.segment, number);
            file.failed_reads.remove(&key.segment);
            return;
        };
        let count = file.failed_reads.get(&key.segment).map_or(0, |failed| failed.count) + 1;
        file.failed_reads.insert(key.segment, FailedReads { count, retry_at: now + self.delays.retry });
        if let Some(circuit) = file.circuit.upgrade().filter(|_| count >= READ_ATTEMPTS) {
            let tenure = file.tenure.clone();
            self.mark_bad(&circuit, &tenure, error, now);
        }
    }

    /// The retired buffers that a device must unpin before they can be freed.
    pub fn to_unpin(&self, device: usize) -> impl Iterator<Item = usize> {
        let is_due = move |buffer: &Buffer| buffer.content == Content::Retired && buffer.pinned_by.contains(&device);
        self.buffers.iter().filter(move |(_, buffer)| is_due(buffer)).map(|(&number, _)| number)
    }

    pub fn unpinned(&mut self, device: usize, is_chosen: impl Fn(usize) -> bool) {
        for (_, buffer) in self.buffers.iter_mut().filter(|&(&number, _)| is_chosen(number)) {
            buffer.pinned_by.remove(&device);
        }
    }

    pub fn buffer_freed(&mut self, number: usize) {
        self.buffers.remove(&number);
    }

    /// The size of a file's cached segments from `first` on.
    pub fn bytes_of(&self, tenure: TenureId, first: usize) -> u64 {
        let Some(file) = self.files.get(&tenure) else { return 0 };
        let segments = &file.tenure.file.bases.segments;
        file.buffers.range(first..).map(|(&segment, _)| segments.piece(segment).bytes() as u64).sum()
    }

    pub fn bytes_by_circuit(&self) -> BTreeMap<CircuitId, u64> {
        self.files.iter().map(|(&tenure, file)| (file.id, self.bytes_of(tenure, 0))).collect()
    }

    fn file(&mut self, circuit: &Arc<Circuit>, tenure: &Tenure, now: Instant) -> &mut CachedFile {
        self.files.entry(tenure.id).or_insert_with(|| CachedFile {
            id: circuit.id,
            circuit: Arc::downgrade(circuit),
            tenure: tenure.clone(),
            buffers: BTreeMap::new(),
            kept_from: usize::MAX,
            last_wanted: now,
            failed_reads: BTreeMap::new(),
            is_bad: false,
            has_overflowed: false,
        })
    }

    /// The reads that are under way.
    fn reads(&self) -> impl Iterator<Item = Read> {
        self.buffers.values().filter_map(|buffer| match buffer.content {
            Content::Reading(read) => Some(read),
            _ => None,
        })
    }

    fn drop_files(&mut self, is_chosen: impl Fn(&CachedFile) -> bool) {
        for (_, file) in self.files.extract_if(.., |_, file| is_chosen(file)) {
            for number in file.buffers.values() {
                self.buffers.get_mut(number).expect("a cached segment has a buffer").content = Content::Empty;
            }
        }
    }

    /// Any segment that the buffer had leaves the cache.
    fn set_content(&mut self, number: usize, content: Content) {
        let buffer = self.buffers.get_mut(&number).expect("the caller has just chosen it");
        if let Content::Segment { key, .. } = std::mem::replace(&mut buffer.content, content) {
            self.files.get_mut(&key.tenure).expect("a cached segment has a file").buffers.remove(&key.segment);
        }
    }
}
