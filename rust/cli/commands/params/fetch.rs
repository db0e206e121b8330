//! `outrigger params fetch`: downloads mainnet's files.

use std::collections::BTreeSet;
use std::sync::Mutex;

use anyhow::{Context, ensure};
use bytesize::ByteSize;

use crate::cli::config::Config;
use crate::cli::config::folders::make_param_cache;
use crate::cli::terminal::progress::Progress;
use crate::failure::plain;
use crate::filecoin::CircuitId;
use crate::filecoin::fetching::{Fetcher, Gateway, Observer, Outcome, wanted_for};

/// The same as for Filecoin's own fetcher.
const GATEWAY_VARIABLE: &str = "IPFS_GATEWAY";

pub fn run(mut circuits: Vec<CircuitId>, config: &Config) -> anyhow::Result<()> {
    ensure!(!circuits.is_empty(), "say what to fetch, with --circuit or --sector-size");
    let base = std::env::var(GATEWAY_VARIABLE).ok().filter(|base| !base.is_empty());
    let gateway =
        &Gateway::new(base.as_deref().unwrap_or(Gateway::DEFAULT)).map_err(plain).context(GATEWAY_VARIABLE)?;
    let params = make_param_cache(config)?;
    eprintln!("fetching into {}, from {}", params.folder.display(), gateway.host());
    if params.allow_test_params {
        eprintln!("TEST PARAMETERS are accepted, and no network accepts their proofs");
    }
    // The PoSts come first, so that a host can prove them while the rest arrives.
    circuits.sort_by(|left, right| right.cmp(left));
    let mut seen = BTreeSet::new();
    for wanted in
        circuits.into_iter().flat_map(|circuit| wanted_for(&params, circuit)).filter(|it| seen.insert(it.path.clone()))
    {
        let display = Display::default();
        let outcome =
            Fetcher { gateway, allow_test_params: params.allow_test_params, observer: &display }.fetch(&wanted);
        drop(display);
        let words = match outcome
            .map_err(plain)
            .with_context(|| format!("cannot fetch {} from {}", wanted.title, gateway.host()))?
        {
            Outcome::WasThere => "is there already",
            Outcome::Fetched => "has been fetched",
        };
        eprintln!("{} {words}", wanted.title);
    }
    Ok(())
}

#[derive(Default)]
struct Display(Mutex<Option<Stage>>);

struct Stage {
    progress: Progress,
    name: String,
    bytes: u64,
    done: u64,
}

impl Observer for Display {
    fn begin(&self, name: &str, bytes: u64, done: u64) {
        let stage = Stage { progress: Progress::new(), name: format!("{name} ({})", ByteSize(bytes)), bytes, done };
        *self.0.lock().expect("holders do not panic") = Some(stage);
        self.advance(0);
    }

    fn advance(&self, bytes: u64) {
        if let Some(stage) = &mut *self.0.lock().expect("holders do not panic") {
            stage.done += bytes;
            stage.progress.estimate(&stage.name, stage.done as f64 / stage.bytes.max(1) as f64);
        }
    }

    fn retry(&self, reason: &str) {
        let line = format!("{reason}; trying again");
        match &*self.0.lock().expect("holders do not panic") {
            Some(stage) => stage.progress.print(&line),
            None => eprintln!("{line}"),
        }
    }
}
