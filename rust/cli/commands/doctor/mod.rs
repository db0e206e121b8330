//! `outrigger doctor`: whether this host can prove, and what to do if not. It judges the configuration that the next
//! start would read, even while a daemon runs with another.

mod circuits;
pub mod curio;
mod daemon;
mod findings;
mod hardware;
pub mod permissions;
mod sockets;

use clap::Args;

use self::daemon::{Answer, Running};
use self::findings::Findings;
use crate::cli::arguments::TlsFlag;
use crate::cli::config::Config;
use crate::cli::config::flags::DaemonFlags;
use crate::cli::config::folders::param_cache;
use crate::cli::config::inherited::{self, Note};
use crate::cli::config::settings::settings_within;
use crate::engine::MemoryLimits;
use crate::rpc::Address;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    flags: DaemonFlags,
    /// Where to ask a running daemon [default: where it is set to listen]
    #[arg(long, value_name = "ADDRESS")]
    connect: Option<Address>,
    #[command(flatten)]
    tls: TlsFlag,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    /// Leave out the parameter files, as `setup` does before it has fetched them
    #[arg(long)]
    without_files: bool,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let mut findings = Findings::new(options.json);
    match read_config(&options) {
        Ok((config, answer)) => check(&mut findings, config, answer, !options.without_files),
        Err(error) => findings.fail("config", format!("{error:#}"), "correct it; the manual lists every key"),
    }
    findings.conclude()
}

/// The configuration says where the daemon is, and the daemon says which file, flags and variables it has.
fn read_config(Options { flags, connect, tls, .. }: &Options) -> anyhow::Result<(Config, Answer)> {
    let config = flags.read()?;
    let answer = Answer::ask(connect.clone().unwrap_or_else(|| config.addresses()[0].for_dialling()), tls);
    Ok((answer.configuration().map_or(Ok(config), |running| flags.read_like(running))?, answer))
}

fn check(findings: &mut Findings, mut config: Config, answer: Answer, with_files: bool) {
    match &config.file {
        Some(file) => findings.ok("config", file.display()),
        None => findings.ok("config", "no file, so the defaults"),
    }
    config.warnings.iter().for_each(|warning| findings.warn("config", warning, "correct it, or remove it"));
    let variables = answer.configuration().map_or_else(inherited::variables, |running| running.variables.clone());
    for Note { text, advice } in inherited::notes(&variables) {
        match advice {
            Some(advice) => findings.warn("variable", text, advice),
            None => findings.ok("variable", text),
        }
    }
    sockets::check(findings, &config);
    let Ok(running) = answer.judge(findings, &config, with_files) else { return };
    sockets::check_ports_are_free(findings, &config, running.as_ref());
    sockets::check_status_port(findings, &config, running.as_ref());
    running.iter().for_each(|running| running.adopt_folders(&mut config));
    check_host(findings, &config, running.as_ref(), with_files);
}

/// A running daemon holds the cards and their memory, so they are then not opened.
fn check_host(findings: &mut Findings, config: &Config, running: Option<&Running>, with_files: bool) {
    let supported = hardware::check_support(findings, config);
    let mut memory = MemoryLimits::detect();
    let devices = match running {
        None => hardware::open(findings, supported),
        Some(Running { status, .. }) => {
            hardware::check_running_daemon(findings, status);
            memory.available = memory.limit.min(memory.available + status.memory.reserved_bytes);
            hardware::after_restart(supported, status)
        }
    };
    hardware::report_memory(findings, config, memory);
    if !with_files {
        return;
    }

    let params = match param_cache(config) {
        Ok(params) => params,
        Err(error) => return findings.fail("parameters", error, circuits::fetch_advice(config)),
    };
    match running.and_then(|running| running.status.user) {
        Some(user) => permissions::check_running_daemon(findings, user, config, &params),
        None => permissions::check_service(findings, config, &params),
    }
    curio::compare_folders(findings, &params);
    let usable = circuits::check_files(findings, config, &params, running);
    match running.filter(|running| running.places_alike()) {
        Some(running) => circuits::report_placements(findings, &params, &usable, &running.status),
        None => circuits::forecast(findings, &settings_within(config, params, memory), usable, devices),
    }
}
