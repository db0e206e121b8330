//! The file that a download fills, and that a later run goes on with:
//!
//! ```text
//! | the data, with holes | a byte for each piece: 1 once it is on the disk | the footer |
//! ```
//!
//! The footer has the format's version, the data's length and the length of a piece. A draft with another footer is
//! begun again, and mainnet's digest serves as the checksum. All but the data is cut off when the file gets its name.

use std::fs::{self, File, TryLockError};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use crate::failure::Result;
use crate::filecoin::param_cache::unwritable;

const VERSION: &[u8; 16] = b"outrigger-fetch1";
const FOOTER_BYTES: usize = VERSION.len() + 16;

pub struct Draft {
    path: PathBuf,
    file: File,
    len: u64,
    piece_bytes: u64,
}

impl Draft {
    /// Locks the draft of the file at `target`, which is to have `len` bytes.
    pub fn open(target: &Path, len: u64, piece_bytes: u64) -> Result<Self> {
        let path = target.with_added_extension("fetching");
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let file = file.map_err(|error| {
            failure!(Parameters, "cannot write to {}: {error}; use sudo, or another folder", path.display())
        })?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                return Err(failure!(Busy, "another run is fetching into {}", path.display()));
            }
            outcome => outcome.map_err(|error| unwritable(&path)(error.into()))?,
        }
        let draft = Self { path, file, len, piece_bytes };
        // A draft without a whole piece may have been begun for the length of an error page.
        let has_a_piece = |&len: &u64| draft.piece_flags(len).is_ok_and(|flags| flags.contains(&1));
        let earlier_len = draft.earlier_len().filter(has_a_piece);
        // A gateway that sends an error page as if it were the file must not cost the pieces that are there.
        if let Some(earlier) = earlier_len.filter(|&earlier| earlier != len) {
            let path = draft.path.display();
            return Err(failure!(
                Parameters,
                "the gateway offers {len} bytes, and {path} was begun for {earlier}; if the gateway is right, delete that"
            ));
        }
        draft.require_room()?;
        if earlier_len.is_none() {
            let footer = [&VERSION[..], &len.to_le_bytes(), &piece_bytes.to_le_bytes()].concat();
            let written =
                draft.file.set_len(0).and_then(|()| draft.file.write_all_at(&footer, len + len.div_ceil(piece_bytes)));
            written.map_err(unwritable(&draft.path))?;
        }
        Ok(draft)
    }

    /// The length of the data, if the file has a footer that fits it.
    fn earlier_len(&self) -> Option<u64> {
        let start = self.file.metadata().ok()?.len().checked_sub(FOOTER_BYTES as u64)?;
        let mut footer = [0; FOOTER_BYTES];
        self.file.read_exact_at(&mut footer, start).ok()?;
        let (numbers, _) = footer.strip_prefix(VERSION)?.as_chunks();
        let [len, piece_bytes] = [numbers[0], numbers[1]].map(u64::from_le_bytes);
        (piece_bytes == self.piece_bytes && len.checked_add(len.div_ceil(piece_bytes)) == Some(start)).then_some(len)
    }

    /// The byte for each piece, if the data has `len` bytes.
    fn piece_flags(&self, len: u64) -> Result<Vec<u8>> {
        let mut flags = vec![0; len.div_ceil(self.piece_bytes) as usize];
        self.file.read_exact_at(&mut flags, len).map(|()| flags).map_err(unwritable(&self.path))
    }

    fn require_room(&self) -> Result<()> {
        let taken = self.file.metadata().map_err(unwritable(&self.path))?.blocks() * 512;
        let disk = nix::sys::statvfs::fstatvfs(&self.file).map_err(|error| unwritable(&self.path)(error.into()))?;
        let [needed, free] =
            [self.len.saturating_sub(taken), disk.blocks_available() * disk.fragment_size()].map(ByteSize);
        if needed > free && taken == 0 {
            fs::remove_file(&self.path).map_err(unwritable(&self.path))?;
        }
        require!(needed <= free, Parameters, "it needs {needed} more, and its disk has {free} free");
        Ok(())
    }

    /// The bytes of each piece that is not on the disk yet.
    pub fn missing(&self) -> Result<Vec<Range<u64>>> {
        let flags = self.piece_flags(self.len)?;
        let starts = (0..self.len).step_by(self.piece_bytes as usize).zip(flags).filter(|&(_, flag)| flag != 1);
        Ok(starts.map(|(start, _)| start..self.len.min(start + self.piece_bytes)).collect())
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, offset).map_err(unwritable(&self.path))
    }

    /// The data is flushed first, so that a piece that is marked survives a loss of power.
    pub fn mark_done(&self, piece: &Range<u64>) -> Result<()> {
        self.file.sync_data().map_err(unwritable(&self.path))?;
        self.write(self.len + piece.start / self.piece_bytes, &[1])
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// The daemon's user must be able to read the file, whatever the umask of whoever fetches it.
    pub fn publish(self, target: &Path) -> Result<()> {
        let Self { path, file, len, .. } = self;
        let finished = file.set_len(len).and_then(|()| file.set_permissions(PermissionsExt::from_mode(0o644)));
        finished.and_then(|()| file.sync_all()).and_then(|()| fs::rename(path, target)).map_err(unwritable(target))
    }

    pub fn discard(self) -> Result<()> {
        fs::remove_file(&self.path).map_err(unwritable(&self.path))
    }
}
