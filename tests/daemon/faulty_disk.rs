//! Parameter files whose reads hang, crawl and fail, by way of `faulty_disk.cpp`.

use std::process::Command;

use crate::deadline::{OutputInTime, Process, wait_until};
use crate::support::{
    Daemon, Scratch, WITH_HTTP, assert_fails, assert_upstream_accepts, file_name, outrigger, succeed,
};
use crate::wire::Connection;

/// No header is as long as this, so a fault for reads of this size meets only those of bases.
pub const BASES: usize = 100_000;

/// The `.params` file of one circuit, as one daemon sees it.
pub struct FaultyFile {
    path: String,
    control: String,
}

impl FaultyFile {
    /// The fault is `hang`, `crawl`, `fail` or `none`, and is for the reads of at least `least_bytes`.
    pub fn set(&self, fault: &str, least_bytes: usize) {
        let draft = format!("{}.draft", self.control);
        std::fs::write(&draft, format!("{fault} {least_bytes} {}", self.path)).unwrap();
        std::fs::rename(draft, &self.control).unwrap();
    }
}

impl Daemon {
    /// A daemon on the CPU, and the file of the first circuit, which has no fault yet.
    pub fn on_faulty_disk(circuits: &[&str]) -> (Self, FaultyFile) {
        let scratch = Scratch::new();
        let library = scratch.path("faulty_disk.so");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/daemon/faulty_disk.cpp");
        let flags = ["-std=c++17", "-shared", "-fPIC", "-Wall", "-Werror", source, "-ldl", "-o", &library];
        let built = Command::new("c++").args(flags).output_in_time();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        let control = scratch.path("fault");
        let mut command = outrigger(&["serve"]);
        command.args(scratch.flags(WITH_HTTP, circuits)).env("LD_PRELOAD", library).env("FAULTY_DISK", &control);
        let daemon = Self::start(command, scratch);

        // The status names a file once it has been read.
        for action in ["preload", "evict"] {
            succeed(&[action, circuits[0], "--connect", &daemon.address]);
        }
        let status = Connection::to(&daemon).status();
        let file = status["files"].as_array().unwrap().iter().find(|file| file["circuit"] == circuits[0]).unwrap();
        (daemon, FaultyFile { path: file["path"].as_str().unwrap().into(), control })
    }
}

/// The value of a file's sample in a family of metrics.
fn metric(daemon: &Daemon, family: &str, path: &str) -> Option<u64> {
    let name = path.rsplit('/').next().unwrap();
    let sample = format!("{family}{{circuit=\"wpost-8m\",file=\"{name}\"}} ");
    daemon.get("/metrics").1.lines().find_map(|line| line.strip_prefix(&sample)?.parse().ok())
}

#[test]
fn a_file_that_hangs_crawls_or_fails_is_named_and_holds_up_only_its_own_jobs() {
    let (daemon, file) = Daemon::on_faulty_disk(&["wpost-8m", "wpost-2k", "winning-2k"]);
    let path = &file.path;
    let [troubled, window, winning] =
        ["wpost-8m", "wpost-2k", "winning-2k"].map(|it| daemon.scratch.request(it, 1, &[]));
    let proof = daemon.scratch.path("troubled.proof");
    let prove = || outrigger(&["prove", &troubled, "--miner", "1000", "--connect", &daemon.address, "--out", &proof]);
    let lines_with = |words| daemon.log().lines().filter(|line| line.contains(words) && line.contains(path)).count();
    succeed(&["preload", "winning-2k", "--connect", &daemon.address]);

    for (fault, least_bytes, other) in [("hang", BASES, &winning), ("hang", 0, &window), ("crawl", BASES, &window)] {
        file.set(fault, least_bytes);
        let stalls = || lines_with("STALLED");
        let stalls_before = stalls();
        let caller = Process::spawn_captured(&mut prove());
        wait_until("the log names the file", || stalls() > stalls_before);
        if fault == "crawl" {
            let read_bytes = || metric(&daemon, "outrigger_file_read_bytes_total", path);
            let before = read_bytes();
            wait_until("a slow read ends", || read_bytes() > before);
        }
        assert!(daemon.status().contains(&format!("STALLED: a read of {path}")), "{}", daemon.status());
        assert_eq!(metric(&daemon, "outrigger_file_stalled", path), Some(1));
        assert_eq!(Connection::to(&daemon).status()["readiness"]["wpost-8m"]["ready"], false);
        daemon.assert_proves(other, "1000");

        file.set("none", 0);
        assert!(caller.output().status.success(), "{fault}: {}", daemon.log());
        assert_upstream_accepts(&troubled, "1000", &proof);
        wait_until("the stall ends", || lines_with("no longer stalled") == stalls());
        assert_eq!(metric(&daemon, "outrigger_file_stalled", path), Some(0));
        succeed(&["evict", "wpost-8m", "--connect", &daemon.address]);
    }

    file.set("fail", BASES);
    let named = format!("cannot read {path}: Input/output error");
    assert_fails(&mut prove(), &format!("bad parameters: {named}"));
    assert!(daemon.log().contains(&named) && daemon.status().contains(&named), "{}", daemon.status());
    assert!(metric(&daemon, "outrigger_file_failed_reads_total", path) >= Some(3));
    daemon.assert_proves(&window, "1000");
    file.set("none", 0);
    daemon.assert_proves(&troubled, "1000");

    let status = Connection::to(&daemon).status();
    assert!(status["devices"][0]["last_fault"].is_null() && status["retries"] == 0, "{status}");
}

#[test]
fn a_key_that_hangs_at_the_start_is_named_while_other_circuits_prove_and_later_files_are_found() {
    let scratch = Scratch::new();
    scratch.link_params(&["winning-2k"]);
    scratch.write(&format!("params/{}", file_name("snap-2k", "params")), "");
    let key = scratch.path(&format!("params/{}", file_name("snap-2k", "vk")));
    nix::unistd::mkfifo(key.as_str(), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let daemon = scratch.serve_own_params("cpu", "");
    daemon.assert_proves(&daemon.scratch.request("winning-2k", 1, &[]), "1000");

    daemon.scratch.link_params(&["wpost-2k"]);
    wait_until("the new files are found", || {
        Connection::to(&daemon).status()["readiness"]["wpost-2k"]["ready"] == true
    });
    daemon.await_log("STALLED");
    assert!(daemon.status().contains(&format!("STALLED: a read of {key}")), "{}", daemon.status());
    assert_eq!(succeed(&["ready", "--connect", &daemon.address]), "ready\n");
}
