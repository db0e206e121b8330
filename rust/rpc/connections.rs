//! The limit on open connections. At the limit a new connection displaces the idlest one, so that idle connections
//! cannot lock a real caller out.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::refusal::Refusal;

/// A connection that has made a call ranks as if it had been active this much later. So a caller that polls outlasts
/// a flood of connections that make no call.
const CALLER_BONUS: Duration = Duration::from_secs(5);
/// How long a new connection waits for the displaced one to close.
const DISPLACEMENT_TIME: Duration = Duration::from_secs(1);

/// The open connections that count against one limit.
pub struct Connections {
    pub limit: usize,
    permits: Arc<Semaphore>,
    open: Mutex<Vec<Weak<Connection>>>,
}

/// The record of one connection, which counts against the limit until it is dropped.
pub struct Connection {
    /// The caller's process or address, for the log.
    pub caller: String,
    /// Fires when a new connection takes this one's place. This one must then close at once.
    pub displaced: CancellationToken,
    activity: Mutex<Activity>,
    _permit: OwnedSemaphorePermit,
}

struct Activity {
    calls_in_flight: usize,
    has_called: bool,
    /// When bytes last arrived, or a call last ended.
    last_active: Instant,
}

/// A call in flight. Until this is dropped, the call's connection is not idle and cannot be displaced.
pub struct CallGuard(Arc<Connection>);

impl Connections {
    pub fn new(limit: usize) -> Self {
        Self { limit, permits: Arc::new(Semaphore::new(limit)), open: Mutex::default() }
    }

    pub fn count(&self) -> usize {
        self.limit - self.permits.available_permits()
    }

    /// `None` if the limit is reached and every connection has a call in flight.
    pub async fn admit(&self, caller: &str) -> Option<Arc<Connection>> {
        if self.permits.available_permits() == 0 {
            if self.count_with_calls() == self.limit {
                return None;
            }
            self.displace_idlest();
        }
        let _permit = timeout(DISPLACEMENT_TIME, self.permits.clone().acquire_owned()).await.ok()?.ok()?;
        let activity = Mutex::new(Activity { calls_in_flight: 0, has_called: false, last_active: Instant::now() });
        let connection =
            Arc::new(Connection { caller: caller.into(), displaced: CancellationToken::new(), activity, _permit });
        let mut open = self.open.lock().expect("holders do not panic");
        open.retain(|connection| connection.strong_count() > 0);
        open.push(Arc::downgrade(&connection));
        Some(connection)
    }

    /// Whether `connection`, which has just begun a call, leaves a quarter of the limit without calls. A PoSt's new
    /// connection can always displace one of those. A further call on a connection takes nothing more.
    pub fn leaves_room_for_posts(&self, connection: &Connection) -> bool {
        self.count_with_calls() <= self.limit - self.limit / 4 || connection.activity().calls_in_flight > 1
    }

    fn count_with_calls(&self) -> usize {
        let open = self.open.lock().expect("holders do not panic");
        open.iter().filter_map(Weak::upgrade).filter(|connection| connection.activity().calls_in_flight > 0).count()
    }

    /// It finds none if every connection without a call is closing already.
    fn displace_idlest(&self) {
        let with_rank = |connection: Arc<Connection>| {
            let Activity { calls_in_flight, has_called, last_active } = *connection.activity();
            let rank = if has_called { last_active + CALLER_BONUS } else { last_active };
            (calls_in_flight == 0 && !connection.displaced.is_cancelled()).then_some((rank, connection))
        };
        let open = self.open.lock().expect("holders do not panic");
        let idle = open.iter().filter_map(Weak::upgrade).filter_map(with_rank);
        if let Some((_, idlest)) = idle.min_by_key(|&(rank, _)| rank) {
            idlest.displaced.cancel();
        }
    }
}

impl Connection {
    pub fn mark_active(&self) {
        self.activity().last_active = Instant::now();
    }

    pub fn begin_call(self: &Arc<Self>) -> CallGuard {
        let mut activity = self.activity();
        activity.calls_in_flight += 1;
        activity.has_called = true;
        CallGuard(self.clone())
    }

    /// A brief call waits for nothing, and is only noted. A guard can outlive its call's answer, so one for a `hello`
    /// would make the request behind it a further call to [`Connections::leaves_room_for_posts`].
    pub fn begin_call_unless_brief(self: &Arc<Self>, is_brief: bool) -> Option<CallGuard> {
        self.note_call();
        (!is_brief).then(|| self.begin_call())
    }

    /// Counts a call that is not to keep the connection open while it lasts.
    pub fn note_call(&self) {
        let mut activity = self.activity();
        activity.has_called = true;
        activity.last_active = Instant::now();
    }

    /// Returns once the connection has had no call in flight, and has sent nothing, for `idle_time`. A connection that
    /// has made no call yet has `first_call_time` instead, and is then refused as stalled.
    pub async fn until_idle(&self, idle_time: Duration, first_call_time: Duration) -> Result<(), Refusal> {
        loop {
            let Activity { calls_in_flight, has_called, last_active } = *self.activity();
            let idle_since = if calls_in_flight > 0 { Instant::now() } else { last_active };
            let deadline = idle_since + if has_called { idle_time } else { first_call_time };
            if deadline <= Instant::now() {
                return if has_called { Ok(()) } else { Err(Refusal::stalled()) };
            }
            // A first call brings the deadline forward, if `idle_time` is the shorter of the two times.
            sleep_until(deadline.min(Instant::now() + idle_time)).await;
        }
    }

    fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock().expect("holders do not panic")
    }
}

impl Drop for CallGuard {
    fn drop(&mut self) {
        let mut activity = self.0.activity();
        activity.calls_in_flight -= 1;
        activity.last_active = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keeps the connection open until it is displaced, as the server does.
    async fn connect(connections: &Connections) -> Option<Weak<Connection>> {
        let connection = connections.admit("").await?;
        let handle = Arc::downgrade(&connection);
        tokio::spawn(async move { connection.displaced.cancelled().await });
        Some(handle)
    }

    #[tokio::test]
    async fn a_silent_connection_is_displaced_before_a_recent_caller_and_one_with_a_call_never_is() {
        let connections = Connections::new(3);
        let busy = connect(&connections).await.unwrap();
        let recent = connect(&connections).await.unwrap();
        let silent = connect(&connections).await.unwrap();
        let begin_call = |connection: &Weak<Connection>| connection.upgrade().unwrap().begin_call();
        let _busy_call = begin_call(&busy);
        drop(begin_call(&recent));

        let newest = connect(&connections).await.unwrap();
        assert_eq!((silent.strong_count(), recent.strong_count(), connections.count()), (0, 1, 3));
        let _other_calls = [begin_call(&recent), begin_call(&newest)];
        assert!(connect(&connections).await.is_none());
    }

    #[tokio::test]
    async fn a_new_connection_waits_for_one_that_is_closing() {
        let connections = Connections::new(1);
        let closing = connect(&connections).await.unwrap();
        closing.upgrade().unwrap().displaced.cancel();
        assert!(connect(&connections).await.is_some());
    }
}
