//! A prover whose making needs slow work, which a thread does so that the device can go on with other circuits.

use std::thread::JoinHandle;

use super::{CachedSegment, Outlook, Placement, Progress, Prover};
use crate::failure::{Cause, Result, contain};
use crate::groth16::Task;

pub struct Deferred<T> {
    pending: Option<Pending<T>>,
    prover: Option<Box<dyn Prover>>,
}

struct Pending<T> {
    thread: JoinHandle<Result<T>>,
    finish: Box<dyn FnOnce(T) -> Result<Box<dyn Prover>>>,
}

impl<T: Send + 'static> Deferred<T> {
    /// `finish` runs on the caller's thread, in the first call of `has_tables` after `work` has ended.
    pub fn spawn(
        work: impl FnOnce() -> Result<T> + Send + 'static,
        finish: impl FnOnce(T) -> Result<Box<dyn Prover>> + 'static,
    ) -> Box<dyn Prover> {
        let thread = std::thread::spawn(|| contain(Cause::Internal, work));
        Box::new(Self { pending: Some(Pending { thread, finish: Box::new(finish) }), prover: None })
    }

    fn prover(&mut self) -> Result<&mut Box<dyn Prover>> {
        self.prover.as_mut().ok_or_else(|| failure!(Internal, "a circuit was used before it had its tables"))
    }
}

impl<T: Send + 'static> Prover for Deferred<T> {
    fn has_tables(&mut self) -> Result<bool> {
        if let Some(Pending { thread, finish }) = self.pending.take_if(|pending| pending.thread.is_finished()) {
            self.prover = Some(finish(thread.join().expect("a panic is contained")?)?);
        }
        if self.pending.is_some() { Ok(false) } else { self.prover()?.has_tables() }
    }

    fn place(&mut self, placement: &Placement) -> Result<Vec<usize>> {
        self.prover()?.place(placement)
    }

    fn load_segments(&mut self, offered: &[CachedSegment]) -> Result<usize> {
        self.prover()?.load_segments(offered)
    }

    fn start(&mut self, task: Task, outlook: Outlook) -> Result<()> {
        self.prover()?.start(task, outlook)
    }

    fn step(&mut self, offered: &[CachedSegment]) -> Result<Progress> {
        self.prover()?.step(offered)
    }

    fn stop(&mut self) {
        self.prover.iter_mut().for_each(|prover| prover.stop());
    }
}

/// The thread is awaited, because the engine counts on the memory of a dropped prover being free.
impl<T> Drop for Deferred<T> {
    fn drop(&mut self) {
        drop(self.pending.take().map(|pending| pending.thread.join()));
    }
}
