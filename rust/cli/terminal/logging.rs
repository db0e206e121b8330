//! The log, on standard error. No thread that logs ever waits for the log's reader, and no setting can stop the log
//! from starting.

use std::io::IsTerminal;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, ensure};
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, Registry, reload};

/// Without these filters, tarpc would log every call, and every deadline that passes as an error, and upstream's crates every step of their work.
const QUIET_CRATES: &str =
    "tarpc=off,h2=warn,hyper=warn,tonic=warn,bellperson=warn,filecoin_proofs=warn,storage_proofs=warn";
/// Lines beyond this many that wait to be written are dropped.
const MAX_WAITING_LINES: usize = 10_000;
/// How long the process waits at its end for the last lines to be written.
const FLUSH_TIME: Duration = Duration::from_secs(1);

/// The log's settings. Its clones share the level, so that a new worker gets the latest.
#[derive(Clone)]
pub struct Logging {
    level: Arc<Mutex<String>>,
    pub json: bool,
}

/// The log while it runs. Dropping it writes the last lines.
pub struct Log {
    settings: Logging,
    filter: reload::Handle<EnvFilter, Registry>,
    dropped_lines: ErrorCounter,
    writer: Option<WorkerGuard>,
}

impl Logging {
    pub fn new(level: &str, json: bool) -> Self {
        Self { level: Arc::new(Mutex::new(level.into())), json }
    }

    pub fn level(&self) -> String {
        self.level.lock().expect("holders do not panic").clone()
    }

    pub fn start(&self) -> Log {
        let (writer, guard) =
            NonBlockingBuilder::default().buffered_lines_limit(MAX_WAITING_LINES).finish(std::io::stderr());
        let dropped_lines = writer.error_counter();
        // By default a failed write is reported on standard error, which would block.
        let format = tracing_subscriber::fmt::layer().log_internal_errors(false).with_target(false).with_writer(writer);
        let format =
            if self.json { format.json().boxed() } else { format.with_ansi(std::io::stderr().is_terminal()).boxed() };
        let (filter, handle) = reload::Layer::new(EnvFilter::new(format!("info,{QUIET_CRATES}")));
        tracing_subscriber::registry().with(filter).with(format).init();
        // A panic fails only one job or device, so its report must not block either.
        std::panic::set_hook(Box::new(|panic| {
            let backtrace = std::backtrace::Backtrace::capture();
            tracing::error!(panic = panic.to_string(), %backtrace, "a thread has panicked");
        }));

        let log = Log { settings: self.clone(), filter: handle, dropped_lines, writer: Some(guard) };
        log.set_level(&self.level());
        log
    }
}

impl Log {
    /// A level that is not understood gets a warning, and changes nothing. Returns whether `level` now decides.
    pub fn set_level(&self, level: &str) -> bool {
        let outcome = filter_for(level).and_then(|filter| Ok(self.filter.reload(filter)?));
        match &outcome {
            Ok(()) => *self.settings.level.lock().expect("holders do not panic") = level.into(),
            Err(error) => tracing::warn!("{error:#}, and is ignored"),
        }
        outcome.is_ok() && filter_variable().is_none()
    }

    pub fn dropped_lines(&self) -> impl Fn() -> usize + use<> {
        let counter = self.dropped_lines.clone();
        move || counter.dropped_lines()
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        // The guard reports a time-out of its own on a stream that may be the blocked one.
        let (done, is_done) = mpsc::channel::<()>();
        let guard = self.writer.take();
        if std::thread::Builder::new().spawn(move || drop((guard, done))).is_ok() {
            let _ = is_done.recv_timeout(FLUSH_TIME);
        }
    }
}

/// As in cuzk, `RUST_LOG` overrides the configured level.
fn filter_variable() -> Option<String> {
    std::env::var("RUST_LOG").ok().filter(|filter| !filter.is_empty())
}

fn filter_for(level: &str) -> anyhow::Result<EnvFilter> {
    let variable = filter_variable();
    let wanted = variable.as_deref().unwrap_or(level).to_ascii_lowercase().replace("warning", "warn");
    let is_understood = variable.is_some() || wanted.contains('=') || wanted.trim().parse::<LevelFilter>().is_ok();
    ensure!(is_understood, "the log level {wanted:?} is not off, error, warn, info, debug or trace");
    // A directive for one of cuzk's modules applies to all of ours.
    let translate = |directive: &str| match directive.split_once('=') {
        Some((module, level)) if module.starts_with("cuzk") => format!("outrigger={level}"),
        _ => directive.into(),
    };
    let directives: Vec<String> = wanted.split(',').map(str::trim).map(translate).collect();
    // `info` comes first, so that a filter that names only some modules does not silence the others.
    let filter = EnvFilter::try_new(format!("info,{QUIET_CRATES},{}", directives.join(",")));
    filter.with_context(|| format!("the log filter {wanted:?} is malformed"))
}
