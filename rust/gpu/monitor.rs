//! Watches a card's PCIe link, temperature and throttling over a stretch of work.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use serde::Serialize;

use super::sensors::{self, Link, Reading, Throttle};

const PERIOD: Duration = Duration::from_millis(250);

pub struct Monitor {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Vec<Reading>>,
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Conditions {
    /// The fastest that was seen, since an idle card slows its link.
    pub pcie_link: Option<Link>,
    pub hottest_celsius: Option<u32>,
    pub throttling: Option<Throttling>,
}

/// For each cause, the share of the time in which it lowered the clocks.
#[derive(Debug, PartialEq, Serialize)]
pub struct Throttling {
    pub power_limit: f64,
    pub heat: f64,
    pub hardware: f64,
}

impl Monitor {
    pub fn start(uuid: &str) -> Self {
        let (stop, stopped) = mpsc::channel();
        let uuid = uuid.to_owned();
        let watch = move || {
            let mut readings = Vec::new();
            sensors::watch(&uuid, |reading| {
                readings.push(reading);
                stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout)
            });
            readings
        };
        Self { stop, thread: std::thread::spawn(watch) }
    }

    /// Without NVML, nothing is known.
    pub fn finish(self) -> Conditions {
        drop(self.stop);
        summarize(&self.thread.join().unwrap_or_default())
    }
}

fn summarize(readings: &[Reading]) -> Conditions {
    let causes: Vec<_> = readings.iter().filter_map(|reading| reading.throttled_by.as_ref()).collect();
    let share = |cause| causes.iter().filter(|found| found.contains(&cause)).count() as f64 / causes.len() as f64;
    let [power_limit, heat, hardware] = Throttle::ALL.map(share);
    Conditions {
        pcie_link: readings.iter().filter_map(|reading| reading.pcie_link).max(),
        hottest_celsius: readings.iter().filter_map(|reading| reading.celsius).max(),
        throttling: (!causes.is_empty()).then_some(Throttling { power_limit, heat, hardware }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_moment_hides_neither_the_link_nor_the_throttling() {
        let reading = |generation, celsius, causes| Reading {
            pcie_link: Some(Link { generation, lanes: 8 }),
            celsius: Some(celsius),
            throttled_by: Some(causes),
            ..Reading::default()
        };
        let hot = vec![Throttle::PowerLimit, Throttle::Heat];
        let conditions = summarize(&[reading(4, 88, hot), Reading::default(), reading(1, 40, Vec::new())]);
        assert_eq!(
            (conditions.pcie_link, conditions.hottest_celsius),
            (Some(Link { generation: 4, lanes: 8 }), Some(88))
        );
        assert_eq!(conditions.throttling, Some(Throttling { power_limit: 0.5, heat: 0.5, hardware: 0.0 }));
        assert_eq!(summarize(&[]), Conditions::default());
    }
}
