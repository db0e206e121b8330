//! A card that can be slow, hang, lie and run out of room, and a key whose proofs cost it nothing.
//! Requests, witnesses and verification are real.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

use bellperson::groth16::VerifyingKey;
use blstrs::{Bls12, G1Affine, G1Projective, G2Affine};
use group::Group;
use group::prime::PrimeCurveAffine;

use crate::backend::{Backend, DeviceMemory, DeviceReport, Needs, Placement, Prover};
use crate::engine::circuits::selection::Files;
use crate::engine::lock;
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, Kind, Parameters, Stamp, UsableFile};
use crate::groth16::{Basis, Key, Msm, Source, Sums, Task, Work};
use crate::r1cs::{Fr, Template, Witness};

pub const GIB: u64 = 1 << 30;

/// Every point of the key is a generator. A proof then verifies if its sums for h and l come to
/// minus the sum of its inputs.
fn parameters(id: CircuitId) -> Arc<Parameters> {
    static MADE: [[OnceLock<Arc<Parameters>>; 5]; 4] = [const { [const { OnceLock::new() }; 5] }; 4];
    let make = || {
        let (template, g1, g2) = (Arc::new(id.template().unwrap()), G1Affine::generator(), G2Affine::generator());
        let (alpha_g1, beta_g1, delta_g1, ic) = (g1, g1, g1, vec![g1; template.inputs().len()]);
        let mut key = Vec::new();
        VerifyingKey::<Bls12> { alpha_g1, beta_g1, beta_g2: g2, gamma_g2: g2, delta_g1, delta_g2: g2, ic }
            .write(&mut key)
            .unwrap();
        Arc::new(Parameters { template, key: Key::parse(&key).unwrap(), is_mainnet: false, key_digest: String::new() })
    };
    MADE[id.kind as usize][id.size as usize].get_or_init(make).clone()
}

/// Every circuit has a `.params` file and no prepared one, until a test says otherwise.
#[derive(Default)]
pub struct FakeFiles(Mutex<Folder>);

#[derive(Default)]
pub struct Folder {
    pub lacks_params: bool,
    /// The prepared files' number, which is their stamp and their inode, and whether their heads are sound.
    pub prepared: Option<(u32, bool)>,
}

impl FakeFiles {
    pub fn folder(&self) -> MutexGuard<'_, Folder> {
        lock(&self.0)
    }
}

impl Files for FakeFiles {
    fn load(&self, id: CircuitId) -> Result<Arc<Parameters>> {
        Ok(parameters(id))
    }

    fn usable(&self, id: CircuitId, basis: Basis, _: &Parameters) -> Result<UsableFile> {
        let (folder, is_prepared) = (self.folder(), basis == Basis::Evaluation);
        let path = format!("{}{}", id.kind.name(), if is_prepared { ".prepared" } else { "" });
        let is_usable = if is_prepared { matches!(folder.prepared, Some((_, true))) } else { !folder.lacks_params };
        require!(is_usable, Parameters, "{path} is truncated");
        let inode = folder.prepared.filter(|_| is_prepared).map_or(0, |(number, _)| number.into());
        Ok(UsableFile { inode, source: Source { basis, path: path.into() }, bytes: needs(id.kind).bases() })
    }

    fn prepared_flaw(&self, id: CircuitId) -> Option<Failure> {
        self.prepared_stamp(id).and_then(|_| self.usable(id, Basis::Evaluation, &parameters(id)).err())
    }

    fn prepared_stamp(&self, _: CircuitId) -> Option<Stamp> {
        self.folder().prepared.map(|(stamp, _)| stamp.to_string())
    }
}

/// About those of the 32 GiB circuits.
pub fn needs(kind: Kind) -> Needs {
    let (unit, workspace, segments) = [(GIB, 8, 44), (GIB, 8, 32), (GIB, 12, 56), (4 << 20, 8, 44)][kind as usize];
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Crash,
    /// Until the card is opened again.
    Hang,
    Slow,
    Lie,
    /// Until the circuit is loaded again.
    Damage,
    /// A segment that it streams fails its checksum.
    BadSegment,
    /// Its quotients get nowhere until `State::stalls` is cleared.
    Stall,
}

#[derive(Default)]
pub struct State {
    pub total: u64,
    pub neighbours: u64,
    /// What the neighbours take between the next plan and its load.
    pub neighbours_soon: Option<u64>,
    /// One for each of the next quotients.
    pub mishaps: VecDeque<Mishap>,
    /// This kind's steps, or its loads, get nowhere.
    pub holds: Option<Kind>,
    pub holds_loading: Option<Kind>,
    pub stalls: bool,
    /// Files of this basis give wrong sums, or fail to load.
    pub bad_file: Option<Basis>,
    /// If set, a bad file spoils only the witnesses with these inputs, once the first has given them.
    pub spoils_only: Option<Option<Fr>>,
    pub unloadable_file: Option<Basis>,
    /// Each task that it has finished.
    pub finished: Vec<(Basis, &'static str)>,
    pub fails_its_test: bool,
    pub hangs_at_opening: bool,
    pub opens: usize,
    pub loads: Vec<Kind>,
    pub quotients: Vec<Kind>,
    pub peak: u64,
    /// Each prover's own bytes and its workspace.
    pub provers: BTreeMap<usize, (u64, u64)>,
    pub witnesses: Vec<Weak<Witness>>,
}

impl State {
    fn held(&self) -> u64 {
        self.provers.values().map(|held| held.0).sum::<u64>()
            + self.provers.values().map(|held| held.1).max().unwrap_or(0)
    }
}

#[derive(Clone)]
pub struct Fake(Arc<Mutex<State>>);

impl Fake {
    pub fn new(gib: u64) -> Self {
        Self(Arc::new(Mutex::new(State { total: gib * GIB, ..State::default() })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    pub fn open(&self) -> Result<Self> {
        self.state().opens += 1;
        if self.state().hangs_at_opening {
            std::thread::sleep(Duration::from_millis(1100));
            return Err(failure!(Device, "it hangs"));
        }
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

impl Backend for Fake {
    fn report(&self) -> Result<DeviceReport> {
        let state = self.state();
        let free_bytes = state.total.saturating_sub(state.neighbours + state.held());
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
        let (kind, mut state) = (kind_of(template), self.state());
        let (needs, number) = (needs(kind), state.loads.len());
        state.neighbours = state.neighbours_soon.take().unwrap_or(state.neighbours);
        state.loads.push(kind);
        state.provers.insert(number, (needs.tables + placement.resident, placement.workspace));
        if state.held() + state.neighbours > state.total {
            state.provers.remove(&number);
            return Err(failure!(Memory, "the card is full"));
        }
        state.peak = state.peak.max(state.held());
        let pinned = placement.pinned.end.saturating_sub(placement.pinned.start.max(placement.resident));
        let (card, template, is_damaged) = (self.clone(), template.clone(), state.bad_file == Some(source.basis));
        Ok(Box::new(FakeProver {
            card,
            template,
            source: source.clone(),
            kind,
            number,
            pinned,
            loading: 3,
            is_damaged,
            task: None,
        }))
    }
}

struct FakeProver {
    card: Fake,
    template: Arc<Template>,
    source: Source,
    kind: Kind,
    number: usize,
    pinned: u64,
    loading: usize,
    is_damaged: bool,
    /// With whether its first step is done.
    task: Option<(Task, bool)>,
}

fn idle<T>() -> Result<Option<T>> {
    std::thread::sleep(Duration::from_millis(2));
    Ok(None)
}

impl FakeProver {
    fn bad_segment(&self) -> Failure {
        failure!(Parameters, "{} is damaged: a segment fails its checksum", self.source.path.display())
    }

    /// What each task but the quotient gives. The bases differ, so that sums of both together are wrong.
    fn share(&self) -> Fr {
        Fr::from(if self.source.basis == Basis::Evaluation { 1000 } else { 1 })
    }

    fn finish(&mut self, sums: Sums) -> Result<Option<Vec<Sums>>> {
        let (task, _) = self.task.take().unwrap();
        self.card.state().finished.push((self.source.basis, task.work.name()));
        Ok(Some(vec![sums; task.witnesses.len()]))
    }
}

impl Prover for FakeProver {
    fn load_more(&mut self) -> Result<Option<u64>> {
        if self.card.state().holds_loading == Some(self.kind) {
            return idle();
        }
        if self.card.state().unloadable_file == Some(self.source.basis) {
            return Err(self.bad_segment());
        }
        self.loading -= 1;
        Ok((self.loading == 0).then_some(self.pinned))
    }

    fn start(&mut self, task: Task) -> Result<()> {
        require!(self.loading == 0, Internal, "a task came before its parameters");
        self.card.state().witnesses.extend(task.witnesses.iter().map(Arc::downgrade));
        self.task = Some((task, false));
        Ok(())
    }

    /// The three bit sums and the wide sums give one share each, so a task that is lost or counted twice shows.
    fn step(&mut self) -> Result<Option<Vec<Sums>>> {
        let (task, is_begun) = self.task.as_mut().unwrap();
        if !std::mem::replace(is_begun, true) {
            return Ok(None);
        } else if self.card.state().holds == Some(self.kind) {
            return idle();
        } else if task.work != Work::Quotient {
            return self.finish(Sums::of_g1(Msm::L, G1Projective::generator() * self.share()));
        }
        if self.card.state().stalls {
            return idle();
        }
        let inputs: Fr = self.template.inputs().into_iter().map(|slot| task.witnesses[0].value(slot)).sum();
        let (mishap, opens) = {
            let mut state = self.card.state();
            state.quotients.push(self.kind);
            (state.mishaps.pop_front(), state.opens)
        };
        let mut error = 0;
        match mishap {
            Some(Mishap::Crash) => return Err(failure!(Device, "it crashed")),
            Some(Mishap::Hang) => {
                while self.card.state().opens == opens {
                    idle::<()>()?;
                }
            }
            Some(Mishap::Slow) => std::thread::sleep(Duration::from_millis(20)),
            Some(Mishap::Lie) => error = rand::random::<u32>().into(),
            Some(Mishap::Damage) => self.is_damaged = true,
            Some(Mishap::BadSegment) => return Err(self.bad_segment()),
            Some(Mishap::Stall) => {
                self.card.state().stalls = true;
                return idle();
            }
            None => {}
        }
        let is_spoilt = self.is_damaged
            && self.card.state().spoils_only.as_mut().is_none_or(|only| *only.get_or_insert(inputs) == inputs);
        let sum = Fr::from(error + u64::from(is_spoilt)) - inputs - Fr::from(4) * self.share();
        self.finish(Sums::of_g1(Msm::H, G1Projective::generator() * sum))
    }

    fn stop(&mut self) {
        self.task = None;
    }
}

impl Drop for FakeProver {
    fn drop(&mut self) {
        self.card.state().provers.remove(&self.number);
    }
}
