//! What a device does next.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::agenda::{Goal, Item};
use super::device::{BackendState, CurrentMove, PlacedCircuit, Replan};
use super::{Run, ScheduledTask, State, TaskId, TaskProgress};
use crate::backend::{CachedSegment, Cursor, Outlook};
use crate::engine::policy::{Policy, Retention, Urgency};
use crate::engine::scheduler::health::Standing;
use crate::engine::scheduler::messages::{Load, Move, Next, Step};
use crate::filecoin::CircuitId;

/// The most segments that one step is offered. They are enough to fill both staging buffers.
const MAX_OFFER: usize = 64;
/// The most buffers that one move unpins, so that it is short.
const MAX_UNPINNED: usize = 4;

/// What an item of the agenda needs next.
enum Need {
    Tables,
    Placement,
    /// It can go on as it is, but may get a better placement first.
    Replan,
    Fill(Vec<CachedSegment>),
    Start(TaskId, Outlook),
    Resume(TaskId),
    /// A segment that has not been read yet, or another task's end.
    Wait,
}

impl State {
    pub fn next(&mut self, device: usize, now: Instant) -> Next {
        let next = self.choose_move(device, now);
        self.devices[device].moving_since = matches!(next, Next::Now(_)).then_some(now);
        next
    }

    /// The first of these rules that applies gives the answer.
    fn choose_move(&mut self, device: usize, now: Instant) -> Next {
        self.devices[device].current_move = CurrentMove::Other;
        self.settle();
        if self.is_stopping {
            return Next::Now(Move::Exit);
        }
        if let Some(next) = self.open_or_close(device, now) {
            return next;
        }
        if let Some(next) = self.abandon_obsolete_task(device).or_else(|| self.unload_requested_circuit(device)) {
            return Next::Now(next);
        }
        let agenda = self.agenda(device);
        let winning = agenda.partition_point(|item| item.urgency == Urgency::Winning);
        self.finish_copying(device, &agenda)
            .or_else(|| self.work(device, &agenda[..winning], now))
            .or_else(|| self.unpin_retired_buffers(device))
            .or_else(|| self.vacate_idle_circuit(device, &agenda, now))
            .or_else(|| self.work(device, &agenda, now))
            .or_else(|| std::mem::take(&mut self.devices[device].is_report_stale).then_some(Move::Measure))
            .map_or_else(|| self.time_to_ask_again(device, &agenda, now), Next::Now)
    }

    /// `None` for a device that is open and in service.
    fn open_or_close(&mut self, device: usize, now: Instant) -> Option<Next> {
        if self.tasks.values().any(|task| self.awaits_test_of(task, device)) {
            self.devices[device].health.retest(now);
        }
        let state = &mut self.devices[device];
        let open_at = match (&state.backend, state.health.standing()) {
            (BackendState::Open, Standing::InService) => return None,
            (BackendState::Open | BackendState::Faulted, _) => return Some(Next::Now(self.close(device, now))),
            (BackendState::Closed(retry), Standing::InService) => retry.at,
            (BackendState::Closed(retry), Standing::Benched { retest_at }) => retry.at.max(retest_at),
        };
        if now < open_at {
            return Some(Next::At(open_at));
        }
        state.current_move = CurrentMove::Opening { began: now };
        Some(Next::Now(Move::Open))
    }

    /// The device's tasks go back to the queue before it closes, since a worker can take long to die.
    fn close(&mut self, device: usize, now: Instant) -> Move {
        self.devices[device].close(now);
        self.cache.unpinned(device, |_| true);
        self.requeue_tasks(device, |_| true);
        self.queue.drop_unawaited_preloads(|preload| preload.device == device);
        self.settle();
        Move::Close
    }

    fn abandon_obsolete_task(&mut self, device: usize) -> Option<Move> {
        let (&id, _) = self.tasks.iter().find(|(_, task)| task.is_on(device) && task.is_obsolete())?;
        Some(Move::Abandon(self.take_task(id).assignment))
    }

    fn unload_requested_circuit(&mut self, device: usize) -> Option<Move> {
        let state = &mut self.devices[device];
        state.unloads.retain(|unload| state.circuits.contains_key(&unload.circuit));
        state.unloads.first().map(|unload| Move::Unload(unload.circuit))
    }

    /// A task may go on copying from the cache between its steps only while no other work is ahead of it, which
    /// might need those buffers.
    fn finish_copying(&mut self, device: usize, agenda: &[Item]) -> Option<Move> {
        let holds_buffers = |item: &Item| match item.goal {
            Goal::Resume(task) => self.tasks[&task].run().is_some_and(|run| !run.held.is_empty()),
            _ => false,
        };
        agenda.iter().skip(1).any(holds_buffers).then(|| self.release_buffers(device, Vec::new()))
    }

    fn unpin_retired_buffers(&mut self, device: usize) -> Option<Move> {
        let unpinned: Vec<usize> = self.cache.to_unpin(device).take(MAX_UNPINNED).collect();
        (!unpinned.is_empty()).then(|| self.release_buffers(device, unpinned))
    }

    fn release_buffers(&mut self, device: usize, unpinned: Vec<usize>) -> Move {
        self.devices[device].current_move = CurrentMove::Releasing { unpinned: unpinned.clone() };
        Move::ReleaseBuffers(unpinned)
    }

    fn vacate_idle_circuit(&self, device: usize, agenda: &[Item], now: Instant) -> Option<Move> {
        self.vacating_times(device, agenda).find(|&(_, time)| time <= now).map(|(circuit, _)| Move::Vacate(circuit))
    }

    /// When each circuit that has no work is to give back its memory.
    fn vacating_times(&self, device: usize, agenda: &[Item]) -> impl Iterator<Item = (CircuitId, Instant)> {
        let unused =
            self.devices[device].circuits.iter().filter(|&(&id, _)| agenda.iter().all(|item| item.circuit.id != id));
        unused.filter_map(|(&id, placed)| {
            let has_memory_to_give = placed.needs.occupied(&placed.placement) > placed.needs.tables;
            let may_release = has_memory_to_give && Policy::of(id.kind).retention != Retention::Permanent;
            self.release_after.filter(|_| may_release).map(|delay| (id, placed.last_used + delay))
        })
    }

    fn time_to_ask_again(&self, device: usize, agenda: &[Item], now: Instant) -> Next {
        let retries =
            agenda.iter().filter_map(|item| Some(self.devices[device].load_retries.get(&item.circuit.id)?.at));
        let vacating = self.vacating_times(device, agenda).map(|(_, time)| time);
        Next::at_earliest(retries.chain(vacating).filter(|&time| time > now))
    }

    /// The move for the first item of the agenda that can go on.
    ///
    /// While an item waits, later ones may run but may not change the device's memory, or two circuits would take
    /// it from each other over and over. An item whose file has stalled has no such right, and itself changes the
    /// memory only if no other circuit has work.
    fn work(&mut self, device: usize, agenda: &[Item], now: Instant) -> Option<Move> {
        let is_held_up = |item: &Item| self.is_held_up(item);
        let are_all_held_up = agenda.iter().all(is_held_up);
        // A circuit's first queued task stands for all of them.
        let mut seen = BTreeSet::new();
        let mut items = agenda
            .iter()
            .enumerate()
            .filter(|(_, item)| !matches!(item.goal, Goal::Start(_)) || seen.insert(item.tenure.id));
        let (item, need) = items.find_map(|(index, item)| {
            let may_change_memory =
                if is_held_up(item) { are_all_held_up && index == 0 } else { agenda[..index].iter().all(is_held_up) };
            let is_paused = self.devices[device].load_retries.get(&item.circuit.id).is_some_and(|retry| now < retry.at);
            match self.need(device, item, agenda, may_change_memory, now) {
                Need::Tables | Need::Placement if is_paused || !may_change_memory => None,
                Need::Wait => None,
                need => Some((item, need)),
            }
        })?;
        Some(match need {
            Need::Tables => Move::Load(self.load(device, item, &[])),
            Need::Placement => Move::Place(self.load(device, item, &[])),
            Need::Replan => {
                self.placed_mut(device, item.circuit.id).replan = Replan::JustDone;
                Move::Place(self.load(device, item, &[]))
            }
            Need::Fill(offered) => Move::Fill(self.load(device, item, &offered), offered),
            Need::Start(task, outlook) => {
                let replan_at = now + self.delays.replan;
                let placed = self.placed_mut(device, item.circuit.id);
                if matches!(placed.replan, Replan::JustDone) {
                    placed.replan = Replan::At(replan_at);
                }
                let next_bit_sums = outlook.bit_sums.clone();
                let run =
                    Run { device, busy: Duration::ZERO, cursor: Cursor::default(), next_bit_sums, held: Vec::new() };
                self.tasks.get_mut(&task).expect("it is on the agenda").progress = TaskProgress::Running(run);
                Move::Start(self.step(device, task, now), outlook)
            }
            Need::Resume(task) => Move::Resume(self.step(device, task, now)),
            Need::Wait => unreachable!("such an item is passed over"),
        })
    }

    fn need(&self, device: usize, item: &Item, agenda: &[Item], may_change_memory: bool, now: Instant) -> Need {
        let has_begun_task =
            || agenda.iter().any(|other| other.circuit.id == item.circuit.id && matches!(other.goal, Goal::Resume(_)));
        if self.cache.is_bad(item.tenure.id) || (!matches!(item.goal, Goal::Resume(_)) && has_begun_task()) {
            return Need::Wait;
        }
        let Some(placed) = self.devices[device].placed(item.circuit.id, &item.tenure) else { return Need::Tables };
        if let Goal::Resume(task) = item.goal {
            let is_waiting = self.tasks[&task].run().is_some_and(|run| run.cursor.is_waiting);
            return if is_waiting && self.offer_for(placed, task).is_empty() { Need::Wait } else { Need::Resume(task) };
        }
        if !placed.has_workspace() {
            return Need::Placement;
        }
        if !matches!(item.goal, Goal::Start(_)) {
            return self.fill(placed, item.goal).unwrap_or(Need::Wait);
        }
        if may_change_memory && matches!(placed.replan, Replan::At(time) if time <= now) {
            return Need::Replan;
        }
        let task_of = |other: &Item| match other.goal {
            Goal::Start(task) if other.tenure.id == item.tenure.id => Some((task, self.work_of(task))),
            _ => None,
        };
        let queued: Vec<_> = agenda.iter().filter_map(task_of).collect();
        let start = |task| Need::Start(task, self.outlook(placed, task, &queued));
        let first_able = || self.first_able_task(placed, &queued).map(start);
        let staged = self.staged_task(placed, &queued).map(start);
        staged.or_else(|| self.fill(placed, item.goal)).or_else(first_able).unwrap_or(Need::Wait)
    }

    /// The segments that the device has still to load, as far as they are in the cache.
    fn fill(&self, placed: &PlacedCircuit, goal: Goal) -> Option<Need> {
        let unseen = placed.unseen.iter().filter(|segment| goal == Goal::Preload && !placed.missing.contains(segment));
        let cached = |&segment: &usize| {
            Some(CachedSegment { segment, buffer: self.cache.buffer_of(placed.tenure.id, segment)? })
        };
        let offered: Vec<_> = placed.missing.iter().chain(unseen).filter_map(cached).take(MAX_OFFER).collect();
        (!offered.is_empty()).then_some(Need::Fill(offered))
    }

    /// The next segments for a begun task, up to the first that is not in the cache.
    fn offer_for(&self, placed: &PlacedCircuit, task: TaskId) -> Vec<CachedSegment> {
        let cached =
            |segment| Some(CachedSegment { segment, buffer: self.cache.buffer_of(placed.tenure.id, segment)? });
        self.offers_left(placed, task).into_iter().take(MAX_OFFER).map_while(cached).collect()
    }

    fn step(&mut self, device: usize, id: TaskId, now: Instant) -> Step {
        let offered = self.offer_for(&self.devices[device].circuits[&self.tasks[&id].circuit()], id);
        self.cache.offer(device, &offered);
        self.devices[device].current_move = CurrentMove::Stepping { task: id, began: now };
        let task = self.tasks.get_mut(&id).expect("it is on the agenda");
        task.run_mut().expect("it has been begun").held.extend(&offered);
        Step { assignment: task.assignment.clone(), offered }
    }

    /// The circuit's tasks stay queued meanwhile, for any device that is ready sooner.
    fn load(&mut self, device: usize, Item { circuit, tenure, .. }: &Item, offered: &[CachedSegment]) -> Load {
        self.cache.offer(device, offered);
        self.devices[device].current_move =
            CurrentMove::Loading { circuit: circuit.clone(), tenure: tenure.clone(), offered: offered.into() };
        let waiting =
            self.tasks.values().find(|task| task.circuit() == circuit.id && task.progress == TaskProgress::Queued);
        Load {
            circuit: circuit.clone(),
            tenure: tenure.clone(),
            job: waiting.map(|task| task.assignment.job.clone()),
            interrupted: self.tasks.values().filter(|task| task.is_on(device)).map(ScheduledTask::circuit).collect(),
        }
    }

    pub(super) fn placed_mut(&mut self, device: usize, circuit: CircuitId) -> &mut PlacedCircuit {
        self.devices[device].circuits.get_mut(&circuit).expect("the device has the circuit")
    }
}
