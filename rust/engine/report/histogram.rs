//! How long each stage has taken, over all the proofs of a kind.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{HistogramOpts, HistogramVec};

use super::stopwatch::Times;
use crate::filecoin::Kind;

const STAGES: [&str; 9] = ["upload", "queue", "read", "check", "load", "synthesis", "device", "verify", "total"];
/// In seconds. They run from a WinningPoSt's stages to a WindowPoSt's deadline, and are finest around a sealing proof.
const BOUNDS: [f64; 18] =
    [0.01, 0.03, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 7.5, 10.0, 12.5, 15.0, 20.0, 30.0, 60.0, 120.0, 300.0, 1800.0];

pub struct StageHistograms(HistogramVec);

impl Default for StageHistograms {
    fn default() -> Self {
        let options = HistogramOpts::new("outrigger_stage_seconds", "The time that a proof spent in a stage.");
        let histograms =
            HistogramVec::new(options.buckets(BOUNDS.into()), &["kind", "stage"]).expect("the names are valid");
        // Prometheus sees the first rise of a series only if the series was there at zero.
        for kind in Kind::ALL {
            for stage in STAGES {
                histograms.with_label_values(&[kind.name(), stage]);
            }
        }
        Self(histograms)
    }
}

impl StageHistograms {
    pub fn observe(&self, kind: Kind, times: &Times) {
        for stage in STAGES {
            self.0
                .with_label_values(&[kind.name(), stage])
                .observe(times.get(stage).map_or(0.0, Duration::as_secs_f64));
        }
    }

    pub fn collect(&self) -> Vec<MetricFamily> {
        self.0.collect()
    }
}
