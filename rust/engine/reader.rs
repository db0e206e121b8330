//! The thread that does for the segment cache what the scheduler tells it to. Whatever may wait for a disk gets a
//! thread of its own, so a read that hangs holds up nothing else.

use std::sync::Arc;

use super::Shared;
use super::host::BlockingWork;
use super::scheduler::ReaderMove;
use crate::failure::{Cause, contain};

pub fn spawn(shared: Arc<Shared>) {
    std::thread::spawn(move || {
        while let Some(next) = shared.scheduler.next_for_reader() {
            std::thread::spawn(work_of(shared.clone(), next));
        }
    });
}

/// The work that makes a move, and reports its outcome to the scheduler.
pub fn work_of(shared: Arc<Shared>, next: ReaderMove) -> BlockingWork {
    Box::new(move || match next {
        ReaderMove::Read { file, segment } => {
            let outcome = contain(Cause::Internal, || (file.read)(segment, &shared.cache_memory));
            shared.scheduler.read_ended(segment.buffer, outcome);
        }
        ReaderMove::Free { buffers } => {
            for buffer in buffers {
                if let Err(error) = shared.cache_memory.free(buffer) {
                    tracing::warn!("{error}");
                }
                shared.scheduler.buffer_freed(buffer);
            }
        }
        ReaderMove::GiveUp { circuit, epoch, error } => {
            if !shared.fall_back(&circuit, &epoch, &error) {
                shared.scheduler.file_failed(&epoch, &error);
            }
        }
    })
}
