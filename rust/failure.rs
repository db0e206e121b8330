//! The one error type: what went wrong, and whose fault it is.

use std::any::Any;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::{Deserialize, Serialize};

/// Escapes what a terminal would obey or hide, such as control characters and those that turn the text's direction.
pub fn printable(text: &str) -> String {
    let shown = |it: char| {
        // After a letter, a combining mark counts as printable.
        let is_plain = matches!(it, '"' | '\'' | '\\') || format!("a{it}").escape_debug().count() == 2;
        if is_plain { String::from(it) } else { it.escape_default().collect() }
    };
    text.chars().map(shown).collect()
}

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// What is at fault. The order of the variants is part of the native protocol, so only append to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Cause {
    #[error("bad input")]
    Input,
    #[error("bad parameters")]
    Parameters,
    #[error("device fault")]
    Device,
    #[error("busy")]
    Busy,
    #[error("cancelled")]
    Cancelled,
    #[error("internal error")]
    Internal,
    #[error("out of memory")]
    Memory,
    #[error("unknown job")]
    UnknownJob,
    #[error("stopping")]
    Stopping,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}: {message}")]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
    /// Whether only other settings or other hardware could help, for a cause that otherwise may pass.
    #[serde(skip)]
    pub is_lasting: bool,
    /// For bad parameters: whether a file has gone or cannot be read, which may pass, and is not known to be damaged.
    #[serde(skip)]
    pub is_passing: bool,
}

impl Failure {
    /// A message may quote a request, and may reach a terminal.
    pub fn new(cause: Cause, message: impl AsRef<str>) -> Self {
        Self { cause, message: printable(message.as_ref()), is_lasting: false, is_passing: false }
    }

    /// For a parameter file that cannot be read. Its disk may come back, but no permission comes by itself.
    pub fn unreadable(what: impl std::fmt::Display, error: &std::io::Error) -> Self {
        let is_passing = !matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::UnexpectedEof);
        Self { is_passing, ..Self::new(Cause::Parameters, format!("{what}: {error}")) }
    }

    /// Puts the place where the failure happened in front of its message.
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self { message: printable(&format!("{place}: {}", self.message)), ..self }
    }

    /// Whether the same work may succeed later, with no help from the operator.
    pub fn is_transient(&self) -> bool {
        matches!(self.cause, Cause::Device | Cause::Memory) && !self.is_lasting
    }
}

/// `failure!(Input, "{count} is too many")` builds a [`Failure`].
macro_rules! failure {
    ($cause:ident, $($message:tt)+) => {
        $crate::failure::Failure::new($crate::failure::Cause::$cause, format!($($message)+))
    };
}

/// Returns a [`Failure`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $cause:ident, $($message:tt)+) => {
        if !$condition {
            return Err(failure!($cause, $($message)+));
        }
    };
}

/// Only the failure's message, without its cause in front, for a command that gives the context itself.
pub fn plain(failure: Failure) -> anyhow::Error {
    anyhow::Error::msg(failure.message)
}

/// Runs `work` and turns a panic into a failure. This is needed because upstream's code panics on bad input.
pub fn contain<T>(cause: Cause, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Failure::new(cause, panic_text(panic.as_ref()))))
}

fn panic_text(panic: &(dyn Any + Send)) -> String {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    let text = owned.or_else(|| panic.downcast_ref::<&str>().copied());
    format!("panicked: {}", text.unwrap_or("no message"))
}
