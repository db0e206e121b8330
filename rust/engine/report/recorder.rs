//! Records when each piece of work ran, for the timeline.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::lock;
use crate::filecoin::CircuitId;

/// Beyond this the oldest records are dropped. A 32 GiB PoRep has about 50.
const MAX_RECORDS: usize = 2000;
/// Steps of the same work that follow each other within this time make one record.
const MERGE_GAP: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    pub stage: &'static str,
    pub partition: Option<usize>,
    pub device: Option<usize>,
    /// Set only for a load, which belongs to no job.
    pub circuit: Option<CircuitId>,
}

#[derive(Clone, Copy)]
pub struct Record {
    pub activity: Activity,
    pub start: Instant,
    /// `None` while the work is going on.
    pub end: Option<Instant>,
}

/// Its records are numbered in the order of their starts.
#[derive(Default)]
pub struct Recorder(Mutex<BTreeMap<u64, Record>>);

/// The work lasts until this is dropped.
pub struct Ongoing<'a> {
    recorder: &'a Recorder,
    number: u64,
}

impl Drop for Ongoing<'_> {
    fn drop(&mut self) {
        lock(&self.recorder.0).entry(self.number).and_modify(|record| record.end = Some(Instant::now()));
    }
}

impl Recorder {
    pub fn begin(&self, activity: Activity) -> Ongoing<'_> {
        let mut records = lock(&self.0);
        if let Some((&number, last)) = records.iter_mut().rfind(|(_, record)| record.activity.device == activity.device)
            && last.activity == activity
            && last.end.is_some_and(|end| end.elapsed() < MERGE_GAP)
        {
            last.end = None;
            return Ongoing { recorder: self, number };
        }
        let number = records.last_key_value().map_or(0, |(last, _)| last + 1);
        records.insert(number, Record { activity, start: Instant::now(), end: None });
        if records.len() > MAX_RECORDS {
            records.pop_first();
        }
        Ongoing { recorder: self, number }
    }

    pub fn records(&self) -> Vec<Record> {
        lock(&self.0).values().copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn steps_merge_unless_a_gap_splits_them_and_only_the_latest_are_kept() {
        let recorder = Recorder::default();
        let step = Activity { stage: "quotient", ..Activity::default() };
        drop(recorder.begin(step));
        drop(recorder.begin(step));
        tokio::time::advance(2 * MERGE_GAP).await;
        let _second = recorder.begin(step);
        let records = recorder.records();
        assert!(matches!(records[..], [Record { end: Some(end), .. }, Record { start, end: None, .. }] if end < start));

        for partition in 0..2 * MAX_RECORDS {
            drop(recorder.begin(Activity { partition: Some(partition), ..step }));
        }
        assert_eq!(recorder.records()[0].activity.partition, Some(MAX_RECORDS));
    }
}
