//! The scheduler's rules, with no thread, and with a time that each test sets.

use futures::FutureExt;

use super::*;
use crate::backend::{Placement, WorkspaceSize};
use crate::engine::circuits::{Files, OpenFile, Selection};
use crate::engine::host::{Budget, Footprint, Holder};
use crate::engine::rank::Priority::{self, *};
use crate::engine::report::JobTrace;
use crate::engine::scheduler::messages::{Event, Move, Next};
use crate::engine::tests::fake_card::needs;
use crate::engine::tests::fake_files::{FakeFiles, parameters};
use crate::engine::tests::{circuit, settings};
use crate::filecoin::Kind::{self, *};
use crate::groth16::{Basis, Task, Work};

type Reply = oneshot::Receiver<Result<TaskOutput>>;

/// A scheduler, and the parts of its jobs and its devices.
struct Model {
    state: State,
    now: Instant,
    circuits: BTreeMap<Kind, Arc<Circuit>>,
    /// Whether a placement leaves out the last segment, which no task of these tests reads.
    streams: bool,
}

impl Model {
    /// Each device takes the kinds that are given for it, and is open.
    fn new(devices: &[&[Kind]]) -> Self {
        let mut model = Self::closed(devices);
        (0..devices.len()).for_each(|device| assert_eq!(model.run(device), ["open"]));
        model
    }

    fn closed(devices: &[&[Kind]]) -> Self {
        let spec = |kinds: &&[Kind]| DeviceSpec {
            ordinal: 0,
            uuid: None,
            kinds: kinds.to_vec(),
            vram_limit: None,
            opener: Box::new(|| unreachable!("the scheduler opens nothing")),
        };
        // Only differences from this instant matter.
        let now = Instant::now();
        let settings = Settings { delays: Delays::default(), ..settings() };
        let specs: Vec<_> = devices.iter().map(spec).collect();
        let budget = Budget::new(&settings, &specs);
        let new_circuit = |kind| {
            let id = circuit(kind);
            let footprint = Footprint::of(id);
            budget.plan_for_circuit(id, footprint);
            // The scheduler never reads a template, so the smallest serves for every kind.
            let (parameters, selection) = (parameters(circuit(WindowPoSt)), Selection::new(file(), String::new()));
            (
                kind,
                Arc::new(Circuit {
                    id,
                    footprint,
                    parameters,
                    selection,
                    backup: Default::default(),
                    _memory: no_memory(),
                }),
            )
        };
        let circuits = Kind::ALL.map(new_circuit).into();
        Self { state: State::new(&specs, &settings, budget, now), now, circuits, streams: false }
    }

    fn wait(&mut self, seconds: f64) {
        self.now += Duration::from_secs_f64(seconds);
    }

    fn begin(&mut self, kind: Kind, priority: Priority) -> (BatchId, oneshot::Receiver<()>) {
        self.wait(0.001);
        self.state.begin_batch(Rank::of_job(kind, priority, self.now), circuit(kind))
    }

    fn submit_to(&mut self, batch: BatchId, name: &str, kind: Kind, route: Route) -> Reply {
        let circuit = self.circuits[&kind].clone();
        let assignment = Assignment {
            task: Task { work: Work::Quotient, witnesses: Vec::new() },
            tenure: circuit.selection.tenure(),
            circuit,
            job: Arc::new(JobTrace { id: name.into(), ..JobTrace::default() }),
            partition: 0,
            _memory: Arc::new(no_memory()),
        };
        self.state.submit(batch, assignment, route)
    }

    /// A batch of one task.
    fn submit(&mut self, name: &str, kind: Kind) -> Reply {
        let (batch, _) = self.begin(kind, Normal);
        self.submit_to(batch, name, kind, Route::default())
    }

    fn preload(&mut self, device: usize, kind: Kind) {
        self.state.preload(device, self.circuits[&kind].clone(), None, self.now);
        self.run(device);
    }

    /// Gets a device's next move in words, with the event that a sound device would answer with.
    /// A load takes two steps, and so does a task.
    fn ask(&mut self, device: usize) -> (String, Option<Event>) {
        let next = match self.state.next(device, self.now) {
            Next::Now(next) => next,
            Next::At(time) => return (format!("wait {:?}", time - self.now), None),
            Next::Idle => return ("wait".into(), None),
        };
        match next {
            Move::Open => ("open".into(), Some(Event::Opened { preloaded: Vec::new() })),
            Move::Close => ("close".into(), None),
            Move::Load(load) => {
                (format!("load {}", load.circuit.id.kind.name()), Some(Event::LoadBegun(Arc::new(needs(WindowPoSt)))))
            }
            Move::Place(load) if self.state.devices[device].circuits[&load.circuit.id].has_workspace() => {
                (format!("replan {}", load.circuit.id.kind.name()), Some(Event::Unchanged))
            }
            Move::Place(load) => {
                // These tests leave the cache out, so the device is taken to have every segment at once.
                self.state.placed_mut(device, load.circuit.id).unseen.clear();
                let resident = needs(WindowPoSt).segments.count() - usize::from(self.streams);
                let placement = Placement { workspace: WorkspaceSize::Full(1), resident };
                (
                    format!("load {}", load.circuit.id.kind.name()),
                    Some(Event::Placed { placement, missing: Vec::new() }),
                )
            }
            Move::Fill(..) | Move::Vacate(_) | Move::ReleaseBuffers(_) => unreachable!("no segment is ever read"),
            Move::Unload(id) => (format!("unload {}", id.kind.name()), Some(Event::Unloaded(id))),
            Move::Start(step, _) => {
                (format!("start {}", step.assignment.job.id), Some(Event::Stepped(Cursor::default())))
            }
            Move::Resume(step) => (format!("finish {}", step.assignment.job.id), Some(Event::Finished(Vec::new()))),
            Move::Abandon(assignment) => (format!("abandon {}", assignment.job.id), None),
            Move::Measure => ("measure".into(), Some(Event::Measured(Default::default()))),
            Move::Exit => ("exit".into(), None),
        }
    }

    /// Makes one move soundly.
    fn step(&mut self, device: usize) -> String {
        let (words, event) = self.ask(device);
        event.into_iter().for_each(|event| self.state.report(device, event, self.now));
        words
    }

    /// Makes one move, which fails.
    fn fail(&mut self, device: usize, error: Failure) -> String {
        let (words, _) = self.ask(device);
        self.state.report(device, Event::Failed(error), self.now);
        words
    }

    /// Makes moves until the device has to wait, and lists them without `measure`.
    fn run(&mut self, device: usize) -> Vec<String> {
        let moves = (0..99).map(|_| self.step(device)).take_while(|words| !words.starts_with("wait"));
        moves.filter(|words| words != "measure").collect()
    }

    fn is_benched(&self, device: usize) -> bool {
        self.state.summary().devices[device].benched
    }
}

fn no_memory() -> crate::engine::host::Reservation {
    Budget::new(&settings(), &[]).reservation(Holder::Circuit)
}

fn file() -> OpenFile {
    let id = circuit(WindowPoSt);
    FakeFiles::default().open(id, Basis::Coefficient, &parameters(id)).unwrap()
}

fn crash() -> Failure {
    failure!(Device, "it crashed")
}

fn error_of(reply: Reply) -> String {
    reply.now_or_never().expect("it has an answer").unwrap().err().expect("it has failed").to_string()
}

const ALL: &[Kind] = &Kind::ALL;

/// The order in which batches get their permits on one device. Each batch is a kind, a priority and
/// the seconds since the one before it.
fn order_of_permits(batches: &[(Kind, Priority, f64)]) -> Vec<usize> {
    let mut model = Model::new(&[ALL]);
    let begin = |(index, &(kind, priority, seconds)): (usize, &(Kind, Priority, f64))| {
        model.wait(seconds);
        (index, model.begin(kind, priority))
    };
    let mut waiting: Vec<_> = batches.iter().enumerate().map(begin).collect();
    let mut granted = Vec::new();
    for turn in 0..batches.len() {
        granted.extend(
            waiting.extract_if(.., |(_, (_, permit))| permit.try_recv().is_ok()).map(|(index, (id, _))| (index, id)),
        );
        assert!(granted.len() <= turn + 2);
        model.state.end_batch(granted[turn].1);
    }
    granted.into_iter().map(|(index, _)| index).collect()
}

#[test]
fn priority_goes_before_age_but_not_for_ever() {
    let batches = [(Normal, 0.0), (Normal, 0.0), (Low, 1.0), (Normal, 1.0), (High, 1.0), (Normal, 700.0)];
    assert_eq!(order_of_permits(&batches.map(|(priority, seconds)| (PoRep, priority, seconds))), [0, 1, 4, 3, 2, 5]);
}

#[test]
fn a_circuits_batches_get_their_permits_together_up_to_a_limit() {
    let mut batches = vec![(PoRep, Normal, 0.0)];
    batches.extend((0..22).map(|index| ([PoRep, Snap][index % 2], Normal, 1.0)));
    let poreps = (1..19).step_by(2);
    let snaps = (2..19).step_by(2);
    assert_eq!(
        order_of_permits(&batches),
        [0].into_iter().chain(poreps).chain(snaps).chain([20, 22, 19, 21]).collect::<Vec<_>>()
    );
}

#[test]
fn permits_are_shared_only_by_kinds_that_share_an_urgency_and_a_device() {
    let permits = |devices: &[&[Kind]]| {
        let mut model = Model::new(devices);
        [PoRep, Snap, WindowPoSt].map(|kind| (0..5).filter(|_| model.begin(kind, Normal).1.try_recv().is_ok()).count())
    };
    assert_eq!(permits(&[ALL]), [2, 0, 2]);
    assert_eq!(permits(&[ALL, ALL]), [3, 0, 3]);
    assert_eq!(permits(&[&[PoRep, WindowPoSt], &[Snap]]), [2, 2, 2]);
    assert_eq!(permits(&[ALL, &[Snap]]), [2, 1, 2]);
}

#[test]
fn a_task_has_its_circuit_loaded_and_its_steps_timed() {
    let mut model = Model::new(&[ALL]);
    let mut reply = model.submit("a", PoRep);
    assert_eq!([(); 2].map(|()| model.step(0)), ["load porep"; 2]);
    for seconds in [2.0, 3.0] {
        let (_, event) = model.ask(0);
        assert_eq!(model.state.summary().devices[0].job.as_deref(), Some("a"));
        model.wait(seconds);
        model.state.report(0, event.unwrap(), model.now);
    }
    assert_eq!(reply.try_recv().unwrap().unwrap().busy, Duration::from_secs(5));
    assert_eq!([(); 2].map(|()| model.step(0)), ["measure", "wait"]);
    model.state.stop();
    assert_eq!(model.step(0), "exit");
}

#[test]
fn only_more_urgent_work_interrupts_a_task_or_a_load() {
    let mut model = Model::new(&[ALL]);
    model.preload(0, PoRep);
    model.preload(0, WinningPoSt);
    let _sealing = model.submit("sealing", PoRep);
    assert_eq!(model.step(0), "start sealing");
    let (batch, _) = model.begin(PoRep, Critical);
    let _critical = model.submit_to(batch, "critical", PoRep, Route::default());
    let _window = model.submit("window", WindowPoSt);
    assert_eq!(model.step(0), "load wpost");
    let _winning = model.submit("winning", WinningPoSt);
    let expected = "start winning, finish winning, load wpost, start window, finish window, finish sealing, start critical, finish critical";
    assert_eq!(model.run(0).join(", "), expected);
}

#[test]
fn a_better_rank_passes_its_own_circuits_tasks_but_not_another_circuits() {
    let mut model = Model::new(&[ALL]);
    model.preload(0, PoRep);
    model.preload(0, Snap);
    let _replies = [("a", Snap, Normal), ("b", PoRep, Normal), ("c", PoRep, High)].map(|(name, kind, priority)| {
        let (batch, _) = model.begin(kind, priority);
        model.submit_to(batch, name, kind, Route::default())
    });
    assert_eq!(model.run(0).into_iter().step_by(2).collect::<Vec<_>>(), ["start a", "start c", "start b"]);
}

#[test]
fn sealing_goes_to_any_device_but_a_post_stays_with_those_that_have_its_circuit() {
    let mut model = Model::new(&[ALL, ALL]);
    model.preload(0, PoRep);
    model.preload(0, WindowPoSt);
    let _post = model.submit("post", WindowPoSt);
    assert_eq!(model.step(1), "wait");
    let _sealing = model.submit("sealing", PoRep);
    assert_eq!(model.step(1), "load porep");
    // The first device is ready sooner, and the second finishes its load all the same.
    assert_eq!(model.run(0), ["start post", "finish post", "start sealing", "finish sealing"]);
    assert_eq!(model.run(1), ["load porep"]);
}

#[test]
fn a_post_leaves_a_suspect_device_even_for_one_that_must_load_its_circuit() {
    let mut model = Model::new(&[ALL, ALL]);
    model.preload(0, WindowPoSt);
    let (batch, _) = model.begin(WindowPoSt, Normal);
    let _redo = model.submit_to(batch, "redo", WindowPoSt, Route { avoided: [0].into(), ..Route::default() });
    assert_eq!(model.step(0), "wait");
    assert_eq!(model.run(1), ["load wpost", "load wpost", "start redo", "finish redo"]);
}

#[test]
fn a_crash_hands_all_the_devices_tasks_to_another() {
    let mut model = Model::new(&[ALL, ALL]);
    for device in [0, 1] {
        model.preload(device, PoRep);
        model.preload(device, WindowPoSt);
    }
    let _sealing = model.submit("sealing", PoRep);
    assert_eq!(model.step(0), "start sealing");
    let _post = model.submit("post", WindowPoSt);
    assert_eq!(model.fail(0, crash()), "start post");
    assert_eq!(model.step(0), "close");
    assert_eq!(model.run(1), ["start post", "finish post", "start sealing", "finish sealing"]);
    assert_eq!(model.run(0), ["open"]);
    assert_eq!(model.state.summary().retries, 1);
}

#[test]
fn a_batch_is_tried_three_times_and_then_fails_whole() {
    let mut model = Model::new(&[ALL]);
    let (batch, _) = model.begin(PoRep, Normal);
    let replies = ["a", "b"].map(|name| model.submit_to(batch, name, PoRep, Route::default()));
    for _ in 0..3 {
        assert_eq!([(); 2].map(|()| model.step(0)), ["load porep"; 2]);
        assert_eq!(model.fail(0, crash()), "start a");
        assert_eq!([(); 2].map(|()| model.step(0)), ["close", "open"]);
    }
    assert_eq!(replies.map(error_of), ["device fault: after 3 attempts: it crashed"; 2]);
}

#[test]
fn an_error_that_is_not_the_devices_only_reloads_the_circuit() {
    let mut model = Model::new(&[ALL]);
    model.preload(0, PoRep);
    let _reply = model.submit("a", PoRep);
    model.fail(0, failure!(Internal, "it lost a witness"));
    assert_eq!(model.run(0), ["unload porep", "load porep", "load porep", "start a", "finish a"]);
    assert_eq!(model.state.summary().devices[0].fault_count(), 0);
}

#[test]
fn five_faults_in_ten_minutes_bench_a_device_until_it_passes_its_test() {
    let mut model = Model::new(&[ALL]);
    for seconds in [0.0, 600.0, 1.0, 1.0, 1.0] {
        model.wait(seconds);
        model.state.blame(0, Fault::WrongResult, "it erred", model.now);
    }
    let reply = model.submit("a", PoRep);
    assert!(!model.is_benched(0));
    model.state.blame(0, Fault::WrongResult, "it erred", model.now);
    assert_eq!(error_of(reply), "device fault: every card for porep is benched for its faults; the last: it erred");
    assert_eq!([(); 2].map(|()| model.step(0)), ["close", "wait 300s"]);

    model.wait(300.0);
    assert_eq!(model.fail(0, crash()), "open");
    assert_eq!(model.step(0), "wait 300s");
    model.wait(300.0);
    assert!(model.step(0) == "open" && !model.is_benched(0));
}

#[test]
fn a_device_that_fails_to_open_three_times_or_hangs_at_it_is_benched() {
    let mut model = Model::closed(&[ALL, ALL]);
    for (pause, seconds) in [("wait 500ms", 0.5), ("wait 1s", 1.0), ("wait 300s", 0.0)] {
        assert_eq!(model.fail(0, crash()), "open");
        assert_eq!(model.step(0), pause);
        model.wait(seconds);
    }
    model.ask(1);
    model.wait(20.0);
    model.state.report(1, Event::Failed(crash()), model.now);
    assert!(model.state.is_every_device_benched());
}

#[test]
fn a_card_too_full_to_open_refuses_its_tasks_but_is_not_benched() {
    let mut model = Model::closed(&[ALL]);
    let reply = model.submit("a", PoRep);
    for _ in 0..9 {
        assert_eq!(model.fail(0, failure!(Memory, "it is full")), "open");
        model.wait(2.0);
    }
    assert_eq!(error_of(reply), "out of memory: card 0: it is full");
    assert!(!model.is_benched(0));
}

#[test]
fn a_load_that_loses_its_room_is_tried_again_after_a_pause_that_delays_no_post() {
    let mut model = Model::new(&[ALL]);
    model.preload(0, WinningPoSt);
    let reply = model.submit("sealing", PoRep);
    for _ in 0..2 {
        assert_eq!(model.fail(0, failure!(Memory, "it is full")), "load porep");
        assert_eq!(model.step(0), "wait 500ms");
        let _post = model.submit("post", WinningPoSt);
        assert_eq!(model.run(0), ["start post", "finish post"]);
        model.wait(0.5);
    }
    model.fail(0, failure!(Memory, "it is full"));
    assert_eq!(error_of(reply), "out of memory: loading porep-2k: it is full");
}

#[test]
fn a_cancelled_task_is_dropped_from_the_queue_or_abandoned_on_its_device() {
    let mut model = Model::new(&[ALL]);
    model.preload(0, PoRep);
    let replies = ["a", "b"].map(|name| model.submit(name, PoRep));
    assert_eq!(model.step(0), "start a");
    drop(replies);
    assert_eq!(model.run(0), ["abandon a"]);
}

#[test]
fn a_change_of_file_drops_the_circuits_tasks_and_loads_it_again() {
    let mut model = Model::new(&[ALL, ALL]);
    model.preload(0, PoRep);
    let replies = ["a", "b"].map(|name| model.submit(name, PoRep));
    assert_eq!(model.step(0), "start a");
    let circuit = model.circuits[&PoRep].clone();
    circuit.selection.change_to(file());
    model.state.file_changed(&circuit, model.now);
    assert_eq!(model.run(0), ["abandon a", "load porep", "load porep"]);
    assert!(model.run(1).is_empty());
    assert!(replies.into_iter().all(|reply| reply.now_or_never().unwrap().is_err()));
}

#[test]
fn streamed_sealing_is_planned_again_every_five_minutes_and_a_post_never() {
    let mut model = Model::new(&[ALL]);
    model.streams = true;
    model.preload(0, PoRep);
    model.preload(0, WindowPoSt);
    for (seconds, kind, first_move) in [
        (299.0, PoRep, "start a"),
        (1.0, WindowPoSt, "start a"),
        (0.0, PoRep, "replan porep"),
        (299.0, PoRep, "start a"),
    ] {
        model.wait(seconds);
        let _reply = model.submit("a", kind);
        assert_eq!(model.run(0)[0], first_move);
    }
}
