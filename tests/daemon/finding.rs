//! Finding a sector's job, and cancelling it.

use serde_json::Value;

use crate::deadline::{OutputInTime, Process, poll};
use crate::support::{Daemon, assert_fails, outrigger, read_json, succeed};
use crate::wire::{Connection, Failure, kind, labelled, method};

#[test]
fn a_sectors_job_is_shown_and_cancelled_by_its_miner_and_sector() {
    let (daemon, _hold) = Daemon::holding_jobs("", "porep-2k");
    let command = |args: &[&str]| outrigger(&[args, &["--connect", &daemon.address]].concat());
    let request = daemon.scratch.request("porep-2k", 77, &[]);
    let caller = Process::spawn_captured(&mut command(&["prove", &request, "--miner", "f01000"]));
    daemon.await_job("loading");
    assert!(daemon.status().contains("f01000 sector 77"), "{}", daemon.status());

    assert_fails(&mut command(&["cancel", "--sector", "78"]), "no unfinished job");
    assert_fails(&mut command(&["cancel", "--sector", "77", "--miner", "f01001"]), "no unfinished job");
    assert_eq!(command(&["cancel", "--miner", "f01000"]).output_in_time().status.code(), Some(2));
    succeed(&["cancel", "--sector", "77", "--miner", "t01000", "--connect", &daemon.address]);
    assert!(String::from_utf8(caller.output().stderr).unwrap().contains("cancelled"));
    daemon.await_log(r#"circuit="porep-2k" miner="f01000" sector=77"#);

    let trace = daemon.scratch.path("trace.json");
    succeed(&["trace", "--out", &trace, "--connect", &daemon.address]);
    let has_sector = |event: &Value| event["args"]["miner"] == 1000 && event["args"]["sector"] == 77;
    assert!(read_json(trace)["traceEvents"].as_array().unwrap().iter().any(has_sector));
    assert!(!daemon.status().contains("failures"), "a cancelled job is no failure");

    assert_fails(&mut command(&["prove", &request, "--miner", "f01001"]), "bad input");
    let status = daemon.status();
    let failures = status.split_once("the latest failures:").unwrap().1;
    assert!(failures.contains("f01001 sector 77") && failures.contains("bad input: replica_id"), "{status}");
}

#[test]
fn every_job_with_a_label_is_cancelled_and_no_other() {
    let (daemon, _hold) = Daemon::holding_jobs("", "wpost-2k");
    let request = daemon.scratch.request("wpost-2k", 1, &[]);
    let mut caller = Connection::to(&daemon);
    for label in ["a [1 2]", "a", "a [1 2]"] {
        let arguments = labelled(label, kind::WINDOW_POST, &request);
        caller.call::<Result<(String, u32), Failure>>(method::SUBMIT, arguments).unwrap();
    }
    assert_fails(&mut outrigger(&["cancel", "--sector", "0", "--connect", &daemon.address]), "no unfinished job");
    succeed(&["cancel", "--label", "a [1 2]", "--connect", &daemon.address]);
    let only_job = poll(|| caller.status()["jobs"].as_array().filter(|jobs| jobs.len() == 1).map(|it| it[0].clone()));
    let job = only_job.unwrap();
    assert!(job["label"] == "a" && job["miner"] == 1000 && job["sector"].is_null(), "{job}");
}
