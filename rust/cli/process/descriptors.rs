//! Divides the limit on open files, so that connections never take the descriptors that a proof needs.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::groth16::MAX_BATCH;
use crate::rpc::Access;

/// For the standard streams, the runtime, the listeners, the cache and the parameter files.
const OWN: usize = 48;
/// For a worker's sockets, and the witnesses of a sealing batch and of both PoSts.
const PER_DEVICE: usize = 4 + MAX_BATCH + 2;
/// For the witnesses that are made ahead of the devices: up to three sealing batches, and one of each PoSt.
const AHEAD: usize = 3 * MAX_BATCH + 2;
/// These connections are allowed whatever the limit, or nobody could call.
const FEWEST_CONNECTIONS: usize = 8;

/// Raises the limit as far as the system allows, and lowers the limits on connections to what that leaves.
pub fn plan(access: Access, devices: usize) -> nix::Result<Access> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let for_proofs = OWN + AHEAD + devices * PER_DEVICE;
    let wanted = access.max_connections + access.max_http_connections;
    let left = (most as usize).saturating_sub(for_proofs);
    if left >= wanted {
        return Ok(access);
    }
    let share = |limit: usize| (limit * left / wanted).max(FEWEST_CONNECTIONS.min(limit));
    let access = Access {
        max_connections: share(access.max_connections),
        max_http_connections: share(access.max_http_connections),
        ..access
    };
    tracing::warn!(
        "the hard limit on open files (ulimit -n, LimitNOFILE) is {most}, and should be at least {}: only {} connections are taken",
        for_proofs + wanted,
        access.max_connections
    );
    Ok(access)
}
