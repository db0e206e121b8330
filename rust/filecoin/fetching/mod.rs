//! Fetches parameter files with aria2c. A file has its name only while it has the right digest.

mod aria2;
mod draft;
mod sources;
#[cfg(test)]
mod tests;
mod turn;
mod wanted;

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};

use url::Url;

pub use self::aria2::require_aria2;
use self::aria2::{Aria2, Setback};
use self::draft::Draft;
pub use self::draft::missing_bytes;
use self::sources::host;
pub use self::sources::{Gateways, parse_url};
pub use self::wanted::{Wanted, needs_params_file};
use super::digest_cache::digest_of_file;
use super::{ParamCache, test_params};
use crate::failure::Result;

/// A gateway's outages and rate limits pass within minutes.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// What a fetch is doing, for a display of its progress.
pub trait Observer {
    /// `share` is how much of the stage is done, from 0 to 1.
    fn advance(&self, stage: &str, share: f64);
    fn tell(&self, line: &str);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    WasThere,
    Fetched,
}

pub struct Fetcher<'a> {
    /// Whether a file may be one that `dev params` has made, instead of having mainnet's digest.
    pub allow_test_params: bool,
    /// For how long the sources are tried without any progress.
    pub patience: Duration,
    pub observer: &'a dyn Observer,
}

impl Fetcher<'_> {
    pub fn fetch(&self, wanted: &Wanted) -> Result<Outcome> {
        let judged = ParamCache::stamp_of(&wanted.path);
        if self.is_right(wanted, &wanted.path)? {
            return Ok(Outcome::WasThere);
        }
        require_aria2()?;
        let turn = turn::wait_for_turn(wanted.path.parent().expect("it lies in a folder"), self.observer)?;
        if ParamCache::stamp_of(&wanted.path) != judged && self.is_right(wanted, &wanted.path)? {
            return Ok(Outcome::WasThere);
        }
        // A wrong digest proves that one of mainnet's files is bad, but a prepared file's digest may have been mistyped.
        let path = wanted.path.display();
        require!(
            wanted.is_mainnets || !wanted.path.exists(),
            Parameters,
            "{path} is there, with another digest; to replace it, delete it"
        );
        if wanted.path.exists() {
            self.observer.tell(&format!("{path} is unfinished or wrong, and loses that name until it is right"));
        }
        let draft = Draft::of(&wanted.path)?;
        self.fill(wanted, &draft, &Aria2 { turn: &turn, title: &wanted.title, observer: self.observer })?;
        draft.publish().map(|()| Outcome::Fetched)
    }

    /// Asks the sources in turn until the draft is right, each has refused, or none has made progress for too long.
    fn fill(&self, wanted: &Wanted, draft: &Draft, aria2: &Aria2) -> Result<()> {
        // The first wrong digest may come from what the draft had before, so each source gets a second chance.
        let mut sources: Vec<_> = wanted.urls.iter().map(|url| (url, 2)).collect();
        let mut last_progress = Instant::now();
        let mut last_reason = String::new();
        loop {
            for (url, chances) in &mut sources {
                let before = draft.bytes();
                let reason = match self.attempt(wanted, url, draft, aria2) {
                    Ok(true) => return Ok(()),
                    Ok(false) => {
                        *chances -= 1;
                        last_progress = Instant::now();
                        format!("the file did not have {} digest, and was deleted", wanted.whose_digest())
                    }
                    Err(Setback::Passing(reason) | Setback::CannotResume(reason)) => reason,
                    Err(Setback::Refused(reason)) => {
                        *chances = 0;
                        reason
                    }
                    Err(Setback::Local(failure)) => return Err(failure),
                };
                if draft.bytes() > before {
                    last_progress = Instant::now();
                }
                last_reason = format!("{}: {reason}", host(url));
                self.observer.tell(&last_reason);
            }
            sources.retain(|&(_, chances)| chances > 0);
            require!(!sources.is_empty(), Parameters, "{last_reason}");
            let idle = last_progress.elapsed();
            require!(
                idle < self.patience,
                Parameters,
                "{last_reason}; nothing has come for {} s, and another run goes on from here",
                idle.as_secs()
            );
            // The pause doubles while nothing comes.
            std::thread::sleep(idle.clamp(self.patience / 300, self.patience / 10));
        }
    }

    /// Returns whether the whole file has come and is right. A source that cannot continue the draft starts a rival one,
    /// since it may be sending only an error page. That replaces the draft only if it is right, or has got further.
    fn attempt(&self, wanted: &Wanted, url: &Url, draft: &Draft, aria2: &Aria2) -> Result<bool, Setback> {
        let fill = |draft: &Draft| {
            aria2.download(url, draft)?;
            let is_right = self.is_right(wanted, draft.path())?;
            Ok(is_right || draft.discard().map(|()| false)?)
        };
        match fill(draft) {
            Err(Setback::CannotResume(_)) => {}
            outcome => return outcome,
        }
        let rival = draft.rival()?;
        let outcome = fill(&rival);
        if matches!(outcome, Ok(true)) || rival.bytes() > draft.bytes() {
            draft.give_way_to(&rival)?;
        }
        rival.discard()?;
        outcome
    }

    /// No remembered digest is used, since that would hide the damage that a disk has done since, for which a fetch is
    /// the remedy.
    fn is_right(&self, wanted: &Wanted, path: &Path) -> Result<bool> {
        if wanted.is_mainnets && self.allow_test_params && test_params::is_whole_test_file(path, &wanted.path) {
            return Ok(true);
        }
        let (stage, done) = (format!("checking {}", wanted.title), std::cell::Cell::new(0));
        let found = File::open(path).and_then(|file| {
            let len = file.metadata()?.len();
            digest_of_file(&file, len, |bytes| {
                done.set(done.get() + bytes);
                self.observer.advance(&stage, done.get() as f64 / len as f64);
            })
        });
        match found {
            Ok(digest) => Ok(digest == wanted.digest),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(failure!(Parameters, "cannot read {}: {error}", path.display())),
        }
    }
}
