//! The calls that both protocols have and that reach other callers' work, and who may make them.

use std::time::Duration;

use super::Server;
use super::listener::Peer;
use crate::engine::Proof;
use crate::failure::Result;
use crate::filecoin::CircuitId;

impl Server {
    /// In both protocols, a `timeout_ms` of zero means no limit.
    pub(super) async fn wait(&self, peer: Peer, job_id: &str, timeout_ms: u64) -> Result<Option<Proof>> {
        self.require_reach(peer, job_id)?;
        self.engine.wait(job_id, (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms))).await
    }

    pub(super) async fn cancel(&self, peer: Peer, job_id: &str) -> Result<bool> {
        self.require_reach(peer, job_id)?;
        self.engine.cancel(job_id, &peer.to_string()).await
    }

    pub(super) async fn preload(&self, peer: Peer, circuit: CircuitId) -> Result<bool> {
        self.change_circuits(peer, self.engine.preload(circuit)).await
    }

    pub(super) async fn evict(&self, peer: Peer, circuit: CircuitId) -> Result<u64> {
        self.change_circuits(peer, self.engine.evict(circuit)).await
    }

    fn require_reach(&self, peer: Peer, job_id: &str) -> Result<()> {
        let is_allowed = !peer.is_stranger() || self.engine.sender_of(job_id)? == peer.sender().to_string();
        require!(is_allowed, UnknownJob, "that job is another host's, which a caller reaches only with daemon.tls");
        Ok(())
    }

    /// Such a call waits for no job, and so would not end when the engine stops.
    async fn change_circuits<T>(&self, peer: Peer, change: impl Future<Output = Result<T>>) -> Result<T> {
        require!(!peer.is_stranger(), Input, "another host may load or evict circuits only with daemon.tls");
        self.exiting.run_until_cancelled(change).await.unwrap_or_else(|| Err(failure!(Stopping, "the daemon exits")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Caller;
    use crate::engine::tests::{circuit, request, settings, start};
    use crate::failure::Cause;
    use crate::filecoin::Kind::WindowPoSt;
    use crate::rpc::Access;

    #[tokio::test]
    async fn over_plain_tcp_another_host_reaches_only_its_own_jobs() {
        let (engine, [card]) = start(settings(), [80]);
        card.state().blocks_tasks = Some(WindowPoSt);
        let server = Server::new(engine.clone(), Access::default(), || 0);
        let tcp = |address: &str| Peer::Tcp(address.parse().unwrap());
        let submit = || {
            let caller = Caller { sender: tcp("192.0.2.1:1").sender().to_string(), ..Caller::default() };
            engine.submit(caller, request(WindowPoSt, 1)).unwrap().job_id
        };
        let (job, other) = (submit(), tcp("192.0.2.2:1"));
        assert_eq!(server.cancel(other, &job).await.unwrap_err().cause, Cause::UnknownJob);
        assert_eq!(server.wait(other, &job, 1).await.unwrap_err().cause, Cause::UnknownJob);
        assert_eq!(server.evict(other, circuit(WindowPoSt)).await.unwrap_err().cause, Cause::Input);
        assert_eq!(server.preload(other, circuit(WindowPoSt)).await.unwrap_err().cause, Cause::Input);
        assert_eq!(server.wait(tcp("192.0.2.1:2"), &job, 1).await, Ok(None));

        let certified = Peer::Tls("192.0.2.2:1".parse().unwrap());
        for peer in [tcp("192.0.2.1:2"), tcp("127.0.0.1:1"), tcp("[::ffff:127.0.0.1]:1"), certified] {
            assert!(server.cancel(peer, &submit()).await.is_ok(), "{peer}");
        }
    }
}
