//! Parameter files that arrive while the daemon runs.

use std::os::unix::fs::FileExt;

use crate::deadline::poll;
use crate::support::{Scratch, assert_fails, outrigger};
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
    download.write_all_at(&bytes, 0).unwrap();
    await_reason("none");
    daemon.prove(&daemon.scratch.request("wpost-2k", 1, &[]), "1000");
}
