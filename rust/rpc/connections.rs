//! The limit on open connections, and the calls that keep a connection open.
//!
//! At the limit, the least recently active connection without a call is closed for the newcomer. Jobs never hold all the
//! connections, because [`super::Access::places`] leaves some over.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use tokio::sync::{Notify, OwnedRwLockReadGuard, OwnedSemaphorePermit, RwLock, Semaphore};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::listener::Peer;

/// The open connections that count against one limit.
pub struct Connections {
    pub limit: usize,
    permits: Arc<Semaphore>,
    /// A newcomer holds this until it has its permit, so the connection that it closes makes room for no other.
    open: tokio::sync::Mutex<Vec<Weak<Connection>>>,
    calls: Calls,
}

/// What the calls of all the connections share.
#[derive(Clone, Default)]
struct Calls {
    /// Each call reads it. The lock is fair, so a writer waits for just the calls that began before it.
    unanswered: Arc<RwLock<()>>,
    one_has_ended: Arc<Notify>,
}

/// The record of one connection, which counts against the limit until it is dropped.
pub struct Connection {
    pub peer: Peer,
    /// Fires when a newcomer needs the room. The connection must then close at once.
    pub must_close: CancellationToken,
    activity: Mutex<Activity>,
    calls: Calls,
    _permit: OwnedSemaphorePermit,
}

#[derive(Clone, Copy)]
struct Activity {
    calls: usize,
    /// When the connection opened, a message began, or a call ended.
    last_active: Instant,
}

/// A call, until its answer has been written or its caller has given it up. Its connection stays open meanwhile.
pub struct CallGuard {
    connection: Arc<Connection>,
    /// `None` for a call that began after [`Connections::until_answered`].
    _unanswered: Option<OwnedRwLockReadGuard<()>>,
}

impl Connections {
    pub fn new(limit: usize) -> Self {
        Self { limit, permits: Arc::new(Semaphore::new(limit)), open: Default::default(), calls: Calls::default() }
    }

    pub fn count(&self) -> usize {
        self.limit - self.permits.available_permits()
    }

    /// If every connection has a call, this waits for one to end.
    pub async fn admit(&self, peer: Peer) -> Arc<Connection> {
        let mut open = self.open.lock().await;
        let permit = loop {
            let call_ended = self.calls.one_has_ended.notified();
            let has_room = self.permits.available_permits() > 0 || close_idlest(&open);
            tokio::select! {
                biased;
                permit = self.permits.clone().acquire_owned() => break permit.expect("the semaphore is never closed"),
                () = call_ended, if !has_room => {}
            }
        };
        let connection = Arc::new(Connection {
            peer,
            must_close: CancellationToken::new(),
            activity: Mutex::new(Activity { calls: 0, last_active: Instant::now() }),
            calls: self.calls.clone(),
            _permit: permit,
        });
        open.retain(|other| other.strong_count() > 0);
        open.push(Arc::downgrade(&connection));
        connection
    }

    /// Waits for the calls that have begun, and for no later one.
    pub async fn until_answered(&self) {
        drop(self.calls.unanswered.write().await);
    }
}

/// Returns whether any connection had no call.
fn close_idlest(open: &[Weak<Connection>]) -> bool {
    let idle = open.iter().filter_map(Weak::upgrade).filter_map(|it| Some((it.idle_since()?, it)));
    idle.min_by_key(|&(since, _)| since).map(|(_, idlest)| idlest.must_close.cancel()).is_some()
}

impl Connection {
    pub fn mark_active(&self) {
        self.activity().last_active = Instant::now();
    }

    pub fn begin_call(self: &Arc<Self>) -> CallGuard {
        self.activity().calls += 1;
        CallGuard { connection: self.clone(), _unanswered: self.calls.unanswered.clone().try_read_owned().ok() }
    }

    /// Returns once the connection has had no call, and has sent nothing, for `idle_time`.
    pub async fn until_idle(&self, idle_time: Duration) {
        while self.idle_since().is_none_or(|since| since.elapsed() < idle_time) {
            sleep_until(self.idle_since().unwrap_or_else(Instant::now) + idle_time).await;
        }
    }

    /// `None` while it has a call.
    fn idle_since(&self) -> Option<Instant> {
        let Activity { calls, last_active } = *self.activity();
        (calls == 0).then_some(last_active)
    }

    fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock().expect("holders do not panic")
    }
}

impl Drop for CallGuard {
    fn drop(&mut self) {
        let mut activity = self.connection.activity();
        *activity = Activity { calls: activity.calls - 1, last_active: Instant::now() };
        drop(activity);
        self.connection.calls.one_has_ended.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;
    use tokio::time::{advance, timeout};

    use super::*;

    const A_WHILE: Duration = Duration::from_secs(3600);

    /// Keeps the connection open until it must close, as the server does.
    async fn connect(connections: &Connections) -> Weak<Connection> {
        let connection = connections.admit(Peer::Unix { user: 0, process: 0 }).await;
        let handle = Arc::downgrade(&connection);
        tokio::spawn(async move { connection.must_close.cancelled().await });
        advance(Duration::from_millis(1)).await;
        handle
    }

    fn begin_call(connection: &Weak<Connection>) -> CallGuard {
        connection.upgrade().unwrap().begin_call()
    }

    #[tokio::test(start_paused = true)]
    async fn the_least_recently_active_connection_without_a_call_makes_room() {
        let connections = Connections::new(3);
        let busy = connect(&connections).await;
        let _call = begin_call(&busy);
        let polling = connect(&connections).await;
        let silent = connect(&connections).await;
        drop(begin_call(&polling));
        advance(Duration::from_millis(1)).await;

        let newcomer = connect(&connections).await;
        let are_open = || [&busy, &polling, &silent, &newcomer].map(|connection| connection.strong_count() > 0);
        assert_eq!(are_open(), [true, true, false, true]);
        connect(&connections).await;
        assert_eq!((are_open(), connections.count()), ([true, false, false, true], 3));
    }

    #[tokio::test(start_paused = true)]
    async fn while_every_connection_has_a_call_a_newcomer_waits() {
        let connections = Connections::new(1);
        let call = begin_call(&connect(&connections).await);
        let mut newcomer = pin!(connect(&connections));
        assert!(timeout(A_WHILE, &mut newcomer).await.is_err());
        drop(call);
        assert!(timeout(A_WHILE, newcomer).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_is_idle_only_from_the_end_of_its_last_call() {
        let connections = Connections::new(1);
        let connection = connect(&connections).await.upgrade().unwrap();
        let call = connection.begin_call();
        let mut idling = pin!(connection.until_idle(A_WHILE));
        assert!(timeout(A_WHILE * 5 / 2, &mut idling).await.is_err());
        drop(call);
        let ended = Instant::now();
        idling.await;
        assert_eq!(ended.elapsed().as_secs(), A_WHILE.as_secs());
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_always_has_a_call_cannot_put_off_the_exit() {
        let connections = Connections::new(1);
        let connection = connect(&connections).await;
        let earlier = begin_call(&connection);
        let mut answered = pin!(connections.until_answered());
        assert!(answered.as_mut().now_or_never().is_none());
        let _later = begin_call(&connection);
        drop(earlier);
        assert!(answered.now_or_never().is_some());
    }
}
