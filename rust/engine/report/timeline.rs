//! A snapshot of what ran when, over the latest jobs. Its times are seconds since 1970.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use tokio::time::Instant;

use super::recorder::Record;
use super::status::Subject;

#[derive(Debug, Serialize)]
pub struct Timeline {
    pub now: f64,
    /// Oldest first.
    pub jobs: Vec<JobTimeline>,
    /// The devices' loading of circuits.
    pub loads: Vec<Span>,
}

#[derive(Debug, Serialize)]
pub struct JobTimeline {
    pub id: String,
    pub label: String,
    #[serde(flatten)]
    pub subject: Subject,
    pub circuit: String,
    pub start: f64,
    pub end: Option<f64>,
    /// Only its start, if it is long.
    pub error: Option<String>,
    /// By stage.
    pub seconds: BTreeMap<String, f64>,
    pub spans: Vec<Span>,
}

/// A span with neither a partition nor a device is a stage of the whole job.
#[derive(Debug, Serialize)]
pub struct Span {
    pub name: String,
    pub partition: Option<usize>,
    pub device: Option<usize>,
    pub start: f64,
    pub end: Option<f64>,
}

/// Turns the engine's instants into a timeline's times.
pub struct Frame {
    taken: Instant,
    /// The same moment, in seconds since 1970.
    pub now: f64,
    /// Work that ended longer ago than this gets no span.
    window: Duration,
}

impl Frame {
    pub fn new(window: Duration) -> Self {
        Self { taken: Instant::now(), now: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(), window }
    }

    pub fn time(&self, instant: Instant) -> f64 {
        self.now - self.taken.saturating_duration_since(instant).as_secs_f64()
    }

    pub fn spans(&self, records: impl IntoIterator<Item = Record>) -> Vec<Span> {
        let is_recent = |record: &Record| record.end.is_none_or(|end| self.taken - end <= self.window);
        let span = |Record { activity, start, end }: Record| Span {
            name: activity.circuit.map_or(activity.stage.into(), |circuit| format!("{} {circuit}", activity.stage)),
            partition: activity.partition,
            device: activity.device,
            start: self.time(start),
            end: end.map(|end| self.time(end)),
        };
        records.into_iter().filter(is_recent).map(span).collect()
    }
}
