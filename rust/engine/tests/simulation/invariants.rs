//! What the memory plan promises at every step, and how long a PoSt may wait whatever sealing does.

use super::*;
use crate::engine::Proof;

/// For the cache to shrink, which takes a few moves of each device and of the reader.
const MAX_WAIT_FOR_MEMORY: Duration = Duration::from_secs(20);
/// For a PoSt to be loaded, placed and proved, and again for each other PoSt that it meets.
const MAX_TIME_PER_POST: Duration = Duration::from_secs(240);

/// What has happened during one job.
#[derive(Default)]
pub struct Watch {
    is_post: bool,
    /// The numbers of the PoSts that were in flight with it, and its own.
    posts_met: std::collections::BTreeSet<usize>,
    has_met_its_own_kind: bool,
    /// A PoSt's file has hung, or a card has failed.
    has_met_trouble: bool,
    had_witnesses: bool,
    /// While it waited for its permit or for the cache.
    time_queued: Duration,
    queued_at: Option<Instant>,
}

impl Watch {
    pub fn check_wait(&self, proof: &Proof, seed: u64) {
        if self.is_post && !self.has_met_trouble {
            assert!(self.has_met_its_own_kind || self.time_queued < MAX_WAIT_FOR_MEMORY, "seed {seed}: {proof:?}");
            assert!(proof.time("total") < MAX_TIME_PER_POST * self.posts_met.len() as u32, "seed {seed}: {proof:?}");
        }
    }
}

impl Simulation {
    pub(super) fn check_invariants(&mut self) {
        let (seed, status, budget) = (self.seed, self.stepped.engine.status(), &self.stepped.engine.shared.budget);
        let plan = budget.plan();
        assert!(plan.refusals.is_empty() && budget.reserved() <= budget.limit(), "seed {seed}: {:?}", status.memory);
        for kind in Kind::ALL {
            let has_permit = |job: &&crate::engine::status::JobStatus| job.kind == kind && job.phase.is_running();
            assert!(
                status.jobs.iter().filter(has_permit).count() <= plan.permits(circuit(kind)),
                "seed {seed}: {kind:?}"
            );
            assert!(budget.request_bytes(kind) <= plan.request_quota(kind), "seed {seed}: {kind:?}");
        }
        for (device, &spill) in status.devices.iter().zip(&plan.spills) {
            assert!(device.placements.iter().filter(|it| it.compact).count() <= usize::from(spill > 0), "seed {seed}");
        }
        let kinds = self.sendings.iter().map(|sending| sending.kind).chain(self.jobs.iter().map(|job| job.kind));
        let kinds: Vec<Kind> = kinds.collect();
        for Sending { kind, waiting_since, .. } in &mut self.sendings {
            let Some(since) = waiting_since else { continue };
            if kinds.iter().filter(|&other| other == kind).count() > 1 {
                *since = Instant::now();
            }
            assert!(since.elapsed() < MAX_WAIT_FOR_MEMORY, "seed {seed}: an upload of {kind:?} waits for another kind");
        }

        let is_trouble = self.outage != Outage::None
            || self.hang.is_some_and(|hang| hang.holds_up(WindowPoSt))
            || self.jobs.iter().any(|job| job.plant == Plant::EndlessCrashes);
        let in_flight: Vec<_> = self.jobs.iter().map(|job| (job.number, job.kind)).collect();
        for SimulatedJob { id, number, kind, watch, .. } in &mut self.jobs {
            watch.is_post = kind.is_post();
            watch.posts_met.extend(in_flight.iter().filter(|(_, kind)| kind.is_post()).map(|&(number, _)| number));
            watch.has_met_its_own_kind |= in_flight.iter().any(|other| other.1 == *kind && other.0 != *number);
            watch.has_met_trouble |= is_trouble;
            let Some(job) = status.jobs.iter().find(|job| job.id == *id) else { continue };
            let has_witnesses = job.partitions.iter().any(|partition| partition.synthesis_seconds.is_some());
            assert!(has_witnesses || !watch.had_witnesses, "seed {seed}: {id} has lost its witnesses");
            watch.had_witnesses = has_witnesses;
            watch.time_queued += watch.queued_at.map_or(Duration::ZERO, |time| time.elapsed());
            watch.queued_at = (job.phase == Phase::Queued).then(Instant::now);
        }
    }
}
