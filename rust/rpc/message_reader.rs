//! Reads messages within the limits on their size and time. A message's buffer grows with the bytes that have arrived,
//! never with the length that its sender claims.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncReadExt, Take};
use tokio_util::sync::CancellationToken;

use super::STALL_TIME;
use super::refusal::{Interruption, Reason, Refusal};

const FIRST_CHUNK_BYTES: usize = 16 << 10;
const MAX_CONTROL_BYTES: usize = 16 << 10;
/// A second wait after `STALL_TIME`. If it was the daemon that paused, this lets it see the bytes that came meanwhile.
const STALL_GRACE_TIME: Duration = Duration::from_millis(250);

/// What a message carries, which decides how long it may be.
#[derive(Clone, Copy)]
pub enum Payload {
    ProofRequest,
    /// Any other call, such as for the status or to cancel a job.
    Control,
}

/// Shared by all connections.
pub struct MessageReader {
    max_request_bytes: usize,
    /// For all partial messages together. Past this limit the oldest are refused, because an honest caller's message
    /// arrives in a moment.
    max_arriving_bytes: usize,
    next_serial: AtomicU64,
    /// By serial number, and so oldest first.
    partial_messages: Mutex<BTreeMap<u64, PartialMessage>>,
}

struct PartialMessage {
    bytes: usize,
    /// Until then a PoSt's message is refused only after all others. The protection expires, because any sender
    /// can claim a PoSt.
    protected_until: Option<Instant>,
    /// Fires when the message is refused to make room.
    refused: CancellationToken,
}

/// A message's entry in `partial_messages`, which is removed when this is dropped.
struct Registration<'a> {
    reader: &'a MessageReader,
    serial: u64,
    began: Instant,
    refused: CancellationToken,
}

impl MessageReader {
    pub fn new(max_request_bytes: usize, max_arriving_bytes: usize) -> Self {
        Self {
            max_request_bytes,
            max_arriving_bytes,
            next_serial: AtomicU64::new(0),
            partial_messages: Mutex::default(),
        }
    }

    pub fn check_length(&self, length: usize, payload: Payload) -> Result<(), Refusal> {
        let (limit, source) = match payload {
            Payload::ProofRequest => (self.max_request_bytes, "daemon.max_request_size"),
            Payload::Control => (MAX_CONTROL_BYTES, "for a call that is not for a proof"),
        };
        let detail = || format!("the request has {length} bytes, and the daemon takes {limit} ({source})");
        if length <= limit { Ok(()) } else { Err(Reason::TooLong.because(detail())) }
    }

    /// Appends all of `rest` to `message`, and calls `on_bytes` after each read. `is_post` is given the first bytes of
    /// the message, and says whether it asks for a PoSt.
    pub async fn read_rest(
        &self,
        mut message: Vec<u8>,
        rest: &mut Take<impl AsyncRead + Unpin>,
        is_post: impl Fn(&[u8]) -> bool,
        on_bytes: impl Fn(),
    ) -> Result<Vec<u8>, Interruption> {
        let serial = self.next_serial.fetch_add(1, Ordering::Relaxed);
        let registration =
            Registration { reader: self, serial, began: Instant::now(), refused: CancellationToken::new() };
        while rest.limit() > 0 {
            if message.len() == message.capacity() {
                let more = message.len().max(FIRST_CHUNK_BYTES).min(rest.limit() as usize);
                message.try_reserve_exact(more).map_err(|error| Reason::QueuedBytes.because(error))?;
            }
            let read = registration.refused.run_until_cancelled(unless_stalled(rest.read_buf(&mut message))).await;
            match read.ok_or_else(|| self.too_much_arriving())?? {
                0 => return Err(Interruption::CallerLeft),
                _ => registration.update(message.len(), is_post(&message[..message.len().min(FIRST_CHUNK_BYTES)])),
            }
            on_bytes();
        }
        Ok(message)
    }

    fn too_much_arriving(&self) -> Refusal {
        let mib = self.max_arriving_bytes >> 20;
        Reason::QueuedBytes.because(format!("more than {mib} MiB of requests are arriving (daemon.max_queued_size)"))
    }

    fn partial_messages(&self) -> MutexGuard<'_, BTreeMap<u64, PartialMessage>> {
        self.partial_messages.lock().expect("holders do not panic")
    }
}

impl Registration<'_> {
    /// Records the message's new size, and refuses messages, perhaps this one, until the rest fit the limit.
    fn update(&self, bytes: usize, is_post: bool) {
        let mut messages = self.reader.partial_messages();
        let protected_until = is_post.then_some(self.began + STALL_TIME);
        messages.insert(self.serial, PartialMessage { bytes, protected_until, refused: self.refused.clone() });
        let now = Instant::now();
        let is_protected = |message: &PartialMessage| message.protected_until.is_some_and(|until| until > now);
        while messages.values().map(|message| message.bytes).sum::<usize>() > self.reader.max_arriving_bytes {
            let (&serial, message) = messages
                .iter()
                .min_by_key(|&(serial, message)| (is_protected(message), serial))
                .expect("there are bytes, so there is a message");
            message.refused.cancel();
            messages.remove(&serial);
        }
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.reader.partial_messages().remove(&self.serial);
    }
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

/// Reads the rest of a refused message, and throws it away.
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
    async fn a_claimed_length_takes_no_memory_and_the_oldest_partial_message_is_refused_first() {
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
        assert!(reader.partial_messages().is_empty());
    }

    #[tokio::test]
    async fn a_sealing_request_is_refused_before_an_older_post() {
        let reader = MessageReader::new(1 << 30, 100);
        let (mut post_sender, post) = tokio::io::duplex(100);
        let (mut sealing_sender, sealing) = tokio::io::duplex(100);
        let mut post = post.take(61);
        let mut sealing = sealing.take(61);
        let mut post = std::pin::pin!(reader.read_rest(Vec::new(), &mut post, |_| true, || ()));
        post_sender.write_all(&[1; 60]).await.unwrap();
        assert!(poll!(&mut post).is_pending());
        sealing_sender.write_all(&[2; 60]).await.unwrap();
        assert!(reader.read_rest(Vec::new(), &mut sealing, |_| false, || ()).await.is_err());
        post_sender.write_all(&[1]).await.unwrap();
        assert_eq!(post.await.unwrap(), [1; 61]);
    }
}
