//! Which of a circuit's two files its proofs come from: the prepared one if it is sound, and else
//! the `.params`. The choice can change while jobs run, as a prepared file arrives or proves damaged.
//!
//! Every task carries the [`Epoch`] in which it was planned. A change of basis starts a new epoch,
//! the tasks of the old one are dropped, and their batches plan again from nothing.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::residency::Circuit;
use super::{Shared, lock};
use crate::failure::{Cause, Failure, Result};
use crate::filecoin::{CircuitId, Parameters, UsableFile, preparation};
use crate::groth16::Basis;

/// A prepared file is examined once it has looked the same twice, this far apart: a copy may be under way.
const WATCH_PERIOD: Duration = Duration::from_millis(if cfg!(test) { 5 } else { 500 });

/// The parameter files, as the engine reads them. Each call may block on a disk.
pub trait Files: Send + Sync {
    fn load(&self, id: CircuitId) -> Result<Arc<Parameters>>;

    fn usable(&self, id: CircuitId, basis: Basis, parameters: &Parameters) -> Result<UsableFile>;

    /// Changes whenever the prepared file does. `None` if there is none.
    fn prepared_stamp(&self, id: CircuitId) -> Option<String>;
}

/// A stretch of time in which a circuit's proofs all use one basis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Epoch {
    number: u64,
    pub basis: Basis,
}

pub struct Selection {
    state: Mutex<State>,
    /// The current epoch's number. It changes only under the lock, and can be read without.
    epoch: AtomicU64,
}

struct State {
    file: UsableFile,
    prepared: Prepared,
}

/// What is known of the prepared file.
struct Prepared {
    /// When it was examined, and when it was last looked at.
    examined_stamp: Option<String>,
    latest_stamp: Option<String>,
    refusal: Option<Failure>,
    /// A proof from it has verified, so a wrong one is not its fault.
    has_proved: bool,
}

/// Gives the best file that is usable.
fn examine(files: &dyn Files, id: CircuitId, parameters: &Parameters) -> (Result<UsableFile>, Prepared) {
    let stamp = files.prepared_stamp(id);
    let prepared = stamp.as_ref().map(|_| files.usable(id, Basis::Evaluation, parameters));
    let refusal = prepared.as_ref().and_then(|prepared| prepared.as_ref().err()).cloned();
    refusal.iter().for_each(|refusal| log_refusal(id, refusal));
    let file = prepared.and_then(Result::ok).map_or_else(|| files.usable(id, Basis::Coefficient, parameters), Ok);
    let file = file.map_err(|error| match &refusal {
        Some(refusal) => error.within(format_args!("{}; and without it", refusal.message)),
        None => error,
    });
    (file, Prepared { examined_stamp: stamp.clone(), latest_stamp: stamp, refusal, has_proved: false })
}

fn log_refusal(circuit: CircuitId, refusal: &Failure) {
    tracing::error!(%circuit, "the prepared file cannot be used: {}", refusal.message);
}

fn log_choice(circuit: CircuitId, file: &UsableFile) {
    match file.source.basis {
        Basis::Evaluation => tracing::info!(%circuit, file = ?file.source.path, "proofs come from prepared parameters"),
        Basis::Coefficient => {
            tracing::info!(%circuit, "proofs come from unprepared parameters; {}", preparation::advice(circuit))
        }
    }
}

impl Selection {
    pub fn new(files: &dyn Files, id: CircuitId, parameters: &Parameters) -> Result<Self> {
        let (file, prepared) = examine(files, id, parameters);
        let file = file.inspect(|file| log_choice(id, file))?;
        Ok(Self { state: Mutex::new(State { file, prepared }), epoch: AtomicU64::new(0) })
    }

    pub fn current(&self) -> (Epoch, UsableFile) {
        let state = lock(&self.state);
        (Epoch { number: self.epoch.load(SeqCst), basis: state.file.source.basis }, state.file.clone())
    }

    pub fn epoch(&self) -> Epoch {
        self.current().0
    }

    pub fn is_over(&self, epoch: Epoch) -> bool {
        self.epoch.load(SeqCst) != epoch.number
    }

    /// Why the prepared file, which is there, cannot be used.
    pub fn refusal(&self) -> Option<Failure> {
        lock(&self.state).prepared.refusal.clone()
    }

    pub fn note_proof(&self, epoch: Epoch) {
        let mut state = lock(&self.state);
        state.prepared.has_proved |= epoch.basis == Basis::Evaluation && !self.is_over(epoch);
    }

    pub fn prepared_has_proved(&self) -> bool {
        lock(&self.state).prepared.has_proved
    }

    /// Whether the prepared file has changed since it was examined, and not since the last call.
    fn has_settled_anew(&self, stamp: Option<String>) -> bool {
        let prepared = &mut lock(&self.state).prepared;
        std::mem::replace(&mut prepared.latest_stamp, stamp.clone()) == stamp && stamp != prepared.examined_stamp
    }

    /// Whether that starts a new epoch. With no usable file the old choice stands: a card may still hold it.
    fn update(&self, file: Result<UsableFile>, update: impl FnOnce(&mut Prepared)) -> bool {
        let mut state = lock(&self.state);
        update(&mut state.prepared);
        let Ok(file) = file else { return false };
        let is_new = std::mem::replace(&mut state.file, file).source.basis != state.file.source.basis;
        self.epoch.fetch_add(is_new.into(), SeqCst);
        is_new
    }
}

/// Follows the prepared files of the circuits in use, until the engine is gone.
pub fn watch(shared: Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        for (circuit, _) in shared.residency.ready() {
            if circuit.selection.has_settled_anew(shared.files.prepared_stamp(circuit.id)) {
                let (file, examined) = examine(&*shared.files, circuit.id, &circuit.parameters);
                if circuit.selection.update(file, |prepared| *prepared = examined) {
                    shared.begin_epoch(&circuit);
                }
            }
        }
        drop(shared);
        std::thread::sleep(WATCH_PERIOD);
    }
}

impl Shared {
    /// Hears of an error that work of `epoch` has met. If it lays the blame on the prepared file, that
    /// is not used again until it changes. True if the epoch is over, so that the work can be done anew.
    pub fn falls_back(&self, circuit: &Arc<Circuit>, epoch: Epoch, error: &Failure) -> bool {
        if error.cause == Cause::Parameters && epoch.basis == Basis::Evaluation && !circuit.selection.is_over(epoch) {
            log_refusal(circuit.id, error);
            let file = self.files.usable(circuit.id, Basis::Coefficient, &circuit.parameters);
            if circuit.selection.update(file, |prepared| prepared.refusal = Some(error.clone())) {
                self.begin_epoch(circuit);
            }
        }
        circuit.selection.is_over(epoch)
    }

    /// Drops the old epoch's tasks, and has the devices that hold the circuit load it again.
    fn begin_epoch(&self, circuit: &Arc<Circuit>) {
        log_choice(circuit.id, &circuit.selection.current().1);
        self.devices.change(|board| board.sweep());
        for (device, view) in self.devices.views().iter().enumerate() {
            if view.circuits.contains_key(&circuit.id) {
                self.devices.wish(device, circuit, None);
            }
        }
    }
}
