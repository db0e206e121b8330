//! Reads messages in. Memory goes by the bytes that have come, never by the length that is claimed.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncReadExt, Take};
use tokio_util::sync::CancellationToken;

use super::STALL_TIME;
use super::refusal::{Interruption, Reason, Refusal};

const FIRST_CHUNK_BYTES: usize = 16 << 10;
/// For a message that carries no request.
const MAX_SMALL_BYTES: usize = 16 << 10;
/// If the daemon itself was paused, what has come meanwhile gets this long to be seen.
const SECOND_LOOK: Duration = Duration::from_millis(250);

pub struct MessageReader {
    max_request_bytes: usize,
    /// For all unfinished messages together. Past it the oldest lose, since a sound one takes a moment.
    max_arriving_bytes: usize,
    serials: AtomicU64,
    arrivals: Mutex<BTreeMap<u64, Holding>>,
}

struct Holding {
    bytes: usize,
    /// A PoSt loses last, but not for ever: any sender can claim to have one.
    spared_until: Option<Instant>,
    crowded_out: CancellationToken,
}

struct Arrival<'a> {
    reader: &'a MessageReader,
    serial: u64,
    began: Instant,
    crowded_out: CancellationToken,
}

impl MessageReader {
    pub fn new(max_request_bytes: usize, max_arriving_bytes: usize) -> Self {
        Self { max_request_bytes, max_arriving_bytes, serials: AtomicU64::new(0), arrivals: Mutex::default() }
    }

    pub fn check_length(&self, length: usize, carries_request: bool) -> Result<(), Refusal> {
        let limit = if carries_request { self.max_request_bytes } else { MAX_SMALL_BYTES };
        let setting = if carries_request { "daemon.max_request_size" } else { "for a call that is not for a proof" };
        let detail = || format!("the request has {length} bytes, and the daemon takes {limit} ({setting})");
        if length <= limit { Ok(()) } else { Err(Reason::TooLong.because(detail())) }
    }

    /// Adds all that is left of `rest` to `message`, and calls `on_bytes` as it comes. `is_post` judges its start.
    pub async fn read_rest(
        &self,
        mut message: Vec<u8>,
        rest: &mut Take<impl AsyncRead + Unpin>,
        is_post: impl Fn(&[u8]) -> bool,
        on_bytes: impl Fn(),
    ) -> Result<Vec<u8>, Interruption> {
        let (serial, began) = (self.serials.fetch_add(1, Ordering::Relaxed), Instant::now());
        let arrival = Arrival { reader: self, serial, began, crowded_out: CancellationToken::new() };
        while rest.limit() > 0 {
            if message.len() == message.capacity() {
                let more = message.len().max(FIRST_CHUNK_BYTES).min(rest.limit() as usize);
                message.try_reserve_exact(more).map_err(|error| Reason::QueuedBytes.because(error))?;
            }
            let read = arrival.crowded_out.run_until_cancelled(unless_stalled(rest.read_buf(&mut message))).await;
            match read.ok_or_else(|| self.crowding())?? {
                0 => return Err(Interruption::CallerLeft),
                _ => arrival.holds(message.len(), is_post(&message[..message.len().min(FIRST_CHUNK_BYTES)])),
            }
            on_bytes();
        }
        Ok(message)
    }

    fn crowding(&self) -> Refusal {
        let mib = self.max_arriving_bytes >> 20;
        Reason::QueuedBytes.because(format!("more than {mib} MiB of requests are arriving (daemon.max_queued_size)"))
    }
}

impl Arrival<'_> {
    fn holds(&self, bytes: usize, is_post: bool) {
        let (mut arrivals, now) = (self.reader.arrivals.lock().expect("holders do not panic"), Instant::now());
        let spared_until = is_post.then_some(self.began + STALL_TIME);
        arrivals.insert(self.serial, Holding { bytes, spared_until, crowded_out: self.crowded_out.clone() });
        while arrivals.values().map(|holding| holding.bytes).sum::<usize>() > self.reader.max_arriving_bytes {
            let loser =
                arrivals.iter().min_by_key(|(_, holding)| holding.spared_until > Some(now)).map(|(&serial, _)| serial);
            loser.and_then(|serial| arrivals.remove(&serial)).inspect(|holding| holding.crowded_out.cancel());
        }
    }
}

impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        self.reader.arrivals.lock().expect("holders do not panic").remove(&self.serial);
    }
}

/// For reading or writing that the caller must not hold up.
pub async fn unless_stalled<T>(work: impl Future<Output = std::io::Result<T>>) -> Result<T, Interruption> {
    let mut work = std::pin::pin!(work);
    for patience in [STALL_TIME, SECOND_LOOK] {
        if let Ok(outcome) = tokio::time::timeout(patience, &mut work).await {
            return Ok(outcome?);
        }
    }
    Err(Refusal::stalled().into())
}

/// Reads past a message that is refused.
pub async fn discard(rest: &mut Take<impl AsyncRead + Unpin>) -> Result<(), Interruption> {
    let mut chunk = vec![0; FIRST_CHUNK_BYTES];
    while rest.limit() > 0 {
        if unless_stalled(rest.read(&mut chunk)).await? == 0 {
            return Err(Interruption::CallerLeft);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use futures::poll;
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_claim_costs_nothing_and_the_oldest_unfinished_message_loses_its_room() {
        let reader = MessageReader::new(1 << 30, 100);
        let (mut sender, half_sent) = tokio::io::duplex(100);
        sender.write_all(&[1; 60]).await.unwrap();
        let mut half_sent = half_sent.take(1 << 30);
        let mut stalled = std::pin::pin!(reader.read_rest(Vec::new(), &mut half_sent, |_| false, || ()));
        let whole =
            async |len: u64| reader.read_rest(Vec::new(), &mut tokio::io::repeat(2).take(len), |_| false, || ()).await;
        assert!(poll!(&mut stalled).is_pending());
        assert_eq!(whole(40).await.unwrap(), [2; 40]);
        assert!(poll!(&mut stalled).is_pending());
        assert_eq!(whole(100).await.unwrap(), [2; 100]);
        assert!(matches!(stalled.await, Err(Interruption::Refused(Refusal { reason: Reason::QueuedBytes, .. }))));
        assert!(reader.arrivals.lock().unwrap().is_empty());
    }

    #[tokio::test]
    async fn sealing_does_not_crowd_out_an_older_post() {
        let reader = MessageReader::new(1 << 30, 100);
        let [(mut post_sender, post), (mut sealing_sender, sealing)] = [(); 2].map(|()| tokio::io::duplex(100));
        let (mut post, mut sealing) = (post.take(61), sealing.take(61));
        let mut post = std::pin::pin!(reader.read_rest(Vec::new(), &mut post, |_| true, || ()));
        post_sender.write_all(&[1; 60]).await.unwrap();
        assert!(poll!(&mut post).is_pending());
        sealing_sender.write_all(&[2; 60]).await.unwrap();
        assert!(reader.read_rest(Vec::new(), &mut sealing, |_| false, || ()).await.is_err());
        post_sender.write_all(&[1]).await.unwrap();
        assert_eq!(post.await.unwrap(), [1; 61]);
    }
}
