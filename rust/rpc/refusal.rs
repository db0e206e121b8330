//! Why a connection, a message or a job is turned away, and the tally of those.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::failure::{Cause, Failure};

/// A flood must not fill the log, so each reason gets one line in this time.
const QUIET_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    User,
    Tls,
    Connections,
    Stalled,
    Malformed,
    TooLong,
    QueuedBytes,
    QueueFull,
    Stopping,
}

impl Reason {
    const NAMES: [&str; 9] =
        ["user", "tls", "connections", "stalled", "malformed", "too_long", "queued_bytes", "queue_full", "stopping"];

    pub fn because(self, detail: impl ToString) -> Refusal {
        Refusal { reason: self, detail: detail.to_string() }
    }
}

#[derive(Debug)]
pub struct Refusal {
    pub reason: Reason,
    pub detail: String,
}

impl Refusal {
    pub fn stalled() -> Self {
        Reason::Stalled.because(format!("the caller has stalled for {:?}", super::STALL_TIME))
    }
}

impl From<Refusal> for Failure {
    fn from(Refusal { reason, detail }: Refusal) -> Self {
        Self::new(if reason == Reason::QueuedBytes { Cause::Busy } else { Cause::Input }, detail)
    }
}

/// Why reading has stopped.
#[derive(Debug)]
pub enum Interruption {
    CallerLeft,
    Refused(Refusal),
}

impl From<Refusal> for Interruption {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<std::io::Error> for Interruption {
    fn from(_: std::io::Error) -> Self {
        Self::CallerLeft
    }
}

/// For each reason: how many, and when one was last logged.
#[derive(Default)]
pub struct RefusalCounts([Mutex<(u64, Option<Instant>)>; Reason::NAMES.len()]);

impl RefusalCounts {
    pub fn record(&self, caller: &str, Refusal { reason, detail }: &Refusal) {
        let (so_far, is_due) = {
            let (count, logged) = &mut *self.0[*reason as usize].lock().expect("holders do not panic");
            *count += 1;
            let is_due = logged.is_none_or(|logged| logged.elapsed() >= QUIET_TIME);
            *logged = is_due.then(Instant::now).or(*logged);
            (*count, is_due)
        };
        if is_due {
            tracing::warn!(caller, reason = Reason::NAMES[*reason as usize], detail, so_far, "refused");
        }
    }

    /// Counts a job that was not admitted. Other failures have their own line in the log.
    pub fn record_unadmitted(&self, caller: &str, failure: &Failure) {
        match failure.cause {
            Cause::Busy => self.record(caller, &Reason::QueueFull.because(&failure.message)),
            Cause::Stopping => self.record(caller, &Reason::Stopping.because(&failure.message)),
            _ => {}
        }
    }

    pub fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Reason::NAMES.into_iter().zip(self.0.iter().map(|entry| entry.lock().expect("holders do not panic").0))
    }
}
