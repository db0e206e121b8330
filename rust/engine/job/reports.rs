//! What a job says of itself in the log, the status and the timeline.

use std::time::Duration;

use tokio::time::Instant;

use super::{Ending, Job};
use crate::engine::report::recorder::{Activity, Record};
use crate::engine::report::status::{FailureStatus, JobStatus, Subject};
use crate::engine::report::stopwatch::Times;
use crate::engine::report::timeline::{Frame, JobTimeline};
use crate::failure::{Failure, Result};

/// An error can name thousands of sectors, and callers poll the status and the timeline every second.
const MAX_STATUS_ERROR_CHARS: usize = 500;

impl Job {
    /// Stops the job's clock, and writes its one line in the log.
    pub(super) fn conclude(&self, outcome: Result<Vec<u8>>) -> Ending {
        let mut times = self.times();
        let at = Instant::now();
        times.insert("total".into(), at - self.began);
        let time = |stage: &str| times.get(stage).map(|time| (time.as_secs_f64() * 1e3).round() / 1e3);
        let circuit = self.circuit_name();
        let Subject { miner, sector } = self.subject;
        let miner = miner.map(|miner| format!("f0{miner}"));
        macro_rules! log {
            ($level:ident, $($rest:tt)+) => {
                tracing::$level!(
                    job = self.id(), label = self.label, caller = self.sender, circuit, miner, sector,
                    seconds = time("total"), upload = time("upload"), queue = time("queue"), read = time("read"),
                    check = time("check"), load = time("load"), synthesis = time("synthesis"), device = time("device"),
                    backup = time("backup"), verify = time("verify"), aggregate = time("aggregate"), $($rest)+
                )
            };
        }
        match &outcome {
            Ok(_) => log!(info, "proved"),
            Err(error) => log!(warn, error = error.to_string(), "not proved"),
        }
        Ending { at, times, outcome }
    }

    pub fn status(&self) -> JobStatus {
        let progress = self.progress();
        JobStatus {
            id: self.id().into(),
            label: self.label.clone(),
            subject: self.subject,
            kind: self.kind,
            circuit: progress.circuit.map(|circuit| circuit.to_string()),
            phase: progress.phase,
            age_seconds: self.began.elapsed().as_secs_f64(),
            partitions: progress.partitions.clone(),
        }
    }

    /// `None` unless the job has ended with an error.
    pub fn failure(&self) -> Option<FailureStatus> {
        let Ending { at, outcome, .. } = self.ending.borrow().clone()?;
        Some(FailureStatus {
            id: self.id().into(),
            label: self.label.clone(),
            subject: self.subject,
            circuit: self.circuit_name(),
            error: start_of(outcome.err()?),
            seconds_ago: at.elapsed().as_secs_f64(),
        })
    }

    pub fn timeline(&self, frame: &Frame) -> JobTimeline {
        let ending = self.ending.borrow().clone();
        let times = ending.as_ref().map_or_else(|| self.times(), |ending| ending.times.clone());
        let activity = Activity { stage: "upload", ..Activity::default() };
        let upload =
            (self.began < self.arrived).then_some(Record { activity, start: self.began, end: Some(self.arrived) });
        JobTimeline {
            id: self.id().into(),
            label: self.label.clone(),
            subject: self.subject,
            circuit: self.circuit_name(),
            start: frame.time(self.began),
            end: ending.as_ref().map(|ending| frame.time(ending.at)),
            error: ending.and_then(|ending| ending.outcome.err()).map(start_of),
            seconds: times.into_iter().map(|(stage, time)| (stage, time.as_secs_f64())).collect(),
            spans: frame.spans(upload.into_iter().chain(self.trace.recorder.records())),
        }
    }

    pub fn device_time(&self) -> Duration {
        self.times().get("device").copied().unwrap_or_default()
    }

    fn times(&self) -> Times {
        let mut times = self.trace.stopwatch.times();
        times.insert("upload".into(), self.arrived - self.began);
        times
    }

    /// The name of the job's kind, until the request has been read.
    fn circuit_name(&self) -> String {
        self.progress().circuit.map_or(self.kind.name().into(), |circuit| circuit.to_string())
    }
}

fn start_of(error: Failure) -> String {
    error.to_string().chars().take(MAX_STATUS_ERROR_CHARS).collect()
}
