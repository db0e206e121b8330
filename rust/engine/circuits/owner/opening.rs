//! Which of its two files a circuit's proofs come from: the prepared one if it is usable, and else the `.params`. The
//! choice can change while jobs run, as a prepared file arrives, is replaced or proves damaged.

use std::sync::Arc;
use std::time::Duration;

use super::FileOwner;
use crate::engine::circuits::accesses::Purpose;
use crate::engine::circuits::findings::{BASES_BY_PREFERENCE, Finding, Verdict, without_prepared};
use crate::engine::circuits::{Circuit, OpenFile, Part, Selection, Tenure};
use crate::failure::{Cause, Failure, Result};
use crate::filecoin::{Parameters, Stamp, preparation};
use crate::groth16::Basis;

impl FileOwner {
    /// Reads the key, and the circuit's saved template or else a fresh one. `turn` is awaited only for a fresh one.
    pub async fn record<T>(self: &Arc<Self>, turn: impl Future<Output = T>) -> Result<Arc<Parameters>> {
        let (files, id) = (self.files.clone(), self.id);
        let key = self.access(Purpose::Load, Part::Key, move |files| files.read_key(id)).await?;
        let saved =
            self.read_optional(Part::SavedTemplate, move |files| Ok(files.saved_template(id))).await.ok().flatten();
        let _turn = if saved.is_none() { Some(turn.await) } else { None };
        self.executor.io("".as_ref(), move || files.record(id, key, saved)).await
    }

    /// Makes a circuit's first choice of file.
    pub async fn open_best(self: &Arc<Self>, parameters: &Arc<Parameters>) -> Result<Selection> {
        let openable: Vec<_> = self.findings.lock().openable().map(|(basis, stamp)| (basis, stamp.clone())).collect();
        let mut of_prepared = self.findings.lock().prepared.error().cloned();
        for (basis, stamp) in openable {
            match (self.open(basis, parameters).await, &of_prepared) {
                (Ok(file), _) => return Ok(Selection::new(self.put_to_use(file), stamp)),
                (Err(error), _) if basis == Basis::Evaluation => of_prepared = Some(error),
                (Err(error), Some(first)) => return Err(without_prepared(first, error)),
                (Err(error), None) => return Err(error),
            }
        }
        let gone = failure!(Parameters, "the files of {} have gone or stalled", self.id);
        Err(of_prepared.unwrap_or(Failure { is_passing: true, ..gone }))
    }

    /// Changes to the file of this basis, if that is now the best and has not been tried within `pause`. It returns whether a new tenure
    /// has begun.
    pub async fn follow_change(self: &Arc<Self>, circuit: &Circuit, basis: Basis, pause: Duration) -> bool {
        let Some(stamp) = self.stamp_if_best(basis) else { return false };
        // An open `.params` file is kept, since another has the same bases at best.
        let has_it = basis == Basis::Coefficient && circuit.selection.tenure().basis() == basis;
        !has_it && circuit.selection.note_attempt(basis, stamp, pause) && self.change_to(circuit, basis).await
    }

    /// If `error` shows the prepared file of `tenure` to be bad, this refuses the file and changes to the `.params`, if
    /// that is usable. It returns whether a new tenure has begun.
    pub async fn fall_back(self: &Arc<Self>, circuit: &Circuit, tenure: &Tenure, error: &Failure) -> bool {
        if error.cause != Cause::Parameters
            || tenure.basis() != Basis::Evaluation
            || circuit.selection.has_ended(tenure)
        {
            return false;
        }
        self.refuse_prepared(error);
        self.change_to(circuit, Basis::Coefficient).await
    }

    /// A file that is being copied is passed over.
    fn stamp_if_best(&self, basis: Basis) -> Option<Stamp> {
        let findings = self.findings.lock();
        let best = BASES_BY_PREFERENCE.into_iter().find(|&basis| findings.of(basis).usable_stamp().is_some())?;
        match findings.of(best) {
            Finding::Present { stamp, is_settled: true, .. } if best == basis => Some(stamp.clone()),
            _ => None,
        }
    }

    async fn change_to(self: &Arc<Self>, circuit: &Circuit, basis: Basis) -> bool {
        let opened = self.open(basis, &circuit.parameters).await;
        let other = opened.ok().filter(|file| !circuit.selection.has(file));
        other.map(|file| circuit.selection.change_to(self.put_to_use(file))).is_some()
    }

    async fn open(self: &Arc<Self>, basis: Basis, parameters: &Arc<Parameters>) -> Result<OpenFile> {
        let (id, parameters) = (self.id, parameters.clone());
        let opened = self.access(Purpose::Load, Part::Bases(basis), move |files| files.open(id, basis, &parameters));
        opened.await.inspect_err(|error| {
            if basis == Basis::Evaluation {
                self.refuse_prepared(error);
            }
        })
    }

    fn put_to_use(&self, file: OpenFile) -> OpenFile {
        self.findings.update(|findings| findings.in_use = Some(file.identity));
        let (circuit, source) = (self.id, &file.bases.source);
        match source.basis {
            Basis::Evaluation => tracing::info!(%circuit, file = ?source.path, "proofs come from prepared parameters"),
            Basis::Coefficient => {
                tracing::info!(%circuit, "proofs come from unprepared parameters; {}", preparation::advice(circuit))
            }
        }
        file
    }

    /// Trouble that may pass is not remembered.
    fn refuse_prepared(&self, error: &Failure) {
        tracing::error!(circuit = %self.id, "the prepared file cannot be used: {}", error.message);
        if error.is_passing {
            return;
        }
        self.findings.update(|findings| {
            if let Finding::Present { verdict, .. } = &mut findings.prepared {
                *verdict = Verdict::Refused(error.clone());
            }
        });
    }
}
