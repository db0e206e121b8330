//! Where a circuit has a solver, the host makes partial witnesses, and a device finds whether the request is good. Two
//! rules make up for the check that the host has left out:
//!
//! 1. Only the host calls a request bad. It checks the blocks that a device calls broken.
//! 2. The host checks the whole request before it blames anything else, and before the job waits out any trouble.

use std::sync::Arc;

use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::Job;
use crate::engine::Shared;
use crate::engine::report::status::Fault;
use crate::engine::report::stopwatch::Stage;
use crate::failure::Result;
use crate::filecoin::Statement;
use crate::r1cs::BrokenBlocks;

pub struct RequestCheck<'a> {
    shared: &'a Shared,
    job: &'a Arc<Job>,
    statement: &'a Arc<Statement>,
    /// Set once the host has checked the whole request.
    verdict: OnceCell<Result<()>>,
}

impl<'a> RequestCheck<'a> {
    pub fn new(shared: &'a Shared, job: &'a Arc<Job>, statement: &'a Arc<Statement>) -> Self {
        // Whole witnesses leave nothing unchecked.
        let verdict = OnceCell::new_with((!statement.circuit.has_solver()).then_some(Ok(())));
        Self { shared, job, statement, verdict }
    }

    /// Finds the errors that making the host's witnesses would find.
    pub async fn given_values(&self) -> Result<()> {
        self.job.during(Stage::Check, self.on_pool(|statement, is_cancelled| statement.check_given(is_cancelled))).await
    }

    /// It is computed at most once.
    pub async fn whole(&self) -> Result<()> {
        match self.verdict.get() {
            Some(verdict) => verdict.clone(),
            None => self.job.during(Stage::Check, self.verdict()).await,
        }
    }

    /// Fails if the request is bad. A device that has called a good block broken is blamed, and since it may also have
    /// missed some, the host then checks them all.
    pub async fn judge(&self, device: usize, partition: usize, BrokenBlocks(blocks): BrokenBlocks) -> Result<()> {
        let confirm = self.on_pool(move |statement, is_cancelled| statement.confirm(partition, &blocks, is_cancelled));
        self.job.during(Stage::Check, confirm).await?;
        let verdict = self.whole().await;
        let detail = format!("it called a good block of {} broken", self.statement.circuit);
        self.shared.scheduler.blame(device, Fault::WrongResult, &detail);
        verdict
    }

    /// Like [`Self::whole`], for a job that goes on meanwhile, and so stays in its phase.
    pub async fn verdict(&self) -> Result<()> {
        let check = || self.on_pool(|statement, is_cancelled| statement.check(is_cancelled));
        self.verdict.get_or_init(check).await.clone()
    }

    /// The threads are given back as soon as the future is dropped.
    async fn on_pool(
        &self,
        check: impl FnOnce(&Statement, &(dyn Fn() -> bool + Sync)) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (job, statement, executor) = (self.job.clone(), self.statement.clone(), self.shared.executor.clone());
        let is_dropped = CancellationToken::new();
        let _guard = is_dropped.clone().drop_guard();
        let check = move || check(&statement, &|| job.should_stop(&*executor) || is_dropped.is_cancelled());
        self.shared.executor.compute_in_turn(self.job.rank, check).await
    }
}
