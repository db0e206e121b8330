//! The thread that does for the segment cache what the scheduler tells it to. Whatever may wait for a disk gets a
//! thread of its own, so a read that hangs holds up nothing else.

use std::sync::{Arc, Mutex};

use tokio::runtime::Handle;

use super::host::BlockingWork;
use super::scheduler::ReaderMove;
use super::{Shared, lock};
use crate::failure::{Cause, Result, contain};

pub fn spawn(shared: Arc<Shared>) {
    let runtime = Handle::current();
    std::thread::spawn(move || {
        // No job could end without this thread, so it outlives a panic.
        while let Err(error) = contain(Cause::Internal, || run(&shared, &runtime)) {
            tracing::error!("the reader of parameters has failed, and starts again: {error}");
            std::thread::sleep(shared.settings.delays.retry);
        }
    });
}

fn run(shared: &Arc<Shared>, runtime: &Handle) -> Result<()> {
    let _context = runtime.enter();
    while let Some(next) = shared.scheduler.next_for_reader() {
        let work = Arc::new(Mutex::new(begin(shared.clone(), next)));
        let do_work = move || lock(&work).take().into_iter().for_each(|work| work());
        // The system may refuse another thread, as a container's limit on processes does.
        if std::thread::Builder::new().spawn(do_work.clone()).is_err() {
            do_work();
        }
    }
    Ok(())
}

/// Returns any blocking work that the move takes. The scheduler hears of its outcome.
pub fn begin(shared: Arc<Shared>, next: ReaderMove) -> Option<BlockingWork> {
    match next {
        ReaderMove::Read { circuit, file, segment } => {
            let read = shared.circuits.owner(circuit).read_segment(file, segment);
            Some(Box::new(move || {
                let outcome = contain(Cause::Internal, || read(&shared.cache_memory));
                shared.scheduler.read_ended(segment.buffer, outcome);
            }))
        }
        ReaderMove::Free { buffers } => Some(Box::new(move || {
            for buffer in buffers {
                if let Err(error) = shared.cache_memory.free(buffer) {
                    tracing::warn!("{error}");
                }
                shared.scheduler.buffer_freed(buffer);
            }
        })),
        ReaderMove::GiveUp { circuit, tenure, error } => {
            tokio::spawn(async move {
                if !shared.fall_back(&circuit, &tenure, &error).await {
                    shared.scheduler.file_failed(&tenure, &error);
                }
            });
            None
        }
    }
}
