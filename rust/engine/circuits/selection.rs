//! Which of a circuit's two files its proofs come from: the prepared one if it is sound, and else
//! the `.params`. The choice can change while jobs run, as a prepared file arrives or proves damaged.
//!
//! Every task carries the [`Epoch`] in which it was planned. A change of file starts a new epoch,
//! the tasks of the old one are dropped, and their batches plan again from nothing.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crate::engine::circuits::Circuit;
use crate::engine::{Shared, lock};
use crate::failure::{Cause, Failure, Result};
use crate::filecoin::{CircuitId, FileId, Parameters, Stamp, UsableFile, preparation};
use crate::groth16::Basis;

/// A prepared file is examined once its stamp is the same twice, this far apart: a copy may be under way.
const WATCH_PERIOD: Duration = Duration::from_millis(if cfg!(test) { 5 } else { 500 });

/// The parameter files, as the engine reads them. Each call may block on a disk.
pub trait Files: Send + Sync {
    fn load(&self, id: CircuitId) -> Result<Arc<Parameters>>;

    fn usable(&self, id: CircuitId, basis: Basis, parameters: &Parameters) -> Result<UsableFile>;

    /// What its header shows to be wrong with the prepared file, if there is one. It needs no template.
    fn prepared_flaw(&self, id: CircuitId) -> Option<Failure>;

    /// `None` if there is no prepared file.
    fn prepared_stamp(&self, id: CircuitId) -> Option<Stamp>;
}

/// The files, and why each prepared one that was refused cannot be used. A refusal outlasts its
/// circuit, which may never have loaded, and ends when the file changes or is examined again.
pub struct Catalogue {
    pub files: Arc<dyn Files>,
    refusals: Mutex<BTreeMap<CircuitId, (Option<Stamp>, Failure)>>,
}

impl Catalogue {
    pub fn new(files: Arc<dyn Files>) -> Self {
        Self { files, refusals: Mutex::default() }
    }

    /// For a circuit that has not loaded, or cannot.
    pub fn examine_header(&self, circuit: CircuitId) {
        self.files.prepared_flaw(circuit).inspect(|flaw| self.refuse(circuit, flaw));
    }

    fn refuse(&self, circuit: CircuitId, reason: &Failure) {
        tracing::error!(%circuit, "the prepared file cannot be used: {}", reason.message);
        let stamp = self.files.prepared_stamp(circuit);
        lock(&self.refusals).insert(circuit, (stamp, reason.clone()));
    }

    pub fn refusals(&self) -> BTreeMap<String, String> {
        lock(&self.refusals)
            .iter()
            .map(|(circuit, (_, reason))| (circuit.to_string(), reason.message.clone()))
            .collect()
    }

    fn forget_refusals_of_changed_files(&self) {
        let refused: Vec<CircuitId> = lock(&self.refusals).keys().copied().collect();
        for circuit in refused {
            let stamp = self.files.prepared_stamp(circuit);
            lock(&self.refusals).retain(|&other, (refused_stamp, _)| other != circuit || *refused_stamp == stamp);
        }
    }

    /// The prepared file if it is usable, and else the `.params`. `stamp` is the prepared file's.
    fn best_file(&self, id: CircuitId, parameters: &Parameters, stamp: Option<&Stamp>) -> Result<UsableFile> {
        lock(&self.refusals).remove(&id);
        let params = || self.files.usable(id, Basis::Coefficient, parameters);
        if stamp.is_none() {
            return params();
        }
        self.files.usable(id, Basis::Evaluation, parameters).or_else(|refusal| {
            self.refuse(id, &refusal);
            params().map_err(|error| error.within(format_args!("{}; and without it", refusal.message)))
        })
    }
}

/// A stretch of time in which a circuit's proofs all come from one file.
#[derive(Clone, Copy)]
pub struct Epoch {
    number: u64,
    pub file: FileId,
}

/// One circuit's choice.
pub struct Selection {
    file: Mutex<UsableFile>,
    /// The current epoch's number. It changes only while `file` is locked, and can be read at any time.
    epoch: AtomicU64,
    stamps: Mutex<Stamps>,
}

/// The prepared file's stamps. Each is `None` if there was no such file.
struct Stamps {
    /// When the circuit's file was chosen.
    examined: Option<Stamp>,
    /// When the watcher last looked.
    latest: Option<Stamp>,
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
    pub fn new(catalogue: &Catalogue, id: CircuitId, parameters: &Parameters) -> Result<Self> {
        let stamp = catalogue.files.prepared_stamp(id);
        let file = catalogue.best_file(id, parameters, stamp.as_ref()).inspect(|file| log_choice(id, file))?;
        let stamps = Mutex::new(Stamps { examined: stamp.clone(), latest: stamp });
        Ok(Self { file: Mutex::new(file), epoch: AtomicU64::new(0), stamps })
    }

    pub fn current(&self) -> (Epoch, UsableFile) {
        let file = lock(&self.file);
        (Epoch { number: self.epoch.load(SeqCst), file: file.id() }, file.clone())
    }

    pub fn epoch(&self) -> Epoch {
        self.current().0
    }

    pub fn is_over(&self, epoch: Epoch) -> bool {
        self.epoch.load(SeqCst) != epoch.number
    }

    /// Takes the stamp that the prepared file has now. True, once, for a new one that it has had twice in a row.
    fn note_stamp(&self, stamp: &Option<Stamp>) -> bool {
        let stamps = &mut *lock(&self.stamps);
        let is_steady = std::mem::replace(&mut stamps.latest, stamp.clone()) == *stamp;
        is_steady && std::mem::replace(&mut stamps.examined, stamp.clone()) != *stamp
    }
}

/// Follows the prepared files, until the engine is gone.
pub fn watch(shared: Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        let catalogue = &shared.catalogue;
        catalogue.forget_refusals_of_changed_files();
        for (circuit, _) in shared.residency.ready() {
            let stamp = catalogue.files.prepared_stamp(circuit.id);
            if circuit.selection.note_stamp(&stamp) {
                match catalogue.best_file(circuit.id, &circuit.parameters, stamp.as_ref()) {
                    Ok(file) => shared.choose(&circuit, file),
                    Err(error) => tracing::warn!(
                        circuit = %circuit.id,
                        "the prepared file has gone or changed, and no file is usable: proofs go on only until the circuit is unloaded ({})",
                        error.message
                    ),
                }
            }
        }
        drop(shared);
        std::thread::sleep(WATCH_PERIOD);
    }
}

impl Shared {
    /// Hears of an error that work of `epoch` has met. If the prepared file is to blame, that is
    /// refused, and the circuit changes to its `.params` if there is one, which ends the epoch.
    pub fn report_failure(&self, circuit: &Arc<Circuit>, epoch: Epoch, error: &Failure) {
        if error.cause == Cause::Parameters
            && epoch.file.basis == Basis::Evaluation
            && !circuit.selection.is_over(epoch)
        {
            self.catalogue.refuse(circuit.id, error);
            if let Ok(file) = self.catalogue.files.usable(circuit.id, Basis::Coefficient, &circuit.parameters) {
                self.choose(circuit, file);
            }
        }
    }

    /// For another file than the present one, it starts a new epoch: the old one's tasks are dropped,
    /// and the devices that hold the circuit load it again.
    fn choose(&self, circuit: &Arc<Circuit>, file: UsableFile) {
        {
            let mut chosen = lock(&circuit.selection.file);
            if chosen.id() == file.id() {
                return;
            }
            *chosen = file.clone();
            circuit.selection.epoch.fetch_add(1, SeqCst);
        }
        log_choice(circuit.id, &file);
        self.devices.change(|board| board.sweep());
        for (device, view) in self.devices.views().iter().enumerate() {
            if view.circuits.contains_key(&circuit.id) {
                self.devices.wish(device, circuit, None);
            }
        }
    }
}
