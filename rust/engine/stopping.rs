//! How the engine stops. Sealing gets the time that the operator allows, and a PoSt that was taken is finished.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Engine;
use super::policy::Urgency;

/// How long PoSts may go on after the drain time. It is enough for a WindowPoSt from a cold disk on a small card, and
/// is a limit only because a job can wait for ever for a file that hangs.
pub const POST_OVERTIME: Duration = Duration::from_secs(300);

impl Engine {
    /// Refuses sealing from this call on. The future ends once no request is left, arriving or under way, and no more
    /// are admitted.
    pub fn stop(&self, drain_time: Duration) -> impl Future<Output = ()> {
        self.shared.admission.narrow_to(Some(Urgency::Window));
        self.drain(drain_time)
    }

    async fn drain(&self, drain_time: Duration) {
        let admission = &self.shared.admission;
        if timeout(drain_time, self.close_once_empty()).await.is_ok() {
            return;
        }
        // A WinningPoSt takes seconds, and a block is lost without it, so those are admitted to the last.
        admission.narrow_to(Some(Urgency::Winning));
        admission.give_up(Urgency::Sealing);
        if timeout(POST_OVERTIME, self.close_once_empty()).await.is_err() {
            self.stop_now().await;
        }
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
