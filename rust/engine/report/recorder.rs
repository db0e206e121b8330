//! Notes when each piece of work ran, for the timeline.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::engine::lock;
use crate::filecoin::CircuitId;

/// The oldest go first. A 32 GiB PoRep has about 50.
const MAX_RECORDS: usize = 2000;
/// The steps of one task follow closer than this, and show as one.
const SEAM: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    pub stage: &'static str,
    pub partition: Option<usize>,
    pub device: Option<usize>,
    /// Only for a load, which belongs to no job.
    pub circuit: Option<CircuitId>,
}

struct Record {
    activity: Activity,
    start: Instant,
    end: Mutex<Option<Instant>>,
}

#[derive(Default)]
pub struct Recorder(Mutex<VecDeque<Arc<Record>>>);

/// The work lasts until this is dropped.
pub struct Ongoing(Arc<Record>);

impl Drop for Ongoing {
    fn drop(&mut self) {
        *lock(&self.0.end) = Some(Instant::now());
    }
}

impl Recorder {
    pub fn begin(&self, activity: Activity) -> Ongoing {
        let mut records = lock(&self.0);
        let last = records.iter().rfind(|record| record.activity.device == activity.device);
        if let Some(last) = last.filter(|last| last.activity == activity)
            && lock(&last.end).take_if(|end| end.elapsed() < SEAM).is_some()
        {
            return Ongoing(last.clone());
        }
        if records.len() == MAX_RECORDS {
            records.pop_front();
        }
        let record = Arc::new(Record { activity, start: Instant::now(), end: Mutex::default() });
        records.push_back(record.clone());
        Ongoing(record)
    }

    /// Each with its start and, unless it is still going on, its end.
    pub fn records(&self) -> Vec<(Activity, Instant, Option<Instant>)> {
        lock(&self.0).iter().map(|record| (record.activity, record.start, *lock(&record.end))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_open_until_it_is_dropped_and_a_gap_splits_it() {
        let (recorder, step) = (Recorder::default(), Activity { stage: "quotient", ..Activity::default() });
        drop(recorder.begin(step));
        std::thread::sleep(2 * SEAM);
        let _second = recorder.begin(step);
        assert!(matches!(recorder.records()[..], [(_, _, Some(end)), (_, start, None)] if end < start));

        (0..2 * MAX_RECORDS)
            .for_each(|partition| drop(recorder.begin(Activity { partition: Some(partition), ..step })));
        assert_eq!(recorder.records()[0].0.partition, Some(MAX_RECORDS));
    }
}
