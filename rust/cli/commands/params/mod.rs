//! `outrigger params`: lists and verifies the parameter files, and leads to the commands that fetch and prepare them.

pub mod fetch;
mod prepare;

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use bytesize::ByteSize;
use clap::{Args, ValueEnum};

use crate::cli::config::Config;
use crate::cli::config::flags::ConfigFlag;
use crate::cli::config::folders::{digest_cache, param_cache};
use crate::cli::verification::{verify_checksums, verify_digest};
use crate::failure::{Result, plain};
use crate::filecoin::{CircuitId, MissingFiles, ParamCache, SectorSize, preparation};

#[derive(Args)]
pub struct Options {
    action: Action,
    /// Like porep-32g. `prepare` needs one. The others take several, with commas between them [default: all in the folder]
    #[arg(long, value_name = "ID", value_delimiter = ',', required_if_eq("action", "prepare"))]
    circuit: Vec<CircuitId>,
    /// All four circuits of this size, like 32GiB
    #[arg(long, value_name = "SIZE", conflicts_with = "circuit")]
    sector_size: Option<SectorSize>,
    #[command(flatten)]
    file: ConfigFlag,
    /// The folder of parameter files. With it, no configuration is read unless --config names one [default: the daemon's]
    #[arg(long, value_name = "DIR")]
    param_cache: Option<PathBuf>,
    /// For `fetch` and `prepare`: accept files other than mainnet's. For tests only
    #[arg(long)]
    allow_test_params: bool,
    #[command(flatten, next_help_heading = "Options for fetch")]
    fetching: fetch::Options,
    #[command(flatten, next_help_heading = "Options for prepare")]
    preparing: prepare::Options,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Action {
    /// Check only the verifying keys, and the headers of prepared files
    List,
    /// Read every file whole, and fail unless all are intact and mainnet's
    Verify,
    /// Download mainnet's files with aria2c, from $IPFS_GATEWAY or the usual gateways, or go on with a download that was interrupted
    Fetch,
    /// Make a circuit's prepared file from its .params, or go on with one that was interrupted
    Prepare,
}

pub fn run(mut options: Options) -> anyhow::Result<()> {
    ensure!(
        options.action == Action::Prepare || options.preparing == prepare::Options::default(),
        "--backend and --scratch are only for `params prepare`"
    );
    ensure!(
        options.action == Action::Fetch || options.fetching == fetch::Options::default(),
        "--srs, --prepared and --digest are only for `params fetch`"
    );
    options.fetching.srs |= options.sector_size.is_some();
    let may_allow = matches!(options.action, Action::Fetch | Action::Prepare);
    ensure!(
        may_allow || !options.allow_test_params,
        "--allow-test-params is only for `params fetch` and `params prepare`"
    );
    // The folder that --param-cache names need not be the daemon's, so the daemon's srs.prepared_dir may not apply.
    let reads_config = options.param_cache.is_none() || options.file.is_named();
    let mut config = if reads_config { options.file.read()? } else { Config::default() };
    config.param_cache = options.param_cache.or(config.param_cache);
    config.allow_test_params |= options.allow_test_params;
    let mut circuits = options.circuit;
    circuits.extend(CircuitId::all().filter(|id| Some(id.size) == options.sector_size));
    match (options.action, &circuits[..]) {
        (Action::Prepare, &[circuit]) => prepare::run(circuit, &config, options.preparing),
        (Action::Prepare, _) => bail!("`params prepare` takes one circuit at a time"),
        (Action::Fetch, _) => fetch::run(circuits, &config, options.fetching),
        (action, only) => report(&config, only, action),
    }
}

fn report(config: &Config, only: &[CircuitId], action: Action) -> anyhow::Result<()> {
    let params = &ParamCache { allow_test_params: true, ..param_cache(config)? };
    let circuits: Vec<CircuitId> =
        params.present().filter(|circuit| only.is_empty() || only.contains(circuit)).collect();
    let wanted = if only.is_empty() { "any circuit".into() } else { CircuitId::join(only, " or ") };
    ensure!(!circuits.is_empty(), "{} has no .params file of {wanted}, and none is prepared", params.folder.display());
    println!("{}", params.folder.display());
    params.unreachable_prepared_folder().inspect(|problem| eprintln!("{problem}"));
    let mut not_mainnet = 0;
    let mut unusable = 0;
    for circuit in circuits {
        let original = check_params(params, circuit, action);
        not_mainnet += usize::from(original.is_err());
        print_line(&circuit.to_string(), &params.params_path(circuit), original);
        let prepared = check_prepared(params, circuit, action);
        unusable += usize::from(prepared.is_err());
        print_line("", &params.prepared_path(circuit), prepared);
    }
    let absent: Vec<CircuitId> = only.iter().copied().filter(|&circuit| !params.has(circuit)).collect();
    ensure!(absent.is_empty(), "there is no file of {}", CircuitId::join(&absent, " or "));
    let srs = if only.is_empty() { report_missing(params, config.missing_files(params), action) } else { Ok(()) };
    ensure!(action == Action::List || unusable == 0, "{unusable} of the prepared files cannot be used");
    ensure!(action == Action::List || not_mainnet == 0, "{not_mainnet} of the circuits' files are not mainnet's");
    srs.or_else(|error| if action == Action::List { Ok(()) } else { Err(plain(error)) })
}

/// Lists the other files of the same sector sizes, and returns what is wrong with an inner-product SRS that is there.
fn report_missing(params: &ParamCache, missing: MissingFiles, action: Action) -> Result<()> {
    for (circuits, words) in
        [(missing.required, "MISSING: the daemon is not ready without it"), (missing.optional, "missing")]
    {
        circuits.iter().for_each(|&id| print_line(&id.to_string(), &params.params_path(id), Ok(words.into())));
    }
    let Some(mut outcome) = missing.inner_product_srs else { return Ok(()) };
    let srs = params.mainnet_srs();
    if action == Action::Verify {
        outcome = outcome.and_then(|()| srs.check_digest(digest_cache().fresh_digest_of(&srs.path, |_| ())));
    }
    let words = if action == Action::Verify { "mainnet's" } else { "whole" };
    print_line("srs", &srs.path, outcome.clone().map(|()| format!("{words}; only non-interactive PoReps need it")));
    if srs.path.exists() { outcome } else { Ok(()) }
}

fn print_line(name: &str, file: &Path, finding: Result<String>) {
    let size = file.metadata().map_or("-".into(), |metadata| ByteSize(metadata.len()).to_string());
    println!("{name:13}{size:>10}  {}", finding.unwrap_or_else(|error| error.message));
}

fn check_params(params: &ParamCache, circuit: CircuitId, action: Action) -> Result<String> {
    let is_mainnet = params.read_key(circuit)?.is_mainnet;
    require!(is_mainnet, Parameters, "its key is NOT mainnet's");
    let Some(file) = params.mainnet_file(circuit)? else {
        return Ok("its key is mainnet's, and it has no .params file".into());
    };
    if action == Action::List {
        return Ok("its key is mainnet's".into());
    }
    verify_digest(circuit, &file).map(|()| "mainnet's".into())
}

fn check_prepared(params: &ParamCache, circuit: CircuitId, action: Action) -> Result<String> {
    if params.prepared_stamp(circuit).is_none() {
        return Ok(match preparation::draft_path(params, circuit).exists() {
            true => "not prepared yet: a run is under way, or was stopped and can be resumed".into(),
            false => format!("not prepared; {}", preparation::advice(circuit)),
        });
    }
    let Ok(is_mainnet) = params.read_key(circuit).map(|key| key.is_mainnet) else {
        return Ok("prepared, but of no use without the .vk file".into());
    };
    // If the key is mainnet's, the prepared file must have been made from mainnet's .params file too.
    let outcome = read_prepared(&ParamCache { allow_test_params: !is_mainnet, ..params.clone() }, circuit, action);
    outcome.map_err(|error| failure!(Parameters, "{}; {}", error.message, preparation::remedy(params, circuit)))
}

fn read_prepared(params: &ParamCache, circuit: CircuitId, action: Action) -> Result<String> {
    let file = params.open_prepared(circuit)?;
    if action == Action::List {
        return Ok("prepared".into());
    }
    verify_checksums(circuit, &file).map(|()| "prepared, and every checksum holds".into())
}
