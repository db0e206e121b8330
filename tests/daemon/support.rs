//! What the tests share: commands, test parameters, scratch folders and a running daemon.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use filecoin_proofs_api::RegisteredPoStProof;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::deadline::{DEADLINE, OutputInTime, Process, poll};
use crate::wire::Connection;

pub const WITH_HTTP: &str = "daemon.status_listen = '127.0.0.1:0'\n";
const SNAP_2K: &str = "empty-sector-update-merkletree-poseidon_hasher-8-0-0-fb9e095bebdd77511c0269b967b4d87ba8b8a525edaa0e165de23ba454510194";

pub fn outrigger(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_outrigger"));
    command.args(args).env_remove("RUST_LOG").env_remove("FIL_PROOFS_PARAMETER_CACHE").env_remove("OUTRIGGER_TLS");
    command.env_remove("CACHE_DIRECTORY").env("XDG_CACHE_HOME", concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"));
    command
}

/// Runs `outrigger`, requires that it succeeds, and returns its standard output.
#[track_caller]
pub fn succeed(args: &[&str]) -> String {
    let output = outrigger(args).output_in_time();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn assert_fails(command: &mut Command, words: &str) {
    let output = command.output_in_time();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && stderr.contains(words), "{command:?}: {}: {stderr}", output.status);
}

/// The folder of test parameters, with these circuits in it. It is kept between runs.
pub fn params(circuits: &[&str]) -> &'static str {
    const FOLDER: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/params");
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    std::fs::create_dir_all(FOLDER).unwrap();
    for circuit in circuits {
        // A test that names no circuit does not wait for another test's files.
        let _guard = ONE_AT_A_TIME.lock();
        let output = outrigger(&["dev", "params", "--circuit", circuit, "--out", FOLDER]).output_in_time();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() || stderr.contains("never overwritten"), "{stderr}");
    }
    FOLDER
}

/// The name of a 2 KiB circuit's file.
pub fn file_name(circuit: &str, extension: &str) -> String {
    let identifier = match circuit {
        "wpost-2k" => RegisteredPoStProof::StackedDrgWindow2KiBV1_2.circuit_identifier(),
        "winning-2k" => RegisteredPoStProof::StackedDrgWinning2KiBV1.circuit_identifier(),
        // Upstream's API gives a Snap another name than its files have.
        "snap-2k" => Ok(SNAP_2K.into()),
        _ => panic!("{circuit} has no name here"),
    };
    format!("v28-{}.{extension}", identifier.unwrap())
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

    /// The flags for a daemon on the CPU. Its socket is in this folder, unless `config` sets `daemon.listen`.
    pub fn flags(&self, config: &str, circuits: &[&str]) -> [String; 4] {
        let has_address = config.lines().any(|line| line.starts_with("daemon.listen"));
        let listen = if has_address { String::new() } else { format!("daemon.listen = {:?}\n", self.path("socket")) };
        let config = self.write("config.toml", listen + config);
        [
            format!("--config={config}"),
            format!("--param-cache={}", params(circuits)),
            "--backend=cpu".into(),
            "--allow-test-params".into(),
        ]
    }

    /// Starts a daemon whose parameters are in the subfolder `params`, instead of the folder that all tests share.
    pub fn serve_own_params(self, backend: &str, config: &str) -> Daemon {
        Daemon::start(self.command_for_own_params(backend, config), self)
    }

    pub fn command_for_own_params(&self, backend: &str, config: &str) -> Command {
        let mut command = outrigger(&["serve", "--allow-test-params", "--backend", backend]);
        command.args(["--config", &self.write("config.toml", config), "--listen", &self.path("socket")]);
        command.args(["--param-cache", &self.path("params")]);
        command
    }

    /// Makes test parameters in the subfolder `folder`. `options` are those of `dev params`.
    pub fn make_params(&self, circuit: &str, folder: &str, options: &[&str]) {
        succeed(&[&["dev", "params", "--circuit", circuit, "--out", &self.path(folder)], options].concat());
    }

    /// Links these circuits' files from the folder that all tests share into the subfolder `params`.
    pub fn link_params(&self, circuits: &[&str]) {
        std::fs::create_dir_all(self.path("params")).unwrap();
        for name in circuits.iter().flat_map(|circuit| ["vk", "params"].map(|extension| file_name(circuit, extension)))
        {
            std::os::unix::fs::symlink(Path::new(params(circuits)).join(&name), self.path(&format!("params/{name}")))
                .unwrap();
        }
    }

    /// Replaces a linked `.params` file by a copy that `change` has changed.
    pub fn damage(&self, circuit: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let path = self.path(&format!("params/{}", file_name(circuit, "params")));
        let mut bytes = std::fs::read(&path).unwrap();
        change(&mut bytes);
        std::fs::rename(self.write("damaged", bytes), path).unwrap();
    }

    /// Makes a request file, and returns its path. `options` are those of `dev request`.
    pub fn request(&self, circuit: &str, seed: u64, options: &[&str]) -> String {
        let path = self.path(&format!("{circuit}-{seed}.json"));
        succeed(
            &[&["dev", "request", "--circuit", circuit, "--seed", &seed.to_string(), "--out", &path], options].concat(),
        );
        path
    }
}

/// A running daemon, which is killed when this is dropped.
pub struct Daemon {
    pub address: String,
    pub process: Process,
    pub scratch: Scratch,
    log: Arc<Mutex<String>>,
}

impl Daemon {
    /// Starts a daemon on a socket of its own, with test parameters for these circuits.
    pub fn with(circuits: &[&str]) -> Self {
        Self::configured("", circuits)
    }

    pub fn configured(config: &str, circuits: &[&str]) -> Self {
        let scratch = Scratch::new();
        let mut command = outrigger(&["serve"]);
        command.args(scratch.flags(config, circuits));
        Self::start(command, scratch)
    }

    /// With this as both its soft and its hard limit, and with two threads in each pool, since their stacks count too.
    pub fn limited(resource: Resource, limit: u64, config: &str, circuits: &[&str]) -> Self {
        let scratch = Scratch::new();
        scratch.link_params(circuits);
        let mut command = scratch.command_for_own_params("cpu", &format!("synthesis.threads = 2\n{config}"));
        command.env("RAYON_NUM_THREADS", "2");
        // SAFETY: between fork and exec, this makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(setrlimit(resource, limit, limit)?)) };
        Self::start(command, scratch)
    }

    pub fn start(mut command: Command, scratch: Scratch) -> Self {
        let mut process = Process::spawn(command.stderr(Stdio::piped()));
        let log = Arc::new(Mutex::new(String::new()));
        let lines = BufReader::new(process.take_stderr()).lines().map_while(Result::ok);
        let reader = std::thread::spawn({
            let log = log.clone();
            move || lines.for_each(|line| log.lock().unwrap().push_str(&format!("{line}\n")))
        });
        let mut daemon = Self { address: String::new(), scratch, process, log };
        poll(|| (daemon.log().contains("listening on ") || reader.is_finished()).then_some(()));
        let log = daemon.log();
        let Some((_, rest)) = log.split_once("listening on ") else { panic!("the daemon did not start: {log}") };
        // In a JSON log, a quote ends the address.
        daemon.address = rest.split(['"', '\n']).next().unwrap().into();
        daemon
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn await_log(&self, words: &str) {
        assert!(poll(|| self.log().contains(words).then_some(())).is_some(), "no {words:?} in: {}", self.log());
    }

    pub fn status(&self) -> String {
        succeed(&["status", "--connect", &self.address])
    }

    /// Waits until the daemon has a job in this phase, and returns the job's id.
    #[track_caller]
    pub fn await_job(&self, phase: &str) -> String {
        let mut connection = Connection::to(self);
        let find = || {
            let status = connection.status();
            let job = status["jobs"].as_array()?.iter().find(|job| job["phase"] == phase)?;
            Some(job["id"].as_str()?.to_owned())
        };
        poll(find).unwrap_or_else(|| panic!("no job reached the phase {phase}: {}", self.log()))
    }

    pub fn terminate(&self) {
        self.signal(Signal::SIGTERM);
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id() as i32), signal).unwrap();
    }

    /// The host and the port of the HTTP listener.
    pub fn http_endpoint(&self) -> String {
        self.log().split_once("http://").unwrap().1.split_once('/').unwrap().0.into()
    }

    /// The head and the body of an answer from the HTTP listener.
    pub fn get(&self, path: &str) -> (String, String) {
        let mut stream = TcpStream::connect_timeout(&self.http_endpoint().parse().unwrap(), DEADLINE).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        let mut reply = String::new();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut reply)).unwrap();
        reply.split_once("\r\n\r\n").map(|(head, body)| (head.into(), body.into())).unwrap()
    }

    /// Proves a request file, and returns the path of the proof.
    pub fn prove(&self, request: &str, miner: &str) -> String {
        let proof = self.scratch.path("proof");
        succeed(&["prove", request, "--miner", miner, "--connect", &self.address, "--out", &proof]);
        proof
    }

    pub fn assert_proves(&self, request: &str, miner: &str) {
        assert_upstream_accepts(request, miner, &self.prove(request, miner));
    }
}

pub fn assert_upstream_accepts(request: &str, miner: &str, proof: &str) {
    assert!(
        succeed(&["dev", "verify", request, "--miner", miner, "--proof", proof, "--param-cache", params(&[])])
            .contains("accepts")
    );
}

/// Whether a file from `params prepare` equals one made straight from the trapdoor. Only the first has the digest of a
/// `.params` file in its header, so that field is left out.
pub fn equals_file_from_trapdoor(prepared: &str, from_trapdoor: &str) -> bool {
    let [mut prepared, from_trapdoor] = [prepared, from_trapdoor].map(|path| std::fs::read(path).unwrap());
    let params_digest = 52..68;
    assert_ne!(prepared[params_digest.clone()], [0; 16]);
    prepared[params_digest].fill(0);
    prepared == from_trapdoor
}

/// The bytes of a request file's field, which is a string in base64 or a list of such strings.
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
