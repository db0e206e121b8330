//! bellperson's log is the only place that marks where its proving stage begins and ends.

use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, anyhow};

pub static STOPWATCH: Stopwatch = Stopwatch { began: Mutex::new(None), seconds: Mutex::new(None) };

pub struct Stopwatch {
    began: Mutex<Option<Instant>>,
    seconds: Mutex<Option<f64>>,
}

impl Stopwatch {
    pub fn start(&'static self) -> anyhow::Result<()> {
        log::set_max_level(log::LevelFilter::Info);
        log::set_logger(self).map_err(|error| anyhow!("{error}"))
    }

    /// The seconds of the last proof.
    pub fn take(&self) -> anyhow::Result<f64> {
        self.seconds.lock().expect("holders do not panic").take().context("bellperson did not log its timer")
    }
}

impl log::Log for Stopwatch {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let line = record.args().to_string();
        let mut began = self.began.lock().expect("holders do not panic");
        if line.starts_with("starting proof timer") {
            *began = Some(Instant::now());
        } else if line.starts_with("prover time") {
            *self.seconds.lock().expect("holders do not panic") = began.map(|began| began.elapsed().as_secs_f64());
        }
    }

    fn flush(&self) {}
}
