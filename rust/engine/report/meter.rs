//! What proofs cost: the devices' time and the cards' energy, over the last day.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::status::{Cost, DeviceStatus};
use crate::engine::lock;
use crate::filecoin::Kind;
use crate::gpu::sensors::Reading;

const HOUR_SECONDS: u64 = 3600;
const DAY_HOURS: u64 = 24;

pub struct Meter(Mutex<State>);

struct State {
    started: Instant,
    devices: Vec<Metered>,
    /// Those of the last day in which anything happened, each with its number since the start.
    hours: VecDeque<(u64, Tally)>,
}

#[derive(Clone, Default)]
struct Metered {
    /// The step that is under way, and since when it has not been counted.
    step: Option<(Kind, Instant)>,
    /// The seconds of work since the last reading.
    unbilled: BTreeMap<Kind, f64>,
    reading: Option<Reading>,
}

#[derive(Default)]
struct Tally {
    kinds: BTreeMap<Kind, Usage>,
    /// By device.
    busy_seconds: BTreeMap<usize, f64>,
}

#[derive(Default)]
struct Usage {
    proofs: u64,
    /// What the devices spent on those proofs.
    proof_seconds: f64,
    /// The work for which a card has reported its energy, and that energy.
    billed_seconds: f64,
    joules: f64,
}

/// The step lasts until this is dropped.
pub struct Step<'a> {
    meter: &'a Meter,
    device: usize,
}

impl Drop for Step<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.meter.0);
        state.count_step(self.device);
        state.devices[self.device].step = None;
    }
}

impl State {
    fn hour_numbers(&self) -> std::ops::RangeInclusive<u64> {
        let now = self.started.elapsed().as_secs() / HOUR_SECONDS;
        now.saturating_sub(DAY_HOURS)..=now
    }

    fn this_hour(&mut self) -> &mut Tally {
        let numbers = self.hour_numbers();
        self.hours.retain(|(number, _)| numbers.contains(number));
        if self.hours.back().is_none_or(|(number, _)| number != numbers.end()) {
            self.hours.push_back((*numbers.end(), Tally::default()));
        }
        &mut self.hours.back_mut().expect("there is one").1
    }

    fn count_step(&mut self, device: usize) {
        let Metered { step: Some((kind, since)), unbilled, .. } = &mut self.devices[device] else { return };
        let seconds = std::mem::replace(since, Instant::now()).elapsed().as_secs_f64();
        *unbilled.entry(*kind).or_default() += seconds;
        *self.this_hour().busy_seconds.entry(device).or_default() += seconds;
    }
}

impl Meter {
    pub fn new(devices: usize) -> Self {
        let devices = vec![Metered::default(); devices];
        Self(Mutex::new(State { started: Instant::now(), devices, hours: VecDeque::new() }))
    }

    pub fn begin_step(&self, device: usize, kind: Kind) -> Step<'_> {
        lock(&self.0).devices[device].step = Some((kind, Instant::now()));
        Step { meter: self, device }
    }

    pub fn count_proof(&self, kind: Kind, device_time: Duration) {
        let mut state = lock(&self.0);
        let usage = state.this_hour().kinds.entry(kind).or_default();
        usage.proofs += 1;
        usage.proof_seconds += device_time.as_secs_f64();
    }

    /// The card's energy since its last reading goes to the kinds that have worked meanwhile, by their time.
    pub fn note(&self, device: usize, reading: Reading) {
        let mut state = lock(&self.0);
        state.count_step(device);
        let work = std::mem::take(&mut state.devices[device].unbilled);
        let (now, before) = (reading.joules, state.devices[device].reading.replace(reading).and_then(|it| it.joules));
        let Some((now, before)) = now.zip(before).filter(|(now, before)| now >= before) else { return };
        let all_seconds: f64 = work.values().sum();
        for (kind, seconds) in work.into_iter().filter(|&(_, seconds)| seconds > 0.0) {
            let usage = state.this_hour().kinds.entry(kind).or_default();
            usage.billed_seconds += seconds;
            usage.joules += (now - before) * seconds / all_seconds;
        }
    }

    pub fn reading(&self, device: usize) -> Option<Reading> {
        lock(&self.0).devices[device].reading.clone()
    }

    /// For each kind that has had a proof. The day is the last 24 whole hours and this one, or the time since the start.
    pub fn costs(&self, devices: &[DeviceStatus]) -> BTreeMap<Kind, Cost> {
        let state = lock(&self.0);
        let numbers = state.hour_numbers();
        let seconds = state.started.elapsed().as_secs_f64() - (numbers.start() * HOUR_SECONDS) as f64;
        let tallies = || state.hours.iter().filter(|(number, _)| numbers.contains(number)).map(|(_, tally)| tally);
        let idle_share =
            |device| (1.0 - tallies().filter_map(|it| it.busy_seconds.get(&device)).sum::<f64>() / seconds).max(0.0);
        let cost_of = |kind: Kind| {
            let total = |part: fn(&Usage) -> f64| tallies().filter_map(|it| it.kinds.get(&kind)).map(part).sum::<f64>();
            let ratio = |above: f64, below: f64| (below > 0.0).then(|| above / below);
            let proofs = total(|it| it.proofs as f64);
            let device_seconds = ratio(total(|it| it.proof_seconds), proofs)?;
            let watts = ratio(total(|it| it.joules), total(|it| it.billed_seconds));
            let takers = (0..devices.len()).filter(|&at| !devices[at].benched && devices[at].kinds.contains(&kind));
            let spare_seconds = takers.map(idle_share).sum::<f64>() * (DAY_HOURS * HOUR_SECONDS) as f64;
            Some(Cost {
                proofs_per_hour: ratio(proofs * HOUR_SECONDS as f64, seconds)?,
                device_seconds,
                joules: watts.map(|watts| watts * device_seconds),
                more_per_day: ratio(spare_seconds, device_seconds)? as u64,
            })
        };
        Kind::ALL.into_iter().filter_map(|kind| Some((kind, cost_of(kind)?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_kind_pays_for_its_own_work_and_a_day_later_that_is_forgotten() {
        let meter = Meter::new(1);
        let devices = [DeviceStatus { kinds: Kind::ALL.into(), ..DeviceStatus::default() }];
        let mut joules = 1e6;
        let mut run = async |kind: Option<Kind>, seconds: u64, watts: f64| {
            let step = kind.map(|kind| meter.begin_step(0, kind));
            for _ in 0..seconds {
                tokio::time::advance(Duration::from_secs(1)).await;
                joules += watts;
                meter.note(0, Reading { joules: Some(joules), ..Reading::default() });
            }
            drop(step);
            kind.inspect(|&kind| meter.count_proof(kind, Duration::from_secs(seconds)));
        };
        run(None, 20, 50.0).await;
        run(Some(Kind::PoRep), 6, 400.0).await;
        run(Some(Kind::WindowPoSt), 4, 300.0).await;
        run(None, 10, 50.0).await;
        let costs = meter.costs(&devices);
        assert_eq!(
            costs[&Kind::PoRep],
            Cost { proofs_per_hour: 90.0, device_seconds: 6.0, joules: Some(2400.0), more_per_day: 10_800 }
        );
        assert_eq!((costs[&Kind::WindowPoSt].joules, costs.len()), (Some(1200.0), 2));
        assert_eq!(meter.costs(&[DeviceStatus { benched: true, ..devices[0].clone() }])[&Kind::PoRep].more_per_day, 0);

        tokio::time::advance(Duration::from_secs(25 * HOUR_SECONDS)).await;
        assert!(meter.costs(&devices).is_empty());
    }
}
