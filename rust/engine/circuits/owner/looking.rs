//! How an owner finds out which of its files are usable. The two files of bases are looked at apart, since they may lie
//! on different disks.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::FileOwner;
use crate::engine::circuits::accesses::Purpose;
use crate::engine::circuits::findings::{BASES_BY_PREFERENCE, FileState, Finding, Verdict};
use crate::engine::circuits::{Files, Part};
use crate::failure::{Failure, Result};
use crate::filecoin::Stamp;
use crate::groth16::Basis;

/// How much a look trusts the last one.
#[derive(Clone, Copy, PartialEq)]
enum Depth {
    /// A file whose stamp is unchanged stays usable, or refused.
    Stamp,
    Afresh,
}

impl FileOwner {
    /// Looks for a change in one file, and returns whether it has just been found usable. It may never return.
    pub async fn look(self: &Arc<Self>, basis: Basis) -> bool {
        self.look_in_turn(basis, Depth::Stamp).await
    }

    /// Looks at both files now. It returns once each look has ended or stalled.
    pub async fn look_again(self: &Arc<Self>) {
        self.look_at_both(Depth::Stamp).await;
    }

    /// Fails if the circuit has never had files, since no job would wait for those. A look at their metadata decides.
    pub async fn require_known(self: &Arc<Self>) -> Result<()> {
        tokio::select! {
            biased;
            () = self.findings.until(|findings| findings.has_had_files) => Ok(()),
            () = self.look_again() => if self.has_had_files() || self.state() != FileState::Missing { Ok(()) } else { Err(self.missing()) },
        }
    }

    fn missing(&self) -> Failure {
        let [prepared, params] = BASES_BY_PREFERENCE.map(|it| self.files.path(self.id, Part::Bases(it)));
        let (id, params, prepared) = (self.id, params.display(), prepared.display());
        let missing = failure!(Parameters, "{id} has no parameters: there is no {params}, and no {prepared}");
        // A folder that has gone may come back.
        Failure { is_passing: self.has_had_files(), ..missing }
    }

    /// Checks the files afresh, since they may have been repaired, and waits while those that might be usable hang.
    pub async fn require_usable(self: &Arc<Self>) -> Result<()> {
        loop {
            self.look_at_both(Depth::Afresh).await;
            if self.has_usable_file() {
                return Ok(());
            }
            match self.state() {
                FileState::Unusable(error) | FileState::Damaged(error) => return Err(error),
                FileState::Missing => return Err(self.missing()),
                state => self.findings.until(|findings| findings.state() != state).await,
            }
        }
    }

    /// Compares each version of mainnet's `.params` file with its digest. A file that cannot be read is tried again after
    /// `retry`. It never returns.
    pub async fn check_digests(self: &Arc<Self>, retry: Duration) {
        loop {
            self.findings.until(|findings| findings.unhashed_stamp().is_some()).await;
            let Some(stamp) = self.findings.lock().unhashed_stamp().cloned() else { continue };
            let (files, circuit) = (self.files.clone(), self.id);
            let path = files.path(circuit, Part::Bases(Basis::Coefficient));
            // It takes a minute and no job waits for it, so it is not watched for a stall.
            match self.executor.io(&path, move || files.compare_digest(circuit)).await {
                Ok(comparison) => {
                    match &comparison {
                        Ok(()) => tracing::info!(%circuit, "the parameter file has mainnet's digest"),
                        Err(_) if self.digest().is_none() => {}
                        Err(error) => tracing::error!(%circuit, "{}", error.message),
                    }
                    self.findings.update(|findings| findings.digest = Some((stamp, comparison)));
                }
                Err(error) => {
                    tracing::warn!(%circuit, "its digest will be checked later: {}", error.message);
                    tokio::time::sleep(retry).await;
                }
            }
        }
    }

    async fn look_at_both(self: &Arc<Self>, depth: Depth) {
        let look = async |basis| {
            tokio::select! {
                biased;
                _ = self.look_in_turn(basis, depth) => {}
                () = self.findings.until(|findings| findings.is_look_stalled(basis)) => {}
            }
        };
        join_all(BASES_BY_PREFERENCE.map(look)).await;
    }

    /// The look goes on, and keeps its turn, if the future is dropped.
    async fn look_in_turn(self: &Arc<Self>, basis: Basis, depth: Depth) -> bool {
        let turn = self.looks[basis as usize].clone().lock_owned().await;
        let owner = self.clone();
        let look = tokio::spawn(async move {
            let _turn = turn;
            let finding = owner.find(basis, depth).await;
            owner.publish(basis, finding)
        });
        look.await.unwrap_or(false)
    }

    async fn find(self: &Arc<Self>, basis: Basis, depth: Depth) -> Finding {
        let mut next_stamp = self.stamp(basis).await;
        while let Some(stamp) = next_stamp {
            let last = match self.findings.lock().of(basis) {
                Finding::Present { stamp: last, verdict, .. } if *last == stamp => Some(verdict.clone()),
                _ => None,
            };
            let is_settled = last.is_some();
            if let Some(verdict @ (Verdict::Usable { .. } | Verdict::Refused(_))) =
                last.filter(|_| depth == Depth::Stamp)
            {
                return Finding::Present { stamp, is_settled, verdict };
            }
            let verdict = self.check(basis, &stamp).await;
            // A verdict holds only for files that did not change while they were checked.
            next_stamp = self.stamp(basis).await;
            if next_stamp.as_ref() == Some(&stamp) {
                return Finding::Present { stamp, is_settled, verdict };
            }
        }
        Finding::Missing
    }

    /// It changes whenever the file or the key does. `None` if the file is missing.
    async fn stamp(self: &Arc<Self>, basis: Basis) -> Option<Stamp> {
        let id = self.id;
        let of = async |part| self.access(Purpose::Look(basis), part, move |files| Ok(files.stamp(id, part))).await;
        let of_bases = of(Part::Bases(basis)).await.ok().flatten()?;
        self.findings.update(|findings| findings.has_had_files = true);
        Some(format!("{of_bases} {:?}", of(Part::Key).await))
    }

    async fn check(self: &Arc<Self>, basis: Basis, stamp: &Stamp) -> Verdict {
        let (id, purpose) = (self.id, Purpose::Look(basis));
        let key = match self.access(purpose, Part::Key, move |files| files.read_key(id)).await {
            Ok(key) => key,
            Err(error) => return Verdict::BadKey(error),
        };
        let is_mainnet = key.is_mainnet;
        let check = move |files: &dyn Files| {
            files.check(id, basis, &key)?;
            Ok(basis == Basis::Coefficient && files.stamp(id, Part::ControlFile).is_some())
        };
        // aria2 may fill the file with zeros first. Curio leaves the control file behind if it finishes by other means.
        match self.access(purpose, Part::Bases(basis), check).await {
            Ok(true) if self.findings.lock().comparison(stamp) != Some(&Ok(())) => {
                let control_file = self.files.path(id, Part::ControlFile);
                let error =
                    failure!(Parameters, "its download is unfinished: {} is still there", control_file.display());
                if is_mainnet { Verdict::Doubtful(error) } else { Verdict::BadFile(error) }
            }
            Ok(_) => Verdict::Usable { is_mainnet },
            Err(error) => Verdict::BadFile(error),
        }
    }

    /// Returns whether the file has become usable, or is another one.
    fn publish(&self, basis: Basis, finding: Finding) -> bool {
        let last = self.findings.update(|findings| std::mem::replace(findings.of_mut(basis), finding.clone()));
        let (circuit, file) = (self.id, self.files.path(self.id, Part::Bases(basis)));
        let is_new = finding.usable_stamp().is_some_and(|stamp| Some(stamp) != last.usable_stamp());
        match (&finding, finding.error()) {
            _ if is_new => tracing::info!(%circuit, ?file, "found parameters"),
            (Finding::Present { is_settled: true, .. }, Some(error)) if last != finding => {
                tracing::warn!(%circuit, "a parameter file cannot be used: {}", error.message)
            }
            (Finding::Missing, _) if last.usable_stamp().is_some() => {
                tracing::warn!(%circuit, ?file, "a parameter file has gone")
            }
            _ => {}
        }
        is_new
    }
}
