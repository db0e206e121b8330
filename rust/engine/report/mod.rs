//! What the engine records and says about itself. Nothing here decides anything.

pub mod backups;
pub mod build;
pub mod histogram;
pub mod meter;
pub mod recorder;
pub mod status;
pub mod stopwatch;
pub mod timeline;

use self::recorder::Recorder;
use self::stopwatch::Stopwatch;

/// Where a job's time is recorded, by the job itself and by the devices that work for it.
#[derive(Default)]
pub struct JobTrace {
    pub id: String,
    pub stopwatch: Stopwatch,
    pub recorder: Recorder,
}
