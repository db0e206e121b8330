//! Lets callers in, and tells the protocols apart by the first byte.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_rustls::TlsAcceptor;

use super::connections::{Connection, Connections};
use super::listener::{Accepted, Listener};
use super::message_reader::{MessageReader, unless_stalled};
use super::refusal::{Interruption, Reason, RefusalCounts};
use super::{Stream, cuzk, native};
use crate::engine::{Caller, Engine, Proof, Receipt};
use crate::failure::Failure;
use crate::filecoin::Request;

/// For calls that stand for no job.
const SPARE_CALLS: usize = 64;

pub struct Access {
    /// Who may use a Unix socket, besides root and the daemon's own user. Empty leaves it to the file's mode.
    pub users: Vec<u32>,
    /// For TCP.
    pub tls: Option<TlsAcceptor>,
    pub max_connections: usize,
    /// After which a connection without calls is closed.
    pub idle_time: Duration,
}

impl Default for Access {
    fn default() -> Self {
        Self { users: Vec::new(), tls: None, max_connections: 256, idle_time: Duration::from_secs(600) }
    }
}

impl Access {
    pub fn allows(&self, user: u32, daemons_user: u32) -> bool {
        self.users.is_empty() || self.users.contains(&user) || user == 0 || user == daemons_user
    }
}

pub struct Server {
    pub(super) engine: Arc<Engine>,
    pub(super) access: Access,
    pub(super) connections: Connections,
    pub(super) reader: MessageReader,
    pub(super) refusals: RefusalCounts,
}

impl Server {
    pub fn new(engine: Arc<Engine>, access: Access) -> Arc<Self> {
        let (settings, connections) = (engine.settings(), Connections::new(access.max_connections));
        let reader = MessageReader::new(settings.max_request_bytes, settings.max_queued_bytes);
        Arc::new(Self { engine, access, connections, reader, refusals: RefusalCounts::default() })
    }

    /// On one connection, which may carry every job.
    pub(super) fn max_calls(&self) -> usize {
        2 * self.engine.settings().max_jobs + SPARE_CALLS
    }

    pub(super) async fn prove(
        &self,
        connection: &Connection,
        caller: Caller,
        request: Request,
    ) -> Result<Proof, Failure> {
        self.engine
            .prove(caller, request)
            .await
            .inspect_err(|error| self.refusals.record_unadmitted(&connection.caller, error))
    }

    pub(super) fn submit(&self, connection: &Connection, caller: Caller, request: Request) -> Result<Receipt, Failure> {
        self.engine
            .submit(caller, request)
            .inspect_err(|error| self.refusals.record_unadmitted(&connection.caller, error))
    }

    /// In both protocols, zero means no limit.
    pub(super) async fn wait(&self, job_id: &str, timeout_ms: u64) -> Result<Option<Proof>, Failure> {
        self.engine.wait(job_id, (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms))).await
    }

    pub async fn serve(self: Arc<Self>, listener: Listener) -> Infallible {
        loop {
            let Accepted { stream, name, user } = listener.accept().await;
            if user.is_some_and(|user| !self.access.allows(user, nix::unistd::geteuid().as_raw())) {
                self.refusals.record(&name, &Reason::User.because("the user is not in daemon.allowed_users"));
                continue;
            }
            let tls = self.access.tls.clone().filter(|_| user.is_none());
            self.spawn_connection(&self.connections, &name, "daemon.max_connections", |connection| {
                self.clone().serve_connection(connection, stream, tls)
            })
            .await;
        }
    }

    /// Starts a connection's `serve`, if there is a connection for it.
    pub(super) async fn spawn_connection<Serving>(
        self: &Arc<Self>,
        connections: &Connections,
        caller: &str,
        setting: &str,
        serve: impl FnOnce(Arc<Connection>) -> Serving,
    ) where
        Serving: Future<Output = Result<(), Interruption>> + Send + 'static,
    {
        let full = format!("there are {} connections ({setting})", connections.limit);
        let Some(connection) = connections.take(caller).await else {
            return self.refusals.record(caller, &Reason::Connections.because(format!("{full}, and all have calls")));
        };
        let (server, serve) = (self.clone(), serve(connection.clone()));
        tokio::spawn(async move {
            let displaced = || Err(Reason::Connections.because(format!("{full}, and this one is the idlest")).into());
            let ending = connection.displaced.run_until_cancelled(serve).await.unwrap_or_else(displaced);
            if let Err(Interruption::Refused(refusal)) = ending {
                server.refusals.record(&connection.caller, &refusal);
            }
        });
    }

    async fn serve_connection(
        self: Arc<Self>,
        connection: Arc<Connection>,
        mut stream: Stream,
        tls: Option<TlsAcceptor>,
    ) -> Result<(), Interruption> {
        if let Some(tls) = tls {
            stream = match unless_stalled(async { Ok(tls.accept(stream).await) }).await? {
                Ok(secured) => Box::new(secured),
                Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Ok(()),
                Err(error) => return Err(Reason::Tls.because(error).into()),
            };
        }
        let mut stream = BufReader::new(stream);
        match unless_stalled(stream.fill_buf()).await?.first() {
            None => Ok(()),
            Some(b'P') => cuzk::serve(self, connection, Box::new(stream)).await,
            Some(_) => native::serve(self, connection, Box::new(stream)).await,
        }
    }
}
