//! Reads messages in. Memory goes by the bytes that have come, never by the length that is claimed.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::io::{AsyncRead, AsyncReadExt, Take};
use tokio_util::sync::CancellationToken;

use super::STALL_TIME;
use super::refusal::{Interruption, Reason, Refusal};

const FIRST_CHUNK_BYTES: usize = 16 << 10;

pub struct Intake {
    max_message_bytes: usize,
    /// For all unfinished messages together. Past it the oldest lose, since a sound one takes a moment.
    max_arriving_bytes: usize,
    serials: AtomicU64,
    /// By age: the bytes so far, and the signal to give up.
    arrivals: Mutex<BTreeMap<u64, (usize, CancellationToken)>>,
}

struct Arrival<'a> {
    intake: &'a Intake,
    serial: u64,
    crowded_out: CancellationToken,
}

impl Intake {
    pub fn new(max_message_bytes: usize, max_arriving_bytes: usize) -> Self {
        Self { max_message_bytes, max_arriving_bytes, serials: AtomicU64::new(0), arrivals: Mutex::default() }
    }

    pub fn admit(&self, length: usize) -> Result<(), Refusal> {
        let limit = self.max_message_bytes;
        let detail =
            || format!("the request has {length} bytes, and the daemon takes {limit} (daemon.max_request_size)");
        if length <= limit { Ok(()) } else { Err(Reason::TooLong.because(detail())) }
    }

    /// Adds all that is left of `rest` to `message`, and calls `heard` as it comes.
    pub async fn gather(
        &self,
        mut message: Vec<u8>,
        rest: &mut Take<impl AsyncRead + Unpin>,
        heard: impl Fn(),
    ) -> Result<Vec<u8>, Interruption> {
        let serial = self.serials.fetch_add(1, Ordering::Relaxed);
        let arrival = Arrival { intake: self, serial, crowded_out: CancellationToken::new() };
        while rest.limit() > 0 {
            if message.len() == message.capacity() {
                message.reserve_exact(message.len().max(FIRST_CHUNK_BYTES).min(rest.limit() as usize));
            }
            let read = arrival.crowded_out.run_until_cancelled(promptly(rest.read_buf(&mut message))).await;
            match read.ok_or_else(|| self.crowding())?? {
                0 => return Err(Interruption::CallerLeft),
                _ => arrival.holds(message.len()),
            }
            heard();
        }
        Ok(message)
    }

    fn crowding(&self) -> Refusal {
        let mib = self.max_arriving_bytes >> 20;
        Reason::QueuedBytes.because(format!("more than {mib} MiB of requests are arriving (daemon.max_queued_size)"))
    }
}

impl Arrival<'_> {
    fn holds(&self, bytes: usize) {
        let mut arrivals = self.intake.arrivals.lock().expect("holders do not panic");
        arrivals.insert(self.serial, (bytes, self.crowded_out.clone()));
        while arrivals.values().map(|(bytes, _)| bytes).sum::<usize>() > self.intake.max_arriving_bytes {
            arrivals.pop_first().inspect(|(_, (_, crowded_out))| crowded_out.cancel());
        }
    }
}

impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        self.intake.arrivals.lock().expect("holders do not panic").remove(&self.serial);
    }
}

/// For reading or writing that the caller must not hold up.
pub async fn promptly<T>(work: impl Future<Output = std::io::Result<T>>) -> Result<T, Interruption> {
    Ok(tokio::time::timeout(STALL_TIME, work).await.map_err(|_| Refusal::stalled())??)
}

/// Reads past a message that is refused.
pub async fn discard(rest: &mut Take<impl AsyncRead + Unpin>) -> Result<(), Interruption> {
    let mut chunk = vec![0; FIRST_CHUNK_BYTES];
    while rest.limit() > 0 {
        if promptly(rest.read(&mut chunk)).await? == 0 {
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
        let intake = Intake::new(1 << 30, 100);
        let (mut sender, half_sent) = tokio::io::duplex(100);
        sender.write_all(&[1; 60]).await.unwrap();
        let mut half_sent = half_sent.take(1 << 30);
        let mut stalled = std::pin::pin!(intake.gather(Vec::new(), &mut half_sent, || ()));
        let whole = async |len: u64| intake.gather(Vec::new(), &mut tokio::io::repeat(2).take(len), || ()).await;
        assert!(poll!(&mut stalled).is_pending());
        assert_eq!(whole(40).await.unwrap(), [2; 40]);
        assert!(poll!(&mut stalled).is_pending());
        assert_eq!(whole(100).await.unwrap(), [2; 100]);
        assert!(matches!(stalled.await, Err(Interruption::Refused(Refusal { reason: Reason::QueuedBytes, .. }))));
        assert!(intake.arrivals.lock().unwrap().is_empty());
    }
}
