//! Which of a circuit's two files its proofs come from: the prepared one if it is sound, and else
//! the `.params`. The choice can change while jobs run, as a prepared file arrives or proves damaged.
//!
//! Every task carries the [`Epoch`] in which it was planned. A change of file starts a new epoch,
//! the tasks of the old one are dropped, and their batches plan again from nothing.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::{Circuit, Files, OpenFile};
use crate::engine::lock;
use crate::failure::{Cause, Failure, Result};
use crate::filecoin::{CircuitId, Parameters, Stamp, preparation};
use crate::groth16::Basis;

/// A stretch of time in which a circuit's proofs all come from one file.
#[derive(Clone)]
pub struct Epoch {
    pub id: EpochId,
    pub file: Arc<OpenFile>,
}

/// No two epochs share one, even if they are of different circuits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EpochId(u64);

impl Epoch {
    pub fn basis(&self) -> Basis {
        self.file.bases.source.basis
    }
}

/// One circuit's choice of file. Only the [`FileSelector`] changes it.
pub struct Selection(Mutex<Choice>);

/// A stamp is `None` if there was no prepared file.
struct Choice {
    epoch: Epoch,
    /// The prepared file's stamp when the files were last examined.
    examined_stamp: Option<Stamp>,
    /// The prepared file's stamp at the last poll.
    polled_stamp: Option<Stamp>,
}

impl Selection {
    pub fn epoch(&self) -> Epoch {
        lock(&self.0).epoch.clone()
    }

    pub fn has_ended(&self, epoch: &Epoch) -> bool {
        lock(&self.0).epoch.id != epoch.id
    }

    /// Whether the files must be examined again. A new stamp counts only at its second poll in a
    /// row, since a copy may be under way.
    fn is_settled_change(&self, stamp: &Option<Stamp>) -> bool {
        let mut choice = lock(&self.0);
        let is_settled_change = choice.polled_stamp == *stamp && choice.examined_stamp != *stamp;
        choice.polled_stamp.clone_from(stamp);
        if is_settled_change {
            choice.examined_stamp.clone_from(stamp);
        }
        is_settled_change
    }

    /// Whether `new` has another file than the present epoch, and so has taken its place.
    fn change_to(&self, new: &Epoch) -> bool {
        let Choice { epoch, .. } = &mut *lock(&self.0);
        let is_other_file = (epoch.basis(), epoch.file.identity) != (new.basis(), new.file.identity);
        if is_other_file {
            epoch.clone_from(new);
        }
        is_other_file
    }
}

/// Chooses the circuits' files, and remembers why it refused a prepared one. Its methods may wait for a disk.
pub struct FileSelector {
    files: Arc<dyn Files>,
    /// A refusal outlasts its circuit, which may never have been recorded. It ends when the file
    /// changes or is examined again.
    refusals: Mutex<BTreeMap<CircuitId, Refusal>>,
    epochs_made: AtomicU64,
}

struct Refusal {
    stamp: Option<Stamp>,
    reason: String,
}

impl FileSelector {
    pub fn new(files: Arc<dyn Files>) -> Self {
        Self { files, refusals: Mutex::default(), epochs_made: AtomicU64::new(0) }
    }

    /// Fails if the circuit's files are missing or plainly bad. It takes next to no memory or time.
    pub fn check(&self, id: CircuitId) -> Result<()> {
        self.files.check(id).map(drop).inspect_err(|_| self.examine_header(id))
    }

    /// Records a circuit, and makes its first choice of file.
    pub fn open(&self, id: CircuitId) -> Result<(Arc<Parameters>, Selection)> {
        let parameters = self.files.load(id).inspect_err(|_| self.examine_header(id))?;
        let stamp = self.files.prepared_stamp(id);
        let file = self.best_file(id, &parameters, stamp.is_some())?;
        log_choice(id, &file);
        let epoch = self.new_epoch(file);
        Ok((parameters, Selection(Mutex::new(Choice { epoch, examined_stamp: stamp.clone(), polled_stamp: stamp }))))
    }

    /// Refuses a prepared file whose header is bad, without recording its circuit.
    pub fn examine_header(&self, id: CircuitId) {
        if let Some(error) = self.files.prepared_header_error(id) {
            self.refuse(id, &error);
        }
    }

    /// Looks for a change in the circuit's prepared file, and returns whether that has started a new epoch.
    pub fn poll(&self, circuit: &Circuit) -> bool {
        let stamp = self.files.prepared_stamp(circuit.id);
        if !circuit.selection.is_settled_change(&stamp) {
            return false;
        }
        match self.best_file(circuit.id, &circuit.parameters, stamp.is_some()) {
            Ok(file) => self.select(circuit, file),
            Err(error) => {
                tracing::warn!(
                    circuit = %circuit.id,
                    "the prepared file has gone or changed, and no file is usable: proofs go on only until the circuit is evicted ({})",
                    error.message
                );
                false
            }
        }
    }

    /// If `error` shows the prepared file of `epoch` to be bad, this refuses the file and changes to
    /// the `.params`, if that is usable. It returns whether a new epoch has started.
    pub fn fall_back(&self, circuit: &Circuit, epoch: &Epoch, error: &Failure) -> bool {
        if error.cause != Cause::Parameters || epoch.basis() != Basis::Evaluation || circuit.selection.has_ended(epoch)
        {
            return false;
        }
        self.refuse(circuit.id, error);
        self.files
            .open(circuit.id, Basis::Coefficient, &circuit.parameters)
            .is_ok_and(|file| self.select(circuit, file))
    }

    /// The reason for each refusal, by the circuit's name.
    pub fn refusals(&self) -> BTreeMap<String, String> {
        lock(&self.refusals).iter().map(|(id, refusal)| (id.to_string(), refusal.reason.clone())).collect()
    }

    pub fn forget_refusals_of_changed_files(&self) {
        let refused: Vec<CircuitId> = lock(&self.refusals).keys().copied().collect();
        for id in refused {
            let stamp = self.files.prepared_stamp(id);
            lock(&self.refusals).retain(|&other, refusal| other != id || refusal.stamp == stamp);
        }
    }

    /// The prepared file if it is usable, and else the `.params`.
    fn best_file(&self, id: CircuitId, parameters: &Parameters, has_prepared_file: bool) -> Result<OpenFile> {
        lock(&self.refusals).remove(&id);
        let params = || self.files.open(id, Basis::Coefficient, parameters);
        if !has_prepared_file {
            return params();
        }
        self.files.open(id, Basis::Evaluation, parameters).or_else(|refusal| {
            self.refuse(id, &refusal);
            params().map_err(|error| error.within(format_args!("{}; and without it", refusal.message)))
        })
    }

    fn refuse(&self, circuit: CircuitId, error: &Failure) {
        tracing::error!(%circuit, "the prepared file cannot be used: {}", error.message);
        let refusal = Refusal { stamp: self.files.prepared_stamp(circuit), reason: error.message.clone() };
        lock(&self.refusals).insert(circuit, refusal);
    }

    /// Whether a new epoch has started.
    fn select(&self, circuit: &Circuit, file: OpenFile) -> bool {
        let epoch = self.new_epoch(file);
        let is_new = circuit.selection.change_to(&epoch);
        if is_new {
            log_choice(circuit.id, &epoch.file);
        }
        is_new
    }

    fn new_epoch(&self, file: OpenFile) -> Epoch {
        Epoch { id: EpochId(self.epochs_made.fetch_add(1, Relaxed)), file: Arc::new(file) }
    }
}

fn log_choice(circuit: CircuitId, file: &OpenFile) {
    let source = &file.bases.source;
    match source.basis {
        Basis::Evaluation => tracing::info!(%circuit, file = ?source.path, "proofs come from prepared parameters"),
        Basis::Coefficient => {
            tracing::info!(%circuit, "proofs come from unprepared parameters; {}", preparation::advice(circuit))
        }
    }
}
