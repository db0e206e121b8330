//! The signals that the daemon takes. By default each of them would end it at once.

use futures::{Stream, StreamExt, stream};
use nix::sys::signal::Signal::{self, *};
use tokio::signal::unix::{SignalKind, signal};

pub const STOPPING: [Signal; 2] = [SIGTERM, SIGINT];
pub const RELOADING: Signal = SIGHUP;
/// Tools that rotate logs send the first two. The system sends the third to a process whose log reaches `ulimit -f`.
pub const IGNORED: [Signal; 3] = [SIGUSR1, SIGUSR2, SIGXFSZ];

/// From now on the signals arrive on the stream. They have no other effect, even once it is dropped.
pub fn catch(signals: &[Signal]) -> std::io::Result<impl Stream<Item = ()> + Unpin + use<>> {
    let arrivals = |&number: &Signal| {
        let mut arrivals = signal(SignalKind::from_raw(number as i32))?;
        Ok(stream::poll_fn(move |context| arrivals.poll_recv(context)).boxed())
    };
    signals.iter().map(arrivals).collect::<std::io::Result<Vec<_>>>().map(stream::select_all)
}
