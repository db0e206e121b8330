//! The log, the metrics, the status page and the trace.

use std::process::Command;

use serde_json::Value;

use crate::deadline::OutputInTime;
use crate::support::{Daemon, WITH_HTTP, read_json, succeed};
use crate::wire::{Connection, Failure, Proof, kind, labelled, method};

const LABEL: &str = "<b id=\"planted\">\n</script>";

/// A daemon that has made one proof, and has failed one job whose request was of the wrong kind.
fn used_daemon(config: &str) -> Daemon {
    let daemon = Daemon::configured(&format!("{WITH_HTTP}{config}"), &["wpost-2k"]);
    let path = daemon.scratch.request("wpost-2k", 1, &[]);
    let mut caller = Connection::to(&daemon);
    let proved = [kind::WINDOW_POST, kind::WINNING_POST]
        .map(|kind| caller.call::<Result<Proof, Failure>>(method::PROVE, labelled(LABEL, kind, &path)).is_ok());
    assert_eq!(proved, [true, false]);
    daemon
}

#[test]
fn each_job_gets_one_line_of_json_with_its_stage_times() {
    let daemon = used_daemon("logging.format = 'json'");
    daemon.await_log("not proved");
    let lines = daemon
        .log()
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["fields"].take())
        .collect::<Vec<_>>();
    let [proved, failed] = &lines.iter().filter(|line| line["label"] == LABEL).collect::<Vec<_>>()[..] else {
        panic!("{lines:?}")
    };
    assert!(proved["message"] == "proved" && proved["seconds"].as_f64() > proved["device"].as_f64(), "{proved}");
    assert!(["queue", "read", "synthesis", "device", "verify"].iter().all(|stage| proved[stage].is_f64()), "{proved}");
    assert!(failed["error"].as_str().unwrap().starts_with("bad input"), "{failed}");
}

#[test]
fn the_metrics_count_the_jobs_and_have_all_that_the_dashboard_the_alerts_and_the_manual_name() {
    let daemon = used_daemon("");
    assert!(daemon.get("/other").0.contains(" 404 ") && daemon.get("/healthz").0.contains(" 200 "));
    let metrics = daemon.get("/metrics").1;
    for line in [
        r#"outrigger_stage_seconds_bucket{kind="wpost",stage="device",le="+Inf"} 1"#,
        r#"outrigger_stage_seconds_bucket{kind="winning",stage="total",le="5"} 0"#,
        r#"outrigger_jobs_total{kind="winning",outcome="failed"} 1"#,
        r#"outrigger_device_faults_total{device="0",fault="crash"} 0"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line}: {metrics}");
    }
    let manual = include_str!("../../docs/monitoring.md");
    let documents = [
        include_str!("../../contrib/monitoring/dashboard.json"),
        include_str!("../../contrib/monitoring/alerts.yml"),
        manual,
    ];
    let words = documents.iter().flat_map(|text| text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_'));
    for name in words.filter(|word| word.starts_with("outrigger_") || word.starts_with("cuzk_q")) {
        // The costs need a proof of each kind, and the sensors a card.
        let is_declared = include_str!("../../rust/rpc/metrics.rs").contains(&format!("{name:?}"));
        assert!(is_declared || metrics.split([' ', '{', '\n']).any(|found| found == name), "{name}");
    }
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE outrigger_")?.split(' ').next()) {
        assert!(manual.contains(name), "{name}");
    }
}

#[test]
fn the_trace_has_a_partitions_synthesis_and_then_its_work_on_the_device() {
    let daemon = used_daemon("");
    let path = daemon.scratch.path("trace.json");
    succeed(&["trace", "--out", &path, "--connect", &daemon.address]);
    let events = read_json(path)["traceEvents"].as_array().unwrap().clone();
    let track = |name: &str| {
        let title =
            events.iter().find(|event| event["args"]["name"].as_str().is_some_and(|it| it.starts_with(name))).unwrap();
        let is_on_track =
            |event: &&Value| event["ph"] == "X" && (&event["pid"], &event["tid"]) == (&title["pid"], &title["tid"]);
        let slices: Vec<&Value> = events.iter().filter(is_on_track).collect();
        let end = |slice: &Value| slice["ts"].as_u64().unwrap() + slice["dur"].as_u64().unwrap();
        assert!(slices.windows(2).all(|pair| Some(end(pair[0])) <= pair[1]["ts"].as_u64()), "{slices:?}");
        let mut names: Vec<&str> = slices.iter().map(|slice| slice["name"].as_str().unwrap()).collect();
        names.dedup();
        names
    };
    assert_eq!(track("partition 0"), ["synthesis", "quotient"]);
    assert!(track("device 0").ends_with(&["loading wpost-2k", "quotient", "wide_sums", "bit_sums"]));
}

#[test]
fn the_page_needs_nothing_from_elsewhere_and_never_parses_text_as_markup() {
    let (head, page) = Daemon::configured(WITH_HTTP, &["wpost-2k"]).get("/");
    assert!(head.contains("default-src 'none'") && page.starts_with("<!doctype html>"));
    assert!(["://", "HTML", "document.write", "eval("].iter().all(|words| !page.contains(words)));
}

#[test]
#[ignore = "skipped: needs promtool"]
fn with_promtool_the_metrics_are_accepted() {
    let daemon = used_daemon("");
    let metrics = std::fs::File::open(daemon.scratch.write("metrics", daemon.get("/metrics").1)).unwrap();
    let output = Command::new("promtool").args(["check", "metrics"]).stdin(metrics).output_in_time();
    assert!(output.status.success(), "{output:?}");
}

#[test]
#[ignore = "skipped: needs chromium, `make test-full` runs it"]
fn with_chromium_the_page_draws_the_timeline_and_a_label_stays_text() {
    let daemon = used_daemon("");
    let quiet = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update --disable-sync";
    let mut browser = Command::new("chromium");
    browser.args(quiet.split(' ')).args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
    browser
        .arg(format!("--user-data-dir={}", daemon.scratch.path("profile")))
        .args(["--virtual-time-budget=900", "--dump-dom"]);
    let page =
        String::from_utf8(browser.arg(format!("http://{}/", daemon.http_endpoint())).output_in_time().stdout).unwrap();
    assert!(page.contains("partition 0, device 0") && page.contains("1 proved, 1 failed"), "{page}");
    assert!(page.contains("&lt;b id=\"planted\"&gt;") && !page.contains("<b id=\"planted\""), "{page}");
}
