//! The file that aria2c fills, `NAME.fetching`, with the control file in which aria2c notes what it has.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::failure::Result;
use crate::filecoin::param_cache::unwritable;

const EXTENSION: &str = "fetching";
/// No error page is longer.
const MAX_PAGE_BYTES: u64 = 1 << 20;

pub struct Draft {
    path: PathBuf,
    target: PathBuf,
}

impl Draft {
    /// If `name` is a link, the draft lies beside the link's target, on the disk that was meant for the file.
    ///
    /// A file that has the name must be known to be wrong. It may be another fetcher's unfinished one, so it becomes the
    /// draft, unless that has more.
    pub fn of(name: &Path) -> Result<Self> {
        if let Err(error) = name.try_exists() {
            return Err(unwritable(name)(error));
        }
        let mut target = name.to_owned();
        while let Ok(link) = target.read_link() {
            target = target.with_file_name("").join(link);
        }
        let draft = Self { path: target.with_added_extension(EXTENSION), target };
        if bytes_of(&draft.target) > draft.bytes() {
            // aria2c names its control file after the path that it was given.
            let control = [name, &draft.target].map(control_file).into_iter().find(|it| it.exists());
            draft.replace_by(&draft.target, control.as_deref())?;
        }
        Ok(draft)
    }

    /// An empty draft, which may come to replace this one.
    pub fn rival(&self) -> Result<Self> {
        let rival = Self { path: self.path.with_added_extension("anew"), target: self.target.clone() };
        rival.discard().map(|()| rival)
    }

    pub fn give_way_to(&self, rival: &Self) -> Result<()> {
        self.replace_by(&rival.path, Some(&*control_file(&rival.path)).filter(|it| it.exists()))
    }

    /// The control file goes first: without it, aria2c would take the holes for data.
    fn replace_by(&self, data: &Path, control: Option<&Path>) -> Result<()> {
        self.discard()?;
        let move_control = |control| fs::copy(control, control_file(&self.path)).and_then(|_| fs::remove_file(control));
        control.map_or(Ok(()), move_control).and_then(|()| fs::rename(data, &self.path)).map_err(unwritable(&self.path))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bytes(&self) -> u64 {
        bytes_of(&self.path)
    }

    /// Every parameter file is binary, so text is an error page.
    pub fn is_text(&self) -> bool {
        self.path.metadata().is_ok_and(|it| it.len() <= MAX_PAGE_BYTES) && fs::read_to_string(&self.path).is_ok()
    }

    /// The daemon's user must be able to read the file, whatever the umask of whoever fetches it.
    pub fn publish(&self) -> Result<()> {
        let publish = || {
            let file = File::open(&self.path)?;
            file.set_permissions(PermissionsExt::from_mode(0o644))?;
            file.sync_all()?;
            fs::rename(&self.path, &self.target)
        };
        publish().map_err(unwritable(&self.target))
    }

    pub fn discard(&self) -> Result<()> {
        remove(&self.path).and_then(|()| remove(&control_file(&self.path))).map_err(unwritable(&self.path))
    }
}

/// The disk that a file of this length will take beyond what an earlier fetch has left of it.
pub fn missing_bytes(name: &Path, len: u64) -> u64 {
    len.saturating_sub(bytes_of(name).max(bytes_of(&name.with_added_extension(EXTENSION))))
}

fn control_file(data: &Path) -> PathBuf {
    data.with_added_extension("aria2")
}

/// Without its holes.
fn bytes_of(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len().min(file.blocks() * 512))
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
