//! The draft and the scratch file of a preparation, and the disk space that they have.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use bytesize::ByteSize;

use crate::failure::Result;
use crate::filecoin::param_cache::unwritable;

/// A file that a run leaves behind if it is stopped, for the next to go on with.
pub struct WorkFile {
    pub path: PathBuf,
    pub file: File,
}

/// The file system that a file is on.
pub struct Disk {
    pub id: u64,
    pub free_bytes: u64,
}

impl WorkFile {
    pub fn open(path: PathBuf) -> Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(&path).map_err(|error| {
                failure!(Parameters, "cannot write to {}: {error}; use sudo, or another folder", path.display())
            })?;
        match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => {
                Err(failure!(Busy, "another run is preparing this circuit: it holds {}", path.display()))
            }
            Err(fs::TryLockError::Error(error)) => Err(unwritable(&path)(error)),
            Ok(()) => Ok(Self { path, file }),
        }
    }

    pub fn disk(&self) -> Result<Disk> {
        let metadata = self.file.metadata().map_err(unwritable(&self.path))?;
        let disk = nix::sys::statvfs::fstatvfs(&self.file).map_err(|error| unwritable(&self.path)(error.into()))?;
        Ok(Disk { id: metadata.dev(), free_bytes: disk.blocks_available() * disk.fragment_size() })
    }

    pub fn require_room(&self, needed: u64, free: u64, advice: &str) -> Result<()> {
        let folder = self.path.parent().expect("it was joined to a folder").display();
        let (needed_size, free_size) = (ByteSize(needed), ByteSize(free));
        require!(
            needed <= free,
            Parameters,
            "preparing needs {needed_size} more in {folder}, which has {free_size} free: {advice}"
        );
        Ok(())
    }

    pub fn taken_bytes(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.blocks() * 512)
    }

    pub fn len(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }
}

impl Drop for WorkFile {
    /// A run that never began leaves nothing behind.
    fn drop(&mut self) {
        if self.len() == 0 {
            let _ = fs::remove_file(&self.path);
        }
    }
}
