//! The part of the status by which a caller chooses a daemon. A poll that finds it unchanged costs a few bytes.

use serde::{Deserialize, Serialize};
use serde_json::json;
use twox_hash::XxHash3_64;

use crate::engine::status::Status;

/// The layout is part of the native protocol.
#[derive(Debug, Serialize, Deserialize)]
pub struct Availability {
    pub uptime_micros: u64,
    pub digest: u64,
    /// Some keys of the status, as JSON. It is empty if the caller knows their digest.
    pub status: String,
}

impl Availability {
    pub fn of(status: &Status, known: u64) -> Self {
        let Status { test_params_allowed, max_jobs, stopping, room, readiness, .. } = status;
        let devices: Vec<_> =
            status.devices.iter().map(|it| json!({"benched": it.benched, "kinds": it.kinds})).collect();
        let text = json!({
            "test_params_allowed": test_params_allowed, "max_jobs": max_jobs, "stopping": stopping, "room": room,
            "readiness": readiness, "devices": devices,
        })
        .to_string();
        let digest = XxHash3_64::oneshot(text.as_bytes());
        let uptime_micros = (status.uptime_seconds * 1e6) as u64;
        Self { uptime_micros, digest, status: if digest == known { String::new() } else { text } }
    }
}
