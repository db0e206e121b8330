//! Why a connection, a message or a job is refused, and the counts of refusals.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::listener::Peer;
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
    QueueFull,
    Stopping,
    Memory,
    Parameters,
}

impl Reason {
    /// The `reason` labels of the log and of `outrigger_refusals_total`, in the order of the variants.
    const NAMES: [&str; 10] = [
        "user",
        "tls",
        "connections",
        "stalled",
        "malformed",
        "too_long",
        "queue_full",
        "stopping",
        "memory",
        "parameters",
    ];

    pub fn because(self, detail: impl ToString) -> Refusal {
        Refusal { reason: self, detail: detail.to_string() }
    }
}

#[derive(Debug)]
pub struct Refusal {
    pub reason: Reason,
    pub detail: String,
}

impl From<Refusal> for Failure {
    fn from(Refusal { reason, detail }: Refusal) -> Self {
        let cause = match reason {
            Reason::QueueFull => Cause::Busy,
            Reason::Stopping => Cause::Stopping,
            Reason::Parameters => Cause::Parameters,
            Reason::Memory => Cause::Memory,
            _ => Cause::Input,
        };
        Self::new(cause, detail)
    }
}

/// For the engine's answer to an upload, which it refuses only for these causes.
impl From<Failure> for Refusal {
    fn from(Failure { cause, message, .. }: Failure) -> Self {
        let reason = match cause {
            Cause::Busy => Reason::QueueFull,
            Cause::Stopping => Reason::Stopping,
            Cause::Parameters => Reason::Parameters,
            _ => Reason::Memory,
        };
        reason.because(message)
    }
}

/// Why a read, a write or a whole connection has ended early.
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

/// A counter for each reason.
#[derive(Default)]
pub struct RefusalCounts([Mutex<Counter>; Reason::NAMES.len()]);

#[derive(Default)]
struct Counter {
    count: u64,
    last_logged: Option<Instant>,
}

impl RefusalCounts {
    /// Counts a refusal, and logs it unless one for the same reason was logged within `QUIET_TIME`.
    pub fn record(&self, peer: Peer, Refusal { reason, detail }: &Refusal) {
        let mut counter = self.0[*reason as usize].lock().expect("holders do not panic");
        counter.count += 1;
        let so_far = counter.count;
        if counter.last_logged.is_none_or(|logged| logged.elapsed() >= QUIET_TIME) {
            counter.last_logged = Some(Instant::now());
            drop(counter);
            tracing::warn!(
                caller = peer.to_string(),
                reason = Reason::NAMES[*reason as usize],
                detail,
                so_far,
                "refused"
            );
        }
    }

    pub fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Reason::NAMES.into_iter().zip(self.0.iter().map(|counter| counter.lock().expect("holders do not panic").count))
    }
}
