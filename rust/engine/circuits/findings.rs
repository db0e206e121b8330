//! What is known of one circuit's files, and the one state that follows from it.

use std::path::PathBuf;

use super::accesses::{Accesses, Purpose};
use crate::engine::report::status::Digest;
use crate::failure::{Failure, Result};
use crate::filecoin::Stamp;
use crate::groth16::{Basis, FileIdentity};

/// A circuit proves from its prepared file if that is usable, and else from its `.params`.
pub const BASES_BY_PREFERENCE: [Basis; 2] = [Basis::Evaluation, Basis::Coefficient];

#[derive(Clone, Debug, PartialEq)]
pub enum FileState {
    /// The first look has not ended.
    Unknown,
    Missing,
    /// Unfinished or unreadable. It is looked at again and again.
    Unusable(Failure),
    /// It stays so until the file changes.
    Damaged(Failure),
    Stalled(PathBuf),
    Usable,
}

/// What a look has found of one file of bases and its key.
#[derive(Clone, PartialEq)]
pub enum Finding {
    Unknown,
    Missing,
    Present {
        stamp: Stamp,
        /// Two looks in a row have found this stamp, so no copy is under way.
        is_settled: bool,
        verdict: Verdict,
    },
}

#[derive(Clone, PartialEq)]
pub enum Verdict {
    Usable {
        is_mainnet: bool,
    },
    BadKey(Failure),
    BadFile(Failure),
    /// It looks whole, but its download may be unfinished. Only mainnet's digest makes it usable.
    Doubtful(Failure),
    /// It passes a look, but has failed in use.
    Refused(Failure),
}

pub struct Findings {
    pub params: Finding,
    pub prepared: Finding,
    /// It is set as soon as a file of bases has been seen, even if the rest of that look hangs.
    pub has_had_files: bool,
    /// Whether the `.params` file with this stamp has mainnet's digest.
    pub digest: Option<(Stamp, Result<()>)>,
    /// The file that was opened last.
    pub in_use: Option<FileIdentity>,
    pub accesses: Accesses,
}

impl Finding {
    pub fn usable_stamp(&self) -> Option<&Stamp> {
        match self {
            Self::Present { stamp, verdict: Verdict::Usable { .. }, .. } => Some(stamp),
            _ => None,
        }
    }

    pub fn error(&self) -> Option<&Failure> {
        match self {
            Self::Present {
                verdict: Verdict::BadKey(it) | Verdict::BadFile(it) | Verdict::Doubtful(it) | Verdict::Refused(it),
                ..
            } => Some(it),
            _ => None,
        }
    }
}

impl Findings {
    pub fn new(accesses: Accesses) -> Self {
        let unknown = Finding::Unknown;
        Self { params: unknown.clone(), prepared: unknown, has_had_files: false, digest: None, in_use: None, accesses }
    }

    pub fn of(&self, basis: Basis) -> &Finding {
        if basis == Basis::Evaluation { &self.prepared } else { &self.params }
    }

    pub fn of_mut(&mut self, basis: Basis) -> &mut Finding {
        if basis == Basis::Evaluation { &mut self.prepared } else { &mut self.params }
    }

    pub fn is_look_stalled(&self, basis: Basis) -> bool {
        self.accesses.stalled_path(Purpose::Look(basis)).is_some()
    }

    /// The files that could be opened now, the better one first.
    pub fn openable(&self) -> impl Iterator<Item = (Basis, &Stamp)> {
        let answering = BASES_BY_PREFERENCE.into_iter().filter(|&basis| !self.is_look_stalled(basis));
        answering.filter_map(|basis| Some((basis, self.of(basis).usable_stamp()?)))
    }

    /// One file that is usable makes up for whatever is wrong with the other, unless a job is waiting for the other.
    pub fn state(&self) -> FileState {
        let stalled = |purpose| self.accesses.stalled_path(purpose).map(|path| FileState::Stalled(path.into()));
        let awaited = [Some(Purpose::Load), self.in_use.map(Purpose::ReadSegment)];
        awaited.into_iter().flatten().find_map(stalled).unwrap_or_else(|| match self.openable().next() {
            Some((Basis::Coefficient, _)) if self.digest_status() == Some(Digest::Wrong) => {
                FileState::Damaged(failure!(Parameters, "its .params file is damaged: the digest is not mainnet's"))
            }
            Some(_) => FileState::Usable,
            None => {
                let looks = [Basis::Coefficient, Basis::Evaluation].map(Purpose::Look);
                looks.into_iter().find_map(stalled).unwrap_or_else(|| self.state_without_usable_file())
            }
        })
    }

    fn state_without_usable_file(&self) -> FileState {
        let error = match (self.prepared.error(), self.params.error()) {
            _ if [&self.prepared, &self.params].contains(&&Finding::Unknown) => return FileState::Unknown,
            (None, None) => return FileState::Missing,
            (Some(first), Some(second)) if first != second => without_prepared(first, second.clone()),
            (Some(error), _) | (_, Some(error)) => error.clone(),
        };
        let is_refused = matches!(self.prepared, Finding::Present { verdict: Verdict::Refused(_), .. });
        if is_refused { FileState::Damaged(error) } else { FileState::Unusable(error) }
    }

    /// The stamp of a `.params` file that should be mainnet's, and has not been hashed.
    pub fn unhashed_stamp(&self) -> Option<&Stamp> {
        match &self.params {
            Finding::Present { stamp, verdict: Verdict::Usable { is_mainnet: true }, .. }
            | Finding::Present { stamp, verdict: Verdict::Doubtful(_), is_settled: true } => {
                self.comparison(stamp).is_none().then_some(stamp)
            }
            _ => None,
        }
    }

    /// Whether the `.params` file with this stamp has mainnet's digest, if that is known.
    pub fn comparison(&self, stamp: &Stamp) -> Option<&Result<()>> {
        self.digest.as_ref().filter(|(hashed, _)| hashed == stamp).map(|(_, comparison)| comparison)
    }

    /// `None` unless the `.params` file is usable and should be mainnet's.
    pub fn digest_status(&self) -> Option<Digest> {
        let Finding::Present { stamp, verdict: Verdict::Usable { is_mainnet: true }, .. } = &self.params else {
            return None;
        };
        Some(self.comparison(stamp).map_or(Digest::Checking, Digest::of))
    }

    /// Why a prepared file that is there, and is not being copied, cannot be used.
    pub fn prepared_error(&self) -> Option<&Failure> {
        match &self.prepared {
            Finding::Present { verdict: Verdict::Refused(error), .. }
            | Finding::Present { verdict: Verdict::BadFile(error), is_settled: true, .. } => Some(error),
            _ => None,
        }
    }
}

/// One error for both of a circuit's files.
pub fn without_prepared(of_prepared: &Failure, of_params: Failure) -> Failure {
    of_params.within(format_args!("{}; and without it", of_prepared.message))
}
