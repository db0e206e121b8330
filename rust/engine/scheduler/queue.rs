//! The order of work: which batches may make their witnesses, and whose tasks and loads go first.
//!
//! Both go by [`Rank`], with one kind of exception. A small card takes seconds to change from one
//! circuit to another, so within an urgency the work of one circuit is kept together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::engine::circuits::Circuit;
use crate::engine::host::MemoryPlan;
use crate::engine::policy::{Policy, Urgency};
use crate::engine::rank::{Priority, Rank};
use crate::failure::Result;
use crate::filecoin::{CircuitId, Kind};

/// How many batches in a row may get a permit ahead of a better rank, because their circuit had the last permit.
const MAX_OVERTAKES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BatchId(u64);

/// Batches that wait for a permit, by rank and then by arrival. The sender tells a batch when it has its permit: the
/// right to hold its witnesses in memory.
type Line = BTreeMap<(Rank, BatchId), oneshot::Sender<()>>;

pub struct Queue {
    /// For each device, the kinds that it is set to take.
    device_kinds: Vec<Vec<Kind>>,
    batches: BTreeMap<BatchId, Batch>,
    waiting: BTreeMap<(CircuitId, Priority), Line>,
    /// The circuit of each batch that has a permit.
    granted: BTreeMap<BatchId, CircuitId>,
    batches_seen: u64,
    streaks: BTreeMap<Urgency, Streak>,
    conditions: Conditions,
    /// The batches that have submitted tasks, and the preloads, in the order in which devices take them.
    entries: Vec<Entry>,
}

/// What changes the number of permits.
#[derive(Default, PartialEq, Eq)]
pub struct Conditions {
    pub plan: Arc<MemoryPlan>,
    /// The circuits that some device streams.
    pub streamed: BTreeSet<CircuitId>,
    /// The circuits whose file has stalled. Their batches take no permit from another circuit.
    pub stalled: BTreeSet<CircuitId>,
}

#[derive(Clone, Copy)]
struct Batch {
    rank: Rank,
    circuit: CircuitId,
}

/// The circuit that got an urgency's last permit.
struct Streak {
    circuit: CircuitId,
    overtakes: usize,
}

pub struct Entry {
    pub rank: Rank,
    circuit: CircuitId,
    pub work: QueuedWork,
}

pub enum QueuedWork {
    Batch(BatchId),
    Preload(Preload),
}

/// A load onto one device that no task is waiting for.
pub struct Preload {
    pub device: usize,
    pub circuit: Arc<Circuit>,
    /// `None` for a load that the engine has ordered by itself.
    pub reply: Option<oneshot::Sender<Result<()>>>,
}

impl Queue {
    pub fn new(device_kinds: Vec<Vec<Kind>>) -> Self {
        Self {
            device_kinds,
            batches: BTreeMap::new(),
            waiting: BTreeMap::new(),
            granted: BTreeMap::new(),
            batches_seen: 0,
            streaks: BTreeMap::new(),
            conditions: Conditions::default(),
            entries: Vec::new(),
        }
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The receiver hears when the batch has its permit, which may be at once.
    pub fn add_batch(&mut self, rank: Rank, circuit: CircuitId) -> (BatchId, oneshot::Receiver<()>) {
        self.batches_seen += 1;
        let id = BatchId(self.batches_seen);
        let (sender, granted) = oneshot::channel();
        self.batches.insert(id, Batch { rank, circuit });
        self.waiting.entry((circuit, rank.priority)).or_default().insert((rank, id), sender);
        self.grant_permits();
        (id, granted)
    }

    pub fn set_conditions(&mut self, conditions: Conditions) {
        if self.conditions != conditions {
            self.conditions = conditions;
            self.grant_permits();
        }
    }

    /// Adds the batch to the queue that devices take from. It keeps its position there for any partitions that it must redo.
    pub fn enqueue_batch(&mut self, id: BatchId) {
        if !self.entries.iter().any(|entry| entry.is_batch(id)) {
            let Batch { rank, circuit } = self.batches[&id];
            self.insert(Entry { rank, circuit, work: QueuedWork::Batch(id) });
        }
    }

    pub fn remove_batch(&mut self, id: BatchId) {
        self.stop_waiting(id);
        self.granted.remove(&id);
        self.batches.remove(&id);
        self.entries.retain(|entry| !entry.is_batch(id));
        self.grant_permits();
    }

    pub fn add_preload(&mut self, rank: Rank, preload: Preload) {
        self.insert(Entry { rank, circuit: preload.circuit.id, work: QueuedWork::Preload(preload) });
    }

    /// Removes each preload for which `outcome` gives one, and sends that to whoever waits for it.
    pub fn settle_preloads(&mut self, outcome: impl Fn(&Preload) -> Option<Result<()>>) {
        self.entries.retain_mut(|entry| {
            let QueuedWork::Preload(preload) = &mut entry.work else { return true };
            let Some(outcome) = outcome(preload) else { return true };
            if let Some(reply) = preload.reply.take() {
                // The caller may have gone.
                let _ = reply.send(outcome);
            }
            false
        });
    }

    /// Removes the chosen preloads, except for those that a caller waits for.
    pub fn drop_unawaited_preloads(&mut self, is_chosen: impl Fn(&Preload) -> bool) {
        self.settle_preloads(|preload| (preload.reply.is_none() && is_chosen(preload)).then_some(Ok(())));
    }

    /// An entry never passes one of the same urgency and another circuit, which a device may have begun.
    fn insert(&mut self, new: Entry) {
        let stays_ahead = |entry: &Entry| {
            entry.rank <= new.rank || (entry.rank.urgency == new.rank.urgency && entry.circuit != new.circuit)
        };
        let position = self.entries.iter().rposition(stays_ahead).map_or(0, |last| last + 1);
        self.entries.insert(position, new);
    }

    /// `None` if the batch has its permit already.
    fn stop_waiting(&mut self, id: BatchId) -> Option<oneshot::Sender<()>> {
        let Batch { rank, circuit } = *self.batches.get(&id)?;
        self.waiting.get_mut(&(circuit, rank.priority))?.remove(&(rank, id))
    }

    fn grant_permits(&mut self) {
        while let Some(id) = self.choose_batch() {
            self.granted.insert(id, self.batches[&id].circuit);
            // A batch that no longer listens is about to be removed.
            let _ = self.stop_waiting(id).expect("it was just chosen").send(());
        }
    }

    /// The waiting batch that gets the next free permit, if there is one.
    fn choose_batch(&mut self) -> Option<BatchId> {
        let lines = self.waiting.iter().filter(|((circuit, _), _)| self.has_free_permit(*circuit));
        let heads = lines.filter_map(|(_, line)| line.keys().next());
        let mut eligible: Vec<(BatchId, Batch)> = heads.map(|&(_, id)| (id, self.batches[&id])).collect();
        eligible.sort_by_key(|&(id, batch)| (batch.rank, id));
        let &(first_id, first) = eligible.first()?;

        let new_streak = || Streak { circuit: first.circuit, overtakes: 0 };
        let streak = self.streaks.entry(first.rank.urgency).or_insert_with(new_streak);
        if streak.circuit != first.circuit {
            let may_overtake =
                |batch: &Batch| batch.circuit == streak.circuit && batch.rank.priority <= first.rank.priority;
            match eligible.iter().find(|(_, batch)| may_overtake(batch)) {
                Some(&(id, _)) if streak.overtakes < MAX_OVERTAKES => {
                    streak.overtakes += 1;
                    return Some(id);
                }
                _ => *streak = new_streak(),
            }
        }
        Some(first_id)
    }

    /// A circuit has no more permits than the memory plan gives it. Within that, witnesses are made no sooner than is useful:
    /// for one batch on each of the kind's devices, and for one more. Kinds of one urgency that share a device count together.
    fn has_free_permit(&self, circuit: CircuitId) -> bool {
        let kind = circuit.kind;
        let counts = |other: CircuitId| other == circuit || !self.conditions.stalled.contains(&other);
        let shares_a_device = |other: &Kind| {
            Policy::of(*other).urgency == Policy::of(kind).urgency
                && self.device_kinds.iter().any(|kinds| kinds.contains(&kind) && kinds.contains(other))
        };
        let has_room = |group: &[Kind]| {
            // The whole group gets them, or the circuit that streams would keep the others from ever having a permit.
            let streamed = self.conditions.streamed.iter().filter(|other| group.contains(&other.kind));
            let extra = streamed.map(|other| Policy::of(other.kind).streaming_permits).max().unwrap_or(0);
            let devices = self.device_kinds.iter().filter(|kinds| kinds.iter().any(|kind| group.contains(kind)));
            let holders = self.granted.values().filter(|&&other| group.contains(&other.kind) && counts(other));
            holders.count() <= devices.count() + extra
        };
        let is_within_plan =
            self.granted.values().filter(|&&other| other == circuit).count() < self.conditions.plan.permits(circuit);
        is_within_plan
            && has_room(&[kind])
            && has_room(&Kind::ALL.into_iter().filter(shares_a_device).collect::<Vec<_>>())
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty() && self.entries.is_empty()
    }
}

impl Entry {
    fn is_batch(&self, id: BatchId) -> bool {
        matches!(self.work, QueuedWork::Batch(batch) if batch == id)
    }
}
