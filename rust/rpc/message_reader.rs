//! Reads messages within the limits on their size and time.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, Take};

use super::STALL_TIME;
use super::refusal::{Interruption, Reason, Refusal};

/// For a whole call that is not for a proof, and for the part of a request in which its kind is looked for.
const MAX_CONTROL_BYTES: usize = 16 << 10;
const FIRST_READ_BYTES: usize = 512;
/// 4 Mbit/s: a tenth of a poor link between sites. A full WindowPoSt then takes two of its deadline's thirty minutes.
const SLOWEST_BYTES_PER_SECOND: usize = 512 << 10;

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
        unless_stalled(async {
            loop {
                let found = find(&self.bytes);
                if found.is_some() || self.rest.limit() == 0 || self.bytes.len() >= MAX_CONTROL_BYTES {
                    return Ok(found);
                }
                self.bytes.reserve(FIRST_READ_BYTES);
                self.read_some().await?;
            }
        })
        .await
    }

    /// Reads the rest. Its time runs from this call, so a wait that the daemon has imposed does not count.
    pub async fn finish(&mut self) -> Result<(), Interruption> {
        self.bytes.try_reserve_exact(self.rest.limit() as usize).map_err(|error| Reason::Memory.because(error))?;
        self.read_rest(|_| ()).await
    }

    /// Reads the rest of a call that is not for a proof.
    pub async fn finish_control(&mut self) -> Result<(), Interruption> {
        check_length(self.len(), MAX_CONTROL_BYTES, "for a call that is not for a proof")?;
        self.finish().await
    }

    /// Reads the rest of a refused message, and throws it away. Calls `on_bytes` whenever some have come.
    pub async fn discard(mut self, on_bytes: impl Fn()) -> Result<(), Interruption> {
        self.bytes = Vec::with_capacity(MAX_CONTROL_BYTES);
        self.read_rest(|bytes| {
            bytes.clear();
            on_bytes();
        })
        .await
    }

    async fn read_rest(&mut self, after_each_read: impl Fn(&mut Vec<u8>)) -> Result<(), Interruption> {
        let length = self.len();
        let time = STALL_TIME + Duration::from_secs((length / SLOWEST_BYTES_PER_SECOND) as u64);
        let reading = async {
            while self.rest.limit() > 0 {
                self.read_some().await?;
                after_each_read(&mut self.bytes);
            }
            io::Result::Ok(())
        };
        let late = || Reason::Stalled.because(format!("a message of {length} bytes has not arrived within {time:?}"));
        Ok(within(time, reading).await.ok_or_else(late)??)
    }

    async fn read_some(&mut self) -> io::Result<()> {
        match self.rest.read_buf(&mut self.bytes).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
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
pub async fn unless_stalled<T>(transfer: impl Future<Output = io::Result<T>>) -> Result<T, Interruption> {
    let stalled = || Reason::Stalled.because(format!("the caller has stalled for {STALL_TIME:?}"));
    Ok(within(STALL_TIME, transfer).await.ok_or_else(stalled)??)
}

/// The time is counted second by second, so a pause of the daemon itself costs the caller at most one of them.
async fn within<T>(time: Duration, work: impl Future<Output = T>) -> Option<T> {
    let mut work = std::pin::pin!(work);
    for _ in 0..time.as_secs() {
        if let Ok(outcome) = tokio::time::timeout(Duration::from_secs(1), &mut work).await {
            return Some(outcome);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::time::{Instant, advance, sleep};

    use super::*;

    const WINDOW_POST_BYTES: usize = 56_000_000;

    /// Sends a full WindowPoSt at this rate, and returns how reading it has ended, and when.
    async fn upload(bytes_per_second: usize) -> (Result<(), Interruption>, Duration) {
        let (mut caller, input) = tokio::io::duplex(bytes_per_second);
        tokio::spawn(async move {
            while caller.write_all(&vec![0; bytes_per_second]).await.is_ok() {
                sleep(Duration::from_secs(1)).await;
            }
        });
        let began = Instant::now();
        (Arriving::new(Vec::new(), input, WINDOW_POST_BYTES).finish().await, began.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_link_is_waited_for_and_a_trickle_ends_early_in_a_posts_deadline() {
        assert!(upload(5_000_000 / 8).await.0.is_ok());
        let (outcome, time) = upload(1).await;
        assert!(matches!(outcome, Err(Interruption::Refused(Refusal { reason: Reason::Stalled, .. }))));
        assert!(time < Duration::from_secs(180), "{time:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_of_the_daemon_is_not_blamed_on_the_caller() {
        let (mut caller, mut input) = tokio::io::duplex(1);
        let mut reading = std::pin::pin!(unless_stalled(input.read_u8()));
        assert!(futures::poll!(&mut reading).is_pending());
        advance(100 * STALL_TIME).await;
        assert!(futures::poll!(&mut reading).is_pending());
        caller.write_u8(7).await.unwrap();
        assert_eq!(reading.await.unwrap(), 7);
    }
}
