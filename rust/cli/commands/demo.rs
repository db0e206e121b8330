//! `outrigger demo`: from nothing to a proof that Filecoin's verifier accepts, by the commands that a user would type.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use nix::sys::signal::Signal;

use crate::cli::config::{BackendKind, devices, variables};
use crate::cli::process::own_command;
use crate::filecoin::sample::Sample;
use crate::filecoin::{CircuitId, ParamCache};

#[derive(Args)]
pub struct Options {
    /// What to prove. A 2 KiB PoRep has 1.1 GB of parameters; wpost-2k takes only seconds
    #[arg(long, value_name = "ID", default_value = "porep-2k")]
    circuit: CircuitId,
    /// What makes the proof [default: cuda if there is a card, else cpu]
    #[arg(long, ignore_case = true)]
    backend: Option<BackendKind>,
    /// Keep the test parameters here, for the next run [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

/// The demo's daemon, which is killed when this is dropped.
struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        // An error means that the daemon has ended already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn run(Options { circuit, backend, keep }: Options) -> anyhow::Result<()> {
    ensure!(circuit.size.can_be_sealed_quickly(), "the demo seals a real sector, so it takes only 2k and 8m circuits");
    // With SIGINT blocked here, Ctrl-C kills only the running step. The demo then fails, and removes its files.
    nix::sys::signal::SigSet::from(Signal::SIGINT).thread_block()?;
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let [request, socket, proof, log] =
        ["request.json", "socket", "proof", "log"].map(|name| scratch.path().join(name));
    let params = ParamCache::with_any_keys(keep.unwrap_or(scratch.path().join("params")));
    let without_gpu = |error| {
        eprintln!("the demo runs on the CPU: {error}");
        BackendKind::Cpu
    };
    let backend = backend.unwrap_or_else(|| devices::list_cards().map_or_else(without_gpu, |_| BackendKind::Cuda));
    let backend =
        format!("--backend={}", backend.to_possible_value().expect("no back end is hidden from clap").get_name());
    let circuit_flag = format!("--circuit={circuit}");
    let miner = format!("--miner={}", Sample::MINER);

    eprintln!("\n== 1/5 Test parameters, which are insecure");
    if params.params_path(circuit).exists() {
        eprintln!("kept from an earlier run, in {}", params.folder.display());
    } else {
        run_step(step("dev").args(["params", &circuit_flag, &backend, "--out"]).arg(&params.folder))?;
    }
    eprintln!("\n== 2/5 A sector, sealed by Filecoin's own code");
    let seed = format!("--seed={}", rand::random::<u16>());
    run_step(step("dev").args(["request", &circuit_flag, &seed, "--sealed", "--out"]).arg(&request))?;

    eprintln!("\n== 3/5 The daemon");
    let mut serve = step("serve");
    serve.args(["--config=/dev/null", "--allow-test-params", &backend, "--param-cache"]).arg(&params.folder);
    for (name, _) in std::env::vars_os().filter(|(name, _)| variables::key_of(&name.to_string_lossy()).is_some()) {
        serve.env_remove(name);
    }
    let mut daemon =
        Daemon(serve.arg("--listen").arg(&socket).env_remove("RUST_LOG").stderr(File::create(&log)?).spawn()?);
    await_start(&mut daemon, &log)?;
    if circuit.kind.is_post() {
        eprintln!("The demo needs the files of only one PoSt, so the status may say NOT READY for the other.");
    }
    run_step(step("status").arg("--connect").arg(&socket))?;

    eprintln!("\n== 4/5 The proof");
    run_step(step("prove").arg(&request).arg(&miner).arg("--connect").arg(&socket).arg("--out").arg(&proof))?;
    eprintln!("\n== 5/5 Filecoin's verifier");
    let mut verify = step("dev");
    verify.arg("verify").arg(&request).arg(&miner).arg("--proof").arg(&proof);
    run_step(verify.arg("--param-cache").arg(&params.folder))
}

/// One of our own commands, which takes Ctrl-C as usual, and is killed if the demo dies.
fn step(name: &str) -> Command {
    let mut command = own_command(name);
    let prepare = || {
        nix::sys::signal::SigSet::from(Signal::SIGINT).thread_unblock()?;
        Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)
    };
    // SAFETY: between fork and exec, `prepare` makes two system calls, and neither allocates nor locks.
    unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, prepare) };
    command
}

fn run_step(command: &mut Command) -> anyhow::Result<()> {
    ensure!(command.status()?.success(), "the demo did not finish");
    Ok(())
}

fn await_start(Daemon(process): &mut Daemon, log: &Path) -> anyhow::Result<()> {
    loop {
        let has_ended = process.try_wait()?.is_some();
        let log = std::fs::read_to_string(log)?;
        ensure!(!has_ended, "the daemon did not start:\n{log}");
        if log.contains("listening on") {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}
