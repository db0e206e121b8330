//! One fetcher at a time writes to a folder.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::Observer;
use crate::failure::Result;

const OUR_LOCK: &str = "outrigger-fetch.lock";
/// Curio's and Lotus's. A Curio that has once found it taken never gets to fetch, so it is only ever tested.
const CURIOS_LOCK: &str = "fetch.lock";

/// The turn lasts until every process has closed the returned file.
pub fn wait_for_turn(folder: &Path, observer: &dyn Observer) -> Result<File> {
    let unwritable =
        |error| failure!(Parameters, "cannot write to {}: {error}; use sudo, or another folder", folder.display());
    let path = folder.join(OUR_LOCK);
    // Another user may have made it.
    let turn = File::options().append(true).create(true).open(&path).or_else(|error| File::open(&path).or(Err(error)));
    let turn = turn.map_err(unwritable)?;
    if let Err(TryLockError::WouldBlock) = turn.try_lock() {
        observer.tell("waiting for another `outrigger params fetch` into this folder");
    }
    turn.lock().map_err(unwritable)?;
    if is_curio_fetching(folder) {
        observer.tell("waiting for Curio or Lotus, which is fetching into this folder");
    }
    while is_curio_fetching(folder) {
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(turn)
}

fn is_curio_fetching(folder: &Path) -> bool {
    let mut lock = whole_file_lock();
    let is_tested =
        File::open(folder.join(CURIOS_LOCK)).is_ok_and(|file| fcntl(file, FcntlArg::F_GETLK(&mut lock)).is_ok());
    is_tested && lock.l_type != libc::F_UNLCK as i16
}

pub(super) fn whole_file_lock() -> libc::flock {
    libc::flock { l_type: libc::F_WRLCK as i16, l_whence: libc::SEEK_SET as i16, l_start: 0, l_len: 0, l_pid: 0 }
}
