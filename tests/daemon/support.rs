use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

pub fn outrigger(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_outrigger"));
    command.args(args).env_remove("RUST_LOG").env_remove("FIL_PROOFS_PARAMETER_CACHE");
    command
}

/// Its standard output.
#[track_caller]
pub fn succeed(args: &[&str]) -> String {
    let output = outrigger(args).output().unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn assert_fails(command: &mut Command, words: &str) {
    let output = command.output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && complaint.contains(words),
        "{command:?}: {}: {complaint}",
        output.status
    );
}

/// The folder of test parameters, with these circuits in it. It is kept between runs.
pub fn params(circuits: &[&str]) -> &'static str {
    const FOLDER: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/params");
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    for circuit in circuits {
        let output = outrigger(&["dev", "params", "--circuit", circuit, "--out", FOLDER]).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() || complaint.contains("never overwritten"), "{complaint}");
    }
    FOLDER
}

pub fn public_data(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("OUTRIGGER_TEST_DATA").expect("OUTRIGGER_TEST_DATA must name the public test files"))
        .join(name)
}

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    /// The path of a new request; `options` are those of `dev request`.
    pub fn request(&self, circuit: &str, seed: u64, options: &[&str]) -> String {
        let path = self.path(&format!("{circuit}-{seed}.json"));
        succeed(
            &[&["dev", "request", "--circuit", circuit, "--seed", &seed.to_string(), "--out", &path], options].concat(),
        );
        path
    }
}

/// Killed when dropped.
pub struct Daemon {
    pub address: String,
    pub scratch: Scratch,
    pub process: Child,
    log: Arc<Mutex<String>>,
}

impl Daemon {
    /// On a socket of its own, with test parameters for these circuits.
    pub fn with(circuits: &[&str]) -> Self {
        let scratch = Scratch::new();
        let listen = format!("unix://{}", scratch.path("socket"));
        Self::start(
            outrigger(&[
                "serve",
                "--listen",
                &listen,
                "--param-cache",
                params(circuits),
                "--backend",
                "cpu",
                "--allow-test-params",
            ]),
            scratch,
        )
    }

    pub fn start(mut command: Command, scratch: Scratch) -> Self {
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let (mut lines, log) =
            (BufReader::new(process.stderr.take().unwrap()).lines(), Arc::new(Mutex::new(String::new())));
        let record = {
            let log = log.clone();
            move |line: &str| log.lock().unwrap().push_str(&format!("{line}\n"))
        };
        let listening = lines
            .by_ref()
            .map(Result::unwrap)
            .inspect(|line| record(line))
            .find_map(|line| Some(line.split_once("listening on ")?.1.to_owned()));
        std::thread::spawn(move || lines.map_while(Result::ok).for_each(|line| record(&line)));
        let daemon = Self { address: listening.unwrap_or_default(), scratch, process, log };
        assert!(!daemon.address.is_empty(), "{}", daemon.log());
        daemon
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// The path of the proof.
    pub fn prove(&self, request: &str, miner: &str) -> String {
        let proof = self.scratch.path("proof");
        succeed(&["prove", request, "--miner", miner, "--connect", &self.address, "--out", &proof]);
        proof
    }

    pub fn assert_proves(&self, request: &str, miner: &str) {
        assert_upstream_accepts(request, miner, &self.prove(request, miner));
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn assert_upstream_accepts(request: &str, miner: &str, proof: &str) {
    assert!(
        succeed(&["dev", "verify", request, "--miner", miner, "--proof", proof, "--param-cache", params(&[])])
            .contains("accepts")
    );
}

/// One of a request file's fields in base64, or a list of them.
pub fn decoded(field: &serde_json::Value) -> Vec<Vec<u8>> {
    use base64::Engine;
    let texts = field.as_array().map_or(std::slice::from_ref(field), Vec::as_slice);
    texts
        .iter()
        .map(|text| base64::engine::general_purpose::STANDARD.decode(text.as_str().unwrap_or_default()).unwrap())
        .collect()
}

pub fn read_json(path: impl AsRef<Path>) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}
