//! Which segment the cache reads next, which it evicts for that, and when it grows and shrinks.
//!
//! Proving scans the same bases again and again. A cache that is smaller than the scan and evicts the least recently
//! used segment would never have a hit, so this one follows Belady's rule as far as the queue shows the future: it
//! evicts a segment that no queued work wants, the most recently used first, and else the one that is wanted last.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::{Buffer, Content, Key, Read, SegmentCache};
use crate::backend::CachedSegment;
use crate::engine::circuits::TenureId;
use crate::engine::policy::Policy;
use crate::engine::scheduler::messages::{Next, ReaderMove};
use crate::engine::settings::READS_PER_FILE;
use crate::groth16::Msm;

/// For each file, the most buffers for segments that only pass through. A host whose cards hold everything needs no more than these.
const TRANSIT_BUFFERS: usize = 2 * READS_PER_FILE;

/// What the queued work needs of the cache.
#[derive(Default)]
pub struct Demand {
    /// The most pressing comes first.
    wanted: Vec<Key>,
    positions: FxHashMap<Key, usize>,
    /// The buffers that devices may be reading.
    pub held: BTreeSet<usize>,
}

impl Demand {
    /// These segments are less pressing than all that have been added before.
    pub fn want(&mut self, tenure: TenureId, segments: impl IntoIterator<Item = usize>) {
        for key in segments.into_iter().map(|segment| Key { tenure, segment }) {
            self.positions.entry(key).or_insert_with(|| {
                self.wanted.push(key);
                self.wanted.len() - 1
            });
        }
    }
}

/// How much it would cost to lose what a buffer holds. The least comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Value {
    /// It is empty, or its segment has passed through.
    Nothing,
    OfIdleCircuit {
        last_use: Reverse<u64>,
    },
    /// Reading it again can overlap the work on quotients.
    Bases {
        last_use: Reverse<u64>,
    },
    /// A sealing circuit can do nothing without its `h`.
    SealingH {
        last_use: Reverse<u64>,
    },
    Wanted {
        position: Reverse<usize>,
    },
}

impl SegmentCache {
    pub fn drop_unused_files(&mut self) {
        self.drop_files(|file| file.circuit.upgrade().is_none_or(|circuit| circuit.selection.has_ended(&file.tenure)));
    }

    pub fn next(&mut self, demand: &Demand, now: Instant) -> Next<ReaderMove> {
        for (&tenure, file) in &mut self.files {
            if demand.wanted.iter().any(|key| key.tenure == tenure) {
                file.last_wanted = now;
            }
        }
        self.give_way_to_work(demand, now);
        self.retire_useless_buffers(demand, now);
        match self.bad_files.pop().or_else(|| self.free()).or_else(|| self.read(demand, now)) {
            Some(next) => Next::Now(next),
            None => Next::at_earliest(self.retry_times().filter(|&time| time > now)),
        }
    }

    fn give_way_to_work(&mut self, demand: &Demand, now: Instant) {
        let leaving =
            self.buffers.values().filter(|buffer| matches!(buffer.content, Content::Retired | Content::Freeing));
        let count = (self.budget.cache_excess().div_ceil(self.buffer_bytes) as usize).saturating_sub(leaving.count());
        if count > 0 {
            let mut candidates: Vec<_> = self.candidates(demand, now).collect();
            candidates.sort();
            candidates.into_iter().take(count).for_each(|(_, number)| self.set_content(number, Content::Retired));
        }
    }

    /// Pinning is slow, so useless buffers stay for as long as there is more to read or to load.
    fn retire_useless_buffers(&mut self, demand: &Demand, now: Instant) {
        if demand.wanted.iter().all(|&key| self.has(key.tenure, key.segment) && self.is_kept(key)) {
            let useless: Vec<_> = self.candidates(demand, now).filter(|&(value, _)| value == Value::Nothing).collect();
            useless.into_iter().for_each(|(_, number)| self.set_content(number, Content::Retired));
        }
    }

    fn free(&mut self) -> Option<ReaderMove> {
        let is_due = |buffer: &Buffer| buffer.content == Content::Retired && buffer.pinned_by.is_empty();
        let buffers: Vec<usize> = self.buffers.iter().filter(|(_, it)| is_due(it)).map(|(&number, _)| number).collect();
        buffers.iter().for_each(|&number| self.set_content(number, Content::Freeing));
        (!buffers.is_empty()).then_some(ReaderMove::Free { buffers })
    }

    fn read(&mut self, demand: &Demand, now: Instant) -> Option<ReaderMove> {
        let under_way: Vec<Read> = self.reads().collect();
        let mut files_without_room = Vec::new();
        for (position, &key) in demand.wanted.iter().enumerate() {
            let file = &self.files[&key.tenure];
            let is_due = !file.is_bad
                && !file.buffers.contains_key(&key.segment)
                && under_way.iter().all(|read| read.key != key)
                && file.failed_reads.get(&key.segment).is_none_or(|failed| failed.retry_at <= now)
                && (self.is_kept(key) || !files_without_room.contains(&key.tenure));
            let is_file_busy = file.is_busy(&under_way);
            if !is_due || (is_file_busy && self.is_stalled(file)) {
                continue;
            } else if is_file_busy {
                // Less pressing reads would take the disk from these, and their buffers would be the next to be evicted.
                return None;
            }
            let (circuit, file) = (file.id, file.tenure.file.clone());
            match self.buffer_for(key, position, demand, now) {
                Some(buffer) => {
                    self.set_content(buffer, Content::Reading(Read { key, circuit, file: file.identity }));
                    return Some(ReaderMove::Read {
                        circuit,
                        file,
                        segment: CachedSegment { segment: key.segment, buffer },
                    });
                }
                // No less pressing segment would get one either.
                None if self.is_kept(key) => return None,
                None => files_without_room.push(key.tenure),
            }
        }
        None
    }

    /// A useless buffer, or else a new one, or else the least valuable that is worth less than this segment.
    fn buffer_for(&mut self, key: Key, position: usize, demand: &Demand, now: Instant) -> Option<usize> {
        let worth = Value::Wanted { position: Reverse(position) };
        let lesser = self.candidates(demand, now).filter(|&(value, _)| value < worth);
        let is_in_transit = |buffer: &Buffer| match buffer.content {
            Content::Reading(Read { key: other, .. }) | Content::Segment { key: other, .. } => {
                other.tenure == key.tenure && !self.is_kept(other) && demand.positions.contains_key(&other)
            }
            Content::Empty | Content::Retired | Content::Freeing => false,
        };
        if !self.is_kept(key) && self.buffers.values().filter(|buffer| is_in_transit(buffer)).count() >= TRANSIT_BUFFERS
        {
            return lesser.filter(|(_, number)| is_in_transit(&self.buffers[number])).min().map(|(_, number)| number);
        }
        match lesser.min() {
            Some((Value::Nothing, number)) => Some(number),
            least => self.grow().or_else(|| {
                self.warn_of_overflow(key);
                least.map(|(_, number)| number)
            }),
        }
    }

    fn grow(&mut self) -> Option<usize> {
        let memory = self.budget.grow_cache(self.buffer_bytes)?;
        let number = (0..).find(|number| !self.buffers.contains_key(number)).expect("there are finitely many");
        self.buffers.insert(number, Buffer { content: Content::Empty, pinned_by: BTreeSet::new(), _memory: memory });
        Some(number)
    }

    fn warn_of_overflow(&mut self, key: Key) {
        let is_kept = self.is_kept(key);
        let file = self.files.get_mut(&key.tenure).expect("it is wanted");
        if is_kept && !std::mem::replace(&mut file.has_overflowed, true) {
            tracing::warn!(
                circuit = %file.id,
                "the parameters do not all fit in VRAM and RAM (memory.total_budget): proofs will read some from the file"
            );
        }
    }

    /// The buffers that could be given another use now, each with the value of what it holds.
    fn candidates(&self, demand: &Demand, now: Instant) -> impl Iterator<Item = (Value, usize)> {
        let unheld = self.buffers.iter().filter(|(number, _)| !demand.held.contains(number));
        unheld.filter_map(move |(&number, buffer)| match buffer.content {
            Content::Empty => Some((Value::Nothing, number)),
            Content::Segment { key, last_use } => Some((self.value(key, Reverse(last_use), demand, now), number)),
            Content::Reading(_) | Content::Retired | Content::Freeing => None,
        })
    }

    fn value(&self, key: Key, last_use: Reverse<u64>, demand: &Demand, now: Instant) -> Value {
        let file = &self.files[&key.tenure];
        let is_of_h = file.tenure.file.bases.segments.of(Msm::H).contains(&key.segment);
        match demand.positions.get(&key) {
            Some(&position) => Value::Wanted { position: Reverse(position) },
            None if !self.is_kept(key) => Value::Nothing,
            None if now - file.last_wanted > self.min_idle => Value::OfIdleCircuit { last_use },
            None if is_of_h && !Policy::of(file.id.kind).has_deadline => Value::SealingH { last_use },
            None => Value::Bases { last_use },
        }
    }

    fn is_kept(&self, key: Key) -> bool {
        self.files.get(&key.tenure).is_some_and(|file| key.segment >= file.kept_from)
    }

    /// When the reads that have failed are due again.
    fn retry_times(&self) -> impl Iterator<Item = Instant> {
        self.files.values().flat_map(|file| file.failed_reads.values().map(|failed| failed.retry_at))
    }
}
