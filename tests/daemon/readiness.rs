//! Parameter files that are missing, cut short or late, and how the daemon shows that it is not ready.

use std::os::unix::fs::FileExt;

use crate::deadline::poll;
use crate::support::{Scratch, WITH_HTTP, assert_fails, file_name, outrigger, succeed};
use crate::wire::Connection;

#[test]
fn a_circuit_is_ready_only_once_its_download_is_whole() {
    let scratch = Scratch::new();
    scratch.make_params("wpost-2k", "source", &[]);
    std::fs::create_dir(scratch.path("params")).unwrap();
    let daemon = scratch.serve_own_params("cpu", "");
    let mut watcher = Connection::to(&daemon);
    let mut await_reason = |words: &str| {
        let has_it = |reason: &serde_json::Value| reason.as_str().unwrap_or("none").contains(words);
        let found = poll(|| has_it(&watcher.status()["readiness"]["wpost-2k"]["reason"]).then_some(()));
        assert!(found.is_some(), "no {words:?} in {}", watcher.status()["readiness"]);
    };
    let file = |extension: &str| {
        let paths = std::fs::read_dir(daemon.scratch.path("source")).unwrap().map(|entry| entry.unwrap().path());
        let source = paths.into_iter().find(|path| path.extension().unwrap() == extension).unwrap();
        let target = daemon.scratch.path(&format!("params/{}", source.file_name().unwrap().display()));
        (std::fs::read(source).unwrap(), std::fs::File::create(target).unwrap())
    };
    await_reason("no parameter file");

    let (bytes, download) = file("params");
    download.write_all_at(&bytes[..bytes.len() / 2], 0).unwrap();
    await_reason("cannot read the verifying key");
    let (key, key_file) = file("vk");
    key_file.write_all_at(&key, 0).unwrap();
    await_reason("is truncated");
    assert_fails(&mut outrigger(&["preload", "wpost-2k", "--connect", &daemon.address]), "bad parameters");
    download.set_len(bytes.len() as u64).unwrap();
    await_reason("is unfinished");
    // aria2 fills the file with zeros first.
    download.write_all_at(&vec![0; bytes.len() - bytes.len() / 10], bytes.len() as u64 / 10).unwrap();
    await_reason("it has only zeros");
    let control_file = daemon.scratch.write(&format!("params/{}.aria2", file_name("wpost-2k", "params")), "");
    download.write_all_at(&bytes, 0).unwrap();
    await_reason(".aria2 is still there");
    std::fs::remove_file(control_file).unwrap();
    await_reason("none");
    daemon.prove(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
}

#[test]
fn an_empty_folder_a_missing_post_and_a_file_that_is_cut_short_each_make_the_daemon_unready() {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("params")).unwrap();
    let daemon = scratch.serve_own_params("cpu", WITH_HTTP);
    let ready = |args: &[&str]| outrigger(&[&["ready", "--connect", &daemon.address], args].concat());
    let assert_unready = |words: &str| {
        let is_named = |(head, body): (String, String)| head.contains(" 503 ") && body.contains(words);
        assert!(poll(|| is_named(daemon.get("/readyz")).then_some(())).is_some(), "{:?}", daemon.get("/readyz"));
        assert_fails(&mut ready(&[]), words);
        assert!(daemon.status().lines().any(|line| line.starts_with("NOT READY") && line.contains(words)));
        assert!(
            daemon.get("/metrics").1.contains("\noutrigger_ready 0\n") && daemon.get("/healthz").0.contains(" 200 ")
        );
    };
    assert_unready("has no parameter files");
    daemon.await_log("NOT READY");

    daemon.scratch.link_params(&["wpost-2k"]);
    assert_unready("winning-2k: it has no parameter file");
    assert!(daemon.get("/metrics").1.contains("outrigger_circuit_ready{circuit=\"winning-2k\"} 0"));
    assert_fails(&mut ready(&["--circuit", "snap-2k"]), "snap-2k: it has no parameter file");
    succeed(&["preload", "wpost-2k", "--connect", &daemon.address]);
    succeed(&["ready", "--circuit", "wpost-2k", "--connect", &daemon.address]);

    daemon.scratch.link_params(&["winning-2k"]);
    assert!(poll(|| daemon.get("/readyz").0.contains(" 200 ").then_some(())).is_some(), "{}", daemon.status());
    assert_eq!(succeed(&["ready", "--connect", &daemon.address]), "ready\n");
    assert!(daemon.get("/metrics").1.contains("\noutrigger_ready 1\n"));

    daemon.scratch.damage("wpost-2k", |bytes| bytes.truncate(5000));
    daemon.await_log("is truncated");
    // The daemon still has the whole file open.
    succeed(&["ready", "--connect", &daemon.address]);
    daemon.assert_proves(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
    succeed(&["evict", "wpost-2k", "--connect", &daemon.address]);
    assert_unready("is truncated");
}
