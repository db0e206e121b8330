//! The circuits that the configuration preloads, and the preloads that have failed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use crate::engine::lock;
use crate::failure::{Failure, Result};
use crate::filecoin::CircuitId;

#[derive(Default)]
pub struct Preloads(Mutex<State>);

#[derive(Default)]
struct State {
    configured: Vec<CircuitId>,
    /// The configured circuits whose first preload has not ended.
    untried: BTreeSet<CircuitId>,
    /// The circuits that are to be tried again. The error is dropped when a circuit's files change, since that may
    /// have cured it.
    failed: BTreeMap<CircuitId, Option<Failure>>,
}

impl Preloads {
    /// Returns the circuits that are new in the list.
    pub fn configure(&self, circuits: &[CircuitId]) -> Vec<CircuitId> {
        let mut state = lock(&self.0);
        let before = std::mem::replace(&mut state.configured, circuits.into());
        state.failed.retain(|id, _| circuits.contains(id) || !before.contains(id));
        let new: Vec<CircuitId> = circuits.iter().copied().filter(|id| !before.contains(id)).collect();
        state.untried.retain(|id| circuits.contains(id));
        state.untried.extend(&new);
        new
    }

    pub fn configured(&self) -> Vec<CircuitId> {
        lock(&self.0).configured.clone()
    }

    /// Returns whether the outcome is an error other than the last one.
    pub fn record(&self, id: CircuitId, outcome: Result<()>) -> bool {
        let State { untried, failed, .. } = &mut *lock(&self.0);
        untried.remove(&id);
        let last = failed.remove(&id).flatten();
        outcome.is_err_and(|error| {
            let is_new = last.as_ref() != Some(&error);
            failed.insert(id, Some(error));
            is_new
        })
    }

    pub fn note_new_files(&self, id: CircuitId) {
        lock(&self.0).failed.entry(id).and_modify(|error| *error = None);
    }

    /// Whether the circuit is to be preloaded, and no attempt with its present files has ended.
    pub fn is_pending(&self, id: CircuitId) -> bool {
        let state = lock(&self.0);
        state.untried.contains(&id) || state.failed.get(&id).is_some_and(Option::is_none)
    }

    pub fn failed(&self) -> Vec<CircuitId> {
        lock(&self.0).failed.keys().copied().collect()
    }

    pub fn error(&self, id: CircuitId) -> Option<Failure> {
        lock(&self.0).failed.get(&id).cloned().flatten()
    }
}
