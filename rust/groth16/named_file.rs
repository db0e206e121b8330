//! An open file of parameters, whose errors give its path.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::failure::{Failure, Result};
use crate::files::read_in_parallel;

/// Tells files apart whatever their paths. Renaming a new file over a path changes the identity that is found there,
/// and overwriting the file in place does not.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileIdentity {
    pub device: u64,
    pub inode: u64,
}

pub(super) struct NamedFile {
    pub path: PathBuf,
    pub file: File,
    pub size: u64,
    pub identity: FileIdentity,
}

impl NamedFile {
    pub fn open(path: &Path) -> Result<Self> {
        let opened = File::open(path).and_then(|file| {
            let metadata = file.metadata()?;
            let identity = FileIdentity { device: metadata.dev(), inode: metadata.ino() };
            Ok(Self { path: path.into(), file, size: metadata.len(), identity })
        });
        opened.map_err(|error| Failure::unreadable(format_args!("cannot open {}", path.display()), &error))
    }

    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        read_in_parallel(&self.file, offset, out).map_err(|error| self.unreadable(error))
    }

    pub fn require_length(&self, vector: &str, stated: usize, needed: usize) -> Result<()> {
        let path = self.path.display();
        require!(
            stated == needed,
            Parameters,
            "{path} is not for this circuit: its {vector} vector has {stated} points, not {needed}"
        );
        Ok(())
    }

    pub fn unreadable(&self, error: std::io::Error) -> Failure {
        Failure::unreadable(format_args!("cannot read {}", self.path.display()), &error)
    }
}
