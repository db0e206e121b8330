//! A card that can crash, hang, give wrong sums and run out of room. Requests, witnesses and
//! verification are real, with the key of `fake_files.rs`. It checks that each buffer that it is
//! offered has the right segment, and keeps it for as long as the card says that it is copying.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use blstrs::G1Projective;
use group::Group;

use super::fake_files::contents;
use crate::backend::{
    Backend, Bases, CacheMemory, CachedSegment, Cursor, DeviceMemory, DeviceReport, Needs, Outlook, Placement,
    Progress, Prover, WorkspaceNeeds, WorkspaceSize,
};
use crate::engine::lock;
use crate::failure::{Failure, Result};
use crate::filecoin::Kind;
use crate::groth16::{Basis, Msm, PerMsm, Segments, Source, Sums, Task, Work};
use crate::r1cs::{BrokenBlocks, Fr, Template, Witness};

pub const GIB: u64 = 1 << 30;

/// Far larger than a real one, so that a circuit has few.
pub const SEGMENT_BYTES: usize = 3 << 28;
/// The segments that one step takes.
const SEGMENTS_PER_STEP: usize = 6;

/// Roughly the needs of the 32 GiB circuits. A PoRep has 42 GiB of bases, a Snap 27 and a WindowPoSt 48.
pub fn needs(kind: Kind) -> Needs {
    let (unit, full_bytes) = if kind == Kind::WinningPoSt { (4 << 20, 3 << 20) } else { (GIB, SEGMENT_BYTES) };
    let counts = match kind {
        Kind::PoRep => PerMsm { h: 16, l: 16, a: 16, b: 8 },
        Kind::Snap => PerMsm { h: 12, l: 10, a: 10, b: 4 },
        Kind::WindowPoSt => PerMsm { h: 16, l: 16, a: 12, b: 20 },
        Kind::WinningPoSt => PerMsm { h: 2, l: 2, a: 1, b: 1 },
    };
    let segments = Segments { lengths: PerMsm::new(|msm| counts[msm] * full_bytes / msm.point_bytes()), full_bytes };
    let full = if kind == Kind::WindowPoSt { 12 } else { 8 } * unit;
    let workspace =
        WorkspaceNeeds { least_compact: 5 * unit, best_compact: 6 * unit, compact_host_bytes: 4 * unit, full };
    let is_dense = PerMsm::new(|msm| msm == Msm::H || kind.is_post());
    Needs { tables: unit, workspace, segments, segment_sizes: segments.sizes(), is_dense }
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
    /// It finds a point of the file off the curve.
    BadPoint,
    /// Its quotients make no progress until `State::is_stalled` is cleared.
    Stall,
}

#[derive(Default)]
pub struct State {
    pub total: u64,
    /// The memory that other programs hold.
    pub others: u64,
    /// What `others` becomes between the next plan and its placement.
    pub others_at_next_placement: Option<u64>,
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
    /// It calls block 0 of this many of the next partial witnesses broken, and no other block.
    pub false_alarms: usize,
    /// It makes sums from a partial witness that has no solution.
    pub misses_broken_blocks: bool,
    /// The next prover to be dropped, or to stop a task, panics.
    pub panics_at_release: bool,

    pub opens: usize,
    pub loads: Vec<Kind>,
    pub quotients: Vec<Kind>,
    pub finished: Vec<(Basis, Work)>,
    /// The segments that it has loaded or streamed, but for those that a task found in its staging buffer.
    pub uploads: usize,
    /// Those of the uploads that were for an outlook.
    pub uploads_beside_tasks: usize,
    pinned: BTreeSet<usize>,
    /// The kinds whose latest task needs no more segments.
    pub streamed_all: BTreeSet<Kind>,
    pub peak: u64,
    /// The memory of each, by the number of its load.
    pub provers: BTreeMap<usize, u64>,
    /// By the number of their load: what each buffer that is being copied must go on holding.
    copies: BTreeMap<usize, Vec<Upload>>,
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

struct Upload {
    cache: Arc<CacheMemory>,
    buffer: usize,
    contents: [u8; 3],
}

impl Upload {
    fn check(&self) {
        // A panic would only count as a crash of the card, which the engine rides out.
        if self.cache.map(self.buffer, 3).unwrap()[..] != self.contents {
            super::abort(format_args!("buffer {} does not hold {:?}", self.buffer, self.contents));
        }
    }
}

impl State {
    pub fn held(&self) -> u64 {
        self.provers.values().sum()
    }

    pub fn holds_nothing(&self) -> bool {
        self.provers.is_empty() && self.pinned.is_empty()
    }

    fn allocate(&mut self, prover: usize, bytes: u64) -> Result<()> {
        let others = self.held() + self.others - self.provers.get(&prover).unwrap_or(&0);
        require!(others + bytes <= self.total || Some(&bytes) <= self.provers.get(&prover), Memory, "the card is full");
        self.provers.insert(prover, bytes);
        self.peak = self.peak.max(self.held());
        Ok(())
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
        self.state().pinned.clear();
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

    fn needs(&self, template: &Template, _: &Bases) -> Needs {
        needs(kind_of(template))
    }

    fn load(&self, template: &Arc<Template>, bases: &Bases, cache: &Arc<CacheMemory>) -> Result<Box<dyn Prover>> {
        let kind = kind_of(template);
        let needs = needs(kind);
        let mut state = self.state();
        let number = state.loads.len();
        state.loads.push(kind);
        state.allocate(number, needs.tables)?;
        let segments = needs.segments;
        Ok(Box::new(FakeProver {
            card: self.clone(),
            template: template.clone(),
            source: bases.source.clone(),
            cache: cache.clone(),
            kind,
            number,
            polls_left: 2,
            placement: Placement::default(),
            ungathered: Msm::ALL
                .into_iter()
                .filter(|&msm| !needs.is_dense[msm])
                .flat_map(|msm| segments.of(msm))
                .collect(),
            uncopied: BTreeSet::new(),
            needs,
            is_damaged: state.bad_file == Some(bases.source.basis),
            task: None,
            unstreamed: VecDeque::new(),
            outlook: VecDeque::new(),
            staged: BTreeSet::new(),
            has_made_first_step: false,
        }))
    }

    fn release_buffers(&self, unpinned: &[usize]) -> Result<()> {
        let mut state = self.state();
        std::mem::take(&mut state.copies).into_values().flatten().for_each(|upload| upload.check());
        state.pinned.retain(|buffer| !unpinned.contains(buffer));
        Ok(())
    }
}

struct FakeProver {
    card: FakeCard,
    template: Arc<Template>,
    source: Source,
    cache: Arc<CacheMemory>,
    kind: Kind,
    number: usize,
    needs: Needs,
    polls_left: usize,
    placement: Placement,
    ungathered: BTreeSet<usize>,
    uncopied: BTreeSet<usize>,
    is_damaged: bool,
    task: Option<Task>,
    /// The segments that the task has still to stream.
    unstreamed: VecDeque<usize>,
    /// The segments of the task's outlook that it has not been offered.
    outlook: VecDeque<usize>,
    /// The segments of bit sums that are in the staging buffers.
    staged: BTreeSet<usize>,
    has_made_first_step: bool,
}

impl FakeProver {
    fn cursor(&self, copying_from: Option<usize>, is_waiting: bool) -> Progress {
        let mut state = self.card.state();
        state.streamed_all.remove(&self.kind);
        state.streamed_all.extend(self.unstreamed.is_empty().then_some(self.kind));
        let next = self.unstreamed.front().or(self.outlook.front()).copied().unwrap_or(self.needs.segments.count());
        Progress::Unfinished(Cursor { next, copying_from, is_waiting })
    }

    fn no_progress(&self) -> Result<Progress> {
        std::thread::sleep(Duration::from_millis(2));
        Ok(self.cursor(None, false))
    }

    fn upload(&self, CachedSegment { segment, buffer }: CachedSegment) -> Upload {
        let upload =
            Upload { cache: self.cache.clone(), buffer, contents: contents(self.kind, self.source.basis, segment) };
        upload.check();
        self.card.state().uploads += 1;
        self.card.state().pinned.insert(buffer);
        upload
    }

    /// The copies last until the next step.
    fn stream(&mut self, offered: &[CachedSegment]) -> Progress {
        let taken = &offered[..offered.len().min(SEGMENTS_PER_STEP).min(self.unstreamed.len())];
        if !taken.iter().all(|cached| self.unstreamed.pop_front() == Some(cached.segment)) {
            super::abort(format_args!("{offered:?} are not the task's next segments"));
        }
        let uploads = taken.iter().map(|&cached| self.upload(cached)).collect();
        self.card.state().copies.insert(self.number, uploads);
        self.cursor(taken.first().map(|cached| cached.segment), taken.is_empty())
    }

    /// The copies end with the task.
    fn stage_outlook(&mut self, offered: &[CachedSegment]) {
        for &cached in offered {
            if !self.outlook.contains(&cached.segment) && !self.staged.contains(&cached.segment) {
                super::abort(format_args!("{cached:?} is not in the task's outlook"));
            } else if self.staged.insert(cached.segment) {
                self.upload(cached);
                self.card.state().uploads_beside_tasks += 1;
            }
        }
    }

    fn panic_if_told_to(&self) {
        let panics = std::mem::take(&mut self.card.state().panics_at_release);
        assert!(!panics, "a planted panic");
    }

    fn bad_point(&self) -> Failure {
        failure!(Parameters, "{} is damaged: a point is not on the curve", self.source.path.display())
    }

    /// What the wide sums give, and a bit sum for each of its segments. It differs by basis, so that a mixture of the two is wrong.
    fn share(&self) -> Fr {
        Fr::from(if self.source.basis == Basis::Evaluation { 1000 } else { 1 })
    }

    fn finish(&mut self, sums: Sums) -> Result<Progress> {
        let task = self.task.take().unwrap();
        if matches!(task.work, Work::BitSums { .. }) {
            self.staged.extend(self.needs.streamed(&task.work, &self.placement));
        }
        self.card.state().finished.push((self.source.basis, task.work));
        Ok(Progress::Finished(vec![sums; task.witnesses.len()]))
    }

    fn broken_blocks(&self, task: &Task) -> Option<BrokenBlocks> {
        self.template.solver.as_ref()?.solve(&self.template, &task.witnesses[0]).unwrap().err()
    }

    /// What it says of the task's witness, rightly or not.
    fn alarm(&self, task: &Task) -> Option<BrokenBlocks> {
        self.template.solver.as_ref().filter(|_| !matches!(task.work, Work::BitSums { .. }))?;
        let broken = self.broken_blocks(task);
        let mut state = self.card.state();
        if state.false_alarms > 0 {
            state.false_alarms -= 1;
            return Some(BrokenBlocks(vec![0]));
        }
        broken.filter(|_| !state.misses_broken_blocks)
    }

    fn require_workspace(&self) {
        if self.placement.workspace == WorkspaceSize::None {
            super::abort(format_args!("{:?} was used while it had no workspace", self.kind));
        }
    }
}

impl Prover for FakeProver {
    fn has_tables(&mut self) -> Result<bool> {
        self.polls_left = self.polls_left.saturating_sub(1);
        Ok(self.polls_left == 0 && self.card.state().blocks_loads != Some(self.kind))
    }

    fn place(&mut self, placement: &Placement) -> Result<Vec<usize>> {
        let mut state = self.card.state();
        state.copies.remove(&self.number);
        state.others = state.others_at_next_placement.take().unwrap_or(state.others);
        state.allocate(self.number, self.needs.occupied(placement))?;
        let segments = self.needs.segments;
        let [old, new] = [&self.placement, placement].map(|placement| segments.lengths_within(placement.resident));
        self.uncopied.extend(Msm::ALL.into_iter().filter(|&msm| old[msm] != new[msm]).flat_map(|msm| segments.of(msm)));
        self.uncopied.retain(|&segment| segment < placement.resident);
        self.placement = *placement;
        self.task = None;
        self.staged.clear();
        Ok(self.uncopied.union(&self.ungathered).copied().collect())
    }

    fn load_segments(&mut self, offered: &[CachedSegment]) -> Result<usize> {
        self.require_workspace();
        if self.card.state().unloadable_file == Some(self.source.basis) {
            return Err(self.bad_point());
        }
        let taken = &offered[..offered.len().min(SEGMENTS_PER_STEP)];
        for &cached in taken {
            self.upload(cached);
            self.uncopied.remove(&cached.segment);
            self.ungathered.remove(&cached.segment);
        }
        self.staged.clear();
        Ok(taken.len())
    }

    fn start(&mut self, task: Task, outlook: Outlook) -> Result<()> {
        self.require_workspace();
        let segments = task.work.segments(&self.needs.segments);
        if self.uncopied.union(&self.ungathered).any(|segment| segments.contains(segment)) {
            super::abort(format_args!("{:?} came before its segments", task.work));
        }
        self.card.state().witnesses.extend(task.witnesses.iter().map(Arc::downgrade));
        let streamed = |work: &Work| self.needs.streamed(work, &self.placement);
        let own: BTreeSet<usize> = streamed(&task.work).collect();
        self.outlook = outlook.bit_sums.iter().flat_map(streamed).collect();
        if !matches!(task.work, Work::BitSums { .. }) {
            self.staged.clear();
        } else if !self.outlook.is_empty() || !own.is_subset(&self.staged) {
            self.staged.retain(|segment| own.contains(segment) || self.outlook.contains(segment));
        }
        self.unstreamed = own.difference(&self.staged).copied().collect();
        self.task = Some(task);
        self.has_made_first_step = false;
        Ok(())
    }

    /// The shares add up to what the quotient takes away, so a task that is lost or counted twice shows.
    fn step(&mut self, offered: &[CachedSegment]) -> Result<Progress> {
        let copies = self.card.state().copies.remove(&self.number);
        copies.into_iter().flatten().for_each(|upload| upload.check());
        let segments = self.needs.segments;
        let task = self.task.clone().unwrap();
        if !std::mem::replace(&mut self.has_made_first_step, true) {
            let Some(blocks) = self.alarm(&task) else { return Ok(self.cursor(None, false)) };
            self.task = None;
            return Ok(Progress::Broken(blocks));
        } else if self.card.state().blocks_tasks == Some(self.kind) {
            return self.no_progress();
        } else if !self.unstreamed.is_empty() {
            return Ok(self.stream(offered));
        }
        self.stage_outlook(offered);
        if task.work != Work::Quotient {
            let shares = if task.work == Work::WideSums { 1 } else { task.work.segments(&segments).len() };
            return self
                .finish(Sums::of_g1(Msm::L, G1Projective::generator() * (Fr::from(shares as u64) * self.share())));
        }
        if self.card.state().is_stalled {
            return self.no_progress();
        }
        let inputs: Fr = self.template.host_inputs().into_iter().map(|slot| task.witnesses[0].value(slot)).sum();
        let behaviour = self.card.state().script.pop_front().unwrap_or(Behaviour::Correct);
        self.card.state().quotients.push(self.kind);
        let mut error = u64::from(self.broken_blocks(&task).is_some());
        match behaviour {
            Behaviour::Correct => {}
            Behaviour::Crash => return Err(failure!(Device, "it crashed")),
            Behaviour::Hang => {
                let opens = self.card.state().opens;
                for _ in (0..30_000).take_while(|_| self.card.state().opens == opens) {
                    self.no_progress()?;
                }
            }
            Behaviour::WrongSum => error = 1 + self.card.state().quotients.len() as u64,
            Behaviour::Damage => self.is_damaged = true,
            Behaviour::BadPoint => return Err(self.bad_point()),
            Behaviour::Stall => {
                self.card.state().is_stalled = true;
                return self.no_progress();
            }
        }
        let is_spoilt = self.is_damaged && self.card.state().is_spoilt(inputs);
        let shares = 1 + Work::WideSums.segments(&segments).len() as u64;
        let sum = Fr::from(error + u64::from(is_spoilt)) - inputs - Fr::from(shares) * self.share();
        self.finish(Sums::of_g1(Msm::H, G1Projective::generator() * sum))
    }

    fn stop(&mut self) {
        self.task = None;
        self.card.state().copies.remove(&self.number);
        self.panic_if_told_to();
    }
}

impl Drop for FakeProver {
    fn drop(&mut self) {
        self.card.state().provers.remove(&self.number);
        self.card.state().copies.remove(&self.number);
        self.panic_if_told_to();
    }
}
