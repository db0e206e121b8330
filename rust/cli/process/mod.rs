//! This process: its async runtime, its environment, and child processes of the same binary.

pub mod descriptors;
pub mod signals;
pub mod systemd;
pub mod threads;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// Runs `work` on a new runtime. Tasks that are still running when `work` ends are not waited for.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

/// `outrigger NAME`, run from the same binary as this process, even if an upgrade has replaced its file.
pub fn own_command(name: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("outrigger").arg(name);
    command
}

/// Sets an environment variable, which is the only way to give a setting to upstream's crates.
///
/// # Safety
/// No other thread may have been started.
pub unsafe fn set_upstream_folder(variable: &str, folder: &Path) {
    // SAFETY: with a single thread, nothing reads the environment meanwhile.
    unsafe { std::env::set_var(variable, folder) }
}

/// Has the kernel kill this process or its workers first when RAM runs out, unless a supervisor has set the order. A
/// restart costs seconds, where Curio would lose hours of sealing.
pub fn volunteer_for_the_oom_killer() {
    const FILE: &str = "/proc/self/oom_score_adj";
    let is_unset = std::fs::read_to_string(FILE).is_ok_and(|adjustment| adjustment.trim() == "0");
    if is_unset && let Err(error) = std::fs::write(FILE, "1000") {
        tracing::warn!(%error, "cannot write {FILE}, so a shortage of RAM may kill Curio first");
    }
}
