//! The scheduler's record of how circuits come onto a device, leave it, or are refused.

use std::sync::Arc;

use tokio::time::Instant;

use super::device::{LoadProgress, PlacedCircuit, Replan, Retry};
use super::faults::ATTEMPTS;
use super::{State, TaskProgress};
use crate::backend::{CachedSegment, Needs, Placement};
use crate::engine::circuits::{Circuit, Tenure};
use crate::engine::policy::Policy;
use crate::engine::report::status::PlacementStatus;
use crate::failure::{Cause, Failure};
use crate::filecoin::CircuitId;

impl State {
    pub(super) fn load_begun(
        &mut self,
        device: usize,
        circuit: Arc<Circuit>,
        tenure: Tenure,
        needs: Arc<Needs>,
        now: Instant,
    ) {
        let placed = PlacedCircuit {
            circuit,
            tenure,
            placement: Placement::default(),
            progress: LoadProgress::MakingTables { began: now },
            missing: Default::default(),
            unseen: (0..needs.segments.count()).collect(),
            needs,
            load: 0,
            replan: Replan::Never,
            last_used: now,
            staged: Vec::new(),
        };
        self.devices[device].circuits.insert(placed.circuit.id, placed);
    }

    /// A task that the circuit had begun must begin again.
    pub(super) fn set_placement(
        &mut self,
        device: usize,
        circuit: CircuitId,
        placement: Placement,
        missing: Vec<usize>,
        now: Instant,
    ) {
        self.requeue_tasks(device, |other| other == circuit);
        self.devices[device].loads += 1;
        let load = self.devices[device].loads;
        let replan_at = now + self.delays.replan;
        let placed = self.placed_mut(device, circuit);
        placed.placement = placement;
        placed.missing = missing.into_iter().collect();
        placed.load = load;
        placed.replan = match placed.replan {
            _ if placed.is_all_resident() || Policy::of(circuit.kind).has_deadline => Replan::Never,
            Replan::JustDone => Replan::JustDone,
            Replan::Never | Replan::At(_) => Replan::At(replan_at),
        };
        if let LoadProgress::MakingTables { began } = placed.progress {
            placed.progress = LoadProgress::Filling { began };
        }
    }

    pub(super) fn filled(&mut self, device: usize, circuit: CircuitId, segments: &[CachedSegment], now: Instant) {
        let placed = self.placed_mut(device, circuit);
        placed.last_used = now;
        for CachedSegment { segment, .. } in segments {
            placed.missing.remove(segment);
            placed.unseen.remove(segment);
        }
        if !placed.missing.is_empty() {
            return;
        }
        if let LoadProgress::Filling { began } = std::mem::replace(&mut placed.progress, LoadProgress::Loaded) {
            let status = PlacementStatus::new(circuit, &placed.needs, &placed.placement);
            let seconds = (now - began).as_secs_f64();
            let [resident_mib, streamed_mib] = [status.resident_bytes >> 20, status.streamed_bytes >> 20];
            tracing::info!(device, %circuit, seconds, resident_mib, streamed_mib, "loaded the parameters");
            if status.compact {
                tracing::warn!(device, %circuit, "there is room only for a compact workspace, which is slower (see gpus.vram_reserve)");
            }
        }
        self.devices[device].load_retries.remove(&circuit);
    }

    /// A load is tried again if the worker crashed, or if another program took the room that was planned for it.
    pub(super) fn load_failed(&mut self, device: usize, circuit: CircuitId, error: &Failure, now: Instant) {
        let retry = self.devices[device].load_retries.entry(circuit).or_insert(Retry { failures: 0, at: now });
        retry.failures += 1;
        match error.cause {
            Cause::Device if retry.failures < ATTEMPTS => {}
            Cause::Memory if retry.failures < ATTEMPTS => retry.at = now + self.delays.retry,
            _ => self.refuse_circuit(device, circuit, &error.clone().within(format_args!("loading {circuit}"))),
        }
    }

    pub(super) fn unloaded(&mut self, device: usize, circuit: CircuitId) {
        self.requeue_tasks(device, |other| other == circuit);
        let state = &mut self.devices[device];
        state.circuits.remove(&circuit);
        for reply in state.unloads.extract_if(.., |unload| unload.circuit == circuit).filter_map(|unload| unload.reply)
        {
            // The caller may have gone.
            let _ = reply.send(());
        }
    }

    pub(super) fn refuse_circuit(&mut self, device: usize, circuit: CircuitId, reason: &Failure) {
        tracing::warn!(device, %reason, "cannot load {circuit}");
        self.devices[device].load_retries.remove(&circuit);
        self.refuse_work(device, |other| other == circuit, reason);
    }

    /// The chosen circuits' queued tasks go to other devices, or else fail with this reason. Later tasks try this device again.
    pub(super) fn refuse_work(&mut self, device: usize, is_chosen: impl Fn(CircuitId) -> bool, reason: &Failure) {
        for task in
            self.tasks.values_mut().filter(|task| task.progress == TaskProgress::Queued && is_chosen(task.circuit()))
        {
            task.route.barred.insert(device);
            // The refusal that may pass is the one to report, since the job can wait for that device.
            task.refusal = task
                .refusal
                .take()
                .filter(|earlier| earlier.is_transient() && !reason.is_transient())
                .or(Some(reason.clone()));
        }
        self.queue.settle_preloads(|preload| {
            (preload.device == device && is_chosen(preload.circuit.id)).then(|| Err(reason.clone()))
        });
    }
}
