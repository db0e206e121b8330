//! Makes a gRPC call last until its answer has been written, which hyper does not report.
//!
//! hyper drops an answer's body once it has queued all of it, and polling the connection writes the queue. So the answer
//! is written after the next poll in which no write has blocked.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use futures::future::poll_fn;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{mpsc, watch};

use crate::rpc::Stream;
use crate::rpc::connections::CallGuard;
use crate::rpc::message_reader::unless_stalled;
use crate::rpc::refusal::Interruption;

/// The calls of one connection whose answers are queued.
pub struct Unwritten {
    queued: mpsc::UnboundedReceiver<CallGuard>,
    held: Vec<CallGuard>,
    is_blocked: watch::Receiver<bool>,
}

/// Where the calls of one connection go once their answers are queued.
pub struct Outbox(mpsc::UnboundedSender<CallGuard>);

/// A call whose answer is not queued yet. The answer's body must own it.
pub struct Answering {
    call: Option<CallGuard>,
    outbox: mpsc::UnboundedSender<CallGuard>,
}

/// A stream that says whether its last write has blocked.
pub struct WatchedStream {
    stream: Stream,
    is_blocked: watch::Sender<bool>,
}

pub fn track(stream: Stream) -> (WatchedStream, Outbox, Unwritten) {
    let (outbox, queued) = mpsc::unbounded_channel();
    let watched = WatchedStream { stream, is_blocked: watch::Sender::new(false) };
    let unwritten = Unwritten { queued, held: Vec::new(), is_blocked: watched.is_blocked.subscribe() };
    (watched, Outbox(outbox), unwritten)
}

impl Unwritten {
    /// Runs hyper's connection, and ends each call whose answer it has written. This may be dropped and called again.
    pub async fn drive<T>(&mut self, http: impl Future<Output = T>) -> T {
        let mut http = pin!(http);
        poll_fn(|context| {
            while let Poll::Ready(Some(call)) = self.queued.poll_recv(context) {
                self.held.push(call);
            }
            let ending = http.as_mut().poll(context);
            if !*self.is_blocked.borrow() {
                self.held.clear();
            }
            ending
        })
        .await
    }

    /// Fails once the caller has stopped reading for too long, and never succeeds.
    pub fn until_stalled(&self) -> impl Future<Output = Result<(), Interruption>> + use<> {
        let mut is_blocked = self.is_blocked.clone();
        async move {
            loop {
                is_blocked.wait_for(|&is_blocked| is_blocked).await.map_err(io::Error::other)?;
                unless_stalled(async { is_blocked.changed().await.map_err(io::Error::other) }).await?;
            }
        }
    }
}

impl Outbox {
    pub fn answering(&self, call: CallGuard) -> Answering {
        Answering { call: Some(call), outbox: self.0.clone() }
    }
}

impl Drop for Answering {
    fn drop(&mut self) {
        // If the connection has ended, so does the call.
        drop(self.call.take().map(|call| self.outbox.send(call)));
    }
}

impl WatchedStream {
    fn noting<T>(&self, write: Poll<T>) -> Poll<T> {
        self.is_blocked.send_if_modified(|was| std::mem::replace(was, write.is_pending()) != write.is_pending());
        write
    }
}

impl AsyncRead for WatchedStream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for WatchedStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.noting(write)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let flush = Pin::new(&mut self.stream).poll_flush(context);
        self.noting(flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::rpc::connections::Connections;
    use crate::rpc::listener::Peer;
    use crate::rpc::refusal::{Reason, Refusal};

    #[tokio::test(start_paused = true)]
    async fn a_call_lasts_while_its_answer_is_blocked_and_a_caller_that_never_reads_has_stalled() {
        let connections = Connections::new(1);
        let connection = connections.admit(Peer::Unix { user: 0, process: 0 }).await;
        let is_answered = || connections.until_answered().now_or_never().is_some();
        let (mut caller, stream) = tokio::io::duplex(1);
        let (mut stream, outbox, mut unwritten) = track(Box::new(stream));
        let mut writing = pin!(stream.write_all(b"ab"));

        drop(outbox.answering(connection.begin_call()));
        assert!(unwritten.drive(&mut writing).now_or_never().is_none() && !is_answered());
        let ending = unwritten.until_stalled().await;
        assert!(matches!(ending, Err(Interruption::Refused(Refusal { reason: Reason::Stalled, .. }))));

        caller.read_u8().await.unwrap();
        unwritten.drive(&mut writing).await.unwrap();
        assert!(is_answered());
    }
}
