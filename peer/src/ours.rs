//! Outrigger's side, through its own commands.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, ensure};
use serde::Deserialize;
use tempfile::TempDir;

pub struct Outrigger {
    binary: PathBuf,
    circuit: String,
    param_cache: PathBuf,
    scratch: TempDir,
}

/// What `outrigger bench --json` prints.
#[derive(Deserialize)]
pub struct Report {
    pub partitions_per_proof: usize,
    pub device_seconds_per_partition: f64,
    pub lone_proof_seconds: f64,
    #[serde(skip)]
    pub whole: serde_json::Value,
}

/// Stopped when dropped, which leaves the card and the memory to the peer.
struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Outrigger {
    pub fn new(binary: PathBuf, circuit: String, param_cache: PathBuf) -> anyhow::Result<Self> {
        Ok(Self { binary, circuit, param_cache, scratch: tempfile::tempdir()? })
    }

    pub fn param_cache(&self) -> &Path {
        &self.param_cache
    }

    pub fn bench(&self, backend: &str, seed: u32, proofs: u16) -> anyhow::Result<Report> {
        let address = format!("unix://{}", self.scratch.path().join("socket").display());
        let _daemon = self.serve(&address, backend)?;
        let mut bench = self.command(&["bench", "--json", "--connect", &address, "--circuit", &self.circuit]);
        bench
            .args([format!("--seed={seed}"), format!("--proofs={proofs}")])
            .arg("--param-cache")
            .arg(&self.param_cache);
        let json = self.output(&mut bench)?;
        Ok(Report { whole: serde_json::from_slice(&json)?, ..serde_json::from_slice(&json)? })
    }

    /// Puts the test `.params` file in the place of the prepared one.
    pub fn replace_prepared(&self) -> anyhow::Result<()> {
        let prepared = self.param_cache.join(format!("{}.prepared", self.circuit));
        std::fs::remove_file(&prepared).with_context(|| format!("cannot delete {}", prepared.display()))?;
        self.output(self.command(&["dev", "params", "--circuit", &self.circuit, "--out"]).arg(&self.param_cache))
            .map(drop)
    }

    /// The very request that `bench` makes from this seed.
    pub fn request(&self, seed: u32) -> anyhow::Result<Vec<u8>> {
        let path = self.scratch.path().join("request.json");
        let mut request = self.command(&["dev", "request", "--circuit", &self.circuit, "--seed", &seed.to_string()]);
        self.output(request.arg("--out").arg(&path))?;
        Ok(std::fs::read(path)?)
    }

    fn serve(&self, address: &str, backend: &str) -> anyhow::Result<Daemon> {
        let mut serve = self.command(&["serve", "--config=/dev/null", "--allow-test-params", "--listen", address]);
        serve.args(["--backend", backend, "--param-cache"]).arg(&self.param_cache).env("RUST_LOG", "info");
        let mut daemon = Daemon(serve.stderr(Stdio::piped()).spawn().with_context(|| self.cannot_run())?);
        let log = BufReader::new(daemon.0.stderr.take().context("the daemon has no log")?);
        let mut lines = log.lines().map_while(Result::ok).inspect(|line| eprintln!("{line}"));
        ensure!(lines.any(|line| line.contains("listening on")), "the daemon did not start");
        std::thread::spawn(move || lines.count());
        Ok(daemon)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments).stderr(Stdio::inherit());
        command
    }

    fn output(&self, command: &mut Command) -> anyhow::Result<Vec<u8>> {
        let output = command.output().with_context(|| self.cannot_run())?;
        ensure!(output.status.success(), "{command:?} ended with {}", output.status);
        Ok(output.stdout)
    }

    fn cannot_run(&self) -> String {
        format!("cannot run {} (--outrigger)", self.binary.display())
    }
}
