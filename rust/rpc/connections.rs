//! The limit on open connections. At the limit a new connection displaces the idlest one, so that idle connections
//! cannot lock a real caller out.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::refusal::Refusal;

/// A connection that has made a call ranks as if it had been active this much later. So a caller that polls outlasts
/// a flood of connections that make no call.
const CALLER_BONUS: Duration = Duration::from_secs(5);
/// A call ends before its answer is written, so its connection is not displaced for this long afterwards.
const ANSWER_TIME: Duration = Duration::from_millis(250);
/// How long a new connection waits in all: for another's [`ANSWER_TIME`] to end, and for the displaced one to close.
const DISPLACEMENT_TIME: Duration = Duration::from_secs(1);

/// The open connections that count against one limit.
pub struct Connections {
    pub limit: usize,
    /// One for each socket that is served, so a new connection waits here until the displaced one has closed.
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
    /// Empty until the connection that this one displaces has closed.
    permit: OnceLock<OwnedSemaphorePermit>,
}

#[derive(Clone, Copy)]
struct Activity {
    calls_in_flight: usize,
    has_called: bool,
    /// When bytes last arrived, or a call last ended.
    last_active: Instant,
    /// [`ANSWER_TIME`] after the end of the last call that had a guard.
    protected_until: Instant,
}

/// No connection can be displaced now.
struct Full {
    /// When the first connection becomes displaceable. `None` if every connection has a call in flight.
    retry_at: Option<Instant>,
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

    /// `None` if the limit is reached, and no connection can be displaced within [`DISPLACEMENT_TIME`]. It returns at
    /// once if every connection has a call in flight.
    pub async fn admit(&self, caller: &str) -> Option<Arc<Connection>> {
        let admission = async {
            let connection = loop {
                match self.enter(caller) {
                    Ok(connection) => break connection,
                    Err(Full { retry_at }) => sleep_until(retry_at?).await,
                }
            };
            connection.permit.set(self.permits.clone().acquire_owned().await.ok()?).ok()?;
            Some(connection)
        };
        timeout(DISPLACEMENT_TIME, admission).await.ok()?
    }

    /// Records a new connection, and displaces the idlest one if the limit requires that.
    fn enter(&self, caller: &str) -> Result<Arc<Connection>, Full> {
        let mut open = self.open.lock().expect("holders do not panic");
        let staying = staying(&mut open);
        if staying.len() >= self.limit {
            idlest(&staying)?.displaced.cancel();
        }
        let now = Instant::now();
        let connection = Arc::new(Connection {
            caller: caller.into(),
            displaced: CancellationToken::new(),
            activity: Mutex::new(Activity {
                calls_in_flight: 0,
                has_called: false,
                last_active: now,
                protected_until: now,
            }),
            permit: OnceLock::new(),
        });
        open.push(Arc::downgrade(&connection));
        Ok(connection)
    }

    /// Begins a call if fewer than `limit - limit / 4` other connections are protected from displacement, so that a
    /// PoSt's new connection finds a place at once. A connection that has a call in flight can always begin another.
    pub fn begin_call_with_room_for_posts(&self, connection: &Arc<Connection>) -> Option<CallGuard> {
        // The lock is held until the call has begun, so that two calls cannot both take the last place.
        let mut open = self.open.lock().expect("holders do not panic");
        let now = Instant::now();
        let others = staying(&mut open).into_iter().filter(|other| !Arc::ptr_eq(other, connection));
        let protected = others.filter(|other| !other.activity().is_displaceable(now)).count();
        let has_call = connection.activity().calls_in_flight > 0;
        (protected < self.limit - self.limit / 4 || has_call).then(|| connection.begin_call())
    }
}

impl Activity {
    /// Whether the connection has neither a call in flight nor an answer to write.
    fn is_displaceable(&self, now: Instant) -> bool {
        self.calls_in_flight == 0 && self.protected_until <= now
    }

    fn ranks_as_active_at(&self) -> Instant {
        if self.has_called { self.last_active + CALLER_BONUS } else { self.last_active }
    }
}

/// Forgets the connections that have closed or been displaced, and returns the others.
fn staying(open: &mut Vec<Weak<Connection>>) -> Vec<Arc<Connection>> {
    let staying: Vec<_> = open.iter().filter_map(Weak::upgrade).filter(|it| !it.displaced.is_cancelled()).collect();
    *open = staying.iter().map(Arc::downgrade).collect();
    staying
}

/// The displaceable connection that has been idle longest.
fn idlest(connections: &[Arc<Connection>]) -> Result<&Connection, Full> {
    let now = Instant::now();
    let activities: Vec<_> = connections.iter().map(|connection| (connection, *connection.activity())).collect();
    let displaceable = activities.iter().filter(|(_, activity)| activity.is_displaceable(now));
    if let Some((connection, _)) = displaceable.min_by_key(|(_, activity)| activity.ranks_as_active_at()) {
        return Ok(connection);
    }
    let without_calls = activities.iter().filter(|(_, activity)| activity.calls_in_flight == 0);
    Err(Full { retry_at: without_calls.map(|(_, activity)| activity.protected_until).min() })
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

    /// A brief call, such as one for the status, waits for nothing and is only noted. So polling neither takes one of
    /// sealing's connections, nor lets a sealing request pass as a further call on the same connection.
    pub fn begin_call_unless_brief(self: &Arc<Self>, is_brief: bool) -> Option<CallGuard> {
        if is_brief {
            self.note_call();
            return None;
        }
        Some(self.begin_call())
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
            let Activity { calls_in_flight, has_called, last_active, .. } = *self.activity();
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
        activity.protected_until = activity.last_active + ANSWER_TIME;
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
        recent.upgrade().unwrap().note_call();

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

    #[tokio::test(start_paused = true)]
    async fn a_connection_is_not_displaced_before_its_answer_has_had_time_to_go() {
        let connections = Connections::new(2);
        let answering = connect(&connections).await.unwrap();
        let polling = connect(&connections).await.unwrap();
        let ended = Instant::now();
        drop(answering.upgrade().unwrap().begin_call());
        polling.upgrade().unwrap().note_call();

        let _call = connect(&connections).await.unwrap().upgrade().unwrap().begin_call();
        assert_eq!((answering.strong_count(), polling.strong_count(), ended.elapsed()), (1, 0, Duration::ZERO));
        assert!(connect(&connections).await.is_some());
        assert_eq!((answering.strong_count(), ended.elapsed()), (0, ANSWER_TIME));
    }

    #[tokio::test(start_paused = true)]
    async fn sealing_protects_at_most_three_quarters_of_the_connections() {
        let connections = Connections::new(4);
        let mut open = Vec::new();
        for _ in 0..4 {
            open.push(connections.admit("").await.unwrap());
        }
        let calls = [0, 1, 2, 3, 3, 0].map(|index| connections.begin_call_with_room_for_posts(&open[index]));
        assert_eq!(calls.each_ref().map(Option::is_some), [true, true, true, false, false, true]);

        // Connections with answers to write count too, or callers that retry quickly could protect all four.
        drop(calls);
        let begins = |index: usize| connections.begin_call_with_room_for_posts(&open[index]).is_some();
        assert!(begins(0) && !begins(3));
        tokio::time::advance(ANSWER_TIME).await;
        assert!(begins(3));
    }
}
