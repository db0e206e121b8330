//! `outrigger doctor`: whether this host can prove, and what to do if not.

mod circuits;
mod findings;
mod hardware;
mod sockets;

use anyhow::ensure;
use clap::Args;

use self::findings::Findings;
use super::config::Config;
use super::setup::Setup;
use super::{Credentials, block_on};
use crate::engine::status::Status;
use crate::rpc::native::Client;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    setup: Setup,
    #[command(flatten)]
    credentials: Credentials,
}

pub fn run(Options { setup, credentials }: Options) -> anyhow::Result<()> {
    let mut findings = Findings::default();
    match setup.read() {
        Ok(config) => examine(&mut findings, &config, &credentials),
        Err(error) => findings.fail("config", format!("{error:#}"), "mend the file; the manual lists every key"),
    }
    let Findings { failures, warnings } = findings;
    ensure!(failures == 0, "{failures} of the findings will stop proofs, and {warnings} may");
    findings.conclude();
    Ok(())
}

fn examine(findings: &mut Findings, config: &Config, credentials: &Credentials) {
    match &config.file {
        Some(file) => findings.ok("config", file.display()),
        None => findings.ok("config", "no file, so the defaults"),
    }
    config.warnings.iter().for_each(|warning| findings.warn("config", warning, "correct the name, or remove it"));
    sockets::examine(findings, config);
    // A running daemon holds the cards, so they are neither opened beside it nor judged by what it leaves.
    match ask_daemon(findings, config, credentials) {
        Ok(Some(status)) => {
            hardware::examine_in_use(findings, &status);
            circuits::examine_in_use(findings, &status);
        }
        Ok(None) => {
            let devices = hardware::examine(findings, config);
            circuits::examine(findings, config, &devices);
        }
        Err(error) => findings.fail(
            "daemon",
            format!("{error:#}"),
            "read its log (journalctl -u outrigger); or stop it and its socket, and run this again",
        ),
    }
}

/// `None` if nothing listens.
fn ask_daemon(findings: &mut Findings, config: &Config, credentials: &Credentials) -> anyhow::Result<Option<Status>> {
    let address = config.listen.clone().unwrap_or_default();
    let tls = credentials.tls.as_deref().or(config.tls.as_deref());
    block_on(async {
        let client = match Client::connect(&address, tls).await {
            Err(error) if error.downcast_ref().is_some_and(is_absence) => {
                findings.ok("daemon", format!("none runs at {address}"));
                return Ok(None);
            }
            client => client?,
        };
        let (status, software) = (client.status().await?, &client.daemon.software);
        if software.ends_with(concat!(" ", env!("CARGO_PKG_VERSION"))) {
            findings.ok("daemon", format!("{software} runs at {address}; what follows is its own account"));
        } else {
            findings.warn("daemon", format!("{software:?} runs, which is not this version"), "restart it");
        }
        Ok(Some(status))
    })
}

fn is_absence(error: &std::io::Error) -> bool {
    matches!(error.kind(), std::io::ErrorKind::NotFound | std::io::ErrorKind::ConnectionRefused)
}
