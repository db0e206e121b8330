//! Long computations in short steps. A computation is a future that waits for nothing, and each poll runs one step.

use std::pin::pin;

use futures::FutureExt;

/// Ends the current step.
pub async fn pause() {
    futures::pending!();
}

/// Gives each of the parts a step of its own.
pub async fn in_steps(parts: impl Iterator<Item = ()>) {
    for () in parts {
        pause().await;
    }
}

/// Runs step after step, and gives up between two of them once `is_cancelled` holds.
pub fn run<T>(computation: impl Future<Output = T>, is_cancelled: impl Fn() -> bool) -> Option<T> {
    let mut computation = pin!(computation);
    while !is_cancelled() {
        if let Some(result) = computation.as_mut().now_or_never() {
            return Some(result);
        }
    }
    None
}

pub fn finish<T>(computation: impl Future<Output = T>) -> T {
    run(computation, || false).expect("it is never cancelled")
}
