//! Runs aria2c, and reads its progress and its reason for failing.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use url::Url;

use super::Observer;
use super::draft::Draft;
use crate::failure::{Failure, Result};

const PROGRAM: &str = "aria2c";
const OPTIONS: [&str; 16] = [
    "--no-conf",
    "--continue",
    "--auto-file-renaming=false",
    "--auto-save-interval=5",
    "--file-allocation=none",
    "--follow-metalink=false",
    "--follow-torrent=false",
    "--max-connection-per-server=8",
    "--split=8",
    "--lowest-speed-limit=16K",
    // Another gateway may do better, so the caller repeats.
    "--max-tries=1",
    "--console-log-level=error",
    "--download-result=hide",
    "--enable-color=false",
    "--summary-interval=0",
    concat!("--user-agent=outrigger/", env!("CARGO_PKG_VERSION")),
];

/// Why a download has ended early.
pub enum Setback {
    /// Another attempt may succeed.
    Passing(String),
    /// What the source sends does not continue the draft: it ignores ranges, or has another length.
    CannotResume(String),
    /// The source lacks the file, or wants other credentials.
    Refused(String),
    /// The trouble is this host's.
    Local(Failure),
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Local(failure)
    }
}

pub fn require_aria2() -> Result<()> {
    Command::new(PROGRAM).arg("--version").output().map(drop).map_err(cannot_run)
}

fn cannot_run(error: io::Error) -> Failure {
    failure!(
        Parameters,
        "cannot run {PROGRAM}, which does the downloading: {error}; install it with `sudo apt install aria2`"
    )
}

pub struct Aria2<'a> {
    /// aria2c shares it, so the next fetch waits even for an aria2c whose parent was killed.
    pub turn: &'a File,
    pub title: &'a str,
    pub observer: &'a dyn Observer,
}

impl Aria2<'_> {
    pub fn download(&self, url: &Url, draft: &Draft) -> Result<(), Setback> {
        let (status, reason) = self.run(url, draft).map_err(cannot_run)?;
        let is_text = draft.is_text();
        if is_text {
            draft.discard()?;
        }
        // The numbers are those of aria2c's manual, under EXIT STATUS.
        Err(match status {
            Some(0) if is_text => Setback::Passing("it sends a page of text instead of the file".into()),
            Some(0) => return Ok(()),
            Some(1) if reason.contains("length mismatch") => Setback::CannotResume(reason),
            Some(8 | 13) => Setback::CannotResume(reason),
            Some(3 | 24) => Setback::Refused(reason),
            Some(9 | 14..=18 | 28) => {
                failure!(Parameters, "aria2c cannot write {}: {reason}", draft.path().display()).into()
            }
            _ => Setback::Passing(reason),
        })
    }

    /// Returns the exit status, and the last error.
    fn run(&self, url: &Url, draft: &Draft) -> io::Result<(Option<i32>, String)> {
        // Every user can read a command line, and a URL may have a password in it.
        let mut input = tempfile::NamedTempFile::new()?;
        writeln!(input, "{url}\n out={}", draft.path().file_name().expect("it is a file").display())?;
        let mut command = Command::new(PROGRAM);
        command.args(OPTIONS).arg(format!("--stop-with-process={}", std::process::id()));
        command.arg("--input-file").arg(input.path()).arg("--dir").arg(draft.path().with_file_name("."));
        // aria2c reads these only in lower case.
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"] {
            command.envs(std::env::var_os(name).map(|value| (name.to_lowercase(), value)));
        }
        let mut child = command.env("LC_ALL", "C").stdin(self.turn.try_clone()?).stdout(Stdio::piped()).spawn()?;

        let stage = format!("fetching {}", self.title);
        let mut reason = "aria2c has ended early".to_owned();
        for line in BufReader::new(child.stdout.take().expect("it is piped")).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            if let Some(percent) = percent_done(&line) {
                self.observer.advance(&stage, percent / 100.0);
            } else if let Some(error) = error_in(&line) {
                reason = error;
            }
        }
        Ok((child.wait()?.code(), reason))
    }
}

/// From a line like `[#d82e4f 2.0MiB/5.0MiB(40%) CN:1 DL:1.0MiB ETA:2s]`.
fn percent_done(line: &str) -> Option<f64> {
    line.strip_prefix("[#")?.split_once("%)")?.0.rsplit_once('(')?.1.parse().ok()
}

/// From a line like `-> [HttpResponse.cc:81] errorCode=8 Invalid range header`, unless it has a URL.
fn error_in(line: &str) -> Option<String> {
    let (_, message) = line.split_once("errorCode=")?.1.split_once(' ')?;
    (!message.contains("://")).then(|| message.replace(char::is_control, " "))
}
