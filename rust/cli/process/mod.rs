//! This process: its runtime, its environment, and more of itself.

pub mod systemd;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// Does not wait for work that is still running when `work` ends.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

/// This very binary, even if its file has been replaced by an upgrade since.
pub fn own_command(name: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("outrigger").arg(name);
    command
}

/// Upstream's crates take their settings only from the environment.
///
/// # Safety
/// No other thread may have been started.
pub unsafe fn set_upstream_folder(variable: &str, folder: &Path) {
    // SAFETY: with a single thread, nothing reads the environment meanwhile.
    unsafe { std::env::set_var(variable, folder) }
}
