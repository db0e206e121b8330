//! Whether a daemon runs, and how its settings differ from those that the next start would read.

use std::io::ErrorKind;

use super::findings::Findings;
use crate::cli::arguments::TlsFlag;
use crate::cli::config::Config;
use crate::cli::config::report::RELOADED_KEYS;
use crate::cli::process::block_on;
use crate::engine::status::{Configuration, Status};
use crate::rpc::Address;
use crate::rpc::native::Client;

const FILE_KEYS: [&str; 3] = ["srs.param_cache", "srs.prepared_dir", "srs.allow_test_params"];
const PLACEMENT_KEYS: [&str; 6] = [
    "daemon.backend",
    "memory.total_budget",
    "memory.safety_margin",
    "gpus.devices",
    "gpus.vram_limit",
    "gpus.vram_reserve",
];

pub struct Answer {
    address: Address,
    /// The daemon's name and version, and its status.
    outcome: anyhow::Result<(String, Status)>,
}

pub struct Running {
    pub status: Status,
    /// The keys whose values a restart would change.
    changed: Vec<&'static str>,
    /// Where it listens, for callers and for its status page. `None` if this version cannot read its configuration.
    addresses: Option<Vec<Address>>,
}

/// Something listens that may hold the cards, but it cannot be asked.
pub struct Unknown;

impl Answer {
    pub fn ask(address: Address, tls: &TlsFlag) -> Self {
        let outcome = block_on(async {
            let client = Client::connect(&address, tls.client_side()).await?;
            Ok((client.daemon_version.software.clone(), client.status().await?))
        });
        Self { address, outcome }
    }

    pub fn configuration(&self) -> Option<&Configuration> {
        self.outcome.as_ref().ok().map(|(_, status)| &status.configuration)
    }

    /// Without its files no daemon is ready, so that counts only `with_files`.
    pub fn judge(self, findings: &mut Findings, config: &Config, with_files: bool) -> Result<Option<Running>, Unknown> {
        let Self { address, outcome } = self;
        let error = match outcome {
            Ok((software, mut status)) => {
                status.unready_reasons.retain(|_| with_files);
                if software.ends_with(concat!(" ", env!("CARGO_PKG_VERSION"))) {
                    findings.ok("daemon", format!("{software} runs at {address}"));
                } else {
                    findings.warn("daemon", format!("{software:?} runs, which is not this version"), "restart it");
                }
                return Ok(Some(Running::compare(findings, status, config)));
            }
            Err(error) => error,
        };
        let fact = format!("{error:#}");
        match error.downcast_ref().map(std::io::Error::kind) {
            Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                findings.ok("daemon", format!("none runs at {address}; --connect names one that listens elsewhere"));
                return Ok(None);
            }
            Some(ErrorKind::TimedOut) => {
                findings.fail("daemon", fact, "read its log; what follows may show the cause too");
                return Ok(None);
            }
            Some(ErrorKind::PermissionDenied) => findings.fail("daemon", fact, "run this with sudo"),
            _ if config.tls.is_some() && matches!(address, Address::Tcp(_)) => findings.warn(
                "daemon",
                format!("something listens at {address}, but refused this connection"),
                format!("to check that daemon, add --tls with a client's folder, or --connect {}", Address::DEFAULT),
            ),
            _ => findings.fail("daemon", fact, "if it is cuzk, stop that; otherwise read the daemon's log"),
        }
        Err(Unknown)
    }
}

impl Running {
    fn compare(findings: &mut Findings, status: Status, config: &Config) -> Self {
        let mut changed = Vec::new();
        let running = Config::from_report(&status.configuration).ok();
        if let Some(running) = &running {
            changed = config.keys_that_differ(running);
            for key in &changed {
                let action = if RELOADED_KEYS.contains(key) { "reload" } else { "restart" };
                findings.warn(
                    "changed",
                    format!("{key} is {}, and the daemon runs with {}", config.text_of(key), running.text_of(key)),
                    format!("run `sudo systemctl {action} outrigger`; what follows judges the new value"),
                );
            }
        }
        for reason in &status.unready_reasons {
            let fact = format!("it is NOT READY: {reason}");
            if changed.is_empty() {
                findings.fail("daemon", fact, "mend that; the daemon then becomes ready by itself");
            } else {
                findings.warn("daemon", fact, "apply the changes, and run `outrigger ready`");
            }
        }
        let addresses = running.map(|running| running.addresses().into_iter().chain(running.status_listen).collect());
        Self { status, changed, addresses }
    }

    /// Only the port numbers are compared, since a listener on one host address can block another.
    pub fn may_hold_port_of(&self, endpoint: &str) -> bool {
        let has_same_port = |address: &Address| match address {
            Address::Tcp(own) => own.rsplit(':').next() == endpoint.rsplit(':').next(),
            Address::Unix(_) => false,
        };
        self.addresses.as_ref().is_none_or(|addresses| addresses.iter().any(has_same_port))
    }

    pub fn has_changed(&self, key: &str) -> bool {
        self.changed.contains(&key)
    }

    pub fn reads_alike(&self) -> bool {
        !FILE_KEYS.iter().any(|key| self.has_changed(key))
    }

    /// Whether its placements are those that a restart would give.
    pub fn places_alike(&self) -> bool {
        self.reads_alike() && !PLACEMENT_KEYS.iter().any(|key| self.has_changed(key))
    }

    /// Where a key is unchanged, the daemon's own folder counts. It may come from a variable or from a working
    /// directory that this process lacks.
    pub fn adopt_folders(&self, config: &mut Config) {
        if !self.has_changed("srs.param_cache") {
            config.param_cache = Some(self.status.param_cache.clone().into());
        }
        if !self.has_changed("srs.prepared_dir") {
            config.prepared_dir = self.status.prepared_dir.clone().map(Into::into);
        }
    }
}
