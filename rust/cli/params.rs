//! `outrigger params`: which parameter files are there, and whether they are mainnet's.

use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;
use bytesize::ByteSize;
use clap::{Args, ValueEnum};

use super::folders::{digest_cache, find_param_cache};
use super::progress::Progress;
use super::setup::ConfigFile;
use crate::filecoin::{CircuitId, ParamCache};

#[derive(Args)]
pub struct Options {
    action: Action,
    #[command(flatten)]
    file: ConfigFile,
    /// The folder of parameter files [default: the daemon's]
    #[arg(long, value_name = "DIR")]
    param_cache: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Action {
    /// Check only the verifying keys
    List,
    /// Read every file whole, and fail unless all are mainnet's
    Verify,
}

pub fn run(Options { action, file, param_cache }: Options) -> anyhow::Result<()> {
    let folder = if param_cache.is_some() { param_cache } else { file.read()?.param_cache };
    let params = ParamCache::with_any_keys(find_param_cache(folder)?);
    let (circuits, mut bad) = (params.present().collect::<Vec<_>>(), 0);
    ensure!(!circuits.is_empty(), "{} has no .params file of any circuit", params.folder.display());
    writeln!(std::io::stdout(), "{}", params.folder.display())?;
    for circuit in circuits {
        let bytes = params.params_path(circuit).metadata()?.len();
        let finding = examine(&params, circuit, bytes, action);
        bad += usize::from(finding.is_err());
        let (id, size) = (circuit.to_string(), ByteSize(bytes).to_string());
        writeln!(std::io::stdout(), "{id:13}{size:>10}  {}", finding.map_or_else(|why| why, str::to_owned))?;
    }
    ensure!(action == Action::List || bad == 0, "{bad} of the circuits' files are not mainnet's");
    Ok(())
}

fn examine(params: &ParamCache, circuit: CircuitId, bytes: u64, action: Action) -> Result<&'static str, String> {
    let file = params.mainnet_file(circuit).map_err(|error| error.message)?.ok_or("its key is NOT mainnet's")?;
    if action == Action::List {
        return Ok("its key is mainnet's");
    }
    let progress = Progress::new();
    progress.stage(&format!("reading {circuit}"), bytes as usize);
    let found = digest_cache().fresh_digest_of(&file.path, |bytes| progress.advance(bytes));
    file.judge(found).map(|()| "mainnet's").map_err(|error| error.message)
}
