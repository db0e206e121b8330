//! Admits connections, and tells the two protocols apart by a connection's first byte.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::{Uid, geteuid};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_rustls::TlsAcceptor;

use super::connections::{Connection, Connections};
use super::listener::{Accepted, Listener, Transport};
use super::message_reader::{MessageReader, unless_stalled};
use super::refusal::{Interruption, Reason, RefusalCounts};
use super::{Stream, cuzk, native};
use crate::engine::{Caller, Engine, Proof, Receipt};
use crate::failure::Failure;
use crate::filecoin::Request;

/// The calls in flight that a connection may have besides one for each job, such as those for the status.
const SPARE_CALLS: usize = 64;

/// Who may connect, and the limits on connections.
pub struct Access {
    pub users: AllowedUsers,
    /// Secures the TCP listeners. A Unix socket never uses it.
    pub tls: Option<TlsAcceptor>,
    pub max_connections: usize,
    /// A connection that has had no call for this long is closed.
    pub idle_time: Duration,
}

impl Default for Access {
    fn default() -> Self {
        Self { users: AllowedUsers::Any, tls: None, max_connections: 256, idle_time: Duration::from_secs(600) }
    }
}

/// Who may use a Unix socket, of the users that the mode of its file lets connect.
#[derive(PartialEq, Eq)]
pub enum AllowedUsers {
    Any,
    /// These, root and the daemon's own user.
    Listed(Vec<u32>),
}

impl AllowedUsers {
    pub fn includes(&self, user: u32, daemon_user: u32) -> bool {
        match self {
            Self::Any => true,
            Self::Listed(users) => users.contains(&user) || Uid::from_raw(user).is_root() || user == daemon_user,
        }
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
        let connections = Connections::new(access.max_connections);
        let settings = engine.settings();
        let reader = MessageReader::new(settings.max_request_bytes, settings.max_queued_bytes);
        Arc::new(Self { engine, access, connections, reader, refusals: RefusalCounts::default() })
    }

    /// The limit on calls in flight on one connection, which may carry all the sealing jobs and all the PoSts.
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

    /// In both protocols, a `timeout_ms` of zero means no limit.
    pub(super) async fn wait(&self, job_id: &str, timeout_ms: u64) -> Result<Option<Proof>, Failure> {
        self.engine.wait(job_id, (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms))).await
    }

    pub async fn serve(self: Arc<Self>, listener: Listener) -> Infallible {
        loop {
            let Accepted { stream, caller, transport } = listener.accept().await;
            let tls = match transport {
                Transport::Tcp => self.access.tls.clone(),
                Transport::Unix { user } if self.access.users.includes(user, geteuid().as_raw()) => None,
                Transport::Unix { .. } => {
                    self.refusals.record(&caller, &Reason::User.because("the user is not in daemon.allowed_users"));
                    continue;
                }
            };
            self.spawn_connection(&self.connections, &caller, "daemon.max_connections", |connection| {
                self.clone().serve_connection(connection, stream, tls)
            })
            .await;
        }
    }

    /// Runs `serve` as a task, until it ends or its connection is displaced. If `connections` has no room, the caller
    /// is refused instead. `limit_name` names that limit in the log.
    pub(super) async fn spawn_connection<Serving>(
        self: &Arc<Self>,
        connections: &Connections,
        caller: &str,
        limit_name: &str,
        serve: impl FnOnce(Arc<Connection>) -> Serving,
    ) where
        Serving: Future<Output = Result<(), Interruption>> + Send + 'static,
    {
        let full = format!("there are {} connections ({limit_name})", connections.limit);
        let Some(connection) = connections.admit(caller).await else {
            return self.refusals.record(caller, &Reason::Connections.because(format!("{full}, and all have calls")));
        };
        let server = self.clone();
        let serving = serve(connection.clone());
        tokio::spawn(async move {
            let displaced = || Err(Reason::Connections.because(format!("{full}, and this one is the idlest")).into());
            let ending = connection.displaced.run_until_cancelled(serving).await.unwrap_or_else(displaced);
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
