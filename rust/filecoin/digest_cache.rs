//! Files' digests, in upstream's form. A large file takes a minute, so each is remembered.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::files::without_caching;

const VERSION: &str = "outrigger-digest-1";
const PIECE_BYTES: usize = 16 << 20;

/// The first quarter of BLAKE2b-512.
pub(super) fn digest(bytes: &[u8]) -> String {
    shortened(blake2b_simd::blake2b(bytes))
}

/// The digest of a file's first `len` bytes. One piece is hashed while the next is read, and the page cache is left as
/// it was. `progress` is called with the size of each read.
pub(super) fn digest_of_file(file: &File, len: u64, progress: impl Fn(usize)) -> io::Result<String> {
    let mut hasher = blake2b_simd::State::new();
    let [mut to_hash, mut to_read] = [Vec::new(), Vec::new()];
    for start in (0..len).step_by(PIECE_BYTES) {
        to_read.resize((len - start).min(PIECE_BYTES as u64) as usize, 0);
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| _ = hasher.update(&to_hash));
            without_caching(file, start, to_read.len(), || file.read_exact_at(&mut to_read, start))
        })?;
        progress(to_read.len());
        std::mem::swap(&mut to_hash, &mut to_read);
    }
    Ok(shortened(hasher.update(&to_hash).finalize()))
}

pub(super) fn digest_bytes(digest: &str) -> [u8; 16] {
    hex::FromHex::from_hex(digest).expect("a digest is 32 hexadecimal digits")
}

fn shortened(hash: blake2b_simd::Hash) -> String {
    hash.to_hex()[..32].into()
}

#[derive(Clone, Debug, Default)]
pub struct DigestCache {
    /// Where digests are saved. If this is `None`, none is.
    pub folder: Option<PathBuf>,
}

impl DigestCache {
    /// The remembered digest, or else a fresh one. `progress` is called with the size of each read.
    pub fn digest_of(&self, path: &Path, progress: impl Fn(usize)) -> io::Result<String> {
        self.remembered(path).map_or_else(|| self.fresh_digest_of(path, progress), Ok)
    }

    /// Fails if no digest could be saved.
    pub fn check(&self) -> io::Result<()> {
        let folder = self.folder.as_ref().ok_or_else(|| io::Error::other("neither CACHE_DIRECTORY nor HOME is set"))?;
        fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)).map(drop)
    }

    pub fn remembered(&self, path: &Path) -> Option<String> {
        let saved = fs::read_to_string(self.entry_path(path)?).ok()?;
        let file = path.metadata().ok()?;
        saved.rsplit(' ').nth(1).filter(|found| entry(&file, found) == saved).map(Into::into)
    }

    /// Reads the file even if its digest is remembered, which finds damage that a disk has done without any write.
    pub fn fresh_digest_of(&self, path: &Path, progress: impl Fn(usize)) -> io::Result<String> {
        let file = File::open(path)?;
        let before = file.metadata()?;
        let found = digest_of_file(&file, before.len(), progress)?;
        if let Some(Err(error)) = self.entry_path(path).map(|entry_path| save(&entry_path, &entry(&before, &found))) {
            tracing::warn!(%error, folder = ?self.folder, "a digest cannot be remembered, so the next start reads the file again");
        }
        Ok(found)
    }

    fn entry_path(&self, path: &Path) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(digest(path.as_os_str().as_encoded_bytes())))
    }
}

/// One line: the version, the file's stamp, its digest, and a checksum of those.
fn entry(file: &Metadata, found: &str) -> String {
    let fields = format!("{} {found}", stamp(file));
    format!("{fields} {}\n", digest(fields.as_bytes()))
}

/// Identifies one version of a file. Every write changes the file's ctime, and so its stamp.
pub(super) fn stamp(file: &Metadata) -> String {
    format!("{VERSION} {} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

fn save(entry_path: &Path, entry: &str) -> io::Result<()> {
    let folder = entry_path.parent().expect("it was joined to a folder");
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(entry.as_bytes())?;
    Ok(draft.persist(entry_path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_several_pieces_has_the_digest_of_its_bytes() {
        let bytes: Vec<u8> = (0..2 * PIECE_BYTES + 7).map(|index| (index % 251) as u8).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&bytes).unwrap();
        for len in [0, PIECE_BYTES, bytes.len()] {
            assert_eq!(digest_of_file(&file, len as u64, |_| ()).unwrap(), digest(&bytes[..len]));
        }
    }

    #[test]
    fn an_entry_is_trusted_only_if_it_is_whole_and_of_this_version() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let cache = DigestCache { folder: Some(folder.path().join("notes")) };
        fs::write(&path, "abc").unwrap();
        assert_eq!(cache.digest_of(&path, |_| ()).unwrap(), digest(b"abc"));
        let entry_path = fs::read_dir(folder.path().join("notes")).unwrap().next().unwrap().unwrap().path();
        let intact = fs::read_to_string(&entry_path).unwrap();

        let fields = format!("{} planted", stamp(&path.metadata().unwrap()));
        let with_checksum = |fields: &str| format!("{fields} {}\n", digest(fields.as_bytes()));
        fs::write(&entry_path, with_checksum(&fields)).unwrap();
        assert_eq!(cache.digest_of(&path, |_| ()).unwrap(), "planted");
        assert_eq!(cache.fresh_digest_of(&path, |bytes| assert_eq!(bytes, 3)).unwrap(), digest(b"abc"));
        for entry in [
            with_checksum(&fields.replace("digest-1", "digest-2")),
            intact.replace(&digest(b"abc"), "planted"),
            "".into(),
        ] {
            fs::write(&entry_path, entry).unwrap();
            assert_eq!(cache.digest_of(&path, |_| ()).unwrap(), digest(b"abc"));
            assert_eq!(fs::read_to_string(&entry_path).unwrap(), intact);
        }
    }
}
