//! A snapshot of what ran when, over the latest jobs. Its times are seconds since 1970.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use serde::Serialize;

use crate::engine::Engine;
use crate::engine::job::Job;
use crate::engine::report::recorder::Recorder;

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
    pub circuit: String,
    pub start: f64,
    pub end: Option<f64>,
    pub error: Option<String>,
    /// By stage.
    pub seconds: BTreeMap<String, f64>,
    pub spans: Vec<Span>,
}

/// With neither a partition nor a device, it is a stage of the whole job.
#[derive(Debug, Serialize)]
pub struct Span {
    pub name: String,
    pub partition: Option<usize>,
    pub device: Option<usize>,
    pub start: f64,
    pub end: Option<f64>,
}

impl Timeline {
    /// Every job that is remembered is listed, but only work of the last `window` has spans.
    pub(in crate::engine) fn of(engine: &Engine, window: Duration) -> Self {
        let (instant, now) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64());
        let time = |then: Instant| now - instant.saturating_duration_since(then).as_secs_f64();
        let spans = |recorder: &Recorder| {
            let records = recorder.records().into_iter();
            let recent = records.filter(|(.., end)| end.is_none_or(|end| end.elapsed() <= window));
            let spans = recent.map(|(activity, start, end)| Span {
                name: activity.circuit.map_or(activity.stage.into(), |circuit| format!("{} {circuit}", activity.stage)),
                partition: activity.partition,
                device: activity.device,
                start: time(start),
                end: end.map(time),
            });
            spans.collect()
        };
        let job = |job: &Job| {
            let (circuit, seconds, ending) = (job.circuit_name(), job.stage_seconds(), job.ending());
            JobTimeline {
                id: job.id.clone(),
                label: job.label.clone(),
                circuit,
                start: time(job.arrived),
                end: ending.as_ref().map(|&(ended, _)| time(ended)),
                error: ending.and_then(|(_, error)| Some(error?.to_string())),
                seconds,
                spans: spans(&job.recorder),
            }
        };
        Self { now, jobs: engine.jobs.latest().iter().map(|it| job(it)).collect(), loads: spans(&engine.shared.loads) }
    }
}
