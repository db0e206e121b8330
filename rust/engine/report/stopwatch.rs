//! How long a job has spent in each stage.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::lock;

/// By the stage's name, as logs, metrics and proofs give it.
pub type Times = BTreeMap<String, Duration>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Waiting for memory or for a permit.
    Queue,
    Read,
    Check,
    /// Recording the circuit, or reading the parameters for aggregation.
    Load,
    Synthesis,
    /// From the submission of a batch's tasks to their last sum. It spans the next two stages, and
    /// whatever remains of it is reported as time in the queue.
    Proving,
    /// A device is loading the circuit for this job.
    DeviceLoad,
    /// A device is running a task, whose kind of work this names.
    Device(&'static str),
    /// The CPU makes the sums too, while the devices go on.
    Backup,
    Verify,
    Aggregate,
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Read => "read",
            Self::Check => "check",
            Self::Load | Self::DeviceLoad => "load",
            Self::Synthesis => "synthesis",
            Self::Proving => "proving",
            Self::Device(_) => "device",
            Self::Backup => "backup",
            Self::Verify => "verify",
            Self::Aggregate => "aggregate",
        }
    }
}

#[derive(Default)]
pub struct Stopwatch(Mutex<Intervals>);

#[derive(Default)]
struct Intervals {
    ended: BTreeMap<Stage, Duration>,
    /// Each with its start. Several devices can be in the same stage at once.
    running: Vec<(Stage, Instant)>,
}

/// Its stage is timed until this is dropped.
pub struct Timer<'a> {
    stopwatch: &'a Stopwatch,
    stage: Stage,
    start: Instant,
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        let mut intervals = lock(&self.stopwatch.0);
        let index = intervals.running.iter().position(|&running| running == (self.stage, self.start));
        intervals.running.swap_remove(index.expect("only its timer ends an interval"));
        *intervals.ended.entry(self.stage).or_default() += self.start.elapsed();
    }
}

impl Stopwatch {
    pub fn start(&self, stage: Stage) -> Timer<'_> {
        let start = Instant::now();
        lock(&self.0).running.push((stage, start));
        Timer { stopwatch: self, stage, start }
    }

    /// Stages that are still running count up to now, so the times of an interrupted job add up too.
    /// Devices' times are summed, and so can exceed the job's total when several work at once.
    pub fn times(&self) -> Times {
        let intervals = lock(&self.0);
        let running = intervals.running.iter().map(|&(stage, start)| (stage, start.elapsed()));
        let mut times = Times::new();
        let mut add = |name: &str, time: Duration| *times.entry(name.into()).or_default() += time;
        let mut proving = Duration::ZERO;
        let mut on_devices = Duration::ZERO;
        for (stage, time) in intervals.ended.clone().into_iter().chain(running) {
            match stage {
                Stage::Proving => proving += time,
                _ => add(stage.name(), time),
            }
            if let Stage::Device(work) = stage {
                add(&format!("device.{work}"), time);
            }
            if matches!(stage, Stage::Device(_) | Stage::DeviceLoad) {
                on_devices += time;
            }
        }
        add(Stage::Queue.name(), proving.saturating_sub(on_devices));
        times
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_step_that_is_under_way_counts_and_the_rest_of_proving_is_queueing() {
        let stopwatch = Stopwatch::default();
        let pass = |seconds| tokio::time::advance(Duration::from_secs(seconds));
        let _proving = stopwatch.start(Stage::Proving);
        pass(1).await;
        let load = stopwatch.start(Stage::DeviceLoad);
        pass(2).await;
        drop(load);
        let _step = stopwatch.start(Stage::Device("quotient"));
        pass(11).await;
        let expected = [("device", 11), ("device.quotient", 11), ("load", 2), ("queue", 1)];
        assert_eq!(
            stopwatch.times(),
            expected.map(|(name, seconds)| (name.into(), Duration::from_secs(seconds))).into()
        );
    }
}
