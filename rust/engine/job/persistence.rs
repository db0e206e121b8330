//! How long a job waits out trouble that may pass, such as a benched card, one that other programs have filled, or a
//! file that hangs or cannot be read for a moment.
//!
//! Any job waits for a stalled file. A *persistent* PoSt is also tried again after such a failure, since stock Curio would
//! otherwise spend all its attempts within a second. No job waits once its patience has run out, once the daemon stops,
//! which may be what the trouble needs, or if its request is bad.

use super::Job;
use super::request_check::RequestCheck;
use crate::engine::Shared;
use crate::engine::policy::Policy;
use crate::engine::report::stopwatch::Stage;
use crate::failure::{Cause, Failure, Result};
use crate::filecoin::CircuitId;

pub struct Persistence<'a> {
    pub shared: &'a Shared,
    pub job: &'a Job,
    pub check: &'a RequestCheck<'a>,
    pub circuit: CircuitId,
}

impl Persistence<'_> {
    /// Between its attempts the job holds only its request.
    pub async fn run<T, Attempt: Future<Output = Result<T>>>(&self, attempt: impl Fn() -> Attempt) -> Result<T> {
        let Self { shared, job, check, .. } = *self;
        let mut last_cause = None;
        loop {
            let error = tokio::select! {
                biased;
                outcome = attempt() => match outcome {
                    Ok(proof) => return Ok(proof),
                    Err(error) => error,
                },
                error = self.until_waiting_must_end() => return Err(error),
            };
            // If the request is bad, that is the error.
            if !matches!(error.cause, Cause::Input | Cause::Cancelled | Cause::Stopping) {
                check.whole().await?;
            }
            // A file may stay away for good, so only a job whose patience is limited waits for one.
            let may_pass = error.is_transient() || (error.is_passing && job.patience.is_some());
            if !(job.is_persistent && Policy::of(job.kind).has_deadline && may_pass) {
                return Err(error);
            }
            if last_cause.replace(error.cause) != Some(error.cause) {
                tracing::warn!(job = job.id(), %error, "the PoSt waits for this to pass, and is tried again");
            }
            let pause = tokio::time::sleep(shared.settings.delays.persistence);
            job.during(Stage::Queue, shared.admission.stopping().run_until_cancelled(pause)).await;
            self.require_patience(error)?;
        }
    }

    /// Returns once the circuit has an obstacle and the job may not wait for it. Waiting behind other jobs is no obstacle.
    async fn until_waiting_must_end(&self) -> Failure {
        loop {
            tokio::time::sleep(self.shared.settings.watch_period).await;
            if let Err(obstacle) = self.shared.require_no_obstacle(self.circuit)
                && let Err(error) = self.check.verdict().await.and_then(|()| self.require_patience(obstacle))
            {
                return error;
            }
        }
    }

    fn require_patience(&self, trouble: Failure) -> Result<()> {
        let is_stopping = self.shared.admission.stopping().is_cancelled();
        require!(!is_stopping, Stopping, "the daemon stops, and the job was waiting for this to pass: {trouble}");
        match self.job.patience.filter(|&patience| self.job.arrived.elapsed() >= patience) {
            Some(patience) => Err(trouble.within(format_args!("after {}", humantime::format_duration(patience)))),
            None => Ok(()),
        }
    }
}
