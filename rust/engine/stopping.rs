//! How the engine stops. Every job that can go on is finished, and those that wait out trouble fail by themselves.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Engine;
use super::policy::Urgency;

impl Engine {
    /// Refuses sealing from this call on. The future ends once no request is left, arriving or under way, and no more
    /// are admitted. Sealing fails after `drain_time`.
    pub fn stop(&self, drain_time: Option<Duration>) -> impl Future<Output = ()> {
        self.shared.admission.narrow_to(Some(Urgency::Window));
        self.drain(drain_time)
    }

    async fn drain(&self, drain_time: Option<Duration>) {
        let admission = &self.shared.admission;
        let _ = timeout(drain_time.unwrap_or(Duration::MAX), admission.until_early_ones_end()).await;
        // Otherwise overlapping WindowPoSts could put off the exit for ever. A WinningPoSt takes a moment, and a block
        // is lost without it, so those are admitted to the last.
        admission.narrow_to(Some(Urgency::Winning));
        admission.give_up(Urgency::Sealing);
        self.close_once_empty().await;
    }

    pub fn is_stopping(&self) -> bool {
        self.shared.admission.stopping().is_cancelled()
    }

    /// Fails every job, so that each has its line in the log and its caller hears why.
    pub async fn stop_now(&self) {
        let admission = &self.shared.admission;
        admission.narrow_to(None);
        Urgency::ALL.into_iter().for_each(|urgency| admission.give_up(urgency));
        self.close_once_empty().await;
    }

    /// Returns once every device is benched and cannot be opened, as when a container has lost its GPU.
    pub async fn until_devices_are_lost(&self) {
        while !self.shared.scheduler.is_every_device_lost() {
            sleep(self.settings().watch_period).await;
        }
    }

    async fn close_once_empty(&self) {
        while !self.shared.admission.close_if_empty() {
            self.shared.admission.until_empty().await;
        }
    }
}
