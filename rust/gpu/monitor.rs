//! Watches a card's PCIe link, temperature and throttling while it works, through NVML.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use nvml_wrapper::Nvml;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::TemperatureSensor;
use serde::Serialize;

const PERIOD: Duration = Duration::from_millis(250);

pub struct Monitor {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Option<Vec<Sample>>>,
}

/// What a card does not report is `None`.
#[derive(Clone, Copy, Default)]
struct Sample {
    link: Option<Link>,
    celsius: Option<u32>,
    throttling: Option<ThrottleReasons>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Link {
    pub generation: u32,
    pub lanes: u32,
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
    /// The card's own power limit, which is normal under full load.
    pub power_limit: f64,
    pub heat: f64,
    /// An emergency slowdown, for heat or for a power supply that falls short.
    pub hardware: f64,
}

impl Monitor {
    pub fn start(uuid: &str) -> Self {
        let (stop, stopped) = mpsc::channel();
        let uuid = uuid.to_owned();
        let watch = move || {
            let nvml = Nvml::init().ok()?;
            let card = nvml.device_by_uuid(uuid).ok()?;
            let mut samples = Vec::new();
            while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                let link = card.current_pcie_link_gen().ok().zip(card.current_pcie_link_width().ok());
                samples.push(Sample {
                    link: link.map(|(generation, lanes)| Link { generation, lanes }),
                    celsius: card.temperature(TemperatureSensor::Gpu).ok(),
                    throttling: card.current_throttle_reasons().ok(),
                });
            }
            Some(samples)
        };
        Self { stop, thread: std::thread::spawn(watch) }
    }

    /// Without NVML, nothing is known.
    pub fn finish(self) -> Conditions {
        drop(self.stop);
        summarize(&self.thread.join().ok().flatten().unwrap_or_default())
    }
}

fn summarize(samples: &[Sample]) -> Conditions {
    let reasons: Vec<ThrottleReasons> = samples.iter().filter_map(|sample| sample.throttling).collect();
    let share = |cause| reasons.iter().filter(|found| found.intersects(cause)).count() as f64 / reasons.len() as f64;
    Conditions {
        pcie_link: samples.iter().filter_map(|sample| sample.link).max(),
        hottest_celsius: samples.iter().filter_map(|sample| sample.celsius).max(),
        throttling: (!reasons.is_empty()).then(|| Throttling {
            power_limit: share(ThrottleReasons::SW_POWER_CAP),
            heat: share(ThrottleReasons::SW_THERMAL_SLOWDOWN | ThrottleReasons::HW_THERMAL_SLOWDOWN),
            hardware: share(ThrottleReasons::HW_SLOWDOWN | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_moment_hides_neither_the_link_nor_the_throttling() {
        let sample = |generation, celsius, throttling| Sample {
            link: Some(Link { generation, lanes: 8 }),
            celsius: Some(celsius),
            throttling: Some(throttling),
        };
        let hot = ThrottleReasons::SW_POWER_CAP | ThrottleReasons::SW_THERMAL_SLOWDOWN;
        let conditions = summarize(&[sample(4, 88, hot), Sample::default(), sample(1, 40, ThrottleReasons::GPU_IDLE)]);
        assert_eq!(
            (conditions.pcie_link, conditions.hottest_celsius),
            (Some(Link { generation: 4, lanes: 8 }), Some(88))
        );
        assert_eq!(conditions.throttling, Some(Throttling { power_limit: 0.5, heat: 0.5, hardware: 0.0 }));
        assert_eq!(summarize(&[]), Conditions::default());
    }
}
