//! A card's temperature, power, throttling and PCIe link, through NVML.

use std::fmt;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::TemperatureSensor;
use nvml_wrapper::{Device, Nvml};
use serde::{Deserialize, Serialize};

/// What a card does not report is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    pub celsius: Option<u32>,
    pub watts: Option<f64>,
    /// Since the driver was loaded.
    pub joules: Option<f64>,
    pub throttled_by: Option<Vec<Throttle>>,
    /// An idle card slows its link.
    pub pcie_link: Option<Link>,
    pub best_pcie_link: Option<Link>,
}

/// What lowers a card's clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Throttle {
    /// The card's own, which is normal under full load.
    PowerLimit,
    Heat,
    /// An emergency slowdown, for heat or for a power supply that falls short.
    Hardware,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Link {
    pub generation: u32,
    pub lanes: u32,
}

impl Throttle {
    pub const ALL: [Self; 3] = [Self::PowerLimit, Self::Heat, Self::Hardware];

    pub fn name(self) -> &'static str {
        ["power_limit", "heat", "hardware"][self as usize]
    }

    fn reasons(self) -> ThrottleReasons {
        match self {
            Self::PowerLimit => ThrottleReasons::SW_POWER_CAP,
            Self::Heat => ThrottleReasons::SW_THERMAL_SLOWDOWN | ThrottleReasons::HW_THERMAL_SLOWDOWN,
            Self::Hardware => ThrottleReasons::HW_SLOWDOWN | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN,
        }
    }
}

impl Link {
    /// A lane of PCIe 3 signals 1 GB/s, each generation doubles that, and packets' overheads take a fifth.
    pub fn bytes_per_second(self) -> f64 {
        0.8e9 * f64::from(self.lanes) * 2f64.powi(self.generation as i32 - 3)
    }
}

impl fmt::Display for Link {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.0 x{}", self.generation, self.lanes)
    }
}

impl Reading {
    /// The link under load. A card keeps its lanes when it is idle, and a narrow slot shows only in those.
    pub fn working_link(&self) -> Option<Link> {
        Some(Link { generation: self.best_pcie_link?.generation, lanes: self.pcie_link?.lanes })
    }

    fn of(card: &Device) -> Self {
        let link = |generation: Result<u32, _>, lanes: Result<u32, _>| {
            Some(Link { generation: generation.ok()?, lanes: lanes.ok()? })
        };
        let causes =
            |found: ThrottleReasons| Throttle::ALL.into_iter().filter(|it| found.intersects(it.reasons())).collect();
        Self {
            celsius: card.temperature(TemperatureSensor::Gpu).ok(),
            watts: card.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1e3),
            joules: card.total_energy_consumption().ok().map(|millijoules| millijoules as f64 / 1e3),
            throttled_by: card.current_throttle_reasons().ok().map(causes),
            pcie_link: link(card.current_pcie_link_gen(), card.current_pcie_link_width()),
            best_pcie_link: link(card.max_pcie_link_gen(), card.max_pcie_link_width()),
        }
    }
}

/// Hands over reading after reading, for as long as `goes_on` returns true. Without NVML there is none.
pub fn watch(uuid: &str, mut goes_on: impl FnMut(Reading) -> bool) {
    let Ok(nvml) = Nvml::init() else { return };
    let Ok(card) = nvml.device_by_uuid(uuid) else { return };
    while goes_on(Reading::of(&card)) {}
}

pub fn read(uuid: &str) -> Option<Reading> {
    let mut first = None;
    watch(uuid, |reading| first.replace(reading).is_some());
    first
}
