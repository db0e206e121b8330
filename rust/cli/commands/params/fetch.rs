//! `outrigger params fetch`: downloads mainnet's files, or a prepared file from the operator's own mirror.

use std::sync::Mutex;

use anyhow::{Context, bail, ensure};
use clap::Args;

use crate::cli::config::Config;
use crate::cli::config::folders::make_param_cache;
use crate::cli::terminal::progress::Progress;
use crate::failure::plain;
use crate::filecoin::CircuitId;
use crate::filecoin::fetching::{Fetcher, Gateways, Observer, Outcome, PATIENCE, Wanted, needs_params_file, parse_url};

/// The same as for Filecoin's own fetcher.
const GATEWAY_VARIABLE: &str = "IPFS_GATEWAY";

#[derive(Args, Default, PartialEq)]
#[group(id = "fetching")]
pub struct Options {
    /// Also the inner-product SRS, which only non-interactive PoReps need [default: with --sector-size]
    #[arg(long)]
    pub srs: bool,
    /// The URL of one circuit's prepared file, to fetch instead of its .params
    #[arg(long, value_name = "URL", requires = "digest")]
    prepared: Option<String>,
    /// That file's digest, as `params prepare` printed it
    #[arg(long, value_name = "HEX", requires = "prepared")]
    digest: Option<String>,
}

pub fn gateways() -> anyhow::Result<Gateways> {
    let list = std::env::var(GATEWAY_VARIABLE).ok().filter(|list| !list.is_empty());
    list.as_deref().unwrap_or(Gateways::DEFAULT).parse().map_err(plain).context(GATEWAY_VARIABLE)
}

pub fn run(mut circuits: Vec<CircuitId>, config: &Config, options: Options) -> anyhow::Result<()> {
    ensure!(!circuits.is_empty() || options.srs, "say what to fetch, with --circuit or --sector-size");
    let gateways = &gateways()?;
    let params = &make_param_cache(config)?;
    let prepared = match (options.prepared.zip(options.digest), &circuits[..]) {
        (None, _) => None,
        (Some((url, digest)), &[circuit]) => {
            Some(parse_url(&url).and_then(|url| Wanted::prepared(params, circuit, url, &digest)).map_err(plain)?)
        }
        _ => bail!("--prepared takes one circuit at a time"),
    };
    eprintln!("fetching into {}, from {}", params.folder.display(), gateways.hosts());
    if params.allow_test_params {
        eprintln!("TEST PARAMETERS are accepted, and no network accepts their proofs");
    }
    let fetch = |wanted: &Wanted| {
        let observer = &Display::default();
        let outcome =
            Fetcher { allow_test_params: params.allow_test_params, patience: PATIENCE, observer }.fetch(wanted);
        let words = match outcome.map_err(plain).with_context(|| format!("cannot fetch {}", wanted.title))? {
            Outcome::WasThere => "is there already",
            Outcome::Fetched => "has been fetched",
        };
        observer.tell(&format!("{} {words}", wanted.title));
        anyhow::Ok(())
    };
    // The PoSts come first, so that a host can prove them while the rest arrives.
    circuits.sort_by(|left, right| right.cmp(left));
    circuits.dedup();
    for circuit in circuits {
        fetch(&Wanted::key(params, circuit, gateways))?;
        if let Some(prepared) = &prepared {
            fetch(prepared)?;
            params.open_prepared(circuit).map_err(plain)?;
        } else if needs_params_file(params, circuit) {
            fetch(&Wanted::params(params, circuit, gateways))?;
        }
    }
    if options.srs { fetch(&Wanted::inner_product_srs(params, gateways)) } else { Ok(()) }
}

/// Each stage gets a bar of its own, since it has a pace of its own.
#[derive(Default)]
struct Display(Mutex<Option<(String, Progress)>>);

impl Observer for Display {
    fn advance(&self, stage: &str, share: f64) {
        let mut shown = self.0.lock().expect("holders do not panic");
        shown.take_if(|(name, _)| name != stage);
        shown.get_or_insert_with(|| (stage.into(), Progress::new())).1.estimate(stage, share);
    }

    fn tell(&self, line: &str) {
        self.0.lock().expect("holders do not panic").take();
        eprintln!("{line}");
    }
}
