//! Admits connections, and tells the two protocols apart by a connection's first byte.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use nix::unistd::{Uid, geteuid};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::connections::{Connection, Connections};
use super::listener::{Listener, Peer};
use super::message_reader::{check_length, unless_stalled};
use super::refusal::{Interruption, Reason, Refusal, RefusalCounts};
use super::socket::Socket;
use super::uploads::SenderLines;
use super::{STALL_TIME, Stream, cuzk, native};
use crate::engine::status::{Configuration, Status};
use crate::engine::{Engine, Urgency};

/// The calls in flight that a connection may have besides one for each job, such as those for the status.
const SPARE_CALLS: usize = 64;
/// A job may have a connection to itself. So the connections are shared equally: among the urgencies, and the callers that have no job.
const CONNECTION_SHARES: usize = Urgency::ALL.len() + 1;

/// Who may connect, and the limits on connections.
pub struct Access {
    pub users: AllowedUsers,
    /// Secures the TCP listeners. A Unix socket never uses it.
    pub tls: Option<TlsAcceptor>,
    pub max_connections: usize,
    /// For the HTTP listener.
    pub max_http_connections: usize,
    /// A connection that has had no call for this long is closed.
    pub idle_time: Duration,
}

impl Default for Access {
    fn default() -> Self {
        Self {
            users: AllowedUsers::Any,
            tls: None,
            max_connections: 512,
            max_http_connections: 64,
            idle_time: Duration::from_secs(600),
        }
    }
}

impl Access {
    /// How many connections there must be for each urgency to have this many places in the queue.
    pub fn connections_for(places: usize) -> usize {
        places * CONNECTION_SHARES
    }

    /// The most places that each urgency can have, if jobs are never to hold all the connections.
    pub fn places(&self) -> usize {
        self.max_connections / CONNECTION_SHARES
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
    access: RwLock<Arc<Access>>,
    configuration: RwLock<Configuration>,
    pub(super) has_status_page: AtomicBool,
    pub(super) connections: Connections,
    pub(super) sender_lines: SenderLines,
    pub(super) exiting: CancellationToken,
    pub(super) refusals: RefusalCounts,
    /// Counts the lines that the log has dropped, for the metrics.
    pub(super) dropped_log_lines: Box<dyn Fn() -> usize + Send + Sync>,
}

impl Server {
    pub fn new(
        engine: Arc<Engine>,
        access: Access,
        dropped_log_lines: impl Fn() -> usize + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            engine,
            connections: Connections::new(access.max_connections),
            access: RwLock::new(Arc::new(access)),
            configuration: RwLock::default(),
            has_status_page: false.into(),
            sender_lines: SenderLines::default(),
            exiting: CancellationToken::new(),
            refusals: RefusalCounts::default(),
            dropped_log_lines: Box::new(dropped_log_lines),
        })
    }

    /// It applies to new connections. The limits on the number of connections stay as they were.
    pub fn set_access(&self, access: Access) {
        *self.access.write().expect("holders do not panic") = Arc::new(access);
    }

    /// It is only shown in the status.
    pub fn set_configuration(&self, configuration: Configuration) {
        *self.configuration.write().expect("holders do not panic") = configuration;
    }

    pub(super) fn status(&self) -> Status {
        let configuration = self.configuration.read().expect("holders do not panic").clone();
        Status { configuration, has_status_page: self.has_status_page.load(Relaxed), ..self.engine.status() }
    }

    pub(super) fn access(&self) -> Arc<Access> {
        self.access.read().expect("holders do not panic").clone()
    }

    pub(super) fn check_request_length(&self, length: usize) -> Result<(), Refusal> {
        check_length(length, self.engine.settings().max_request_bytes, "daemon.max_request_size")
    }

    /// The limit on calls in flight on one connection, which may carry all the sealing jobs and all the PoSts.
    pub(super) fn max_calls(&self) -> usize {
        Urgency::ALL.len() * self.engine.settings().max_jobs + SPARE_CALLS
    }

    /// Returns once every call that has begun has its answer written, or has lost its caller. The engine must have
    /// stopped, so that only callers can hold this up: by not reading, or by keeping an HTTP/2 window shut.
    pub async fn finish_calls(&self) {
        self.exiting.cancel();
        if tokio::time::timeout(STALL_TIME, self.connections.until_answered()).await.is_err() {
            tracing::warn!("a caller has not read its answer in {STALL_TIME:?}");
        }
    }

    /// A socket whose file has gone is made again, unless the daemon is stopping and a successor may want its place. It
    /// returns only if that fails, as when another daemon listens there.
    pub async fn serve(self: Arc<Self>, mut listener: Listener) -> anyhow::Error {
        let mut looks = tokio::time::interval(self.engine.settings().watch_period);
        loop {
            let (socket, peer) = tokio::select! {
                accepted = listener.accept() => accepted,
                _ = looks.tick() => {
                    if listener.is_unreachable() && !self.engine.is_stopping() {
                        tracing::warn!("{} has been deleted or replaced, and is made again", listener.address);
                        match Listener::bind(&listener.address).await {
                            Ok(again) => listener = again,
                            Err(error) => return error,
                        }
                    }
                    continue;
                }
            };
            let access = self.access();
            let (peer, tls) = match (peer, access.tls.clone()) {
                (Peer::Tcp(address), Some(tls)) => (Peer::Tls(address), Some(tls)),
                (Peer::Unix { user, .. }, _) if !access.users.includes(user, geteuid().as_raw()) => {
                    self.refusals.record(peer, &Reason::User.because("the user is not in daemon.allowed_users"));
                    continue;
                }
                _ => (peer, None),
            };
            self.spawn_connection(&self.connections, peer, "daemon.max_connections, ulimit -n", |connection| {
                self.clone().serve_connection(connection, socket, tls)
            })
            .await;
        }
    }

    /// Runs `serve` as a task, until it ends or a newcomer needs its room. `limit_name` names that limit in the log.
    pub(super) async fn spawn_connection<Serving>(
        self: &Arc<Self>,
        connections: &Connections,
        peer: Peer,
        limit_name: &'static str,
        serve: impl FnOnce(Arc<Connection>) -> Serving,
    ) where
        Serving: Future<Output = Result<(), Interruption>> + Send + 'static,
    {
        let connection = connections.admit(peer).await;
        let limit = connections.limit;
        let server = self.clone();
        let serving = serve(connection.clone());
        tokio::spawn(async move {
            let ending = connection.must_close.run_until_cancelled(serving).await.unwrap_or_else(|| {
                let detail = format!("there are {limit} connections ({limit_name}), and this one is the idlest");
                Err(Reason::Connections.because(detail).into())
            });
            if let Err(Interruption::Refused(refusal)) = ending {
                server.refusals.record(peer, &refusal);
            }
        });
    }

    async fn serve_connection(
        self: Arc<Self>,
        connection: Arc<Connection>,
        socket: Socket,
        tls: Option<TlsAcceptor>,
    ) -> Result<(), Interruption> {
        let mut stream: Stream = Box::new(socket.clone());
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
            Some(_) => native::serve(self, connection, socket, Box::new(stream)).await,
        }
    }
}
