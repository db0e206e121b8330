//! State behind a lock, for whose changes tasks can wait. Tokio's `watch` would wake them in a random order, and a
//! simulation could then not be repeated.

use std::sync::{Mutex, MutexGuard};

use tokio::sync::Notify;

use super::lock;

pub struct Observed<T> {
    state: Mutex<T>,
    changed: Notify,
}

impl<T> Observed<T> {
    pub fn new(state: T) -> Self {
        Self { state: Mutex::new(state), changed: Notify::new() }
    }

    /// For reading, and for changes that nothing waits for.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        lock(&self.state)
    }

    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.lock());
        self.changed.notify_waiters();
        result
    }

    pub async fn until(&self, holds: impl Fn(&T) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&self.lock()) {
                return;
            }
            changed.await;
        }
    }
}
