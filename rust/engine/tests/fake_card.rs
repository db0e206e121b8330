//! A card that can crash, hang, give wrong sums and run out of room. Requests, witnesses and
//! verification are real, with the key of `fake_files.rs`.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use blstrs::G1Projective;
use group::Group;

use crate::backend::{Backend, DeviceMemory, DeviceReport, Needs, Placement, Prover};
use crate::engine::lock;
use crate::failure::{Failure, Result};
use crate::filecoin::Kind;
use crate::groth16::{Basis, Msm, Source, Sums, Task, Work};
use crate::r1cs::{Fr, Template, Witness};

pub const GIB: u64 = 1 << 30;

/// Roughly the needs of the 32 GiB circuits.
pub fn needs(kind: Kind) -> Needs {
    let unit = if kind == Kind::WinningPoSt { 4 << 20 } else { GIB };
    let workspace = if kind == Kind::WindowPoSt { 12 } else { 8 };
    let segments = match kind {
        Kind::PoRep | Kind::WinningPoSt => 44,
        Kind::Snap => 32,
        Kind::WindowPoSt => 56,
    };
    let [least_workspace, best_workspace, streaming_workspace] = [0, 1, 4].map(|more| (workspace + more) * unit);
    Needs {
        tables: unit,
        least_workspace,
        best_workspace,
        streaming_workspace,
        segments: vec![unit; segments],
        h: 12 * unit,
    }
}

/// What a card does in the last step of a quotient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behaviour {
    Correct,
    Crash,
    /// The step does not return until the card is opened again.
    Hang,
    /// A wrong sum, and a different one each time.
    WrongSum,
    /// The same wrong sum from now on, until the circuit is loaded again.
    Damage,
    /// A segment that it streams fails its checksum.
    BadSegment,
    /// Its quotients make no progress until `State::is_stalled` is cleared.
    Stall,
}

#[derive(Default)]
pub struct State {
    pub total: u64,
    /// The memory that other programs hold.
    pub others: u64,
    /// What `others` becomes between the next plan and its load.
    pub others_at_next_load: Option<u64>,
    /// One for each of the next quotients. After those the card is correct.
    pub script: VecDeque<Behaviour>,
    /// This kind's tasks make no progress.
    pub blocks_tasks: Option<Kind>,
    /// This kind's loads make no progress.
    pub blocks_loads: Option<Kind>,
    pub is_stalled: bool,
    /// Files of this basis give wrong sums.
    pub bad_file: Option<Basis>,
    pub spoils: Spoils,
    /// Files of this basis fail to load.
    pub unloadable_file: Option<Basis>,
    pub fails_its_test: bool,
    /// The next prover to be dropped, or to stop a task, panics.
    pub panics_at_release: bool,

    pub opens: usize,
    pub loads: Vec<Kind>,
    pub quotients: Vec<Kind>,
    /// The basis and the name of each task that it has finished.
    pub finished: Vec<(Basis, &'static str)>,
    pub peak: u64,
    /// By the number of their load.
    pub provers: BTreeMap<usize, Allocation>,
    pub witnesses: Vec<Weak<Witness>>,
}

/// Which witnesses get wrong sums from damaged parameters.
#[derive(Default)]
pub enum Spoils {
    #[default]
    All,
    /// It turns into `Only` at the first witness.
    First,
    /// Those whose inputs have this sum.
    Only(Fr),
}

pub struct Allocation {
    own_bytes: u64,
    workspace: u64,
}

impl State {
    fn held(&self) -> u64 {
        let workspace = self.provers.values().map(|allocation| allocation.workspace).max().unwrap_or(0);
        workspace + self.provers.values().map(|allocation| allocation.own_bytes).sum::<u64>()
    }

    fn is_spoilt(&mut self, inputs: Fr) -> bool {
        if matches!(self.spoils, Spoils::First) {
            self.spoils = Spoils::Only(inputs);
        }
        !matches!(self.spoils, Spoils::Only(only) if only != inputs)
    }
}

#[derive(Clone)]
pub struct FakeCard(Arc<Mutex<State>>);

impl FakeCard {
    pub fn new(gib: u64) -> Self {
        Self(Arc::new(Mutex::new(State { total: gib * GIB, ..State::default() })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    pub fn open(&self) -> Result<Self> {
        self.state().opens += 1;
        require!(
            !matches!(self.report()?.memory, DeviceMemory::Card { free_bytes: 0, .. }),
            Memory,
            "no room for a context"
        );
        require!(!self.state().fails_its_test, Device, "it failed its test");
        Ok(self.clone())
    }
}

fn kind_of(template: &Template) -> Kind {
    match template.layout().blocks {
        2 if template.domain() < 1 << 16 => Kind::WindowPoSt,
        2 => Kind::PoRep,
        66 => Kind::WinningPoSt,
        _ => Kind::Snap,
    }
}

impl Backend for FakeCard {
    fn report(&self) -> Result<DeviceReport> {
        let state = self.state();
        let free_bytes = state.total.saturating_sub(state.others + state.held());
        Ok(DeviceReport {
            name: "fake".into(),
            memory: DeviceMemory::Card { total_bytes: state.total, free_bytes },
            ..DeviceReport::default()
        })
    }

    fn needs(&self, template: &Template, _: Basis) -> Needs {
        needs(kind_of(template))
    }

    fn load(
        &self,
        template: &Arc<Template>,
        source: &Source,
        placement: &Placement,
        _: Option<File>,
    ) -> Result<Box<dyn Prover>> {
        let kind = kind_of(template);
        let mut state = self.state();
        let number = state.loads.len();
        state.others = state.others_at_next_load.take().unwrap_or(state.others);
        state.loads.push(kind);
        state.provers.insert(
            number,
            Allocation { own_bytes: needs(kind).tables + placement.resident, workspace: placement.workspace },
        );
        if state.held() + state.others > state.total {
            state.provers.remove(&number);
            return Err(failure!(Memory, "the card is full"));
        }
        state.peak = state.peak.max(state.held());
        let pinned = placement.pinned.end.saturating_sub(placement.pinned.start.max(placement.resident));
        Ok(Box::new(FakeProver {
            card: self.clone(),
            template: template.clone(),
            source: source.clone(),
            kind,
            number,
            pinned,
            load_steps_left: 3,
            is_damaged: state.bad_file == Some(source.basis),
            task: None,
            has_made_first_step: false,
        }))
    }
}

struct FakeProver {
    card: FakeCard,
    template: Arc<Template>,
    source: Source,
    kind: Kind,
    number: usize,
    pinned: u64,
    load_steps_left: usize,
    is_damaged: bool,
    task: Option<Task>,
    has_made_first_step: bool,
}

fn no_progress<T>() -> Result<Option<T>> {
    std::thread::sleep(Duration::from_millis(2));
    Ok(None)
}

impl FakeProver {
    fn panic_if_told_to(&self) {
        let panics = std::mem::take(&mut self.card.state().panics_at_release);
        assert!(!panics, "a planted panic");
    }

    fn bad_segment(&self) -> Failure {
        failure!(Parameters, "{} is damaged: a segment fails its checksum", self.source.path.display())
    }

    /// What each task but the quotient gives. It differs by basis, so that a mixture of the two is wrong.
    fn share(&self) -> Fr {
        Fr::from(if self.source.basis == Basis::Evaluation { 1000 } else { 1 })
    }

    fn finish(&mut self, sums: Sums) -> Result<Option<Vec<Sums>>> {
        let task = self.task.take().unwrap();
        self.card.state().finished.push((self.source.basis, task.work.name()));
        Ok(Some(vec![sums; task.witnesses.len()]))
    }
}

impl Prover for FakeProver {
    fn load_more(&mut self) -> Result<Option<u64>> {
        if self.card.state().blocks_loads == Some(self.kind) {
            return no_progress();
        }
        if self.card.state().unloadable_file == Some(self.source.basis) {
            return Err(self.bad_segment());
        }
        self.load_steps_left -= 1;
        Ok((self.load_steps_left == 0).then_some(self.pinned))
    }

    fn start(&mut self, task: Task) -> Result<()> {
        require!(self.load_steps_left == 0, Internal, "a task came before its parameters");
        self.card.state().witnesses.extend(task.witnesses.iter().map(Arc::downgrade));
        self.task = Some(task);
        self.has_made_first_step = false;
        Ok(())
    }

    /// The three bit sums and the wide sums give one share each, so a task that is lost or counted twice shows.
    fn step(&mut self) -> Result<Option<Vec<Sums>>> {
        let task = self.task.as_ref().unwrap();
        if !std::mem::replace(&mut self.has_made_first_step, true) {
            return Ok(None);
        } else if self.card.state().blocks_tasks == Some(self.kind) {
            return no_progress();
        } else if task.work != Work::Quotient {
            return self.finish(Sums::of_g1(Msm::L, G1Projective::generator() * self.share()));
        }
        if self.card.state().is_stalled {
            return no_progress();
        }
        let inputs: Fr = self.template.inputs().into_iter().map(|slot| task.witnesses[0].value(slot)).sum();
        let behaviour = self.card.state().script.pop_front().unwrap_or(Behaviour::Correct);
        self.card.state().quotients.push(self.kind);
        let mut error = 0;
        match behaviour {
            Behaviour::Correct => {}
            Behaviour::Crash => return Err(failure!(Device, "it crashed")),
            Behaviour::Hang => {
                let opens = self.card.state().opens;
                for _ in (0..30_000).take_while(|_| self.card.state().opens == opens) {
                    no_progress::<()>()?;
                }
            }
            Behaviour::WrongSum => error = 1 + self.card.state().quotients.len() as u64,
            Behaviour::Damage => self.is_damaged = true,
            Behaviour::BadSegment => return Err(self.bad_segment()),
            Behaviour::Stall => {
                self.card.state().is_stalled = true;
                return no_progress();
            }
        }
        let is_spoilt = self.is_damaged && self.card.state().is_spoilt(inputs);
        let sum = Fr::from(error + u64::from(is_spoilt)) - inputs - Fr::from(4) * self.share();
        self.finish(Sums::of_g1(Msm::H, G1Projective::generator() * sum))
    }

    fn stop(&mut self) {
        self.task = None;
        self.panic_if_told_to();
    }
}

impl Drop for FakeProver {
    fn drop(&mut self) {
        self.card.state().provers.remove(&self.number);
        self.panic_if_told_to();
    }
}
