//! One step of a set-up, and the commands that steps run.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, ensure};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;

pub struct Step<'a> {
    /// What it will download and write.
    pub title: String,
    pub action: Box<dyn FnOnce() -> anyhow::Result<()> + 'a>,
}

impl<'a> Step<'a> {
    pub fn new(title: impl Into<String>, action: impl FnOnce() -> anyhow::Result<()> + 'a) -> Self {
        Self { title: title.into(), action: Box::new(action) }
    }
}

/// The command dies with this process, so that a second run never meets it.
pub fn run_to_success(name: &str, command: &mut Command) -> anyhow::Result<()> {
    // SAFETY: between fork and exec, this makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
    let status = command.status().with_context(|| format!("cannot run `{name}`"))?;
    ensure!(status.success(), "`{name}` has failed");
    Ok(())
}
