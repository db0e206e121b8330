//! Starting and stopping the daemon, and the commands around it.

use std::fs::File;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Stdio;

use nix::unistd::geteuid;

use crate::deadline::{OutputInTime, Process, lines_of, receive, wait_until};
use crate::support::{Daemon, Scratch, assert_fails, outrigger, params, succeed};

fn serve(scratch: &Scratch, folder: &str, options: &[&str]) -> std::process::Command {
    outrigger(
        &[&["serve", "--config", "/dev/null", "--listen", &scratch.path("socket"), "--param-cache", folder], options]
            .concat(),
    )
}

#[test]
fn without_a_gpu_it_exits_with_the_reason() {
    let scratch = Scratch::new();
    assert_fails(serve(&scratch, params(&["wpost-2k"]), &[]).env("CUDA_VISIBLE_DEVICES", ""), "no usable GPU");
    assert!(!Path::new(&scratch.path("socket")).exists());
}

#[test]
fn test_parameters_never_pass_for_real_ones() {
    let scratch = Scratch::new();
    let strict = Daemon::start(serve(&scratch, params(&["wpost-2k"]), &["--backend", "cpu"]), scratch);
    strict.await_log("a parameter file cannot be used");
    let request = strict.scratch.request("wpost-2k", 1, &[]);
    assert_fails(
        &mut outrigger(&["prove", &request, "--miner", "1000", "--connect", &strict.address]),
        "is not mainnet's",
    );
    assert!(Daemon::with(&[]).log().contains("TEST PARAMETERS are allowed"));
}

#[test]
fn test_parameters_overwrite_nothing_and_keep_away_from_real_ones() {
    assert_fails(
        &mut outrigger(&["dev", "params", "--circuit", "wpost-2k", "--out", params(&["wpost-2k"])]),
        "never overwritten",
    );
    let scratch = Scratch::new();
    scratch.write("v28-stacked-proof-of-replication.vk", [7; 1000]);
    assert_fails(
        &mut outrigger(&["dev", "params", "--circuit", "wpost-2k", "--out", &scratch.path("")]),
        "may be real",
    );
    assert_eq!(std::fs::read_dir(scratch.path("")).unwrap().count(), 1);
}

#[test]
fn the_draft_of_a_stopped_run_is_cleared_away() {
    let scratch = Scratch::new();
    let draft = scratch.write("outrigger-unfinished-abc", "half");
    succeed(&["dev", "params", "--circuit", "wpost-2k", "--out", &scratch.path("")]);
    assert!(!Path::new(&draft).exists() && std::fs::read_dir(scratch.path("")).unwrap().count() == 2);
}

#[test]
fn a_stale_socket_is_replaced_and_a_live_one_or_a_file_is_not() {
    let scratch = Scratch::new();
    let folder = params(&["wpost-2k"]);
    let mut second = serve(&scratch, folder, &["--backend", "cpu"]);
    let socket = scratch.write("socket", "precious");
    assert_fails(&mut second, "is not a socket");
    std::fs::remove_file(&socket).unwrap();
    drop(UnixListener::bind(&socket).unwrap());

    let mut daemon = Daemon::start(serve(&scratch, folder, &["--backend", "cpu"]), scratch);
    assert_fails(&mut second, "another daemon is listening");
    daemon.terminate();
    assert!(daemon.process.wait().success() && !Path::new(&socket).exists());
    let request = daemon.scratch.request("wpost-2k", 1, &[]);
    assert_fails(&mut outrigger(&["prove", &request, "--miner", "1000", "--connect", &socket]), "no daemon answers");
}

#[test]
fn cuzks_command_line_file_and_status_page_work() {
    let scratch = Scratch::new();
    let settings = "\u{feff}[daemon]\r\nlisten = \"/nowhere\"\r\nstatus_listen = \"127.0.0.1:0\"\r\nbackend = \"cpu\"\r\nmax_request_size = \"100 KB\"\r\n\
        [srs]\r\nallow_test_params = true\r\nprelaod = []\r\n[memory]\r\npinned_budget = \"5GB\"\r\n";
    let mut command =
        outrigger(&["-c", &scratch.write("cuzk.toml", settings), "-l", "127.0.0.1:0", "--log-level", "INFO"]);
    command.env("RUST_LOG", "cuzk_core=debug").env("FIL_PROOFS_PARAMETER_CACHE", params(&["wpost-2k"]));
    let daemon = Daemon::start(command, scratch);
    for words in ["memory.pinned_budget has no effect", "the nearest is srs.preload", "FIL_PROOFS_PARAMETER_CACHE"] {
        assert!(daemon.log().contains(words), "{}", daemon.log());
    }
    daemon.assert_proves(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
    let large = daemon.scratch.request("porep-2k", 1, &[]);
    assert_fails(
        &mut outrigger(&["prove", &large, "--miner", "1000", "--connect", &daemon.address]),
        "the daemon takes 100000",
    );

    let status: serde_json::Value = serde_json::from_str(&daemon.get("/status").1).unwrap();
    assert_eq!(status["counters"]["completed_by_kind"]["window-post"], 1);
    assert_eq!(status["allocations"]["srs"][0]["circuit_id"], "wpost-2k");
    assert!(status["gpu_workers"][0]["state"] == "idle" && status["memory"]["used_bytes"].as_u64() > Some(0));
}

#[test]
fn a_log_that_cannot_be_written_stops_nothing() {
    let scratch = Scratch::new();
    let mut command = serve(&scratch, params(&["wpost-2k"]), &["--backend", "cpu", "--allow-test-params"]);
    let mut daemon = Process::spawn(command.stderr(std::fs::File::create("/dev/full").unwrap()));
    let request = scratch.request("wpost-2k", 1, &[]);
    let socket = scratch.path("socket");
    wait_until("the socket is there", || Path::new(&socket).exists() || daemon.has_ended());
    let proved = outrigger(&["prove", &request, "--miner", "1000", "--connect", &socket]).output_in_time();
    assert!(proved.status.success(), "{proved:?}");
}

#[test]
fn the_benchmark_reports_what_upstream_accepted() {
    let daemon = Daemon::with(&["wpost-2k"]);
    let report = succeed(&[
        "bench",
        "--circuit",
        "wpost-2k",
        "--proofs",
        "3",
        "--json",
        "--connect",
        &daemon.address,
        "--param-cache",
        params(&[]),
    ]);
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!((&report["accepted_by_upstream"], &report["test_params"]), (&5.into(), &true.into()));
    for figure in [
        "/seconds_per_proof",
        "/lone_proof_seconds",
        "/device_busy_share",
        "/peak_rss_bytes",
        "/stage_seconds/synthesis",
        "/stage_seconds/device.quotient",
    ] {
        assert!(report.pointer(figure).and_then(|value| value.as_f64()) > Some(0.0), "{figure}: {report}");
    }
}

#[test]
fn the_audit_compares_with_upstream() {
    assert!(succeed(&["dev", "audit", "--circuit", "winning-32g"]).contains("winning-32g equals upstream's circuit"));
}

#[test]
fn an_operator_preloads_and_evicts() {
    let daemon = Daemon::with(&["wpost-2k"]);
    let command = |args: &[&str]| outrigger(&[args, &["--connect", &daemon.address]].concat());
    let printed = |args: &[&str]| {
        let output = command(args).output_in_time();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(
        printed(&["preload", "wpost-2k"]).contains("is loaded")
            && printed(&["preload", "WPoSt-2k"]).contains("already")
    );
    assert!(printed(&["status"]).contains("wpost-2k: in RAM"));
    assert!(
        printed(&["evict", "wpost-2k"]).contains("evicted")
            && printed(&["evict", "wpost-2k"]).contains("was not loaded")
    );
}

#[test]
fn an_operator_watches_for_a_job_and_cancels_it() {
    let (daemon, _hold) = Daemon::holding_jobs("", "wpost-2k");
    let command = |args: &[&str]| outrigger(&[args, &["--connect", &daemon.address]].concat());
    assert_fails(&mut command(&["cancel", "nonsense"]), "unknown job");

    let request = daemon.scratch.request("wpost-2k", 1, &[]);
    let caller = Process::spawn_captured(&mut command(&["prove", &request, "--miner", "1000"]));
    let mut watcher = Process::spawn(command(&["status", "--watch", "--json"]).stdout(Stdio::piped()));
    let job_id = receive(&lines_of(watcher.take_stdout()), |line| {
        Some(serde_json::from_str::<serde_json::Value>(&line).unwrap()["jobs"][0]["id"].as_str()?.to_owned())
    });
    assert!(command(&["cancel", &job_id]).output_in_time().status.success());
    assert!(String::from_utf8(caller.output().stderr).unwrap().contains("cancelled"));
    // The watcher ends because its output is no longer read.
    assert!(watcher.wait().success());
}

#[test]
fn a_cancelled_job_names_the_process_that_cancelled_it_or_else_its_own_caller() {
    let (daemon, _hold) = Daemon::holding_jobs("", "wpost-2k");
    let command = |args: &[&str]| outrigger(&[args, &["--connect", &daemon.address]].concat());
    let request = daemon.scratch.request("wpost-2k", 1, &[]);
    let start_caller = || Process::spawn_captured(&mut command(&["prove", &request, "--miner", "1000"]));
    let assert_logged = |job_id: &str, error: &str| {
        daemon.await_log(error);
        let log = daemon.log();
        assert!(log.lines().any(|line| line.contains(&format!("job={job_id:?}")) && line.contains(error)), "{log}");
    };

    let caller = start_caller();
    let job_id = daemon.await_job("loading");
    let canceller = Process::spawn_captured(&mut command(&["cancel", &job_id]));
    let error = format!("cancelled: by a cancel request from process {} of user {}", canceller.id(), geteuid());
    assert!(canceller.output().status.success());
    let printed = String::from_utf8(caller.output().stderr).unwrap();
    assert!(printed.contains(&error), "{printed}");
    assert_logged(&job_id, &error);

    let caller = start_caller();
    let job_id = daemon.await_job("loading");
    drop(caller);
    assert_logged(&job_id, "cancelled: by its caller");
}

#[test]
fn test_parameters_are_listed_but_do_not_verify() {
    let folder = params(&["wpost-2k"]);
    let empty = Scratch::new();
    let list = succeed(&["params", "list", "--param-cache", folder]);
    assert!(list.lines().any(|line| line.starts_with("wpost-2k") && line.ends_with("NOT mainnet's")), "{list}");
    assert_fails(&mut outrigger(&["params", "verify", "--param-cache", folder]), "are not mainnet's");
    let config = empty.write("config.toml", format!("srs.param_cache = {:?}", empty.path("")));
    assert_fails(&mut outrigger(&["params", "list", "--config", &config]), "has no .params file");
}

#[test]
fn a_reader_that_has_left_does_not_change_the_exit_status() {
    let folder = params(&["winning-2k"]);
    for (arguments, status) in [
        (&["plan", "--vram", "24GiB", "--ram", "64GiB", "--circuits", "wpost-32g"][..], 0),
        (&["plan", "--vram", "4GiB", "--ram", "64GiB", "--circuits", "wpost-32g"], 1),
        (&["params", "list", "--param-cache", folder], 0),
        (&["completions", "bash"], 0),
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = outrigger(arguments);
        command.stdout(closed.try_clone().unwrap()).stderr(closed);
        assert_eq!(Process::spawn(&mut command).wait().code(), Some(status), "{arguments:?}");
    }
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let daemon = Daemon::with(&["winning-2k"]);
    for arguments in [
        &["plan", "--vram", "24GiB", "--ram", "64GiB", "--circuits", "wpost-32g"][..],
        &["params", "list", "--param-cache", params(&["winning-2k"])],
        &["completions", "bash"],
        &["status", "--watch", "--connect", &daemon.address],
    ] {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let mut process = Process::spawn(outrigger(arguments).stdout(full).stderr(Stdio::piped()));
        let errors = lines_of(process.take_stderr());
        assert_eq!(process.wait().code(), Some(1), "{arguments:?}");
        let last = errors.iter().last().unwrap();
        assert!(last.starts_with("outrigger: cannot write to standard output: No space left"), "{last}");
    }
}
