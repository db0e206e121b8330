//! A gateway on loopback, which has test parameters under mainnet's CIDs and any other file under its name.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use storage_proofs_core::parameter_cache::PARAMETERS;

use crate::support::outrigger;

pub struct Gateway {
    pub url: String,
    served: Arc<Mutex<Vec<String>>>,
}

impl Gateway {
    pub fn of(folder: impl Into<PathBuf>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let gateway = Self { url: format!("http://{}/ipfs/", listener.local_addr().unwrap()), served: Arc::default() };
        let (folder, served) = (folder.into(), gateway.served.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String = lines.take_while(|line| !line.is_empty()).collect();
                let Some(asked) = head.split([' ', '/']).nth(3) else { continue };
                let name = PARAMETERS.iter().find(|(_, file)| file.cid == asked).map_or(asked, |(name, _)| name);
                served.lock().unwrap().push(name.into());
                let (status, body) = std::fs::read(folder.join(name)).map_or((404, Vec::new()), |body| (200, body));
                let head =
                    format!("HTTP/1.1 {status} x\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
                // The client hangs up on an answer that ignores its range.
                let _ = stream.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        gateway
    }

    /// `outrigger`, with this as its only gateway.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = outrigger(args);
        command.env("IPFS_GATEWAY", &self.url).env("NO_PROXY", "127.0.0.1");
        command
    }

    /// The files that have been asked for since the last call.
    pub fn take_served(&self) -> Vec<String> {
        let mut served = std::mem::take(&mut *self.served.lock().unwrap());
        served.dedup();
        served
    }
}
