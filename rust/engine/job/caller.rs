//! What a caller says about its request, and what it gets back.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Upload;
use crate::engine::rank::Priority;
use crate::engine::report::status::Subject;
use crate::failure::printable;

const MAX_LABEL_CHARS: usize = 256;

/// The layout is part of the native protocol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proof {
    pub job_id: String,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// Microseconds by stage. Stages may be added.
    pub micros: BTreeMap<String, u64>,
}

impl Proof {
    pub fn time(&self, stage: &str) -> Duration {
        Duration::from_micros(self.micros.get(stage).copied().unwrap_or(0))
    }
}

/// What a caller says about its request.
#[derive(Default)]
pub struct Caller {
    pub label: String,
    pub priority: Priority,
    /// The engine takes it from the request.
    pub subject: Subject,
    /// Whether a PoSt is to wait out trouble that may pass, instead of failing.
    pub is_persistent: bool,
    /// How long after its arrival the job may still wait out trouble. `None` is as long as its caller waits.
    pub patience: Option<Duration>,
    /// Whatever the server knows the caller by.
    pub sender: String,
    /// The place and the memory that the request was given while it arrived. Without them the job takes its own.
    pub upload: Option<Upload>,
    /// When the request's first bytes came. The engine takes it from the upload.
    pub began: Option<Instant>,
}

impl From<&str> for Caller {
    fn from(label: &str) -> Self {
        // JSON and the log's quoting escape the characters below the space, but not all that a terminal would obey.
        let shown = |it: char| if it < ' ' { it.into() } else { printable(&it.to_string()) };
        Self { label: label.chars().take(MAX_LABEL_CHARS).map(shown).collect(), ..Self::default() }
    }
}

/// How a job's result reaches its caller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// The caller waits for it, so it need not be kept.
    Awaited,
    /// The caller asks for it later, by the job's id.
    Collected,
}
