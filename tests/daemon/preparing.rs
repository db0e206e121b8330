//! Prepared parameters: making them, using them, and what happens when they are bad.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::deadline::{OutputInTime, Process, wait_until};
use crate::support::{Daemon, Scratch, assert_fails, equals_file_from_trapdoor, file_name, outrigger, succeed};

const CIRCUIT: &str = "wpost-2k";

fn prepare(scratch: &Scratch, options: &[&str]) -> Command {
    let mut command = outrigger(&["params", "prepare", "--circuit", CIRCUIT, "--backend", "cpu"]);
    command.args(["--param-cache", &scratch.path("params")]).args(options).env("XDG_CACHE_HOME", scratch.path("cache"));
    command
}

fn assert_proves(daemon: &Daemon, seed: u64) {
    let request = daemon.scratch.request(CIRCUIT, seed, &[]);
    let proof = daemon.prove(&request, "1000");
    let folder = daemon.scratch.path("params");
    succeed(&["dev", "verify", &request, "--miner", "1000", "--proof", &proof, "--param-cache", &folder]);
}

fn doctor(daemon: &Daemon) -> String {
    let config = daemon.scratch.path("config.toml");
    let output = outrigger(&["doctor", "--config", &config, "--connect", &daemon.address]).output_in_time();
    String::from_utf8(output.stdout).unwrap()
}

/// Starts a command, and reads its standard error up to the message that `is_last` accepts. The pipe has room for only
/// one more write, so however fast the command is, it then stops within two lines for as long as the pipe is open.
fn start_and_pause(command: &mut Command, is_last: impl Fn(&str) -> bool) -> (Process, File) {
    // With O_DIRECT each write is a packet that takes a whole page, and a size of 1 is rounded up to one page.
    let (read_end, write_end) = nix::unistd::pipe2(OFlag::O_DIRECT | OFlag::O_CLOEXEC).unwrap();
    fcntl(&read_end, FcntlArg::F_SETPIPE_SZ(1)).unwrap();
    fcntl(&read_end, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    let process = Process::spawn(command.stderr(write_end));
    let mut pipe = File::from(read_end);
    let mut packet = [0; 4096];
    wait_until("the command has printed the message", || {
        pipe.read(&mut packet).is_ok_and(|len| is_last(&String::from_utf8_lossy(&packet[..len])))
    });
    (process, pipe)
}

fn damage(path: &str) {
    File::options().write(true).open(path).unwrap().write_all_at(b"damage", 100_000).unwrap();
}

#[test]
fn a_killed_run_resumes_and_a_running_daemon_starts_to_use_its_file() {
    let scratch = Scratch::new();
    scratch.make_params(CIRCUIT, "params", &[]);
    scratch.make_params(CIRCUIT, "trapdoor", &["--prepared"]);
    let config = format!("srs.prepared_dir = {:?}", scratch.path("prepared"));
    let daemon = scratch.serve_own_params("cpu", &config);
    let scratch = &daemon.scratch;
    let config = daemon.scratch.path("config.toml");
    assert_proves(&daemon, 1);
    assert!(daemon.log().contains("cannot look into srs.prepared_dir"));
    for report in [daemon.status(), doctor(&daemon)] {
        assert!(report.contains("not prepared; preparing"), "{report}");
    }
    assert_fails(&mut prepare(scratch, &["--config", &config]), "is not mainnet's");

    let elsewhere = scratch.path("elsewhere");
    let options = ["--config", &config, "--allow-test-params", "--scratch", &elsewhere];
    for missing in [scratch.path("prepared"), elsewhere.clone()] {
        assert_fails(&mut prepare(scratch, &options), &format!("{missing} is not a folder"));
        std::fs::create_dir(missing).unwrap();
    }
    let (killed, _pipe) = start_and_pause(&mut prepare(scratch, &options), |message| {
        message.starts_with("the second transform, pass 1") && message.trim_end().ends_with("left")
    });
    assert_fails(&mut prepare(scratch, &options), "another run is preparing this circuit");
    drop(killed);
    let prepared = scratch.path("prepared/wpost-2k.prepared");
    assert!(!Path::new(&prepared).exists() && Path::new(&scratch.path("elsewhere/wpost-2k.scratch")).exists());

    assert_fails(&mut prepare(scratch, &options[..3]), "give the same --scratch");
    let resumed = prepare(scratch, &options).output_in_time();
    let report = String::from_utf8_lossy(&resumed.stderr);
    assert!(
        resumed.status.success() && report.contains("going on from") && !report.contains("the first transform"),
        "{report}"
    );
    assert!(equals_file_from_trapdoor(&prepared, &scratch.path("trapdoor/wpost-2k.prepared")));
    assert_eq!(
        ["prepared", "elsewhere"].map(|folder| std::fs::read_dir(scratch.path(folder)).unwrap().count()),
        [1, 0]
    );
    assert!(prepare(scratch, &options).output_in_time().stderr.starts_with(b"wpost-2k is prepared already"));

    daemon.await_log("proofs come from prepared parameters circuit=wpost-2k");
    assert_proves(&daemon, 2);
    assert!(daemon.status().contains("wpost-2k: prepared") && doctor(&daemon).contains("wpost-2k    prepared"));
}

#[test]
fn a_source_that_changes_after_its_digest_was_taken_gives_no_file() {
    let scratch = Scratch::new();
    scratch.make_params(CIRCUIT, "params", &[]);
    let mut command = prepare(&scratch, &["--allow-test-params"]);
    let (mut run, mut pipe) = start_and_pause(&mut command, |message| message.starts_with("the first transform"));
    // The last two points of `b_g2` change places, and are still valid.
    let path = scratch.path(&format!("params/{}", file_name(CIRCUIT, "params")));
    let mut bytes = std::fs::read(&path).unwrap();
    bytes.last_chunk_mut::<384>().unwrap().rotate_left(192);
    File::options().write(true).open(&path).unwrap().write_all_at(&bytes, 0).unwrap();

    let mut packet = [0; 4096];
    wait_until("it has noticed", || {
        pipe.read(&mut packet).is_ok_and(|len| String::from_utf8_lossy(&packet[..len]).contains("has changed since"))
    });
    assert!(!run.wait().success() && !Path::new(&scratch.path("params/wpost-2k.prepared")).exists());
}

#[test]
fn a_host_needs_only_the_key_and_the_prepared_file_and_a_bad_one_is_named() {
    let scratch = Scratch::new();
    scratch.make_params(CIRCUIT, "params", &["--prepared"]);
    let daemon = scratch.serve_own_params("cpu", "");
    let scratch = &daemon.scratch;
    let folder = daemon.scratch.path("params");
    let path = scratch.path("params/wpost-2k.prepared");
    let request = scratch.request(CIRCUIT, 9, &[]);
    let params = |action: &str| {
        String::from_utf8(outrigger(&["params", action, "--param-cache", &folder]).output_in_time().stdout).unwrap()
    };
    assert_proves(&daemon, 1);
    assert!(params("list").contains("  prepared\n") && params("verify").contains("every checksum holds\n"));

    let intact = std::fs::read(&path).unwrap();
    let edited = |place: usize| [&intact[..place], &[intact[place] ^ 3], &intact[place + 1..]].concat();
    for (bytes, words) in [
        (intact[..intact.len() / 2].to_vec(), "is truncated"),
        (edited(16), "has format version 2"),
        (edited(36), "was made from other parameters"),
        (edited(100_000), "is damaged: stripe 0 of its g vector"),
    ] {
        succeed(&["evict", CIRCUIT, "--connect", &daemon.address]);
        std::fs::write(&path, bytes).unwrap();
        let named = format!("{path} {words}");
        assert_fails(&mut outrigger(&["prove", &request, "--miner", "1000", "--connect", &daemon.address]), &named);
        for report in [params("verify"), daemon.status()] {
            assert!(report.contains(&named), "{report}");
        }
    }
    let status = daemon.status();
    assert!(!status.contains("faults") && status.contains("CANNOT BE LOADED"), "{status}");
    assert!(doctor(&daemon).contains("copy the prepared file again"));

    // An intact file is not called damaged for the lack of its key.
    std::fs::create_dir(scratch.path("keyless")).unwrap();
    std::fs::write(scratch.path("keyless/wpost-2k.prepared"), intact).unwrap();
    let listing = succeed(&["params", "list", "--param-cache", &scratch.path("keyless")]);
    assert!(listing.contains("of no use without the .vk file") && !listing.contains("delete"), "{listing}");
}

#[test]
fn the_params_file_is_used_until_a_damaged_prepared_file_is_replaced() {
    let scratch = Scratch::new();
    scratch.make_params(CIRCUIT, "params", &[]);
    scratch.make_params(CIRCUIT, "params", &["--prepared"]);
    let path = scratch.path("params/wpost-2k.prepared");
    let intact = std::fs::read(&path).unwrap();
    damage(&path);
    let daemon = scratch.serve_own_params("cpu", "");
    assert_proves(&daemon, 1);
    for report in [daemon.log(), daemon.status(), doctor(&daemon)] {
        assert!(report.contains(&format!("{path} is damaged")) && !report.contains("fault"), "{report}");
    }
    std::fs::write(&path, intact).unwrap();
    wait_until("the prepared file is in use", || daemon.status().contains("wpost-2k: prepared"));
    assert_proves(&daemon, 2);
}

#[test]
#[ignore = "skipped: needs the right to mount a small disk"]
fn with_mounts_a_full_disk_is_refused_before_any_work() {
    let scratch = Scratch::new();
    scratch.make_params(CIRCUIT, "params", &[]);
    let small = scratch.path("small");
    let preparing = prepare(&scratch, &["--allow-test-params"]);
    let script = r#"mkdir "$0" && mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@" --scratch "$0""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, &small]).arg(preparing.get_program()).args(preparing.get_args());
    assert_fails(&mut command, &format!("more in {small}, which has 1.0 MiB free: --scratch can name another disk"));
    assert!(!Path::new(&scratch.path("params/wpost-2k.draft")).exists());
}
