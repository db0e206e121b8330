//! Reads messages within the limits on their size and time.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, Take};

use super::STALL_TIME;
use super::refusal::{Interruption, Reason, Refusal};

/// For a whole call that is not for a proof, and for the part of a request in which its kind is looked for.
const MAX_CONTROL_BYTES: usize = 16 << 10;
const FIRST_READ_BYTES: usize = 512;
/// A second wait after `STALL_TIME`. If it was the daemon that paused, this lets it see the bytes that came meanwhile.
const STALL_GRACE_TIME: Duration = Duration::from_millis(250);

/// A message that is being read. Its sender's claim of a length takes no memory until [`Self::finish`].
pub struct Arriving<R> {
    pub bytes: Vec<u8>,
    rest: Take<R>,
}

impl<R: AsyncRead + Unpin> Arriving<R> {
    /// The message is `start`, and then `more` bytes of `input`.
    pub fn new(start: Vec<u8>, input: R, more: usize) -> Self {
        Self { bytes: start, rest: input.take(more as u64) }
    }

    /// The length of the whole message.
    pub fn len(&self) -> usize {
        self.bytes.len() + self.rest.limit() as usize
    }

    /// Reads until `find` gives something for the bytes so far. `None` if the first 16 KiB do not have it.
    pub async fn read_until<T>(&mut self, find: impl Fn(&[u8]) -> Option<T>) -> Result<Option<T>, Interruption> {
        loop {
            let found = find(&self.bytes);
            if found.is_some() || self.rest.limit() == 0 || self.bytes.len() >= MAX_CONTROL_BYTES {
                return Ok(found);
            }
            self.bytes.reserve(FIRST_READ_BYTES);
            self.read_some().await?;
        }
    }

    /// Reads the rest, and awaits `turn` before each read. That wait is the daemon's, so it never counts as a stall.
    pub async fn finish<Turn: Future>(&mut self, turn: impl Fn() -> Turn) -> Result<(), Interruption> {
        self.bytes.try_reserve_exact(self.rest.limit() as usize).map_err(|error| Reason::Memory.because(error))?;
        while self.rest.limit() > 0 {
            turn().await;
            self.read_some().await?;
        }
        Ok(())
    }

    /// Reads the rest of a call that is not for a proof.
    pub async fn finish_control(&mut self) -> Result<(), Interruption> {
        check_length(self.len(), MAX_CONTROL_BYTES, "for a call that is not for a proof")?;
        self.finish(async || ()).await
    }

    /// Reads the rest of a refused message, and throws it away. Calls `on_bytes` whenever some have come.
    pub async fn discard(mut self, on_bytes: impl Fn()) -> Result<(), Interruption> {
        self.bytes = Vec::with_capacity(MAX_CONTROL_BYTES);
        while self.rest.limit() > 0 {
            self.read_some().await?;
            self.bytes.clear();
            on_bytes();
        }
        Ok(())
    }

    async fn read_some(&mut self) -> Result<(), Interruption> {
        match unless_stalled(self.rest.read_buf(&mut self.bytes)).await? {
            0 => Err(Interruption::CallerLeft),
            _ => Ok(()),
        }
    }
}

/// `source` names the limit.
pub fn check_length(length: usize, limit: usize, source: &str) -> Result<(), Refusal> {
    let detail = || format!("the request has {length} bytes, and the daemon takes {limit} ({source})");
    if length <= limit { Ok(()) } else { Err(Reason::TooLong.because(detail())) }
}

/// Runs a read or a write, and refuses a caller that holds it up for `STALL_TIME`.
pub async fn unless_stalled<T>(transfer: impl Future<Output = std::io::Result<T>>) -> Result<T, Interruption> {
    let mut transfer = std::pin::pin!(transfer);
    for time in [STALL_TIME, STALL_GRACE_TIME] {
        if let Ok(outcome) = tokio::time::timeout(time, &mut transfer).await {
            return Ok(outcome?);
        }
    }
    Err(Refusal::stalled().into())
}
