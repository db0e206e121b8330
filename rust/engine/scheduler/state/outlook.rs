//! Which of a circuit's queued tasks a device starts, and what it uploads for later ones meanwhile.
//!
//! A streamed bit sum takes longer to upload than to add. So its bases cross the link while a quotient or a wide sum
//! runs, and it then goes ahead of the queue, once for each queued batch. One pass over the bases thus serves them all,
//! and a new batch joins the pass wherever that is.

use super::device::PlacedCircuit;
use super::{State, TaskId};
use crate::backend::Outlook;
use crate::groth16::Work;

/// The bases that are uploaded beside one task: what PCIe 4 carries during a wide sum. More would end a pass sooner,
/// and fewer batches would share it.
const OUTLOOK_BYTES: u64 = 768 << 20;

/// A circuit's tasks that a device could start, in the order of the queue.
pub(super) type Queued<'a> = [(TaskId, &'a Work)];

impl State {
    /// A bit sum whose bases the device has just been sent.
    pub(super) fn staged_task(&self, placed: &PlacedCircuit, queued: &Queued) -> Option<TaskId> {
        let task_for = |staged: &Work| queued.iter().find(|(_, work)| *work == staged && self.can_start(placed, work));
        placed.staged.iter().find_map(task_for).map(|&(task, _)| task)
    }

    /// The first task that can start. A streamed bit sum would leave the card waiting for the link, so it is the last resort.
    pub(super) fn first_able_task(&self, placed: &PlacedCircuit, queued: &Queued) -> Option<TaskId> {
        let able = || queued.iter().filter(|(_, work)| self.can_start(placed, work));
        able().find(|(_, work)| !placed.is_streamed_bit_sum(work)).or_else(|| able().next()).map(|&(task, _)| task)
    }

    pub(super) fn outlook(&self, placed: &PlacedCircuit, task: TaskId, queued: &Queued) -> Outlook {
        let own = self.work_of(task);
        let others = || queued.iter().filter(move |&&(other, _)| other != task);
        let next_quotient = others().find(|(_, work)| **work == Work::Quotient).filter(|_| *own == Work::WideSums);
        let witness = next_quotient.and_then(|(next, _)| self.tasks[next].assignment.task.witnesses.first().cloned());

        // A bit sum keeps one staging buffer for itself, and fills the other only if nothing but bit sums can follow.
        let goes_first = |work: &Work| work == own || !placed.is_streamed_bit_sum(work);
        let count = match own {
            Work::Quotient | Work::WideSums => Outlook::MAX_BIT_SUMS,
            Work::BitSums { .. } => {
                usize::from(!others().any(|(_, work)| goes_first(work) && self.can_start(placed, work)))
            }
        };
        let mut bit_sums = Vec::new();
        let mut last_segment = placed.streamed(own).last();
        let mut bytes = 0;
        for &(_, work) in others().filter(|(_, work)| self.is_ready_streamed_bit_sum(placed, work)) {
            if placed.streamed(work).next() > last_segment {
                bytes += placed.streamed(work).map(|segment| placed.needs.segment_sizes[segment]).sum::<u64>();
                if bit_sums.len() == count || (bytes > OUTLOOK_BYTES && !bit_sums.is_empty()) {
                    break;
                }
                last_segment = placed.streamed(work).last();
                bit_sums.push(work.clone());
            }
        }
        Outlook { bit_sums, witness }
    }
}

impl PlacedCircuit {
    /// Notes what a finished task has left in the staging buffers.
    pub(super) fn note_staged(&mut self, work: &Work, uploaded_beside: &[Work]) {
        // Any other task overwrites the buffers.
        let is_bit_sum = matches!(work, Work::BitSums { .. });
        let earlier = std::mem::take(&mut self.staged).into_iter().filter(|earlier| is_bit_sum && earlier != work);
        let own = self.is_streamed_bit_sum(work).then(|| work.clone());
        self.staged =
            own.into_iter().chain(uploaded_beside.to_vec()).chain(earlier).take(Outlook::MAX_BIT_SUMS).collect();
    }
}
