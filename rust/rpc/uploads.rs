//! When a request's bytes are taken from its socket. A request that must wait is not refused: it is left unread, and
//! the transport's flow control holds its sender back.
//!
//! A sender has one upload of each kind read at a time, and the others hold no memory. So however many requests a slow
//! sender has begun, it holds the memory of one, until that one's deadline.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::io::AsyncRead;
use tokio::sync::OwnedMutexGuard;

use super::Server;
use super::listener::Peer;
use super::message_reader::Arriving;
use super::refusal::{Interruption, Refusal};
use crate::engine::Upload;
use crate::filecoin::{CircuitId, Kind};

type Line = tokio::sync::Mutex<()>;

/// The uploads that wait for an earlier one of their own sender.
#[derive(Default)]
pub struct SenderLines(Mutex<BTreeMap<(Peer, Kind), Weak<Line>>>);

impl SenderLines {
    async fn take_turn(&self, peer: Peer, kind: Kind) -> OwnedMutexGuard<()> {
        self.line(peer, kind).lock_owned().await
    }

    fn line(&self, peer: Peer, kind: Kind) -> Arc<Line> {
        let mut lines = self.0.lock().expect("holders do not panic");
        lines.retain(|_, line| line.strong_count() > 0);
        let entry = lines.entry((peer.sender(), kind)).or_default();
        let line = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&line);
        line
    }
}

/// What a request's first bytes say of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Announcement {
    /// A request that names none waits as sealing does.
    pub kind: Option<Kind>,
    pub circuit: Option<CircuitId>,
    /// Its size once it is decompressed, or zero.
    pub plain_bytes: usize,
}

impl Server {
    /// Reads the rest of a request.
    /// Nothing reads the socket while the request waits, so only `hang_up` can say that its caller has gone.
    pub(super) async fn receive(
        &self,
        peer: Peer,
        Announcement { kind, circuit, plain_bytes }: Announcement,
        message: &mut Arriving<impl AsyncRead + Unpin>,
        hang_up: impl Future<Output = ()>,
    ) -> Result<Upload, Interruption> {
        let bytes = message.len().max(plain_bytes);
        let mut upload = self.engine.begin_upload(kind.unwrap_or(Kind::PoRep), bytes).map_err(Refusal::from)?;
        if let Some(circuit) = circuit
            && let Err(failure) = upload.require_files(circuit).await
        {
            self.engine.fail_unread(upload, peer.sender().to_string(), failure.clone());
            return Err(Refusal::from(failure).into());
        }
        let waiting = async {
            let turn = upload.unless_given_up(self.sender_lines.take_turn(peer, upload.kind())).await?;
            upload.reserve().await.map(|()| turn)
        };
        let _turn = tokio::select! {
            biased;
            turn = waiting => turn.map_err(Refusal::from)?,
            () = hang_up => return Err(Interruption::CallerLeft),
        };
        upload.unless_given_up(message.finish()).await.map_err(Refusal::from)??;
        Ok(upload)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn an_upload_waits_only_for_those_of_its_own_host_and_kind() {
        let lines = SenderLines::default();
        let turn = |address: &str, kind| lines.take_turn(Peer::Tcp(address.parse().unwrap()), kind).now_or_never();
        let first = turn("192.0.2.1:1", Kind::WindowPoSt).unwrap();
        assert!(turn("192.0.2.1:2", Kind::WindowPoSt).is_none());
        assert!(turn("192.0.2.1:2", Kind::WinningPoSt).is_some() && turn("192.0.2.2:1", Kind::WindowPoSt).is_some());
        drop(first);
        assert!(turn("192.0.2.1:2", Kind::WindowPoSt).is_some());
        assert_eq!(lines.0.lock().unwrap().len(), 1);
    }
}
