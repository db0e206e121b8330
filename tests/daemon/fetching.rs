//! `outrigger params fetch`.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::deadline::OutputInTime;
use crate::gateway::Gateway;
use crate::support::{Scratch, assert_fails, file_name, params, succeed};

fn fetch(gateway: &Gateway, folder: &str, args: &[&str]) -> Command {
    gateway.command(&[&["params", "fetch", "--param-cache", folder], args].concat())
}

#[test]
#[ignore = "skipped: needs aria2c"]
fn with_aria2_test_parameters_are_fetched_only_if_they_are_allowed() {
    let source = params(&["wpost-2k", "winning-2k"]);
    let (gateway, scratch) = (Gateway::of(source), Scratch::new());
    let folder = scratch.path("new/params");
    let fetch = |args: &[&str]| fetch(&gateway, &folder, args);
    assert_fails(&mut fetch(&[]), "--circuit or --sector-size");
    assert_fails(fetch(&["--srs"]).env("IPFS_GATEWAY", "a.example"), "IPFS_GATEWAY: \"a.example\" is not");
    assert_fails(fetch(&["--srs"]).env("PATH", &folder), "sudo apt install aria2");
    assert_fails(&mut fetch(&["--sector-size", "2 KB"]), "cannot fetch the .vk of winning-2k: http://127.0.0.1:");
    assert!(!Path::new(&folder).join(file_name("winning-2k", "vk")).exists());

    for words in ["has been fetched", "is there already"] {
        let output = fetch(&["--circuit", "wpost-2k,winning-2k", "--allow-test-params"]).output_in_time();
        assert!(
            output.status.success() && String::from_utf8_lossy(&output.stderr).matches(words).count() == 4,
            "{output:?}"
        );
    }
    for name in [file_name("wpost-2k", "params"), file_name("winning-2k", "vk")] {
        let [ours, theirs] =
            [folder.as_str(), source].map(|folder| std::fs::read(Path::new(folder).join(&name)).unwrap());
        assert!(ours == theirs, "{name}");
    }
}

#[test]
#[ignore = "skipped: needs aria2c"]
fn with_aria2_a_prepared_file_comes_only_with_its_digest_and_then_needs_only_its_key() {
    let scratch = Scratch::new();
    scratch.make_params("wpost-2k", "mirror", &["--prepared"]);
    let prepare = ["params", "prepare", "--circuit=wpost-2k", "--allow-test-params", "--param-cache"];
    let printed = succeed(&[&prepare[..], &[&scratch.path("mirror")]].concat());
    let whole = blake2b_simd::blake2b(&std::fs::read(scratch.path("mirror/wpost-2k.prepared")).unwrap()).to_hex();
    assert_eq!(printed.split(' ').next(), Some(&whole[..32]));

    let (gateway, folder) = (Gateway::of(scratch.path("mirror")), scratch.path("params"));
    let fetch =
        |args: &[&str]| fetch(&gateway, &folder, &[&["--circuit=wpost-2k", "--allow-test-params"], args].concat());
    let url = format!("--prepared={}wpost-2k.prepared", gateway.url);
    assert!(String::from_utf8(fetch(&[&url]).output_in_time().stderr).unwrap().contains("--digest"));
    assert_fails(&mut fetch(&[&url, "--digest=abc"]), "is not a digest");
    assert_fails(&mut fetch(&[&url, "--digest", &"0".repeat(32)]), "did not have the given digest");
    assert!(!Path::new(&folder).join("wpost-2k.prepared").exists());
    assert!(fetch(&[&url, "--digest", &whole.to_uppercase()]).output_in_time().status.success());

    std::fs::remove_file(Path::new(&folder).join(file_name("wpost-2k", "vk"))).unwrap();
    gateway.take_served();
    assert!(fetch(&[]).output_in_time().status.success());
    assert_eq!(gateway.take_served(), [file_name("wpost-2k", "vk")]);
}

#[test]
#[ignore = "skipped: needs root, to be other users"]
fn as_root_a_new_folder_lets_curio_take_its_lock_and_fetch_its_keys() {
    let scratch = Scratch::new();
    std::fs::set_permissions(scratch.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let folder = scratch.path("params");
    assert_fails(&mut fetch(&Gateway::of(scratch.path("nothing")), &folder, &["--srs"]), "cannot fetch");
    let service = nix::unistd::Group::from_name("outrigger").unwrap().map_or(12345, |group| group.gid.as_raw());
    let mut curio = Command::new("touch");
    assert!(curio.arg("fetch.lock").current_dir(&folder).uid(12345).gid(service).output_in_time().status.success());
    assert_ne!(std::fs::metadata(&folder).unwrap().mode() & 0o1000, 0, "Curio could replace root's files");
}
