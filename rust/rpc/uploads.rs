//! When a request's bytes are taken from its socket. A request that must wait is not refused: it is left unread, and
//! the transport's flow control holds its sender back.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncRead;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;

use super::Server;
use super::connections::{CallGuard, Connection};
use super::message_reader::Arriving;
use super::refusal::{Interruption, Reason, Refusal};
use crate::engine::{Policy, Upload, Urgency};
use crate::filecoin::Kind;

/// How many sealing requests of one gRPC connection are read at a time. More would only share the link, and so all end late.
pub const SEALING_STREAMS: usize = 2;
/// How long a PoSt's upload may pause the less urgent ones.
const PRECEDENCE_TIME: Duration = Duration::from_secs(60);

/// How a connection carries its requests.
#[derive(Clone, Copy)]
pub enum Multiplexing<'a> {
    /// Side by side, so that one can pause while another goes on. The semaphore has [`SEALING_STREAMS`] permits.
    Streams(&'a Semaphore),
    /// One after another.
    None,
}

/// What a request has been given while it arrived.
pub struct Received {
    pub upload: Upload,
    /// Keeps the connection from being closed as idle, or displaced.
    pub call: CallGuard,
}

/// For each urgency, how many requests are being read with precedence over the less urgent ones.
#[derive(Default)]
pub struct Precedence(watch::Sender<[usize; Urgency::ALL.len()]>);

impl Precedence {
    /// Has precedence for [`PRECEDENCE_TIME`] or until it is dropped, and never returns.
    async fn hold(&self, urgency: Urgency) -> std::convert::Infallible {
        struct Held<'a> {
            precedence: &'a Precedence,
            urgency: Urgency,
        }
        impl Drop for Held<'_> {
            fn drop(&mut self) {
                self.precedence.0.send_modify(|counts| counts[self.urgency as usize] -= 1);
            }
        }
        self.0.send_modify(|counts| counts[urgency as usize] += 1);
        let held = Held { precedence: self, urgency };
        sleep(PRECEDENCE_TIME).await;
        drop(held);
        std::future::pending().await
    }

    async fn until_none_above(&self, urgency: Urgency) {
        let is_clear = |counts: &[usize; _]| counts[..urgency as usize].iter().all(|&count| count == 0);
        self.0.subscribe().wait_for(is_clear).await.expect("this holds the sender");
    }
}

impl Server {
    /// Reads the rest of a request whose first bytes have named this kind. One that names none waits as sealing does.
    pub(super) async fn receive(
        &self,
        connection: &Arc<Connection>,
        kind: Option<Kind>,
        message: &mut Arriving<impl AsyncRead + Unpin>,
        multiplexing: Multiplexing<'_>,
    ) -> Result<Received, Interruption> {
        let kind = kind.unwrap_or(Kind::PoRep);
        let Policy { urgency, has_deadline, .. } = Policy::of(kind);
        // The call begins before the upload, so that any upload in the status counts against sealing's connections.
        // If both are refused, the caller gets the upload's refusal: one that hears of a stop turns to another daemon.
        let call = if has_deadline {
            Some(connection.begin_call())
        } else {
            self.connections.begin_call_with_room_for_posts(connection)
        };
        let mut upload = self.engine.begin_upload(kind, message.len()).map_err(Refusal::from)?;
        let call = call.ok_or_else(|| {
            Reason::Connections
                .because("the connections that are left are kept for PoSts (daemon.max_connections, ulimit -n)")
        })?;

        let _stream = match multiplexing {
            Multiplexing::Streams(streams) if !has_deadline => {
                Some(upload.unless_given_up(streams.acquire()).await.map_err(Refusal::from)?)
            }
            _ => None,
        };
        upload.reserve().await.map_err(Refusal::from)?;

        // A frame never pauses, since a more urgent one may be behind it.
        let turn = || async move {
            if matches!(multiplexing, Multiplexing::Streams(_)) {
                self.precedence.until_none_above(urgency).await;
            }
        };
        tokio::select! {
            biased;
            never = self.precedence.hold(urgency) => match never {},
            read = upload.unless_given_up(message.finish(turn)) => read.map_err(Refusal::from)??,
            () = upload.until_in_a_posts_way() => {
                let detail = "it is slow to arrive, and a PoSt needs its memory (memory.total_budget)";
                return Err(Reason::QueuedBytes.because(detail).into());
            }
        }
        Ok(Received { upload, call })
    }
}
