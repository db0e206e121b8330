//! The limit on connections. Those that are idle give way, so they cannot lock a real caller out.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::refusal::Refusal;

/// A connection that has made a call ranks as if heard this much later, so one that polls outlasts any flood.
const SENIORITY: Duration = Duration::from_secs(5);
const VACATING_TIME: Duration = Duration::from_secs(1);

pub struct Connections {
    pub limit: usize,
    free: Arc<Semaphore>,
    taken: Mutex<Vec<Weak<Connection>>>,
}

pub struct Connection {
    /// Who is there, for the log.
    pub caller: String,
    /// The connection must end at once when this fires.
    pub displaced: CancellationToken,
    usage: Mutex<Usage>,
    _permit: OwnedSemaphorePermit,
}

struct Usage {
    calls: usize,
    has_called: bool,
    last_active: Instant,
}

/// Keeps its connection until it is dropped.
pub struct CallGuard(Arc<Connection>);

impl Connections {
    pub fn new(limit: usize) -> Self {
        Self { limit, free: Arc::new(Semaphore::new(limit)), taken: Mutex::default() }
    }

    pub fn count(&self) -> usize {
        self.limit - self.free.available_permits()
    }

    /// `None` if every connection has a call under way.
    pub async fn take(&self, caller: &str) -> Option<Arc<Connection>> {
        if self.free.available_permits() == 0 {
            self.displace_the_idlest()?;
        }
        let _permit = timeout(VACATING_TIME, self.free.clone().acquire_owned()).await.ok()?.ok()?;
        let usage = Mutex::new(Usage { calls: 0, has_called: false, last_active: Instant::now() });
        let connection =
            Arc::new(Connection { caller: caller.into(), displaced: CancellationToken::new(), usage, _permit });
        let mut taken = self.taken.lock().expect("holders do not panic");
        taken.retain(|connection| connection.strong_count() > 0);
        taken.push(Arc::downgrade(&connection));
        Some(connection)
    }

    fn displace_the_idlest(&self) -> Option<()> {
        let ranked = |connection: Arc<Connection>| {
            let Usage { calls, has_called, last_active } = *connection.usage();
            let rank = last_active + SENIORITY * u32::from(has_called);
            (calls == 0 && !connection.displaced.is_cancelled()).then_some((rank, connection))
        };
        let taken = self.taken.lock().expect("holders do not panic");
        let (_, idlest) = taken.iter().filter_map(Weak::upgrade).filter_map(ranked).min_by_key(|&(rank, _)| rank)?;
        idlest.displaced.cancel();
        Some(())
    }
}

impl Connection {
    pub fn mark_active(&self) {
        self.usage().last_active = Instant::now();
    }

    pub fn begin_call(self: &Arc<Self>) -> CallGuard {
        let mut usage = self.usage();
        (usage.calls, usage.has_called) = (usage.calls + 1, true);
        CallGuard(self.clone())
    }

    /// Ends once it has had no call, and sent nothing, for this long. Before its first call it has `first` instead.
    pub async fn until_idle(&self, time: Duration, first: Duration) -> Result<(), Refusal> {
        loop {
            let Usage { calls, has_called, last_active } = *self.usage();
            let deadline = if calls > 0 { Instant::now() } else { last_active } + if has_called { time } else { first };
            if deadline <= Instant::now() {
                return if has_called { Ok(()) } else { Err(Refusal::stalled()) };
            }
            // Its first call may shorten the time.
            sleep_until(deadline.min(Instant::now() + time)).await;
        }
    }

    fn usage(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock().expect("holders do not panic")
    }
}

impl Drop for CallGuard {
    fn drop(&mut self) {
        let mut usage = self.0.usage();
        (usage.calls, usage.last_active) = (usage.calls - 1, Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As a connection does: it holds the connection until that is displaced.
    async fn sit(connections: &Connections) -> Option<Weak<Connection>> {
        let connection = connections.take("").await?;
        let held = Arc::downgrade(&connection);
        tokio::spawn(async move { connection.displaced.cancelled().await });
        Some(held)
    }

    #[tokio::test]
    async fn the_silent_give_way_before_a_recent_caller_and_a_call_never_does() {
        let connections = Connections::new(3);
        let (busy, recent, silent) =
            (sit(&connections).await.unwrap(), sit(&connections).await.unwrap(), sit(&connections).await.unwrap());
        let call = |connection: &Weak<Connection>| connection.upgrade().unwrap().begin_call();
        let (_first, _) = (call(&busy), drop(call(&recent)));
        let newcomer = sit(&connections).await.unwrap();
        assert_eq!((silent.strong_count(), recent.strong_count(), connections.count()), (0, 1, 3));
        let _others = [call(&recent), call(&newcomer)];
        assert!(sit(&connections).await.is_none());
    }
}
