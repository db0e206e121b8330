//! Lets callers in, and tells the protocols apart by the first byte.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_rustls::TlsAcceptor;

use super::intake::{Intake, promptly};
use super::listener::{Listener, Visitor};
use super::refusal::{Interruption, Reason, Tally};
use super::seats::{Seat, Seats};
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
    pub(super) seats: Seats,
    pub(super) intake: Intake,
    pub(super) refusals: Tally,
}

impl Server {
    pub fn new(engine: Arc<Engine>, access: Access) -> Arc<Self> {
        let (settings, seats) = (engine.settings(), Seats::new(access.max_connections));
        let intake = Intake::new(settings.max_request_bytes, settings.max_queued_bytes);
        Arc::new(Self { engine, access, seats, intake, refusals: Tally::default() })
    }

    /// On one connection, which may carry every job.
    pub(super) fn max_calls(&self) -> usize {
        2 * self.engine.settings().max_jobs + SPARE_CALLS
    }

    pub(super) async fn prove(&self, seat: &Seat, caller: Caller, request: Request) -> Result<Proof, Failure> {
        self.engine
            .prove(caller, request)
            .await
            .inspect_err(|error| self.refusals.record_unadmitted(&seat.caller, error))
    }

    pub(super) fn submit(&self, seat: &Seat, caller: Caller, request: Request) -> Result<Receipt, Failure> {
        self.engine.submit(caller, request).inspect_err(|error| self.refusals.record_unadmitted(&seat.caller, error))
    }

    /// In both protocols, zero means no limit.
    pub(super) async fn wait(&self, job_id: &str, timeout_ms: u64) -> Result<Option<Proof>, Failure> {
        self.engine.wait(job_id, (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms))).await
    }

    pub async fn serve(self: Arc<Self>, listener: Listener) -> Infallible {
        loop {
            let Visitor { stream, name, user } = listener.accept().await;
            if user.is_some_and(|user| !self.access.allows(user, nix::unistd::geteuid().as_raw())) {
                self.refusals.record(&name, &Reason::User.because("the user is not in daemon.allowed_users"));
                continue;
            }
            let tls = self.access.tls.clone().filter(|_| user.is_none());
            self.host(&self.seats, &name, "daemon.max_connections", |seat| self.clone().talk(seat, stream, tls)).await;
        }
    }

    /// Starts a connection's `talk`, if there is a seat for it.
    pub(super) async fn host<Talk>(
        self: &Arc<Self>,
        seats: &Seats,
        caller: &str,
        setting: &str,
        talk: impl FnOnce(Arc<Seat>) -> Talk,
    ) where
        Talk: Future<Output = Result<(), Interruption>> + Send + 'static,
    {
        let full = format!("there are {} connections ({setting})", seats.limit);
        let Some(seat) = seats.take(caller).await else {
            return self.refusals.record(caller, &Reason::Connections.because(format!("{full}, and all have calls")));
        };
        let (server, talk) = (self.clone(), talk(seat.clone()));
        tokio::spawn(async move {
            let displaced = || Err(Reason::Connections.because(format!("{full}, and this one is the idlest")).into());
            let ending = seat.displaced.run_until_cancelled(talk).await.unwrap_or_else(displaced);
            if let Err(Interruption::Refused(refusal)) = ending {
                server.refusals.record(&seat.caller, &refusal);
            }
        });
    }

    async fn talk(
        self: Arc<Self>,
        seat: Arc<Seat>,
        mut stream: Stream,
        tls: Option<TlsAcceptor>,
    ) -> Result<(), Interruption> {
        if let Some(tls) = tls {
            stream = match promptly(async { Ok(tls.accept(stream).await) }).await? {
                Ok(secured) => Box::new(secured),
                Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Ok(()),
                Err(error) => return Err(Reason::Tls.because(error).into()),
            };
        }
        let mut stream = BufReader::new(stream);
        match promptly(stream.fill_buf()).await?.first() {
            None => Ok(()),
            Some(b'P') => cuzk::serve(self, seat, Box::new(stream)).await,
            Some(_) => native::serve(self, seat, Box::new(stream)).await,
        }
    }
}
