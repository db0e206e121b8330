//! Hundreds of mixed jobs on unequal cards, with the memory of 32 GiB sectors. There are slow uploads, cancellations,
//! evictions, other programs, faults, outages, files that hang and fail, and prepared files that come and go. A job may
//! fail only for what was planted for it, and `invariants.rs` is checked at every step.
//!
//! The seed fixes all that happens. `OUTRIGGER_SIMULATION_SEED=7 cargo test --release --lib simulation` runs one seed.

mod invariants;
mod uploads;

use futures::FutureExt;
use rand::Rng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use tokio::time::Instant;

use self::invariants::Watch;
use self::uploads::Sending;
use super::fake_card::Behaviour;
use super::fake_files::Prepared;
use super::stepped::SteppedEngine;
use super::*;
use crate::engine::scheduler::{Assignment, Move, Step};
use crate::engine::{Caller, Priority, Upload};
use crate::failure::Cause;
use crate::filecoin::Kind::*;
use crate::groth16::{Basis, Work};

/// For each seed.
const JOBS: usize = 150;
const MAX_JOBS_IN_FLIGHT: usize = 12;
/// No job may take longer, on the simulated clock.
const MAX_JOB_TIME: Duration = Duration::from_secs(3 * 3600);
/// Longer than the scheduler remembers a fault.
const FAULT_SPACING: Duration = Duration::from_secs(900);

/// The cards' sizes and the host's budget, in GiB. The first card has room for any circuit. The cache's floor takes 12 GiB
/// of the budget. The first host has little more than the least for all four kinds, and the last has no spill for one card.
const HOSTS: [(&[u64], u64); 5] =
    [(&[9], 20), (&[80, 24], 128), (&[32, 17, 11], 48), (&[48, 24, 17, 5], 30), (&[11, 9], 23)];

/// What is planted for a job.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Plant {
    Nothing,
    /// One of its quotients goes wrong, and it must still get its proof.
    OneFault(Behaviour),
    BadInput,
    /// All its quotients crash.
    EndlessCrashes,
    CancelAt(Instant),
    Cancelled,
}

struct SimulatedJob {
    id: String,
    number: usize,
    kind: Kind,
    submitted: Instant,
    plant: Plant,
    /// Whether it is a PoSt that is persistent or has the CPU backup, and so outlasts any outage.
    is_protected: bool,
    has_met_an_outage: bool,
    watch: Watch,
}

#[derive(Clone, Copy, PartialEq)]
enum Outage {
    None,
    /// Every card crashes in each quotient and fails its test.
    Until(Instant),
    /// The cards work again, but the first may still be benched.
    Recovering,
}

#[derive(Clone, Copy, PartialEq)]
enum Hang {
    Segments(Kind),
    Key(Kind),
    PreparedFolder,
}

impl Hang {
    fn holds_up(self, kind: Kind) -> bool {
        self == Self::Segments(kind) || self == Self::Key(kind)
    }
}

struct Simulation {
    seed: u64,
    rng: ChaCha8Rng,
    stepped: SteppedEngine,
    cards: Vec<FakeCard>,
    vram_limits: Vec<u64>,
    requests: [[Request; 2]; 4],
    jobs: Vec<SimulatedJob>,
    sendings: Vec<Sending>,
    submitted: usize,
    proofs: u64,
    outage: Outage,
    /// A hang lasts until this time, and then until all jobs of other kinds that were submitted before it have ended.
    /// So a job that waits for another kind's file is reported as starving.
    hang_ends: Instant,
    hang: Option<Hang>,
    /// The first card gets no fault before this, so that only an outage can bench it.
    first_card_spared_until: Instant,
    /// Every move and every outcome.
    history: Vec<String>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut rng = crate::testing::rng(seed);
        let (sizes, budget) = HOSTS[seed as usize % HOSTS.len()];
        let cards: Vec<FakeCard> = sizes.iter().copied().map(FakeCard::new).collect();
        let vram_limits: Vec<u64> = sizes.iter().map(|size| (size - rng.gen_range(0..2)) * GIB).collect();
        let specs =
            cards.iter().zip(&vram_limits).map(|(card, &limit)| DeviceSpec { vram_limit: Some(limit), ..spec(card) });
        let settings = Settings {
            budget: budget * GIB,
            min_idle: Duration::from_secs(30),
            release_after: (seed % 2 == 1).then_some(Duration::from_secs(20)),
            has_cpu_backup: seed % 4 >= 2,
            // A simulated move takes far longer than a real one.
            delays: Delays { epoch: MAX_JOB_TIME, ..Delays::default() },
            watch_period: Duration::from_secs(2),
            ..settings()
        };
        let stepped = SteppedEngine::new(settings, specs.collect());
        stepped.files.folder().has_large_sizes = true;
        Self {
            seed,
            rng,
            stepped,
            cards,
            vram_limits,
            requests: Kind::ALL.map(|kind| [1, 2].map(|seed| request(kind, seed))),
            jobs: Vec::new(),
            sendings: Vec::new(),
            submitted: 0,
            proofs: 0,
            outage: Outage::None,
            hang_ends: Instant::now(),
            hang: None,
            first_card_spared_until: Instant::now(),
            history: Vec::new(),
        }
    }

    async fn run(mut self, jobs: usize) -> Vec<String> {
        let engine = self.stepped.engine.clone();
        self.stepped.drive(engine.preload(circuit(WinningPoSt))).await.unwrap();
        while self.submitted < jobs || !self.jobs.is_empty() {
            // In an outage a job can fail at once, so fewer are spent on it.
            let rate = if self.outage == Outage::None { 0.05 } else { 0.005 };
            let sending = self.sendings.len();
            if self.submitted + sending < jobs
                && self.jobs.len() + sending < MAX_JOBS_IN_FLIGHT
                && self.rng.gen_bool(rate)
            {
                self.disturb();
                self.begin_sending();
            }
            self.follow_sendings();
            self.follow_outage();
            for device in 0..self.cards.len() {
                if self.rng.gen_bool(0.7) {
                    self.move_device(device);
                }
            }
            self.move_reader();
            self.stepped.run_work(|waiting| self.rng.gen_range(0..waiting));
            stepped::run_tasks().await;
            tokio::time::advance(Duration::from_millis(self.rng.gen_range(0..500))).await;
            self.follow_jobs();
            self.check_invariants();
        }
        self.check_totals();
        self.check_that_nothing_leaks().await;
        self.history
    }

    /// Things that must make no job fail, but for an outage.
    fn disturb(&mut self) {
        let engine = self.stepped.engine.clone();
        let id = circuit(*[PoRep, Snap, WindowPoSt].choose(&mut self.rng).unwrap());
        match self.rng.gen_range(0..200) {
            0..8 => {
                self.cards.choose(&mut self.rng).unwrap().state().others_at_next_placement =
                    Some(self.rng.gen_range(0..2) * GIB)
            }
            8..20 => drop(tokio::spawn(async move { engine.evict(id).await })),
            20..24 => drop(tokio::spawn(async move { engine.preload(id).await })),
            24..30 => {
                let number = self.submitted as u64;
                let files = [
                    None,
                    Some(Prepared::Truncated(number)),
                    Some(Prepared::Sound(number)),
                    Some(Prepared::Sound(number)),
                ];
                self.stepped.files.folder().prepared = *files.choose(&mut self.rng).unwrap();
            }
            30 => self.outage = Outage::Until(Instant::now() + Duration::from_secs(60)),
            31..35 => self.begin_hang(Hang::Segments(id.kind)),
            40..44 => self.begin_hang(Hang::Key(id.kind)),
            44..46 => self.begin_hang(Hang::PreparedFolder),
            // If they fail often enough, the `.params` file takes over.
            35..40 => self.stepped.files.folder().failing_reads.extend([(Basis::Evaluation, 9)]),
            _ => {}
        }
    }

    fn begin_hang(&mut self, hang: Hang) {
        if self.hang.is_none() {
            self.hang_ends = Instant::now() + Duration::from_secs(self.rng.gen_range(0..120));
            self.set_hang(Some(hang));
        }
    }

    fn set_hang(&mut self, hang: Option<Hang>) {
        self.hang = hang;
        let (segments, paths) = match hang {
            Some(Hang::Segments(kind)) => (Some(kind), None),
            Some(Hang::Key(kind)) => (None, Some(["porep.vk", "snap.vk", "wpost.vk"][kind as usize])),
            Some(Hang::PreparedFolder) => (None, Some(".prepared")),
            None => (None, None),
        };
        self.stepped.hung_files = segments;
        self.stepped.hang_paths_with(paths);
    }

    fn move_reader(&mut self) {
        let is_over = |hang: Hang| {
            self.hang_ends <= Instant::now()
                && self.jobs.iter().all(|job| hang.holds_up(job.kind) || job.submitted > self.hang_ends)
        };
        if self.hang.is_some_and(is_over) {
            self.set_hang(None);
        }
        for _ in 0..self.rng.gen_range(0..12) {
            self.history.extend(self.stepped.run_reader(|under_way| self.rng.gen_range(0..under_way)));
        }
    }

    fn submit(&mut self, upload: Upload) {
        let kind = upload.kind();
        let mut request = self.requests[kind as usize].choose(&mut self.rng).unwrap().clone();
        let faults = [Behaviour::Crash, Behaviour::WrongSum, Behaviour::Damage, Behaviour::BadPoint];
        let is_persistent = self.rng.gen_bool(0.3);
        let has_backup = kind == WinningPoSt && self.stepped.engine.settings().has_cpu_backup;
        let is_protected = has_backup || (is_persistent && kind.is_post());
        let plant = match self.rng.gen_range(0..100) {
            0..10 => Plant::OneFault(*faults.choose(&mut self.rng).unwrap()),
            10..13 => Plant::BadInput,
            13..20 if !is_protected && self.may_fault_first_card() => Plant::EndlessCrashes,
            20..30 => Plant::CancelAt(Instant::now() + Duration::from_secs(self.rng.gen_range(0..60))),
            _ => Plant::Nothing,
        };
        if plant == Plant::BadInput {
            request.vanilla_proofs[0].truncate(50);
        }
        let priority = *[Priority::Low, Priority::Normal, Priority::High].choose(&mut self.rng).unwrap();
        let id = self
            .stepped
            .engine
            .submit(Caller { priority, is_persistent, upload: Some(upload), ..Caller::default() }, request)
            .unwrap()
            .job_id;
        self.jobs.push(SimulatedJob {
            id,
            number: self.submitted,
            kind,
            submitted: Instant::now(),
            plant,
            is_protected,
            has_met_an_outage: false,
            watch: Watch::default(),
        });
        self.submitted += 1;
    }

    /// Whether the first card may have another job's faults now.
    fn may_fault_first_card(&mut self) -> bool {
        let is_free = self.first_card_spared_until <= Instant::now();
        if is_free {
            self.first_card_spared_until = Instant::now() + FAULT_SPACING;
        }
        is_free
    }

    fn follow_outage(&mut self) {
        match self.outage {
            Outage::Until(end) if end <= Instant::now() => self.outage = Outage::Recovering,
            Outage::Recovering if !self.stepped.engine.status().devices[0].benched => self.outage = Outage::None,
            _ => {}
        }
        self.cards.iter().for_each(|card| card.state().fails_its_test = matches!(self.outage, Outage::Until(_)));
        if self.outage != Outage::None {
            self.jobs.iter_mut().for_each(|job| job.has_met_an_outage = true);
        }
        if self.outage != Outage::None || self.jobs.iter().any(|job| job.plant == Plant::EndlessCrashes) {
            self.first_card_spared_until = Instant::now() + FAULT_SPACING;
        }
    }

    fn move_device(&mut self, device: usize) {
        let Some(next) = self.stepped.next_move(device) else { return };
        let task = |Assignment { task, job, .. }: &Assignment| {
            format!("{} of job {}", task.work.name(), job.id.rsplit('-').next().unwrap())
        };
        let description = match &next {
            Move::Start(step, _) => format!("starts the {}", task(&step.assignment)),
            Move::Resume(step) => format!("resumes the {} with {:?}", task(&step.assignment), step.offered.first()),
            Move::Abandon(assignment) => format!("abandons the {}", task(assignment)),
            Move::Load(load) => format!("loads {} {:?}", load.circuit.id, load.tenure.basis()),
            Move::Unload(circuit) => format!("unloads {circuit}"),
            Move::Place(load) => format!("places {}", load.circuit.id),
            Move::Fill(load, offered) => format!("fills {} from {:?}", load.circuit.id, offered[0]),
            Move::Vacate(circuit) => format!("vacates {circuit}"),
            Move::ReleaseBuffers(unpinned) => format!("unpins {unpinned:?}"),
            Move::Open => "opens".into(),
            Move::Close => "closes".into(),
            Move::Measure | Move::Exit => "has no work".into(),
        };
        self.history.push(format!("device {device} {description}"));
        // A quotient's last step is the one after its last segment. It may be offered those of its outlook.
        if let Move::Resume(Step { assignment, .. }) = &next
            && assignment.task.work == Work::Quotient
            && self.cards[device].state().streamed_all.contains(&assignment.circuit.id.kind)
        {
            let behaviour = self.behaviour_for(device, assignment);
            self.cards[device].state().script = [behaviour].into();
        }
        // The reader goes on while a move is under way, and must leave the buffers that the move was offered.
        if self.rng.gen_bool(0.3) {
            self.move_reader();
        }
        self.stepped.make_move(device, next);
    }

    /// For the last step of a quotient.
    fn behaviour_for(&mut self, device: usize, assignment: &Assignment) -> Behaviour {
        let Some(index) = self.jobs.iter().position(|job| job.id == assignment.job.id) else {
            return Behaviour::Correct;
        };
        let plant = self.jobs[index].plant;
        match plant {
            _ if matches!(self.outage, Outage::Until(_)) => Behaviour::Crash,
            Plant::EndlessCrashes => Behaviour::Crash,
            // Only a prepared file has another to take its place.
            Plant::OneFault(Behaviour::BadPoint) if assignment.tenure.basis() != Basis::Evaluation => {
                Behaviour::Correct
            }
            Plant::OneFault(behaviour) if device > 0 || self.may_fault_first_card() => {
                self.jobs[index].plant = Plant::Nothing;
                behaviour
            }
            _ => Behaviour::Correct,
        }
    }

    fn follow_jobs(&mut self) {
        let engine = &self.stepped.engine;
        self.jobs.retain_mut(|job| {
            if matches!(job.plant, Plant::CancelAt(time) if time <= Instant::now()) {
                engine.cancel(&job.id, "the simulation").now_or_never();
                job.plant = Plant::Cancelled;
            }
            let Some(outcome) = engine.wait(&job.id, None).now_or_never() else {
                assert!(
                    job.submitted.elapsed() < MAX_JOB_TIME,
                    "seed {}: {} starves: {:?}",
                    self.seed,
                    job.id,
                    engine.status()
                );
                return true;
            };
            let is_due = match outcome.as_ref().map_err(|error| error.cause) {
                Ok(_) => ![Plant::BadInput, Plant::EndlessCrashes].contains(&job.plant),
                Err(Cause::Input) => job.plant == Plant::BadInput,
                Err(Cause::Cancelled) => job.plant == Plant::Cancelled,
                Err(_) if job.is_protected => false,
                Err(Cause::Device) => job.plant == Plant::EndlessCrashes || job.has_met_an_outage,
                // While the larger cards are benched, a small one refuses the circuit.
                Err(Cause::Memory) => job.has_met_an_outage && self.cards.len() > 1,
                Err(_) => false,
            };
            outcome.iter().flatten().for_each(|proof| job.watch.check_wait(proof, self.seed));
            let outcome = outcome.map(|proof| proof.map(|proof| proof.micros));
            assert!(is_due, "seed {}: job {} with {:?} got {outcome:?}", self.seed, job.number + 1, job.plant);
            self.proofs += u64::from(outcome.is_ok());
            self.history.push(format!("job {} ends with {outcome:?}", job.number + 1));
            false
        });
    }

    fn check_totals(&self) {
        let status = self.stepped.engine.status();
        let ended = status.total(|totals| totals.completed + totals.failed + totals.cancelled);
        assert_eq!(
            [ended, status.total(|totals| totals.completed)],
            [self.submitted as u64, self.proofs],
            "seed {}",
            self.seed
        );
        assert!(self.proofs > ended / 2, "seed {}: only {} proofs", self.seed, self.proofs);
        assert!(
            self.cards.iter().zip(&self.vram_limits).all(|(card, &limit)| card.state().peak <= limit),
            "seed {}",
            self.seed
        );
    }

    async fn check_that_nothing_leaks(&mut self) {
        let engine = self.stepped.engine.clone();
        self.cards.iter().for_each(|card| card.state().fails_its_test = false);
        self.set_hang(None);
        let holds_no_witness =
            |card: &FakeCard| card.state().witnesses.iter().all(|witness| witness.strong_count() == 0);
        self.stepped
            .until(|status| {
                status.devices.iter().all(|device| !device.benched)
                    && status.circuits.iter().all(|circuit| circuit.jobs == 0)
                    && engine.shared.scheduler.has_no_work()
                    && self.cards.iter().all(holds_no_witness)
            })
            .await;
        for kind in Kind::ALL {
            self.stepped.drive(engine.unload(circuit(kind))).await.unwrap();
        }
        self.stepped.until(|status| status.memory.reserved_bytes == 0).await;
        assert!(self.cards.iter().all(|card| card.state().holds_nothing()), "seed {}", self.seed);
        let cache_file = nix::sys::stat::fstat(engine.shared.cache_memory.fd()).unwrap();
        assert_eq!(cache_file.st_blocks, 0, "seed {}: the cache has kept pages", self.seed);
    }
}

/// Each run has a runtime of its own, so that it does not depend on the runs before it.
fn simulate(seed: u64, jobs: usize) -> Vec<String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async { Simulation::new(seed).run(jobs).await })
}

#[test]
fn a_job_fails_only_for_what_was_planted_and_nothing_leaks() {
    if let Ok(seed) = std::env::var("OUTRIGGER_SIMULATION_SEED") {
        return drop(simulate(seed.parse().unwrap(), JOBS));
    }
    let history = (0..HOSTS.len() as u64).flat_map(|seed| simulate(seed, JOBS)).collect::<Vec<_>>().join("\n");
    for words in [
        "abandons",
        "closes",
        "vacates",
        "unloads",
        "frees",
        "unpins [1",
        "gives up",
        "Evaluation",
        "after 3 attempts",
        "is benched",
        "Input",
        "\"backup\"",
    ] {
        assert!(history.contains(words), "no seed came to `{words}`");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let [first, again, other] = [3, 3, 7].map(|seed| simulate(seed, 30));
    assert!(first == again && first != other);
}

#[test]
#[ignore = "skipped: slow"]
fn slow_hundreds_of_seeds() {
    let threads = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| {
        for first in 0..threads as u64 {
            scope.spawn(move || {
                (first..200).step_by(threads).for_each(|seed| drop(simulate(HOSTS.len() as u64 + seed, JOBS)))
            });
        }
    });
}
