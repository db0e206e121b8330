//! `outrigger doctor`: whether this host can prove, and what to do if not.

mod circuits;
mod findings;
mod hardware;
mod permissions;
mod sockets;

use std::io::ErrorKind;

use anyhow::ensure;
use clap::Args;

use self::findings::Findings;
use crate::cli::arguments::TlsFlag;
use crate::cli::config::Config;
use crate::cli::config::flags::DaemonFlags;
use crate::cli::process::block_on;
use crate::engine::status::Status;
use crate::rpc::Address;
use crate::rpc::native::Client;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    flags: DaemonFlags,
    /// Where to ask a running daemon [default: where it is set to listen]
    #[arg(long, value_name = "ADDRESS")]
    connect: Option<Address>,
    #[command(flatten)]
    tls: TlsFlag,
}

pub fn run(Options { flags, connect, tls }: Options) -> anyhow::Result<()> {
    let mut findings = Findings::default();
    match flags.read() {
        Ok(config) => check(&mut findings, &config, connect, tls),
        Err(error) => findings.fail("config", format!("{error:#}"), "correct the file; the manual lists every key"),
    }
    let Findings { failures, warnings } = findings;
    ensure!(failures == 0, "not ready to prove; failures: {failures}, warnings: {warnings}");
    findings.conclude();
    Ok(())
}

fn check(findings: &mut Findings, config: &Config, connect: Option<Address>, tls: TlsFlag) {
    match &config.file {
        Some(file) => findings.ok("config", file.display()),
        None => findings.ok("config", "no file, so the defaults"),
    }
    config.warnings.iter().for_each(|warning| findings.warn("config", warning, "correct the name, or remove it"));
    sockets::check(findings, config);
    let address = connect.unwrap_or_else(|| config.addresses()[0].for_dialling());
    let error = match ask_daemon(findings, &address, &tls) {
        // The daemon holds the cards and their memory, so its status is checked and the cards are not opened here.
        Ok(status) => {
            hardware::check_running_daemon(findings, &status);
            return circuits::check_running_daemon(findings, config, &status);
        }
        Err(error) => error,
    };
    let fact = format!("{error:#}");
    match error.downcast_ref().map(std::io::Error::kind) {
        Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            findings.ok("daemon", format!("none runs at {address}"))
        }
        Some(ErrorKind::TimedOut) => findings.fail("daemon", fact, "read its log; what follows may show the cause too"),
        Some(ErrorKind::PermissionDenied) => return findings.fail("daemon", fact, "run this with sudo"),
        _ if config.tls.is_some() && matches!(address, Address::Tcp(_)) => {
            let advice =
                format!("to check that daemon, add --tls with a client's folder, or --connect {}", Address::DEFAULT);
            return findings.warn(
                "daemon",
                format!("something listens at {address}, but refused this connection"),
                advice,
            );
        }
        _ => return findings.fail("daemon", fact, "if it is cuzk, stop that; otherwise read the daemon's log"),
    }
    let devices = hardware::check(findings, config);
    circuits::check(findings, config, &devices);
}

fn ask_daemon(findings: &mut Findings, address: &Address, tls: &TlsFlag) -> anyhow::Result<Status> {
    block_on(async {
        let client = Client::connect(address, tls.folder.as_deref()).await?;
        let status = client.status().await?;
        let software = &client.daemon_version.software;
        if software.ends_with(concat!(" ", env!("CARGO_PKG_VERSION"))) {
            findings.ok("daemon", format!("{software} runs at {address}"));
        } else {
            findings.warn("daemon", format!("{software:?} runs, which is not this version"), "restart it");
        }
        Ok(status)
    })
}
