//! A PoSt whose caller asks for it waits out trouble that may pass, such as a benched card or one that other programs
//! have filled. Stock Curio would otherwise spend all its attempts within a second.

use std::time::Duration;

use super::request_check::RequestCheck;
use super::{Delivery, Job};
use crate::engine::Shared;
use crate::engine::policy::Policy;
use crate::engine::report::stopwatch::Stage;
use crate::failure::Result;

/// A job that no caller is waiting for gives up after the length of a WindowPoSt's deadline.
const UNATTENDED_TIME: Duration = Duration::from_secs(30 * 60);

/// Makes one attempt for a job that is not persistent. Dropping the future ends the waiting, and so does a stop of the
/// daemon, which may be what the trouble needs. A bad request waits for nothing.
pub async fn persist<T, Attempt>(
    shared: &Shared,
    job: &Job,
    check: &RequestCheck<'_>,
    attempt: impl Fn() -> Attempt,
) -> Result<T>
where
    Attempt: Future<Output = Result<T>>,
{
    let may_wait = || {
        let is_awaited = job.delivery == Delivery::Awaited || job.arrived.elapsed() < UNATTENDED_TIME;
        job.is_persistent && Policy::of(job.kind).has_deadline && is_awaited
    };
    let mut last_error = None;
    loop {
        let error = match attempt().await {
            Err(error) if error.is_transient() && may_wait() => error,
            outcome => return outcome,
        };
        check.whole().await?;
        if last_error.replace(error.clone()).is_none_or(|last| last.cause != error.cause) {
            tracing::warn!(job = job.id(), %error, "the PoSt waits for this to pass, and is tried again");
        }
        let pause = tokio::time::sleep(shared.settings.delays.persistence);
        if job.during(Stage::Queue, shared.admission.stopping().run_until_cancelled(pause)).await.is_none() {
            return Err(failure!(Stopping, "the daemon stops, and the job was waiting for this to pass: {error}"));
        }
    }
}
