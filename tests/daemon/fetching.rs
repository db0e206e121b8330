//! `outrigger params fetch`, from a gateway on loopback that has test parameters under mainnet's CIDs.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use storage_proofs_core::parameter_cache::PARAMETERS;

use crate::deadline::OutputInTime;
use crate::support::{Scratch, assert_fails, file_name, outrigger, params};

fn serve(folder: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/ipfs/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: String =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let (name, _) = PARAMETERS.iter().find(|(_, file)| head.contains(&format!("/ipfs/{} ", file.cid))).unwrap();
            let body = std::fs::read(Path::new(folder).join(name)).unwrap();
            let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            // The client hangs up early when it wants only the length.
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    url
}

#[test]
fn test_parameters_are_fetched_only_if_they_are_allowed() {
    let source = params(&["wpost-2k", "winning-2k"]);
    let gateway = serve(source);
    let scratch = Scratch::new();
    let folder = scratch.path("new/params");
    let fetch = |args: &[&str]| -> Command {
        let mut command = outrigger(&[&["params", "fetch", "--param-cache", &folder], args].concat());
        command.env("IPFS_GATEWAY", &gateway).env("NO_PROXY", "127.0.0.1");
        command
    };
    assert_fails(&mut fetch(&[]), "--circuit or --sector-size");
    assert_fails(
        fetch(&["--sector-size", "2KiB"]).env("IPFS_GATEWAY", "a.example"),
        "IPFS_GATEWAY: \"a.example\" is not",
    );
    assert_fails(&mut fetch(&["--sector-size", "2 KB"]), "the .vk of winning-2k from http://127.0.0.1:");
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);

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
